//! From one cell's trials to its rows: gathers each comparison's evidence and doubts, and asks the
//! judge.

use std::collections::{BTreeSet, HashMap};

use onecore_model::cell::{Cell, ClientWait, Placement};
use onecore_model::plan::{CONTROL, Entry, Method, Metric, Role};
use onecore_model::record::{Aged, CLIENT_BUSY_MAX, Outcome, Run, Sampling, Scheduled, Trial};
use onecore_model::stats::{Estimate, SAMPLES_MIN, Verdict, median};
use onecore_model::workload::{floor, recipe};

use crate::analysis::doubt::Doubt;
use crate::analysis::evidence::{
    ControlVariate, Pairs, Sensitivity, charged, counts, cpu_us, is_late,
};
use crate::analysis::judge::{
    Evidence, Limited, judge, {self},
};
use crate::analysis::row::{Causes, Row, Speed};

/// A server whose speed is confidently under this share of the baseline's is remarked on.
const SLOWER_BELOW: f64 = 0.9;

/// A round trip that takes this long, with both sides idle, has waited for a delayed acknowledgement.
const DELAYED_ACK_US: std::ops::Range<f64> = 30e3..50e3;
/// A server whose cost changes with age by more than this factor, beyond the baseline's change, drifts.
const AGEING_MAX: f64 = 1.25;
/// At a fixed rate, a server that is busier than this gets its requests in batches. Our idle loops
/// do not, so their cost is then no floor for it.
const UNBATCHED_CORES_MAX: f64 = 0.6;

pub struct Analysis<'a> {
    pub run: &'a Run,
    pub baseline: &'a str,
    pub trials: HashMap<(Cell, &'a str), Vec<&'a Trial>>,
}

/// One server's trials in one cell, and what they show without a comparison.
struct Series<'a> {
    entry: &'a Entry,
    trials: &'a [&'a Trial],
    /// Those that the figures come from.
    kept: Vec<&'a Trial>,
    /// The verdict of one that failed or could not run, and why.
    problem: Option<(Verdict, String)>,
    /// Those that bear on every comparison with it.
    doubts: BTreeSet<Doubt>,
    client_is_busy: bool,
    /// It is idle for most of the time, and the server is not.
    client_waits: bool,
    /// Server and client each wait for the other, as on a single connection.
    take_turns: bool,
    client_is_late: bool,
    aged: Option<Aged>,
}

