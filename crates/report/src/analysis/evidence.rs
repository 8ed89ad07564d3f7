//! What the trials of a cell show: paired ratios, and drift.
//!
//! A restart's sample is the log ratio of two servers' totals. A shared host can halve its speed
//! for a slice or two, and given enough rounds a control variate takes that out. It must be one
//! that a server's own pauses cannot move.
//!
//! Two built-in servers outside a gate have no pauses, so their own cost serves: the result is the
//! mean of the middle half of all rounds. On a shared core it is the client's CPU for a round trip
//! in the same slices, whose departure from the middle half is subtracted as far as the server's
//! cost is seen to follow it. Elsewhere the totals stand. Median latency always takes the middle
//! half.

use std::borrow::Cow;

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::record::{Outcome, SetAside, Slice, SlowedSlice, Trial};
use onecore_model::stats::{
    Estimate, SAMPLES_MIN, margin_factor, pooled_samples, sample, sequential_margin_factor, slope,
};
use onecore_model::status::Counter;
use onecore_model::{change, latency};

pub fn is_late(trial: &Trial) -> bool {
    trial.pacing.is_some_and(|pacing| pacing.generator_late)
}

pub fn counts(trial: &Trial) -> bool {
    trial.outcome == Outcome::Valid && trial.set_aside.is_none() && !is_late(trial)
}

/// See [`Slice::corrected`].
pub fn corrected(trial: &Trial, padding_ns: u64) -> Cow<'_, Trial> {
    let placement = trial.cell.placement;
    if padding_ns == 0 && trial.total().steady_ns == 0 && placement != Placement::Burst {
        return Cow::Borrowed(trial);
    }
    let round_trips = trial.usage.as_ref().map_or(0, |it| it.round_trips);
    Cow::Owned(Trial {
        slices: trial.slices.iter().map(|it| it.corrected(placement, padding_ns)).collect(),
        slowed_slices: trial
            .slowed_slices
            .iter()
            .map(|it| SlowedSlice { slice: it.slice.corrected(placement, padding_ns), ..*it })
            .collect(),
        whole_cpu_ns: trial
            .whole_cpu_ns
            .map(|ns| ns.saturating_sub(padding_ns.saturating_mul(round_trips))),
        ..trial.clone()
    })
}

/// The server's CPU per round trip in its slices, with a share of what it used between them.
pub fn cpu_us(trial: &Trial) -> f64 {
    let round_trips = trial.usage.as_ref().map_or(0, |it| it.round_trips).max(1) as f64;
    let each_us = |ns: u64| ns as f64 / 1e3 / round_trips;
    let between_us = each_us(trial.outside_cpu_ns.unwrap_or(0));
    trial.whole_cpu_ns.map_or(trial.total().server_cpu_us() + between_us, each_us)
}

/// The server's CPU between its slices for each round trip, where that was recorded.
pub fn outside_us(trial: &Trial) -> Option<f64> {
    Some(trial.outside_cpu_ns? as f64 / 1e3 / trial.usage.as_ref()?.round_trips as f64)
}

/// All the slices as one, with all the CPU that the server is charged. No capacity can exceed that.
pub fn charged(trial: &Trial) -> Slice {
    let total = trial.total();
    let server_cpu_ns = (cpu_us(trial) * 1e3 * total.round_trips as f64).round() as u64;
    let least_ns = if trial.cell.placement.is_capacity() { server_cpu_ns } else { 0 };
    Slice { server_cpu_ns, wall_ns: total.wall_ns.max(least_ns), ..total }
}

/// What tells the host's changes of speed from the servers' own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ControlVariate {
    /// Nothing, so totals are compared as they are.
    None,
    /// Nothing, and each restart counts by the middle half of its rounds; see `Run::trims_rounds`.
    Trimming,
    /// Our own servers have no pauses, so an outlying round is the host's doing.
    BuiltIn,
    /// On a shared core the client slows down with the host, but not with a server's pauses.
    Client,
}

