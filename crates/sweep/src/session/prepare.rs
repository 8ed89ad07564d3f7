//! What comes before measuring: getting to know the servers, and fixing the rates.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use onecore_contract::exit::note;
use onecore_contract::plan::{CONTROL, Entry, Method, Plan, Role};
use onecore_contract::record::{self, Outcome, Scheduled, Trial};
use onecore_contract::workload::{Cell, ClientWait, Placement};

use onecore_testbed::calls::{Check, Interface, Provide};
use onecore_workload::{Driver, floor, recipe};

use super::Session;
use crate::layout::Layout;
use crate::progress;
use crate::schedule::{self, Drafter, MS};
use crate::trial::{Context, Cost, Halt, Life, Studied, study};

/// The starts of a server in the short check.
const CHECK_STARTS: u32 = 4;

/// What a study takes besides its traffic.
const STUDY_IDLE: Duration = Duration::from_secs(4);

/// How long the checks, the studies and the pilot should take.
pub fn likely_time(plan: &Plan, servers: &[record::Server], draft: &[Scheduled]) -> Duration {
    let each = |(entry, server): (&Entry, &record::Server)| {
        let studied = !entry.is_built_in() && entry.name != CONTROL;
        let study = if studied { schedule::study_time(plan) + STUDY_IDLE } else { Duration::ZERO };
        study
            + Duration::from_nanos(server.start_ns)
                * if plan.no_check { 1 } else { 1 + CHECK_STARTS }
    };
    let pilot_ns =
        draft.iter().filter(|it| it.restarts > 0 && !it.separate).map(|it| it.restart_ns);
    plan.servers.iter().zip(servers).map(each).chain(pilot_ns.map(Duration::from_nanos)).sum()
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
        if simplest.cell.placement == Placement::Burst {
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

    /// Starts a server once for its settings and its habits, and runs the short form of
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
        let cell = if entry.is_built_in() { plain } else { cell };
        let scheduled = &Scheduled { cell, separate: false, ..simplest.clone() };
        let mut cx = Context { testbed: &mut self.testbed, plan: &plan, scheduled };
        let launch = onecore_launch::Launch { batch: false, cell: plain, ..cx.launch(&entry) };
        // The trials use the numbers below this one.
        let (id, began) = (plan.servers.len() + at, Instant::now());
        let mut life = match Life::start(&mut cx, id, &entry, Default::default()) {
            Ok(life) => life,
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
        let server = &mut self.run.servers[at];
        (server.start_ns, server.settings) =
            (began.elapsed().as_nanos() as u64, life.settings.clone());
        let draft = self.drafter().draft(&plan.cells);
        self.revise_estimate(
            likely_time(&plan, &self.run.servers, &draft) + schedule::total(&draft),
        );

        let mut cx = Context { testbed: &mut self.testbed, plan: &plan, scheduled };
        let mut cost = None;
        if !entry.is_built_in() {
            note(format_args!("Learning how {} warms up, and what it does when idle", entry.name));
            match study(&mut cx, &life) {
                Ok((habits, settled)) => (life.habits, cost) = (habits, Some(settled)),
                Err(halt) => {
                    let failure = halt.explained(&mut self.testbed, id, "in its study")?;
                    return self.fail(at, None, failure);
                }
            }
            self.run.servers[at].habits = Some(life.habits);
        }
        if plan.has_headroom() {
            self.run.servers[at].interface = cx.testbed.server.call(Interface { id })?;
        }
        // Separate runs promise that one server is up at a time.
        let is_kept = matches!(plan.method, Method::Slices { .. })
            && entry.role == Role::Ranked
            && entry.attached.is_none();
        match cost.filter(|_| is_kept) {
            Some(cost) => self.studied[at] = keep_if_it_shares(&mut cx, &entry, life, cost)?,
            None => cx.testbed.stop(id)?,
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
            }
            cells.push(cell);
        }
        Ok(cells)
    }

    fn capacity(&mut self, cell: Cell, like: &Scheduled) -> anyhow::Result<Option<f64>> {
        let closed = Scheduled { cell, rounds: 7, slice_ns: 50 * MS, ..like.clone() };
        let trial = self.try_baseline(&self.plan.clone(), like.cell, closed)?;
        let rates: Vec<_> =
            trial.iter().flat_map(|it| &it.slices).map(|it| it.per_second()).collect();
        Ok(onecore_stats::median(&rates))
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
        let scheduled = Scheduled { separate: false, long_run_ns: 0, ..like };
        let mut restart = self.restart(&scheduled, u32::MAX);
        let (mut trials, _) = self.cell(&mut restart, plan, &scheduled, &baseline)?;
        self.fail_in("in the pilot", cell, &trials)?;
        restart.end(&mut self.testbed).map(|()| trials.pop())
    }
}

/// A server that cannot run twice at once, for a lock or a second port, is stopped after all. The
/// report then says that its verdicts cover a shorter life.
fn keep_if_it_shares(
    cx: &mut Context<'_>,
    entry: &Entry,
    life: Life,
    cost: Cost,
) -> anyhow::Result<Option<Studied>> {
    let studied = Studied::keep(cx, life, cost)?;
    let second = Life::start(cx, 0, entry, Default::default()).and_then(|it| it.connect(cx, 0));
    cx.testbed.stop(0)?;
    match second {
        Ok(_) => Ok(Some(studied)),
        Err(Halt::Server(..)) => cx.testbed.stop(studied.life.id).map(|()| None),
        Err(Halt::Sweep(error)) => Err(error),
    }
}

/// To three significant figures, and at least 1.
fn round_rate(per_second: f64) -> u64 {
    let rate = (per_second.round() as u64).max(1);
    let step = 10u64.pow(rate.ilog10().saturating_sub(2));
    (rate + step / 2) / step * step
}
