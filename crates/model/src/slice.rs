//! One reading of a server and its client, and what the analysis makes of it.

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Placement};
use crate::is_default;

/// A client that is busier than this is taken for the limit.
pub const CLIENT_BUSY_MAX: f64 = 0.9;

/// A stretch of traffic, from the first send until the last reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub round_trips: u64,
    /// In bursts, from each release of the server until its last reply.
    pub wall_ns: u64,
    /// What [`Slice::corrected`] has made `wall_ns` of: the time as the client saw it.
    #[serde(skip)]
    pub seen_ns: u64,
    pub server_cpu_ns: u64,
    /// Neither this nor the next counts polling that found nothing.
    pub client_cpu_ns: u64,
    /// The load on the client's busiest CPU.
    pub client_busy_ns: u64,
    /// The median latency; 0 where none was recorded, and in a sum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub p50_ns: u64,
    /// The time that its round trips take at the rate of its steady middle, where that was measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steady_ns: u64,
}

impl Slice {
    /// The server's own part of a reading.
    ///
    /// A slice with a steady middle is as if all of it had run at that rate. The client stays as busy
    /// as it was, and so does a server that is not padded. Then `padding_ns` comes off each round
    /// trip. In bursts the server may have waited while the client was still busy with large
    /// messages, so beyond its CPU time it is charged only while the client was idle.
    pub fn corrected(self, placement: Placement, padding_ns: u64) -> Self {
        let Self { wall_ns, server_cpu_ns, client_busy_ns, .. } = self;
        if placement == Placement::Burst {
            let most_ns = server_cpu_ns + wall_ns.saturating_sub(client_busy_ns);
            return Self {
                wall_ns: wall_ns.clamp(server_cpu_ns, most_ns),
                seen_ns: wall_ns,
                ..self
            };
        } else if (self.steady_ns, padding_ns) == (0, 0) {
            return self;
        }
        let seen_ns = if self.steady_ns > 0 { self.steady_ns } else { wall_ns };
        let steadied = |ns: u64| (ns as f64 * seen_ns as f64 / wall_ns as f64) as u64;
        let less = |ns: u64| ns.saturating_sub(padding_ns.saturating_mul(self.round_trips)).max(1);
        // A padded server's CPU exceeds the middle's time by what the ends cost. Scaling it would
        // bring in the host's stalls.
        let cpu_ns = match placement {
            Placement::Padded => server_cpu_ns.min(seen_ns),
            _ => steadied(server_cpu_ns),
        };
        Self {
            wall_ns: less(seen_ns),
            seen_ns,
            server_cpu_ns: less(cpu_ns),
            client_busy_ns: steadied(client_busy_ns),
            steady_ns: 0,
            ..self
        }
    }

    /// Whether a client that polls held the server back: it hardly rested, or the server did and
    /// may have been waiting for it. The server waits only while every message in flight is with
    /// the client, so one that rests beside many messages does so by its own choice.
    pub fn is_limited_by_polling_client(&self, cell: &Cell) -> bool {
        let server_busy = self.server_cpu_ns as f64 / (self.wall_ns * cell.workers) as f64;
        let all_with_client = self.client_busy().powi(cell.in_flight().min(64) as i32);
        let stretch = self.wall_ns.max(self.seen_ns) as f64 / self.wall_ns as f64;
        self.client_busy() > CLIENT_BUSY_MAX
            || (server_busy <= CLIENT_BUSY_MAX && all_with_client * stretch > 0.25)
    }

    pub fn per_second(&self) -> f64 {
        self.round_trips as f64 * 1e9 / self.wall_ns as f64
    }

    pub fn server_cpu_us(&self) -> f64 {
        self.server_cpu_ns as f64 / 1e3 / self.round_trips as f64
    }

    pub fn client_busy(&self) -> f64 {
        self.client_busy_ns as f64 / self.wall_ns.max(self.seen_ns) as f64
    }
}

impl<'a> std::iter::Sum<&'a Slice> for Slice {
    fn sum<I: Iterator<Item = &'a Slice>>(slices: I) -> Self {
        slices.fold(Self::default(), |sum, slice| Self {
            round_trips: sum.round_trips.saturating_add(slice.round_trips),
            wall_ns: sum.wall_ns.saturating_add(slice.wall_ns),
            seen_ns: sum.seen_ns.saturating_add(slice.seen_ns),
            server_cpu_ns: sum.server_cpu_ns.saturating_add(slice.server_cpu_ns),
            client_cpu_ns: sum.client_cpu_ns.saturating_add(slice.client_cpu_ns),
            client_busy_ns: sum.client_busy_ns.saturating_add(slice.client_busy_ns),
            p50_ns: 0,
            steady_ns: sum.steady_ns.saturating_add(slice.steady_ns),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_are_charged_leaks_and_sleep_but_not_the_wait_for_the_client() {
        let charged = |wall_ns, server_cpu_ns, client_busy_ns| {
            Slice { wall_ns, server_cpu_ns, client_busy_ns, ..Slice::default() }
                .corrected(Placement::Burst, 0)
                .wall_ns
        };
        assert_eq!(charged(100, 95, 40), 100);
        assert_eq!(charged(10, 95, 5), 95);
        assert_eq!(charged(1000, 95, 40), 1000);
        assert_eq!(charged(200, 95, 200), 95);
    }

    #[test]
    fn a_stall_anywhere_in_a_padded_slice_leaves_its_cpu() {
        let cpu_ns = |wall_ns, steady_ns, server_cpu_ns| {
            Slice { round_trips: 1, wall_ns, steady_ns, server_cpu_ns, ..Slice::default() }
                .corrected(Placement::Padded, 40)
                .server_cpu_ns
        };
        assert_eq!([cpu_ns(200, 100, 100), cpu_ns(200, 300, 100), cpu_ns(120, 100, 120)], [60; 3]);
    }
}
