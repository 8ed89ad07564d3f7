//! From one cell's trials to its rows: gathers each comparison's evidence and doubts, and asks the
//! judge.

use std::collections::{BTreeSet, HashMap};

use clap::ValueEnum;
use onecore_model::cell::{Cell, Placement, Traffic};
use onecore_model::mix::ERROR_REPLY;
use onecore_model::plan::{CONTROL, Method, Metric, Role};
use onecore_model::record::{Run, Sampling, Scheduled, Trial};
use onecore_model::stats::{Estimate, Verdict, median};
use onecore_model::trace::Trace;
use onecore_model::workload::{floor, recipe};

use super::figures::Time;
use super::series::Series;
use super::service::NoBound;
use super::time;
use crate::analysis::doubt::Doubt;
use crate::analysis::evidence::{ControlVariate, Pairs, charged, counts, cpu_us, is_late};
use crate::analysis::judge::{self, Evidence, Limited, judge};
use crate::analysis::row::Row;

/// A server whose speed is confidently under this share of the baseline's is remarked on.
const SLOWER_BELOW: f64 = 0.9;

/// A server whose cost changes with age by more than this factor, beyond the baseline's change, drifts.
const AGEING_MAX: f64 = 1.25;

pub struct Analysis<'a> {
    pub run: &'a Run,
    pub baseline: &'a str,
    pub trials: HashMap<(Cell, &'a str), Vec<&'a Trial>>,
}

impl Analysis<'_> {
    pub fn cell(&self, scheduled: &Scheduled) -> Vec<Row> {
        let plan = &self.run.plan;
        let all: Vec<_> = plan
            .servers
            .iter()
            .map(|entry| {
                Series::of(
                    self.run,
                    scheduled,
                    entry,
                    self.trials.get(&(scheduled.cell, &entry.name)).map_or(&[], Vec::as_slice),
                )
            })
            .collect();
        let find = |name: &str| all.iter().find(|it| it.entry.name == name && it.problem.is_none());
        let cell = Comparisons {
            run: self.run,
            scheduled,
            metric: plan.metric_of(&scheduled.cell),
            copies: find(&plan.baseline).zip(find(CONTROL)),
        };
        let row = |series: &Series<'_>| {
            let mut row = cell.figures(series);
            row.time_us = Time::of(&row, self.own_us(&row), &self.run.host);
            if series.problem.is_some() || series.entry.role != Role::Ranked {
                return row;
            }
            match find(self.baseline) {
                Some(_) if series.entry.name == self.baseline => {
                    row.verdict = Verdict::Baseline;
                    row.set_ratio(
                        (row.trials > 0).then_some(Estimate { value: 1.0, interval: None }),
                    );
                }
                Some(baseline) => cell.compare(&mut row, series, baseline),
                None => {}
            }
            let references =
                all.iter().filter(|it| it.entry.role != Role::Ranked && it.problem.is_none());
            cell.explain(&mut row, series, &Vec::from_iter(references));
            row
        };
        let mut rows: Vec<_> = all.iter().map(row).collect();
        let base = all.iter().position(|it| it.entry.name == self.baseline);
        if let Some(baseline) = base.map(|at| rows[at].clone()) {
            for row in &mut rows {
                row.pair_with(&baseline);
                row.call_ns_to_lead = time::call_ns_to_lead(row, &baseline, &self.run.host);
            }
        }
        rows
    }

    fn own_us(&self, row: &Row) -> Option<f64> {
        let kind = |cell: Cell| Cell { connections: 0, ..cell.workload() };
        let alike = self.run.schedule.iter().filter(|it| kind(it.cell) == kind(row.cell));
        time::own_us(alike.flat_map(|it| {
            let trials = self.trials.get(&(it.cell, row.server.as_str()));
            trials.into_iter().flatten().map(|trial| (*trial, it.padding_ns))
        }))
    }
}