impl Analysis<'_> {
    fn series<'a>(&'a self, scheduled: &Scheduled, entry: &'a Entry) -> Series<'a> {
        let cell = &scheduled.cell;
        let trials = self.trials.get(&(*cell, entry.name.as_str())).map_or(&[][..], Vec::as_slice);
        let checked = if entry.name == CONTROL { &self.run.plan.baseline } else { &entry.name };
        let server = |name: &str| self.run.server(name);
        let failed_check = server(checked)
            .and_then(|it| it.failed_checks.first())
            .map(|failure| format!("it fails `onecore check`, in {failure}"));
        let failed_trial = trials
            .iter()
            .find(|it| it.outcome != Outcome::Valid)
            .map(|it| (it.outcome, &it.problems));
        let failure = server(&entry.name)
            .and_then(|it| it.failure_in(*cell))
            .map(|it| (it.outcome, &it.problems));
        let failed = failure.or(failed_trial);
        let problem = match (failed, &scheduled.skipped) {
            (Some((Outcome::Invalid, problems)), _) => {
                Some((Verdict::Invalid, failed_check.unwrap_or(problems.join("; "))))
            }
            (_, Some(reason)) => Some((Verdict::Unsupported, reason.clone())),
            (Some((_, problems)), None) => Some((Verdict::Unsupported, problems.join("; "))),
            (None, None) => failed_check.map(|problem| (Verdict::Invalid, problem)),
        };
        let valid = if failed.is_some() { &[] } else { trials };
        let undisturbed: Vec<_> = valid.iter().copied().filter(|trial| counts(trial)).collect();
        let disturbed = undisturbed.len() < SAMPLES_MIN.min(valid.len());
        let kept = if disturbed { valid.to_vec() } else { undisturbed };
        let client_is_late =
            trials.iter().filter(|trial| is_late(trial)).count() * 2 > trials.len();
        let (speed, causes) = (Speed::of(&kept, cell, None), Causes::of(&kept, cell, None, None));
        let from_device = recipe(cell).from_device_min.zip(causes.from_device);
        let unsettled = kept.iter().filter(|it| it.warmup.as_ref().is_some_and(|it| it.unsettled));
        let server_is_busy = speed.server_cores.is_some_and(|it| it > 0.9 * cell.workers as f64);
        let is_capacity = self.run.plan.metric_of(cell) == Metric::Throughput;
        let held_back =
            kept.iter().filter(|it| it.upstream_busy.is_some_and(|it| it > CLIENT_BUSY_MAX));
        let waited_us = match cell.is_paced() {
            true => median(&Vec::from_iter(
                kept.iter().flat_map(|it| &it.slices).map(|it| it.p50_ns as f64 / 1e3),
            )),
            false => speed.round_trips_per_second.map(|rate| 1e6 * cell.in_flight() as f64 / rate),
        };
        let all_idle = speed
            .server_cores
            .zip(speed.client_busy)
            .is_some_and(|(server, client)| server + client < 0.5);
        let stalls = all_idle
            && !entry.is_built_in()
            && waited_us.is_some_and(|it| DELAYED_ACK_US.contains(&it));
        let doubts = [
            (Doubt::Stalls, stalls),
            (Doubt::UpstreamBound, is_capacity && held_back.count() * 2 > kept.len()),
            (Doubt::Attached, entry.attached.is_some()),
            (Doubt::StillWarming, unsettled.count() * 3 > kept.len()),
            (Doubt::BackgroundWork, kept.iter().any(|it| it.never_quiet)),
            (Doubt::Saturated, speed.saturated == Some(true)),
            (Doubt::PageCache, from_device.is_some_and(|(least, share)| share < least)),
            (Doubt::Disturbed, disturbed && !client_is_late),
            (
                Doubt::NotWarmed,
                self.run.format_version == 1
                    && !entry.is_built_in()
                    && scheduled.sampling == Sampling::Slices,
            ),
        ];
        Series {
            entry,
            trials,
            problem,
            doubts: doubts
                .into_iter()
                .filter_map(|(doubt, holds)| holds.then_some(doubt))
                .collect(),
            client_is_busy: speed.client_busy.is_some_and(|busy| busy > CLIENT_BUSY_MAX),
            client_waits: server_is_busy && speed.client_busy.is_some_and(|busy| busy < 0.5),
            take_turns: !server_is_busy && speed.client_busy.is_some_and(|busy| busy > 0.25),
            client_is_late,
            aged: server(checked).and_then(|it| it.aged),
            kept,
        }
    }

    pub fn cell(&self, scheduled: &Scheduled) -> Vec<Row> {
        let plan = &self.run.plan;
        let all: Vec<_> = plan.servers.iter().map(|entry| self.series(scheduled, entry)).collect();
        let find = |name: &str| all.iter().find(|it| it.entry.name == name && it.problem.is_none());
        let cell = Comparisons {
            run: self.run,
            scheduled,
            metric: plan.metric_of(&scheduled.cell),
            copies: find(&plan.baseline).zip(find(CONTROL)),
        };
        let row = |series: &Series<'_>| {
            let mut row = cell.figures(series);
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
            for reference in all.iter().filter(|it| it.problem.is_none()) {
                cell.explain(&mut row, series, reference);
            }
            row
        };
        all.iter().map(row).collect()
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
        let variate = match self.scheduled {
            _ if self.run.format_version == 1 => ControlVariate::Format1,
            Scheduled { sampling: Sampling::SeparateRuns, .. } => ControlVariate::None,
            _ if baseline.entry.is_built_in() && contender.entry.is_built_in() => {
                ControlVariate::BuiltIn
            }
            Scheduled { cell, .. } if cell.placement == Placement::Shared => ControlVariate::Client,
            _ => ControlVariate::None,
        };
        Pairs::new(baseline.trials, contender.trials, variate)
    }

    fn control(&self, metric: Metric) -> Option<Estimate> {
        self.copies.and_then(|(original, copy)| self.pairs(original, copy).ratio(metric))
    }

    /// The server's own load is no proof: with less to batch it spends more on each message.
    fn is_limited(&self, series: &Series<'_>, metric: Metric) -> bool {
        let cell = &self.scheduled.cell;
        // Two copies of one server have the same limit, so their evidence is pooled.
        let name = &series.entry.name;
        let pooled = match self.copies {
            Some((original, copy))
                if self.run.format_version > 1
                    && [original, copy].iter().any(|it| it.entry.name == *name) =>
            {
                [&original.kept[..], &copy.kept].concat()
            }
            _ => series.kept.clone(),
        };
        series.client_is_late
            || match metric {
                _ if matches!(cell.placement, Placement::Burst | Placement::Shared) => false,
                Metric::ServerCpu => false,
                // Disturbed slices differ by far more than slowing the client would make them.
                _ if series.doubts.contains(&Doubt::Disturbed) => series.client_is_busy,
                Metric::Throughput
                    if !cell.is_paced() && self.scheduled.client_wait == ClientWait::Poll =>
                {
                    series.client_is_busy || series.take_turns
                }
                Metric::Throughput if !cell.is_paced() => Sensitivity::shows_limit(
                    Sensitivity::of(&pooled),
                    series.client_is_busy,
                    series.client_waits,
                ),
                // Replies wait for a client that never sleeps, and that wait is in the latency.
                _ => series.client_is_busy,
            }
    }

    /// A server's own figures, and any verdict that needs no comparison.
    fn figures(&self, series: &Series<'_>) -> Row {
        let (cell, trials) = (self.scheduled.cell, series.trials);
        let mut row = Row::empty(&series.entry.name, cell, self.metric);
        row.trials = trials.len();
        row.trials_set_aside = trials.iter().filter(|trial| trial.set_aside.is_some()).count();
        row.trials_late = trials.iter().filter(|trial| is_late(trial)).count();
        if let Some((verdict, problem)) = &series.problem {
            (row.verdict, row.problem) = (*verdict, Some(problem.clone()));
        }
        if !series.kept.is_empty() {
            row.measure(&series.kept, self.run.host.tick_ns);
            let age_ns =
                |it: &&Trial| it.warmup.as_ref().map_or(0, |it| it.wall_ns) + it.total().wall_ns;
            let oldest_ns =
                series.kept.iter().map(age_ns).chain(series.aged.map(|it| it.age_ns)).max();
            let is_started_by_us = !series.entry.is_built_in() && series.entry.attached.is_none();
            row.life_seconds = oldest_ns.filter(|_| is_started_by_us).map(|ns| ns as f64 / 1e9);
            row.dots = trials.iter().map(|trial| (charged(trial), counts(trial))).collect();

            row.client_bound = self.is_limited(series, self.metric);
            let client = (self.scheduled.client_engine, self.scheduled.client_wait);
            (row.client_engine, row.client_wait) =
                (cell.placement != Placement::Alone).then_some(client).unzip();
            row.doubts = self.doubts(series).into_iter().collect();
        }
        row
    }

    /// A server's own, and the cell's.
    fn doubts(&self, series: &Series<'_>) -> BTreeSet<Doubt> {
        let checkable = recipe(&self.scheduled.cell).servers.checked && !series.entry.is_built_in();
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
            limited: match (self.is_limited(series, metric), self.is_limited(baseline, metric)) {
                (false, false) => Limited::Neither,
                (true, false) if is_capacity => Limited::Contender,
                (false, true) if is_capacity => Limited::Baseline,
                _ => Limited::Both,
            },
        }
    }

    /// Sets a server beside another, if that is a reference. Neither may have a grave doubt.
    fn explain(&self, row: &mut Row, series: &Series<'_>, reference: &Series<'_>) {
        let (cell, both) = (&self.scheduled.cell, [series, reference]);
        if row
            .doubts
            .iter()
            .chain(&reference.doubts)
            .any(|it| it.withholds() || *it == Doubt::Stalls)
            || both.iter().any(|it| it.client_is_late)
        {
            return;
        }
        // Otherwise latency is mostly the wait behind other messages.
        let is_unqueued =
            cell.in_flight() == 1 || (cell.is_paced() && !both.iter().any(|it| it.client_is_busy));
        let is_batched = cell.is_paced()
            && row
                .speed
                .server_cores
                .is_some_and(|it| it > UNBATCHED_CORES_MAX * cell.workers as f64);
        match reference.entry.role {
            Role::Direct if is_unqueued => row.service.add_latency(&self.pairs(reference, series)),
            Role::Floor if floor::applies(cell) && !is_batched => {
                row.service.add_floor(&self.pairs(reference, series))
            }
            _ => {}
        }
    }

    fn compare(&self, row: &mut Row, series: &Series<'_>, baseline: &Series<'_>) {
        let cell = self.scheduled.cell;
        let mut doubts = &self.doubts(series) | &baseline.doubts;
        let may_drift = self.run.format_version > 1
            && !(series.entry.is_built_in() && baseline.entry.is_built_in());
        let [own, theirs] = [series, baseline].map(|it| it.aged.map_or(1.0, |it| it.cost_ratio));
        let ages = (own / theirs).max(theirs / own) > AGEING_MAX;
        doubts.extend(
            (ages || may_drift && self.pairs(baseline, series).drifts()).then_some(Doubt::Drifting),
        );
        row.doubts = doubts.into_iter().collect();

        let evidence = self.evidence(series, baseline, self.metric);
        (row.verdict, row.bound) = judge(evidence, &row.doubts);
        row.set_ratio(evidence.ratio);
        let cpu = self.pairs(baseline, series).ratio(Metric::ServerCpu);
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

        // CPU says nothing of a server that has become slower by sleeping.
        if self.metric == Metric::ServerCpu {
            let metric = if cell.is_paced() { Metric::LatencyP50 } else { Metric::Throughput };
            let speed = self.evidence(series, baseline, metric);
            row.slowdown = speed
                .ratio
                .filter(|_| judge(speed, &row.doubts).0 == Verdict::Worse)
                .map(|it| (metric, it));
            if row.verdict != Verdict::Worse
                && row.slowdown.is_some_and(|(_, it)| it.value < SLOWER_BELOW)
            {
                row.doubts.push(Doubt::Slower);
            }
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