/// The trials of a contender and of its baseline that ran in the same restarts.
pub struct Pairs<'a> {
    pairs: Vec<(&'a Trial, &'a Trial)>,
    variate: ControlVariate,
    /// The run looked at its results as they came, so its intervals must allow for that.
    pub is_sequential: bool,
    /// Rounds are trimmed across restarts. Where whole restarts differ, that errs a little too
    /// often for a gate.
    pub pools_rounds: bool,
    /// Disturbed trials count too.
    takes_disturbed: bool,
}

impl<'a> Pairs<'a> {
    pub fn new(baseline: &[&'a Trial], contender: &[&'a Trial], variate: ControlVariate) -> Self {
        let by_restart: std::collections::HashMap<_, _> =
            baseline.iter().map(|it| (it.restart, *it)).collect();
        let pairs = contender.iter().filter_map(|it| Some((*by_restart.get(&it.restart)?, *it)));
        Self {
            pairs: pairs.collect(),
            variate,
            is_sequential: false,
            pools_rounds: true,
            takes_disturbed: false,
        }
    }

    /// Where most trials were disturbed. Other work meets both servers alike, in shuffled slices, and
    /// is not in their CPU time, so it widens the interval and leaves its middle.
    pub fn with_disturbed(mut self) -> Self {
        self.takes_disturbed = self.kept().count() < SAMPLES_MIN.max(self.pairs.len() / 2);
        self
    }

    fn both_count(&self, (baseline, contender): &(&Trial, &Trial)) -> bool {
        let is_taken = |it: &Trial| {
            let has_clock = it.set_aside.as_deref() != Some(&SetAside::StoppedClock.to_string());
            self.takes_disturbed && it.outcome == Outcome::Valid && !is_late(it) && has_clock
        };
        [baseline, contender].into_iter().all(|it| counts(it) || is_taken(it))
    }

    fn estimate_from(&self, samples: &[f64]) -> Option<Estimate> {
        Estimate::with_margin(
            samples,
            if self.is_sequential { sequential_margin_factor } else { margin_factor },
        )
    }

    fn kept(&self) -> impl Iterator<Item = &(&'a Trial, &'a Trial)> {
        self.pairs.iter().filter(|pair| self.both_count(pair))
    }

    /// From the restarts in which both trials count. With too few of those it takes them all and
    /// gives no interval, so that there is a figure but never a verdict.
    fn estimate(&self, sample: impl Fn(&Trial, &Trial) -> Option<f64>) -> Option<Estimate> {
        let (mut all, mut kept) = (Vec::new(), Vec::new());
        for pair in &self.pairs {
            let sample = sample(pair.0, pair.1);
            all.extend(sample);
            kept.extend(sample.filter(|_| self.both_count(pair)));
        }
        match kept.len() >= SAMPLES_MIN {
            true => self.estimate_from(&kept),
            false => {
                Estimate::from_logs(&all).map(|estimate| Estimate { interval: None, ..estimate })
            }
        }
    }

    /// A figure from each restart in which both trials count.
    pub fn samples(&self, figure: impl Fn(&Trial, &Trial) -> Option<f64>) -> Vec<f64> {
        self.kept()
            .filter_map(|(baseline, contender)| figure(baseline, contender))
            .filter(|it| it.is_finite())
            .collect()
    }

    /// The contender's own figure in a typical trial.
    pub fn own(&self, metric: Metric) -> Option<Estimate> {
        self.estimate(|_, contender| Some(costs(contender, metric, false).first()?.ln()))
    }

    pub fn ratio(&self, metric: Metric) -> Option<Estimate> {
        let costs = |trial: &Trial| costs(trial, metric, self.variate == ControlVariate::Trimming);
        let whole = |baseline: &Trial, contender: &Trial| {
            sample(costs(baseline).into_iter().zip(costs(contender)))
        };
        let has_variate = metric != Metric::LatencyP99 && self.variate != ControlVariate::Trimming;
        match has_variate.then(|| self.steadied(metric, &self.samples(whole))).flatten() {
            Some(samples) => self.estimate_from(&samples),
            None => self.estimate(whole),
        }
    }

