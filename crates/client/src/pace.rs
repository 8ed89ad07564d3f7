//! When each message falls due at a fixed rate, and whose fault it is if it leaves later.
//!
//! The schedule never bends to the server: a message that finds no free connection waits, and
//! its latency runs from when it was due. This module is told the time, and does no I/O.

use std::collections::VecDeque;

use onecore_model::cell::Arrivals;
use onecore_model::record::{CLIENT_BUSY_MAX, Pacing};
use serde::{Deserialize, Serialize};

/// A message is late if it leaves this long after it both was due and had a connection.
pub const LATE_NS: u64 = 2_000_000;

/// The generator was paused if it comes round this much later than it meant to.
const PAUSE_NS: u64 = 10_000_000;
/// An even schedule drifts back and forth, by this share of a gap for each message on average.
/// Otherwise it can lock onto the timer tick, at which the kernel samples user and system time.
const DRIFT: f64 = 0.02;
/// The drift reaches over one gap, or over the longest tick if that is less.
const TICK_NS_MAX: f64 = 10e6;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rate {
    pub per_second: f64,
    pub arrivals: Arrivals,
}

pub struct Pacer {
    arrivals: Arrivals,
    rng: fastrand::Rng,
    gap_ns: f64,
    start_ns: u64,
    duration_ns: u64,
    /// Since the start. A float, so that rounding does not add up to a wrong rate.
    due_after_ns: f64,
    /// Connections with room for a message, and since when.
    free: VecDeque<(usize, u64)>,
    sent: u64,
    late: u64,
    /// How long the last message waited for a connection.
    lag_ns: u64,
    paused_ns: u64,
    /// All the drift so far, in either direction.
    drift_ns: f64,
}

impl Pacer {
    /// `stagger`, from 0 to 1, shifts an even schedule so that threads do not send in unison.
    pub fn new(rate: Rate, stagger: f64, seed: u64, start_ns: u64, duration_ns: u64) -> Self {
        let gap_ns = 1e9 / rate.per_second;
        let mut rng = fastrand::Rng::with_seed(seed);
        let first_gap = match rate.arrivals {
            Arrivals::Even => stagger,
            Arrivals::Poisson => exponential(&mut rng),
        };
        Self {
            arrivals: rate.arrivals,
            rng,
            gap_ns,
            start_ns,
            duration_ns,
            due_after_ns: gap_ns * first_gap,
            free: VecDeque::new(),
            sent: 0,
            late: 0,
            lag_ns: 0,
            paused_ns: 0,
            drift_ns: 0.0,
        }
    }

    pub fn free(&mut self, connection: usize, now_ns: u64) {
        self.free.push_back((connection, now_ns));
    }

    /// The connection whose turn is next.
    pub fn next_free(&self) -> Option<usize> {
        self.free.front().map(|&(connection, _)| connection)
    }

    /// Whether anything is left to send. A backlog gets a quarter of the duration to clear.
    pub fn has_more(&self, now_ns: u64) -> bool {
        self.due_after_ns < self.duration_ns as f64
            && now_ns < self.start_ns + self.duration_ns + self.duration_ns / 4
    }

    /// The generator has come round, `late_ns` after it meant to.
    #[inline]
    pub fn woke(&mut self, late_ns: u64) {
        self.paused_ns += if late_ns > PAUSE_NS { late_ns } else { 0 };
    }

    fn due_ns(&self) -> u64 {
        let reach_ns = self.gap_ns.min(TICK_NS_MAX);
        let early_ns = reach_ns - (self.drift_ns % (2.0 * reach_ns) - reach_ns).abs();
        self.start_ns + (self.due_after_ns - early_ns) as u64
    }

    /// When to wake for the next message, unless a reply must come first.
    pub fn wake_at_ns(&self, now_ns: u64) -> Option<u64> {
        (self.has_more(now_ns) && !self.free.is_empty()).then(|| self.due_ns())
    }

    /// A connection to send on now, and when its message was due.
    pub fn take_due(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        let due_ns = self.wake_at_ns(now_ns).filter(|&due_ns| due_ns <= now_ns)?;
        let (connection, free_since_ns) = self.free.pop_front()?;
        self.sent += 1;
        self.late += u64::from(now_ns - due_ns.max(free_since_ns) > LATE_NS);
        self.lag_ns = free_since_ns.saturating_sub(due_ns);
        self.due_after_ns += match self.arrivals {
            Arrivals::Even => {
                self.drift_ns += 2.0 * DRIFT * self.gap_ns * self.rng.f64();
                self.gap_ns
            }
            Arrivals::Poisson => self.gap_ns * exponential(&mut self.rng),
        };
        Some((connection, due_ns))
    }

    /// `busy_share` is the part of the time that this thread did not sleep.
    pub fn finish(&self, busy_share: f64) -> Pacing {
        let left_ns = (self.duration_ns as f64 - self.due_after_ns).max(0.0);
        let unsent = (left_ns / self.gap_ns).ceil() as u64;
        // What was left unsent although a connection stood ready for it is our own fault.
        let stood_ready = self.free.front().is_some_and(|&(_, since_ns)| since_ns <= self.due_ns());
        let missed = if stood_ready { unsent } else { 0 };
        let (faults, chances) = (self.late + missed, self.sent + missed);
        let backlog_ns =
            if unsent > missed { left_ns as u64 + self.duration_ns / 4 } else { self.lag_ns };
        let allowed_ns = (self.duration_ns / 50).max(20_000_000);
        let is_behind = unsent > missed || backlog_ns > allowed_ns;
        // What fell due in a pause of our own waits for connections too, through no fault of the server.
        let is_ours = self.paused_ns > 0 && backlog_ns <= self.paused_ns + allowed_ns;
        Pacing {
            offered: self.sent + unsent,
            unsent,
            late: self.late,
            saturated: is_behind && !is_ours,
            // A thread that never sleeps leaves replies unread, so connections only seem busy.
            generator_late: (faults > 1 && faults * 10 > chances)
                || (is_behind && (is_ours || busy_share > CLIENT_BUSY_MAX)),
        }
    }
}

