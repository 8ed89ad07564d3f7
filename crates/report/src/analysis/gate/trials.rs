//! The checks that rest on one cell's trials.

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::{Check, Metric};
use onecore_model::record::Run;
use onecore_model::stats::Decision::{self, Fail, Inconclusive, Pass};
use onecore_model::stats::{Estimate, Verdict};

use super::outcome::{Difference, Loss, Obstacle, Seen, against};
use super::soak::memory_limit;
use crate::analysis::doubt::Doubt;
use crate::analysis::judge::{BURST_ERROR, Limited};
use crate::analysis::row::Row;

/// One stall of the host moves a p99, so it may treble, or grow by 5 ms if that is more.
const TAIL_LIMIT: f64 = 2.0;
const TAIL_LIMIT_US: f64 = 5000.0;

/// Builds whose shares of misses lie further apart do different work.
const MISSES_APART_MAX: f64 = 0.1;

pub struct Rows<'a> {
    pub run: &'a Run,
    pub limit: f64,
    pub old: &'a Row,
    pub new: &'a Row,
}

impl Rows<'_> {
    /// Why nothing at all can be compared, if so. `copy` is the baseline's control.
    pub fn problem(&self, copy: Option<&Row>) -> Option<(Decision, Seen)> {
        if self.new.verdict == Verdict::Invalid {
            Some((Fail, Seen::Invalid))
        } else if self.old.has_problem() || copy.is_some_and(|it| it.verdict == Verdict::Invalid) {
            Some((Inconclusive, Seen::Unknown(Obstacle::Baseline)))
        } else {
            self.new.has_problem().then_some((Inconclusive, Seen::Unknown(Obstacle::Unsupported)))
        }
    }

    pub fn checks(&self) -> Vec<(Check, (Decision, Seen))> {
        let mut all = vec![(Check::Cpu, self.change(Metric::ServerCpu))];
        all.extend(self.speed().into_iter().map(|it| (Check::Speed, it)));
        all.push((Check::Failures, self.retries()));
        all.push((Check::Memory, self.change(Metric::Memory)));
        all.extend(self.objective().map(|it| (Check::Slo, it)));
        all.extend(self.misses().map(|it| (Check::Replies, it)));
        all
    }

    fn speed(&self) -> Vec<(Decision, Seen)> {
        if self.has_fallen_behind() && self.old.speed.saturated == Some(false) {
            return vec![(Fail, Seen::FellBehind)];
        } else if self.is_timed_elsewhere() {
            return Vec::new();
        }
        let mut metrics =
            vec![if self.new.cell.is_paced() { Metric::LatencyP50 } else { Metric::Throughput }];
        metrics.extend((self.new.ratio_metric == Metric::LatencyP50).then_some(Metric::LatencyP50));
        metrics.extend(self.old.speed.p99_us.map(|_| Metric::LatencyP99));
        metrics.dedup();
        metrics.into_iter().map(|it| self.change(it)).collect()
    }

    /// A shared core shows no latency, so at a fixed rate that is left to the same workload end to end.
    fn is_timed_elsewhere(&self) -> bool {
        let own = self.new.cell;
        let workload = |cell: Cell| Cell { client_wait: None, ..cell.as_planned().workload() };
        let is_twin =
            |cell: Cell| cell.placement.is_end_to_end() && workload(cell) == workload(own);
        own.is_paced()
            && own.placement == Placement::Shared
            && self.run.schedule.iter().any(|it| it.skipped.is_none() && is_twin(it.cell))
    }

    /// A client that is late or busy may explain a little of that, but not half of the rate.
    fn has_fallen_behind(&self) -> bool {
        let rates =
            self.new.speed.round_trips_per_second.zip(self.old.speed.round_trips_per_second);
        self.new.speed.saturated == Some(true)
            && (!self.new.client_bound || rates.is_some_and(|(own, theirs)| 2.0 * own < theirs))
    }

    fn limit_of(&self, metric: Metric, theirs: f64) -> f64 {
        match metric {
            _ if metric == self.new.ratio_metric => self.limit,
            Metric::Memory => memory_limit(theirs),
            Metric::LatencyP99 => TAIL_LIMIT.max(TAIL_LIMIT_US / theirs).max(self.limit),
            Metric::Throughput | Metric::ServerCpu | Metric::LatencyP50 => self.limit,
        }
    }

    /// A doubt that leaves no figure of this kind to be trusted. The host's other work and the error
    /// of bursts only widen an interval.
    fn grave_doubt(&self, metric: Metric, ratio: Option<Estimate>) -> Option<Doubt> {
        // A build that is twice as bad at the age that was measured is worse, whatever comes later.
        let is_twice_as_bad = ratio.and_then(|it| it.interval).is_some_and(|(_, best)| best < 0.5);
        self.new.doubts.iter().copied().find(|doubt| match doubt {
            _ if metric == Metric::Memory => false,
            Doubt::Disturbed | Doubt::BurstError => false,
            Doubt::Drifting => !is_twice_as_bad,
            _ => doubt.withholds(),
        })
    }

    fn change(&self, metric: Metric) -> (Decision, Seen) {
        let (new, unknown) = (self.new, |obstacle| (Inconclusive, Seen::Unknown(obstacle)));
        let evidence =
            new.evidence.iter().find(|it| it.0 == metric).map(|it| it.1).unwrap_or_default();
        if let Some(doubt) = self.grave_doubt(metric, evidence.ratio) {
            return unknown(Obstacle::Doubted(doubt));
        }
        let Some((mut ratio, theirs)) = evidence.ratio.zip(self.old.figure(metric)) else {
            return unknown(Obstacle::TooFewTrials);
        };
        let may_err = new.placement == Placement::Burst && !new.is_copy && metric != Metric::Memory;
        let is_told = against(Loss { metric, ratio, limit: 0.0, theirs }.interval(), self.limit)
            != Inconclusive;
        if may_err {
            ratio.interval = ratio
                .interval
                .map(|(low, high)| (low / (1.0 + BURST_ERROR), high * (1.0 + BURST_ERROR)));
        }
        let loss = Loss { metric, ratio, limit: self.limit_of(metric, theirs), theirs };
        let is_rate = metric == Metric::Throughput;
        let is_disturbed = new.doubts.contains(&Doubt::Disturbed);
        // The client's limit makes a server's rate look lower, but may move its other figures either way.
        // A tail's limit is wider than any wait for the client.
        let limited = if loss.limit > self.limit { Limited::Neither } else { evidence.limited };
        match (against(loss.interval(), loss.limit), limited) {
            (Inconclusive, _) if may_err && is_told => {
                unknown(Obstacle::Doubted(Doubt::BurstError))
            }
            // Only undisturbed trials can show that the client does not hide a loss of throughput.
            (Pass, _) if is_rate && new.placement == Placement::Split && is_disturbed => {
                unknown(Obstacle::Doubted(Doubt::Disturbed))
            }
            (decision, Limited::Neither) => (decision, Seen::Change(loss)),
            (decision @ Fail, Limited::Baseline) | (decision @ Pass, Limited::Contender)
                if is_rate =>
            {
                (decision, Seen::Change(loss))
            }
            _ => unknown(Obstacle::ClientBound),
        }
    }

    /// If both dropped requests alike, each retry would be either's in proportion to its traffic.
    fn retries(&self) -> (Decision, Seen) {
        let [(theirs, their_trips), (own, own_trips)] = [self.old, self.new].map(|row| {
            let soak = self.run.server(&row.server).and_then(|it| it.soak.as_ref());
            let (retries, trips) = soak.map_or((0, 0), |it| (it.retries, it.last().round_trips));
            (row.retries.unwrap_or(0) + retries, (row.round_trips + trips).max(1) as f64)
        });
        let (all, part) = ((theirs + own) as f64, own_trips / (own_trips + their_trips));
        let errors = (own as f64 - all * part) / (all * part * (1.0 - part)).sqrt();
        let share = own as f64 / own_trips;
        let decision = match errors {
            _ if share <= (1.0 + self.limit.max(0.5)) * theirs as f64 / their_trips => Pass,
            3.0.. => Fail,
            _ if theirs > 0 && errors < 2.0 => Pass,
            _ => Inconclusive,
        };
        (decision, Seen::Retries { counts: [theirs, own], share })
    }

    fn objective(&self) -> Option<(Decision, Seen)> {
        let (plan, cell) = (&self.run.plan, self.new.cell);
        if !plan.has_own_slo || !cell.is_paced() || cell.placement == Placement::Shared {
            return None;
        } else if self.has_fallen_behind() {
            return Some((Fail, Seen::FellBehind));
        }
        let (Some(Estimate { value, interval }), Some(theirs)) =
            (self.new.p99_of_trials, self.old.p99_of_trials)
        else {
            return Some((Inconclusive, Seen::Unknown(Obstacle::TooFewTrials)));
        };
        let slo_us = plan.slo_ns as f64 / 1e3;
        let seen = Seen::Objective { p99_us: [theirs.value, value], slo_us };
        Some(match against(interval, slo_us) {
            Fail | Inconclusive if self.new.client_bound => {
                (Inconclusive, Seen::Unknown(Obstacle::ClientBound))
            }
            decision => (decision, seen),
        })
    }

    fn misses(&self) -> Option<(Decision, Seen)> {
        let differ = (self.new.miss_share? - self.old.miss_share?).abs() > MISSES_APART_MAX;
        differ.then_some((
            Inconclusive,
            Seen::Replies { bytes: None, difference: Some(Difference::Misses) },
        ))
    }
}
