//! What a server costs beside its references: the latency that a proxy adds to its upstream's,
//! and what io_uring could save. docs/your-service.md gives the reasons.
//!
//! Time on system calls is kernel time, and for each call the user time that one costs our epoll
//! loop. What needs no io_uring is the server's less that of our epoll loop. The bound is the
//! server's less that of our cheaper io_uring loop, at the top of its 99% interval.

use onecore_model::record::Trial;
use onecore_model::stats::{SAMPLES_MIN, margin_factor, mean, median, midmean, standard_deviation};
use onecore_model::status::Counter;
use serde::Serialize;

use super::doubt::Doubt;
use crate::analysis::evidence::{Pairs, cpu_us};

/// A read and a write.
const EPOLL_CALLS: f64 = 2.0;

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
    /// The share that it would likely save: the least and the most that our plain and our tuned loop
    /// save against our epoll loop. Below 0 it is a loss.
    pub io_uring_saving_low: Option<f64>,
    pub io_uring_saving_high: Option<f64>,
    /// The share that it spends on system calls beyond what our epoll loop does.
    pub saving_without_io_uring: Option<f64>,
    #[serde(skip)]
    pub no_bound: Option<NoBound>,
}

/// Why nothing can be said of what io_uring could save.
#[derive(Clone, Copy, Debug)]
pub enum NoBound {
    Doubted(Doubt),
    NoFloor,
    ClientLate,
    /// At a fixed rate, for this share of the time.
    TooBusy(f64),
    TooFewRestarts,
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

    /// Each of the pairs has one of our loops as its baseline. The bound is the top of its interval,
    /// and the largest over the `rings`. `calls` is the server's system calls for each request.
    pub(crate) fn add_headroom(
        &mut self,
        rings: &[Pairs<'_>],
        epoll: Option<&Pairs<'_>>,
        calls: Option<f64>,
    ) -> Result<(), NoBound> {
        let beyond =
            |floor: &Trial, it: &Trial| Some((kernel_us(it)? - kernel_us(floor)?) / cpu_us(it));
        let top = |pairs: &Pairs<'_>| {
            interval(&pairs.samples(beyond)).map(|(share, margin)| share + margin)
        };
        let tops = rings.iter().filter_map(|pairs| Some((top(pairs)?, pairs)));
        let (most, cheapest) =
            tops.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or(NoBound::TooFewRestarts)?;
        self.io_uring_kernel_us = median(&cheapest.samples(|floor, _| kernel_us(floor)));

        // A loop's CPU as a share of the server's, from the same rounds.
        let share = |pairs: &Pairs<'_>| {
            midmean(&pairs.samples(|floor, it| Some(cpu_us(floor) / cpu_us(it))))
        };
        let savings = rings.iter().filter_map(|ring| Some(share(epoll?)? - share(ring)?));
        (self.io_uring_saving_low, self.io_uring_saving_high) =
            (savings.clone().reduce(f64::min), savings.reduce(f64::max));
        // A tick that falls on the way out of the kernel counts as user time. So a call has a cost
        // there too, which is what our epoll loop's two calls have beyond the ring.
        let user_share = |pairs: &Pairs<'_>| {
            mean(&pairs.samples(|floor, it| Some((cpu_us(floor) - kernel_us(floor)?) / cpu_us(it))))
        };
        let per_call =
            epoll.and_then(|it| Some((user_share(it)? - user_share(cheapest)?) / EPOLL_CALLS));
        let own_share = mean(&cheapest.samples(|_, it| Some(1.0 - kernel_us(it)? / cpu_us(it))));
        let of_calls =
            |calls: f64| (per_call.unwrap_or(0.0) * calls).min(own_share.unwrap_or(0.0)).max(0.0);
        let calls = calls.unwrap_or(0.0).max(EPOLL_CALLS);

        let without = epoll.and_then(|it| mean(&it.samples(beyond)));
        self.saving_without_io_uring =
            without.map(|it| (it + of_calls(calls - EPOLL_CALLS)).max(0.0));
        let bound = (most + of_calls(calls)).max(self.io_uring_saving_high.unwrap_or(0.0));
        self.io_uring_saving_max = Some(bound.clamp(0.0, 1.0));
        Ok(())
    }
}