/// With a mean of 1.
fn exponential(rng: &mut fastrand::Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Runs one connection for 4 s in steps of `step_ns`. `reply_at` is the simulated server.
    fn simulate(
        arrivals: Arrivals,
        step_ns: u64,
        reply_at: impl Fn(u64) -> u64,
    ) -> (Vec<u64>, Pacing) {
        let mut pacer = Pacer::new(Rate { per_second: 1000.0, arrivals }, 0.0, 7, 0, 4000 * MS);
        let (mut now, mut latencies) = (0, Vec::new());
        pacer.free(0, 0);
        while pacer.has_more(now) {
            match pacer.take_due(now) {
                Some((connection, due)) => {
                    now = reply_at(now);
                    latencies.push(now - due);
                    pacer.free(connection, now);
                }
                None => now += step_ns,
            }
        }
        latencies.sort_unstable();
        (latencies, pacer.finish(0.1))
    }

    #[test]
    fn a_freeze_is_charged_to_every_message_that_fell_due_in_it() {
        let frozen =
            |now| if (1000 * MS..2000 * MS).contains(&now) { 2000 * MS } else { now + 1000 };
        let (latencies, pacing) = simulate(Arrivals::Even, 10_000, frozen);
        assert_eq!(latencies[3600] / (10 * MS), 60);
        assert_eq!(pacing, Pacing { offered: 4000, ..Pacing::default() });
    }

    #[test]
    fn a_slow_server_is_saturated_and_a_slow_generator_is_late() {
        let (_, slow_server) = simulate(Arrivals::Even, 10_000, |now| now + 2 * MS);
        assert_eq!((slow_server.offered, slow_server.unsent), (4000, 1500));
        assert!(slow_server.saturated && !slow_server.generator_late);
        let (_, slow_generator) = simulate(Arrivals::Even, 5 * MS, |now| now + 1000);
        assert!(slow_generator.generator_late);
    }

    #[test]
    fn a_generator_that_is_paused_at_the_end_does_not_blame_the_server() {
        let paused = |pause: std::ops::Range<u64>| {
            let rate = Rate { per_second: 50.0, arrivals: Arrivals::Even };
            let mut pacer = Pacer::new(rate, 0.0, 7, 0, 800 * MS);
            (0..4).for_each(|connection| pacer.free(connection, 0));
            for now in (0..1100).filter(|ms| !pause.contains(ms)).map(|ms| ms * MS) {
                if let Some((connection, _)) = pacer.take_due(now) {
                    pacer.free(connection, now);
                }
            }
            pacer.finish(0.1)
        };
        let kept = Pacing { offered: 40, ..Pacing::default() };
        assert_eq!(paused(750..850), Pacing { late: 2, ..kept });
        assert_eq!(paused(770..1050), Pacing { unsent: 1, ..kept });
        assert_eq!(paused(550..1050), Pacing { unsent: 12, generator_late: true, ..kept });
    }

    #[test]
    fn poisson_gaps_have_the_mean_and_the_spread_of_an_exponential() {
        let rate = Rate { per_second: 1000.0, arrivals: Arrivals::Poisson };
        let mut pacer = Pacer::new(rate, 0.0, 7, 0, 20_000 * MS);
        (0..30_000).for_each(|_| pacer.free(0, 0));
        let due: Vec<_> =
            std::iter::from_fn(|| pacer.take_due(20_000 * MS)).map(|it| it.1).collect();
        let long = due.windows(2).filter(|pair| pair[1] - pair[0] > MS).count();
        assert!((19_500..20_500).contains(&due.len()));
        assert!((long as f64 / due.len() as f64 - (-1f64).exp()).abs() < 0.01);
    }

    #[test]
    fn a_backlog_that_the_generator_s_own_pause_explains_is_not_saturation() {
        let mut pacer =
            Pacer::new(Rate { per_second: 1000.0, arrivals: Arrivals::Even }, 0.0, 7, 0, 1000 * MS);
        let (mut now, mut is_paused) = (0, true);
        pacer.free(0, 0);
        while pacer.has_more(now) {
            now += MS / 2;
            if now > 800 * MS && std::mem::take(&mut is_paused) {
                now += 150 * MS;
                pacer.woke(150 * MS);
            }
            if pacer.take_due(now).is_some() {
                pacer.free(0, now + MS / 2);
            }
        }
        let pacing = pacer.finish(0.1);
        assert!(!pacing.saturated && pacing.generator_late, "{pacing:?}");
    }

    #[test]
    fn an_even_schedule_stays_even_and_meets_the_tick_in_every_phase() {
        let mut pacer =
            Pacer::new(Rate { per_second: 5000.0, arrivals: Arrivals::Even }, 0.0, 7, 0, 4000 * MS);
        (0..30_000).for_each(|_| pacer.free(0, 0));
        let due: Vec<_> = std::iter::from_fn(|| pacer.take_due(4000 * MS)).map(|it| it.1).collect();
        assert!(
            due.len() == 20_000
                && due.windows(2).all(|it| (it[1] - it[0]).abs_diff(200_000) <= 8001)
        );
        // A server that is busy for a tenth of each gap must get a tenth of the ticks.
        let is_busy = |tick: &u64| tick - due[due.partition_point(|it| it <= tick) - 1] < 20_000;
        let hits = (1..1000).map(|tick| tick * 4 * MS + 90_000).filter(is_busy).count();
        assert!((70..130).contains(&hits), "{hits}");
    }
}
