//! What a server costs beside its references: the latency that a proxy adds to its upstream's,
//! and the bound on what io_uring could save. docs/your-service.md gives the reasons.

use onecore_model::record::Trial;
use onecore_model::stats::{SAMPLES_MIN, margin_factor, mean, median, midmean, standard_deviation};
use onecore_model::status::Counter;
use serde::Serialize;

use crate::analysis::evidence::{Pairs, cpu_us};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Service {
    /// Its CPU per round trip less the baseline's, by the paired ratio.
    pub cpu_us_over_baseline: Option<f64>,
    /// With `--upstream`: its median latency less that of the upstream alone, and the interval.
    pub added_latency_us: Option<f64>,
    pub added_latency_us_low: Option<f64>,
    pub added_latency_us_high: Option<f64>,
    /// With `--headroom`: the kernel time of our cheapest io_uring loop for like messages.
    pub io_uring_kernel_us: Option<f64>,
    /// The largest share of its CPU that a move to io_uring could save.
    pub io_uring_saving_max: Option<f64>,
}

/// The mean, and the half-width of its interval.
fn interval(samples: &[f64]) -> Option<(f64, f64)> {
    let samples = Some(samples).filter(|it| it.len() >= SAMPLES_MIN)?;
    mean(samples).zip(Some(margin_factor(samples.len())? * standard_deviation(samples)?))
}

fn kernel_us(trial: &Trial) -> Option<f64> {
    let counts = &trial.usage.as_ref()?.kernel;
    let (user, system) =
        (counts.count(Counter::UserNs)? as f64, counts.count(Counter::SystemNs)? as f64);
    Some(cpu_us(trial) * system / (user + system))
}

impl Service {
    /// `pairs` have the upstream alone as their baseline.
    pub(crate) fn add_latency(&mut self, pairs: &Pairs<'_>) {
        let added = |direct: &Trial, proxy: &Trial| {
            let rounds = direct.slices.iter().zip(&proxy.slices).filter(|it| it.0.p50_ns > 0);
            midmean(&Vec::from_iter(
                rounds.map(|it| (it.1.p50_ns as f64 - it.0.p50_ns as f64) / 1e3),
            ))
        };
        if let Some((us, margin)) = interval(&pairs.samples(added)) {
            self.added_latency_us = Some(us);
            (self.added_latency_us_low, self.added_latency_us_high) =
                (Some(us - margin), Some(us + margin));
        }
    }

    /// `pairs` have one of our loops as their baseline. The bound is the top of its interval, and
    /// the largest over the loops.
    pub(crate) fn add_floor(&mut self, pairs: &Pairs<'_>) {
        let saving =
            |floor: &Trial, it: &Trial| Some((kernel_us(it)? - kernel_us(floor)?) / cpu_us(it));
        let Some((share, margin)) = interval(&pairs.samples(saving)) else { return };
        let most = (share + margin).clamp(0.0, 1.0);
        if self.io_uring_saving_max.is_none_or(|known| known < most) {
            self.io_uring_saving_max = Some(most);
            self.io_uring_kernel_us = median(&pairs.samples(|floor, _| kernel_us(floor)));
        }
    }
}
