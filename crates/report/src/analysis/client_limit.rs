//! Whether a figure is the client's and not the server's.
//!
//! The server's own load is no proof: with less to batch it spends more on each message.
//!
//! A client that sleeps can be the limit without looking busy. So after every second round each
//! server gets a further slice with a slowed client, and the share of that slowing which shows in
//! the rate is the client's sensitivity.

use onecore_model::cell::{ClientWait, Placement};
use onecore_model::plan::Metric;
use onecore_model::record::{CLIENT_BUSY_MAX, Scheduled, Slice, Trial};
use onecore_model::stats::{SAMPLES_MIN, median, midmean};

use super::evidence::is_late;

/// A client is the limit if more than this share of its slowing may show in the rate.
const SENSITIVITY_MAX: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub struct ClientLimit {
    /// It fell behind its own schedule, which spoils every figure.
    pub is_late: bool,
    /// Replies wait for a client that never rests, and that wait is in the latency.
    pub is_busy: bool,
    holds_rate: bool,
}

impl ClientLimit {
    /// `kept` are those of `all` trials that the figures come from.
    pub fn of(scheduled: &Scheduled, all: &[&Trial], kept: &[&Trial]) -> Self {
        let cell = &scheduled.cell;
        let mostly = |trials: &[&Trial], holds: &dyn Fn(&Trial) -> bool| {
            2 * trials.iter().filter(|it| holds(it)).count() > trials.len()
        };
        let is_late = mostly(all, &is_late);
        if matches!(cell.placement, Placement::Burst | Placement::Shared | Placement::Alone) {
            return Self { is_late, ..Self::default() };
        }
        let is_busy = mostly(kept, &|it| it.total().client_busy() > CLIENT_BUSY_MAX);
        let waits_for_server = |it: Slice| {
            it.client_busy() < 0.5
                && it.server_cpu_ns as f64 > 0.9 * (it.wall_ns * cell.workers) as f64
        };
        // Disturbed slices differ by far more than slowing the client would make them.
        let holds_rate = if cell.is_paced() || kept.iter().any(|it| it.set_aside.is_some()) {
            is_busy
        } else if scheduled.client_wait == ClientWait::Poll {
            mostly(kept, &|it| it.total().is_limited_by_polling_client(cell))
        } else {
            // Noise counts against the client, unless it mostly waits for a busy server.
            let side = if mostly(kept, &|it| waits_for_server(it.total())) { -1.0 } else { 1.0 };
            match Sensitivity::of(kept) {
                Some(Sensitivity { value, error: Some(error) }) => {
                    value + side * error > SENSITIVITY_MAX
                }
                few => is_busy || few.is_some_and(|it| it.value > SENSITIVITY_MAX),
            }
        };
        Self { is_late, is_busy, holds_rate }
    }

    pub fn hides(self, metric: Metric) -> bool {
        match metric {
            Metric::Throughput => self.is_late || self.holds_rate,
            Metric::LatencyP50 | Metric::LatencyP99 => self.is_late || self.is_busy,
            Metric::ServerCpu => self.is_late,
            Metric::Memory => false,
        }
    }
}

/// How much of the client's slowing shows in the rate: 1 if all of it, 0 if none.
#[derive(Clone, Copy, Debug)]
pub struct Sensitivity {
    pub value: f64,
    /// The standard error, where there are enough paired slices to know it.
    error: Option<f64>,
}

impl Sensitivity {
    /// Pools the slowed slices of all the trials, each against its own round's ordinary slice.
    pub fn of(trials: &[&Trial]) -> Option<Self> {
        let paired = trials.iter().flat_map(|trial| {
            trial.slowed_slices.iter().filter_map(move |it| {
                let plain = trial.slices.get(it.round as usize)?;
                Some((plain.per_second() / it.slice.per_second() - 1.0) / it.share)
            })
        });
        let paired = Vec::from_iter(paired.filter(|it| it.is_finite()));
        let value = midmean(&paired)?;
        // For normal noise, the error of a midmean is 1.6 median deviations over the root of the count.
        let deviation = median(&Vec::from_iter(paired.iter().map(|it| (it - value).abs())))?;
        let error = 1.6 * deviation / (paired.len() as f64).sqrt();
        Some(Self { value, error: (paired.len() >= SAMPLES_MIN).then_some(error) })
    }
}