    /// Takes out of each restart's `whole` log ratio the part that its control variate shows to be the
    /// host's: how far the variate's own ratio lies from the middle of all its rounds.
    fn steadied(&self, metric: Metric, whole: &[f64]) -> Option<Vec<f64>> {
        type Cost = fn(&Slice) -> f64;
        let rounds = |cost: Cost| {
            let of = |(baseline, contender): &(&Trial, &Trial)| {
                Vec::from_iter(
                    baseline
                        .slices
                        .iter()
                        .zip(&contender.slices)
                        .map(|(a, b)| (cost(a) / cost(b)).ln()),
                )
            };
            Vec::from_iter(self.kept().map(of))
        };
        if whole.len() < SAMPLES_MIN || whole.len() != self.kept().count() {
            return None;
        }
        let own: Cost = match metric {
            Metric::Throughput => |it| 1.0 / it.per_second(),
            Metric::ServerCpu => Slice::server_cpu_us,
            // A separate run has two rounds at most.
            Metric::LatencyP50
                if self.pools_rounds
                    && (self.pairs[0].0.slices.len() > 2
                        || self.variate == ControlVariate::BuiltIn) =>
            {
                return pooled_samples(&rounds(|it| it.p50_ns as f64));
            }
            Metric::LatencyP50 | Metric::LatencyP99 | Metric::Memory => return None,
        };
        let variate: Cost = match self.variate {
            ControlVariate::BuiltIn => own,
            ControlVariate::Client => |it| it.client_cpu_ns as f64 / it.round_trips as f64,
            ControlVariate::None | ControlVariate::Trimming => return None,
        };
        let (of_variate, totals) = (
            rounds(variate),
            self.samples(|a, b| sample([(variate(&a.total()), variate(&b.total()))])),
        );
        // Work that is timed by the clock does not follow the host's speed.
        let share = slope(&of_variate.concat(), &rounds(own).concat())?.clamp(0.0, 1.0);
        let errors = totals
            .into_iter()
            .zip(pooled_samples(&of_variate)?)
            .map(|(total, usual)| total - usual);
        Some(whole.iter().zip(errors).map(|(whole, error)| whole - share * error).collect())
    }

    /// The first round is left out where there are many, since it inherits no earlier work.
    pub fn drifts(&self) -> bool {
        let growth = |trial: &Trial| {
            let slices = &trial.slices[usize::from(trial.slices.len() > 4)..];
            let (first, second) = slices.split_at(slices.len() / 2);
            let cost = |half: &[Slice]| half.iter().sum::<Slice>().server_cpu_us();
            cost(second) / cost(first)
        };
        let drifts =
            self.samples(|baseline, contender| sample([(growth(baseline), growth(contender))]));
        drifts.len() >= SAMPLES_MIN && change::between(&vec![0.0; drifts.len()], &drifts).is_some()
    }
}

/// Lower is better. Rates and CPU are one figure for the whole trial, so that no pause of the
/// server's is trimmed away.
fn costs(trial: &Trial, metric: Metric, trimmed: bool) -> Vec<f64> {
    let quantile = |quantile| {
        let histogram = trial.latency.as_deref().and_then(|text| latency::decode(text).ok());
        Vec::from_iter(histogram.and_then(|it| latency::quantile_us(&it, quantile)))
    };
    let rounds = |cost: fn(&Slice) -> f64| trial.slices.iter().map(cost).collect();
    match (metric, trimmed) {
        (Metric::Throughput, true) => rounds(|it| 1.0 / it.per_second()),
        (Metric::Throughput, false) => vec![1.0 / charged(trial).per_second()],
        (Metric::ServerCpu, true) => rounds(Slice::server_cpu_us),
        (Metric::ServerCpu, false) => vec![cpu_us(trial)],
        // A separate run's own median leaves out the host's stalls.
        (Metric::LatencyP50, false) if trial.slices.len() > 2 => rounds(|it| it.p50_ns as f64),
        (Metric::LatencyP50, _) => quantile(0.5),
        (Metric::LatencyP99, _) => quantile(0.99),
        (Metric::Memory, _) => Vec::from_iter(
            trial
                .usage
                .as_ref()
                .and_then(|it| Some(it.kernel.count(Counter::ResidentBytesPeak)? as f64)),
        ),
    }
}
