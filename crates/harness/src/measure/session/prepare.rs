//! What comes before measuring: getting to know the servers, and fixing the rates.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use onecore_model::cell::{Cell, ClientWait, Placement};
use onecore_model::exit::note;
use onecore_model::plan::{CONTROL, Method, Plan, Role};
use onecore_model::record::{self, Outcome, Sampling, Scheduled, Trial};
use onecore_model::workload::{Driver, floor, recipe};

use super::Session;
use crate::external::ageing::Studied;
use crate::external::profile::study;
use crate::external::trace::trace;
use crate::external::{ready, timing};
use crate::hosts::calls::{Check, Interface, Provide};
use crate::measure::progress;
use crate::measure::server::{Context, Halt};
use crate::schedule::layout::Layout;
use crate::schedule::{self, Drafter, MS};

/// The starts of a server in the short check.
const CHECK_STARTS: u32 = 4;

/// How long the checks, the studies and the pilot should take.
pub fn likely_time(plan: &Plan, servers: &[record::Server], draft: &[Scheduled]) -> Duration {
    let starts = if plan.no_check { 1 } else { 1 + CHECK_STARTS };
    let starts_ns: u64 = servers.iter().map(|it| it.start_ns * u64::from(starts)).sum();
    let piloted = draft.iter().filter(|it| it.restarts > 0 && it.sampling == Sampling::Slices);
    timing::all_studies(plan)
        + Duration::from_nanos(starts_ns + piloted.map(|it| it.restart_ns).sum::<u64>())
}

impl Session {
    /// Settles the schedule, unless the run that is being resumed has done so.
    pub fn prepare(&mut self, draft: Vec<Scheduled>) -> anyhow::Result<()> {
        if !self.run.schedule.is_empty() {
            return Ok(());
        }
        note("Checking the servers, then a short pilot");
        let runnable = || draft.iter().filter(|it| it.skipped.is_none());
        for fixture in runnable().filter_map(|it| recipe(&it.cell).fixture) {
            self.testbed.server.call(Provide { fixture })?;
        }
        // A shared core gives the steadiest cost, and a few dozen connections are enough to load it.
        let simplest = runnable().min_by_key(|Scheduled { cell, cpus, .. }| {
            let shape =
                (cell.placement.is_end_to_end(), cell.size_bytes, cell.in_flight().abs_diff(32));
            (cpus.spare.is_none(), cell.workers, cell.work_ns, shape)
        });
        let mut simplest = simplest.expect("some cell can run").clone();
        if simplest.cell.placement.is_capacity() {
            (simplest.cell.placement, simplest.client_wait) =
                (Placement::Shared, ClientWait::Sleep);
            simplest.cpus.client = simplest.cpus.server.clone();
        }
        if recipe(&simplest.cell).driver != Driver::SelfDriven {
            (0..self.plan.servers.len()).try_for_each(|at| self.meet(at, &simplest))?;
        }

        let rated = self.fix_rates(&draft)?;
        let mut schedule = self.drafter().draft(&rated);
        for scheduled in
            schedule.iter_mut().filter(|it| it.cell.is_paced() && it.cell.rate.is_none())
        {
            scheduled
                .skipped
                .get_or_insert("the baseline failed, so its capacity is unknown".into());
            scheduled.restarts = 0;
        }
        if self.plan.has_headroom() {
            schedule
                .iter_mut()
                .filter(|it| it.skipped.is_none())
                .try_for_each(|it| self.size_floor(it))?;
        }
        for scheduled in &mut schedule {
            if scheduled.cell.placement == Placement::Padded && scheduled.skipped.is_none() {
                self.pad(scheduled)?;
            }
        }
        self.pilot(&mut schedule)?;
        self.revise_estimate(self.began.elapsed() + schedule::total(&schedule));
        self.run.schedule = schedule;
        self.writer.save(&self.run)
    }