/// What the comparisons within one cell share.
struct Comparisons<'a> {
    run: &'a Run,
    scheduled: &'a Scheduled,
    metric: Metric,
    /// The plan's baseline and its control.
    copies: Option<(&'a Series<'a>, &'a Series<'a>)>,
}

impl Comparisons<'_> {
    fn pairs<'a>(&self, baseline: &Series<'a>, contender: &Series<'a>) -> Pairs<'a> {
        let pools_rounds = self.run.fail_if_worse.is_none();
        let variate = match self.scheduled {
            _ if self.run.trims_rounds => ControlVariate::Trimming,
            Scheduled { sampling: Sampling::SeparateRuns, .. } => ControlVariate::None,
            _ if pools_rounds && !baseline.is_outside && !contender.is_outside => {
                ControlVariate::BuiltIn
            }
            Scheduled { cell, .. } if cell.placement == Placement::Shared => ControlVariate::Client,
            _ => ControlVariate::None,
        };
        let mut pairs = Pairs::new(baseline.trials, contender.trials, variate);
        (pairs.is_sequential, pairs.pools_rounds) = (self.run.plan.until_decided, pools_rounds);
        pairs
    }

    fn control(&self, metric: Metric) -> Option<Estimate> {
        self.copies.and_then(|(original, copy)| self.pairs(original, copy).ratio(metric))
    }

    /// A server's own figures, and any verdict that needs no comparison.
    fn figures(&self, series: &Series<'_>) -> Row {
        let (cell, trials) = (self.scheduled.cell, series.trials);
        let mut row = Row::empty(&series.entry.name, cell, self.metric);
        row.calls_per_request = self.trace(series).map(|it| it.per_request().into_iter().collect());
        row.padding_us =
            (cell.placement == Placement::Padded).then_some(self.scheduled.padding_ns as f64 / 1e3);
        (row.trials, row.is_outside) = (trials.len(), series.is_outside);
        row.trials_set_aside = trials.iter().filter(|trial| trial.set_aside.is_some()).count();
        row.trials_late = trials.iter().filter(|trial| is_late(trial)).count();
        if let Some((verdict, problem)) = &series.problem {
            (row.verdict, row.problem) = (*verdict, Some(problem.clone()));
        }
        row.error_replies = (cell.traffic == Traffic::Send)
            .then(|| row.problem.as_ref().map_or(0, |it| it.matches(ERROR_REPLY).count()));
        if !series.kept.is_empty() {
            row.measure(&series.kept, self.scheduled, self.run.host.tick_ns);
            let age_ns =
                |it: &&Trial| it.warmup.as_ref().map_or(0, |it| it.wall_ns) + it.total().wall_ns;
            let oldest_ns =
                series.kept.iter().map(age_ns).chain(series.aged.map(|it| it.age_ns)).max();
            let is_started_by_us = series.is_outside && series.entry.attached.is_none();
            row.life_seconds = oldest_ns.filter(|_| is_started_by_us).map(|ns| ns as f64 / 1e9);
            row.dots = trials.iter().map(|trial| (charged(trial), counts(trial))).collect();

            row.client_bound = series.client.hides(self.metric);
            let client = (self.scheduled.client_engine, self.scheduled.client_wait);
            (row.client_engine, row.client_wait) =
                (cell.placement != Placement::Alone).then_some(client).unzip();
            row.doubts = self.doubts(series).into_iter().collect();
            if self.run.plan.has_own_slo {
                row.p99_of_trials =
                    self.pairs(series, series).with_disturbed().own(Metric::LatencyP99);
            }
        }
        row
    }

    fn trace(&self, series: &Series<'_>) -> Option<&Trace> {
        self.run.server(&series.entry.name)?.trace.as_ref()?.as_ref().ok()
    }

    /// A server's own, and the cell's.
    fn doubts(&self, series: &Series<'_>) -> BTreeSet<Doubt> {
        let checkable = recipe(&self.scheduled.cell).servers.checked && series.is_outside;
        let mut doubts = series.doubts.clone();
        doubts.extend((self.run.plan.no_check && checkable).then_some(Doubt::Unchecked));
        doubts.extend(
            self.control(self.metric).is_some_and(judge::differs).then_some(Doubt::ControlDiffers),
        );
        doubts
    }

    fn evidence(&self, series: &Series<'_>, baseline: &Series<'_>, metric: Metric) -> Evidence {
        let is_capacity = metric == Metric::Throughput && !self.scheduled.cell.is_paced();
        Evidence {
            ratio: self.pairs(baseline, series).ratio(metric),
            // The control is judged by its interval alone, so that it can fail.
            control: self.control(metric).filter(|_| series.entry.name != CONTROL),
            limited: match (series.client.hides(metric), baseline.client.hides(metric)) {
                (false, false) => Limited::Neither,
                (true, false) if is_capacity => Limited::Contender,
                (false, true) if is_capacity => Limited::Baseline,
                _ => Limited::Both,
            },
        }
    }

    /// Sets a server beside the references. None may have a grave doubt.
    fn explain(&self, row: &mut Row, series: &Series<'_>, references: &[&Series<'_>]) {
        let (cell, all) = (&self.scheduled.cell, || references.iter().copied().chain([series]));
        let mut doubts = row.doubts.iter().chain(references.iter().flat_map(|it| &it.doubts));
        // Other work on the host is not in a server's CPU time, but it is in its latency.
        let is_disturbed = all().any(|it| it.doubts.contains(&Doubt::Disturbed));
        let doubt = doubts
            .find(|it| (it.withholds() && **it != Doubt::Disturbed) || **it == Doubt::Stalls)
            .copied();
        let is_late = all().any(|it| it.client.is_late);
        let pairs = |name: &str| {
            Some(
                self.pairs(references.iter().find(|it| it.entry.name == name)?, series)
                    .with_disturbed(),
            )
        };

        // Otherwise latency is mostly the wait behind other messages.
        let is_unqueued =
            cell.in_flight() == 1 || (cell.is_paced() && !all().any(|it| it.client.is_busy));
        if let Some(direct) = self.run.plan.upstream().and_then(|it| pairs(&it.name))
            && is_unqueued
            && doubt.is_none()
            && !is_late
            && !is_disturbed
        {
            row.service.add_latency(&direct);
        }
        if !self.run.plan.has_headroom() || !floor::applies(cell) {
            return;
        }
        let busy = row.speed.server_cores.map(|it| it / cell.workers as f64);
        let rings =
            Vec::from_iter([floor::PLAIN, floor::TUNED].iter().filter_map(|it| pairs(it.name)));
        row.service.no_bound =
            match (doubt, busy.filter(|it| cell.is_paced() && *it > floor::UNBATCHED_CORES_MAX)) {
                _ if rings.is_empty() => Some(NoBound::NoFloor),
                _ if is_late => Some(NoBound::ClientLate),
                (Some(doubt), _) => Some(NoBound::Doubted(doubt)),
                (None, Some(busy)) => Some(NoBound::TooBusy(busy)),
                (None, None) => {
                    let calls = self.trace(series).map(|it| it.each(it.calls.values().sum()));
                    row.service.add_headroom(&rings, pairs(floor::EPOLL.name).as_ref(), calls).err()
                }
            };
    }

    fn gather_for_gate(&self, row: &mut Row, series: &Series<'_>, baseline: &Series<'_>) {
        let pairs = self.pairs(baseline, series).with_disturbed();
        let of = |metric| {
            (
                metric,
                Evidence { ratio: pairs.ratio(metric), ..self.evidence(series, baseline, metric) },
            )
        };
        row.evidence = Metric::value_variants().iter().copied().map(of).collect();
    }

    /// CPU says nothing of a server that has become slower by sleeping, so this is looked at too.
    fn speed_metric(&self) -> Option<Metric> {
        let speed =
            if self.scheduled.cell.is_paced() { Metric::LatencyP50 } else { Metric::Throughput };
        (self.metric == Metric::ServerCpu).then_some(speed)
    }

    fn compare(&self, row: &mut Row, series: &Series<'_>, baseline: &Series<'_>) {
        let cell = self.scheduled.cell;
        let mut doubts = &self.doubts(series) | &baseline.doubts;
        let may_drift = !self.run.trims_rounds && (series.is_outside || baseline.is_outside);
        let [own, theirs] = [series, baseline].map(|it| it.aged.map_or(1.0, |it| it.cost_ratio));
        let ages = (own / theirs).max(theirs / own) > AGEING_MAX;
        doubts.extend(
            (ages || may_drift && self.pairs(baseline, series).drifts()).then_some(Doubt::Drifting),
        );
        let evidence = self.evidence(series, baseline, self.metric);
        row.is_copy = [series, baseline].iter().all(|it| {
            self.run.plan.is_baseline_or_copy(it.entry)
                || self.run.server(&it.entry.name).is_some_and(|it| it.is_same_build)
        });
        let may_err =
            cell.placement == Placement::Burst && !row.is_copy && self.metric != Metric::Memory;
        let is_near = evidence.ratio.is_some_and(judge::is_within_burst_error);
        doubts.extend((may_err && is_near).then_some(Doubt::BurstError));
        row.doubts = doubts.into_iter().collect();
        (row.verdict, row.bound) = judge(evidence, &row.doubts);
        row.set_ratio(evidence.ratio);
        if self.run.fail_if_worse.is_some() {
            self.gather_for_gate(row, series, baseline);
        }
        let cpu = self.pairs(baseline, series).ratio(Metric::ServerCpu);
        row.cpu_ratio = cpu;
        let on_cpu = judge(self.evidence(series, baseline, Metric::ServerCpu), &row.doubts).0;
        row.cpu_differs = matches!(on_cpu, Verdict::Better | Verdict::Worse);
        let baseline_us = median(&Vec::from_iter(baseline.kept.iter().map(|it| cpu_us(it))));
        let over = cpu.zip(baseline_us).map(|(ratio, us)| us / ratio.value - us);
        row.service.cpu_us_over_baseline = over.filter(|it| it.is_finite());
        if row.verdict == Verdict::Unclear && !row.is_withheld() {
            let effort =
                evidence.ratio.and_then(|it| judge::effort_to_settle(it, evidence.control));
            row.settle_budget_seconds = effort.and_then(|it| budget_seconds(self.run, it));
        }

        if cell.rate.is_some() && cell.placement != Placement::Shared {
            let p99 = self.evidence(series, baseline, Metric::LatencyP99);
            let disputed = p99.control.is_some_and(judge::differs);
            row.p99_verdict =
                Some(if disputed { Verdict::Unclear } else { judge(p99, &row.doubts).0 });
            row.p99_ratio = p99.ratio.map(|it| it.value);
        }

        if let Some(speed) = self.speed_metric().map(|it| self.evidence(series, baseline, it))
            && speed.ratio.is_some_and(|it| it.value < SLOWER_BELOW)
            && judge(speed, &row.doubts).0 == Verdict::Worse
            && row.verdict != Verdict::Worse
        {
            row.doubts.push(Doubt::Slower);
        }
    }
}

/// The budget for `effort` times the samples of `run`, unless it is over the limit of a day.
pub(crate) fn budget_seconds(run: &Run, effort: f64) -> Option<u64> {
    let scheduled_ns = run.schedule.iter().map(|it| it.restart_ns as f64 * f64::from(it.restarts));
    let budget_ns = match run.plan.method {
        Method::Slices { budget_ns } => budget_ns as f64,
        Method::Runs { .. } => 0.0,
    };
    Some((budget_ns.max(scheduled_ns.sum()) * effort / 1e9).ceil() as u64)
        .filter(|&it| it <= 86_400)
}