    pub fn drafter(&self) -> Drafter<'_> {
        let (layout, spent) = (Layout::of(&self.testbed), self.began.elapsed());
        Drafter { plan: &self.plan, layout, servers: &self.run.servers, spent }
    }

    fn revise_estimate(&mut self, estimate: Duration) {
        if estimate > self.estimate * 5 / 4 + Duration::from_secs(2) {
            self.estimate = estimate;
            let time = progress::show_time(estimate);
            note(format_args!(
                "Revised estimate: about {time}, with what the servers take to start, warm up and answer"
            ));
        }
    }

    /// Starts a server once for its settings and its profile, and runs the short form of
    /// `onecore check`. The control is the baseline again.
    fn meet(&mut self, at: usize, simplest: &Scheduled) -> anyhow::Result<()> {
        let (plan, entry) = (self.plan.clone(), self.plan.servers[at].clone());
        let original = plan.servers[..at].iter().position(|it| it.name == plan.baseline);
        if let Some(original) = original.filter(|_| entry.name == CONTROL) {
            let (name, failed_checks) = (entry.name, Vec::new());
            self.run.servers[at] =
                record::Server { name, failed_checks, ..self.run.servers[original].clone() };

            return Ok(());
        }

        let Cell { connections, size_bytes, .. } = simplest.cell;
        let mut cell = Cell {
            connections: connections.min(256),
            pipeline: 1,
            idle: 0,
            churn: false,
            ..simplest.cell
        };
        (cell.rate, cell.load_percent) = (None, None);
        // The scenarios stop and restart a server, and ask more of a proxy than its own behaviour.
        let is_alone =
            entry.role == Role::Ranked && entry.attached.is_none() && plan.upstream().is_none();
        let (checked, plain) =
            (recipe(&cell).servers.checked && is_alone, Cell::new(Placement::Split, 1, size_bytes));
        // The settings of our own servers are stored, and must not be those of one cell.
        let cell = if entry.is_built_in() && plan.mix.is_none() { plain } else { cell };
        let scheduled = &Scheduled { cell, sampling: Sampling::Slices, ..simplest.clone() };
        let mut cx = Context { testbed: &mut self.testbed, plan: &plan, scheduled };
        let launch = crate::process::Launch { batch: false, cell: plain, ..cx.launch(&entry) };
        // The trials use the numbers below this one.
        let (id, began) = (plan.servers.len() + at, Instant::now());
        let first = cx.launch(&entry);
        let mut process = match ready::start(&mut cx, id, first, None) {
            Ok(process) => process,
            // It may be only this cell that it cannot do.
            Err(Halt::Server(Outcome::Unsupported, _))
                if cell.work_ns > 0 || recipe(&cell).fixture.is_some() =>
            {
                return Ok(());
            }
            Err(halt) => {
                let failure = halt.explained(&mut self.testbed, id, "at its first start")?;
                return self.fail(at, None, failure);
            }
        };
        self.show_first_reply(&entry.name, &process);
        let server = &mut self.run.servers[at];
        (server.start_ns, server.settings) =
            (began.elapsed().as_nanos() as u64, process.settings.clone());
        let draft = self.drafter().draft(&plan.cells);
        self.revise_estimate(
            likely_time(&plan, &self.run.servers, &draft) + schedule::total(&draft),
        );

        let mut cx = Context { testbed: &mut self.testbed, plan: &plan, scheduled };
        let mut cost = None;
        if !entry.is_built_in() {
            note(format_args!("Learning how {} warms up, and what it does when idle", entry.name));
            match study(&mut cx, &process) {
                Ok((profile, settled)) => (process.profile, cost) = (profile, Some(settled)),
                Err(halt) => {
                    let failure = halt.explained(&mut self.testbed, id, "in its study")?;
                    return self.fail(at, None, failure);
                }
            }
            self.run.servers[at].profile = Some(process.profile);
        }
        if plan.has_headroom() {
            self.run.servers[at].interface = cx.testbed.server.call(Interface { id })?;
        }
        // Separate runs promise that one server is up at a time.
        let is_kept = matches!(plan.method, Method::Slices { .. })
            && entry.role == Role::Ranked
            && entry.attached.is_none();
        match cost.filter(|_| is_kept) {
            Some(cost) => self.studied[at] = Studied::keep(&mut cx, &entry, process, cost)?,
            None => cx.testbed.stop(id)?,
        }
        if plan.has_headroom() && entry.role == Role::Ranked {
            self.run.servers[at].trace = Some(trace(&mut cx, &entry)?);
        }
        if checked && !plan.no_check {
            let timeout = Duration::from_nanos(2 * plan.timeout_ns);
            match self.testbed.server.call(Check { launch, timeout })? {
                Ok(failure) => {
                    self.run.servers[at].failed_checks =
                        self.publish(&entry.name, &Vec::from_iter(failure))?
                }
                Err(refusal) => self.fail(
                    at,
                    None,
                    (refusal.outcome(), vec![format!("in its check, {}", refusal.problem)]),
                )?,
            }
        }
        Ok(())
    }

    /// Turns each percentage into a rate, the same for all servers, by measuring the baseline.
    fn fix_rates(&mut self, draft: &[Scheduled]) -> anyhow::Result<Vec<Cell>> {
        let (mut capacities, mut cells) = (HashMap::new(), Vec::new());
        for scheduled in draft {
            let mut cell = scheduled.cell;
            if let Some(percent) = cell.load_percent.filter(|_| scheduled.skipped.is_none()) {
                let closed = Cell { load_percent: None, ..cell };
                let capacity = match capacities.get(&closed) {
                    Some(&capacity) => capacity,
                    None => *capacities.entry(closed).or_insert(self.capacity(closed, scheduled)?),
                };
                cell.rate = capacity.map(|it: f64| round_rate(it * percent as f64 / 100.0));
                while self.plan.has_headroom()
                    && cell.load_percent > Some(1)
                    && self.is_batched(cell, scheduled)?
                {
                    cell.load_percent = cell.load_percent.map(|it| it / 2);
                    cell.rate = capacity
                        .zip(cell.load_percent)
                        .map(|(it, percent)| round_rate(it * percent as f64 / 100.0));
                }
            }
            cells.push(cell);
        }
        Ok(cells)
    }

    /// Whether the baseline comes close to being too busy for `--headroom`. Waking up may cost a
    /// server several times what a request does, so its capacity does not tell.
    fn is_batched(&mut self, cell: Cell, like: &Scheduled) -> anyhow::Result<bool> {
        if cell.rate.is_none() {
            return Ok(false);
        }
        let paced = Scheduled { cell, rounds: 4, slice_ns: 100 * MS, ..like.clone() };
        let total = self.try_baseline(&self.plan.clone(), like.cell, paced)?.map(|it| it.total());
        let most = 0.75 * floor::UNBATCHED_CORES_MAX * cell.workers as f64;
        Ok(total.is_some_and(|it| it.server_cpu_ns as f64 > most * it.wall_ns as f64))
    }

    fn capacity(&mut self, cell: Cell, like: &Scheduled) -> anyhow::Result<Option<f64>> {
        let closed = Scheduled { cell, rounds: 7, slice_ns: 50 * MS, ..like.clone() };
        let trial = self.try_baseline(&self.plan.clone(), like.cell, closed)?;
        let rates: Vec<_> =
            trial.iter().flat_map(|it| &it.slices).map(|it| it.per_second()).collect();
        Ok(onecore_model::stats::median(&rates))
    }

    /// Learns the size of the baseline's messages, for our own loops to be sent the like.
    fn size_floor(&mut self, scheduled: &mut Scheduled) -> anyhow::Result<()> {
        let brief = Scheduled {
            rounds: 1,
            slice_ns: scheduled.slice_ns.min(100 * MS),
            warmup_ns: 0,
            ..scheduled.clone()
        };
        let trial = self.try_baseline(
            &Plan { warmup_ns: Some(0), ..self.plan.clone() },
            scheduled.cell,
            brief,
        )?;
        let (request, reply) = trial.and_then(|it| it.wire_bytes).unwrap_or_default();
        scheduled.floor_bytes = floor::size(request, reply);
        Ok(())
    }

    /// One trial for the sake of `cell`, which is not stored.
    fn try_baseline(
        &mut self,
        plan: &Plan,
        cell: Cell,
        like: Scheduled,
    ) -> anyhow::Result<Option<Trial>> {
        let baseline = Vec::from_iter(plan.servers.iter().position(|it| it.name == plan.baseline));
        let scheduled = Scheduled { sampling: Sampling::Slices, long_run_ns: 0, ..like };
        let mut restart = self.restart(&scheduled, u32::MAX);
        let (mut trials, _) = self.cell(&mut restart, plan, &scheduled, &baseline)?;
        self.fail_in("in the pilot", cell, &trials)?;
        restart.end(&mut self.testbed).map(|()| trials.pop())
    }
}

/// To three significant figures, and at least 1.
fn round_rate(per_second: f64) -> u64 {
    let rate = (per_second.round() as u64).max(1);
    let step = 10u64.pow(rate.ilog10().saturating_sub(2));
    (rate + step / 2) / step * step
}
