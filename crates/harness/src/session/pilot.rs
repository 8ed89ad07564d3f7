//! What comes before measuring. It ends with one short restart of each cell, which is not stored and
//! learns what a round costs.

use std::time::Duration;

use onecore_model::cell::{Cell, ClientWait, Placement};
use onecore_model::exit::note;
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{CLIENT_BUSY_MAX, Sampling, Scheduled, Trial};
use onecore_model::workload::{Driver, recipe};

use super::{Sweep, progress};
use crate::hosts::Context;
use crate::hosts::calls::Provide;
use crate::measure::Timing;
use crate::schedule::{self, Drafter, MS, Pilot};

/// Beside capacities, which give the answer, a cell that the client limits gets this much of the time.
const LIMITED_WORTH: f64 = 0.1;

/// Kept back for measuring each studied process again at the end.
const AGEING: Duration = Duration::from_millis(600);

/// A shared core gives the steadiest cost, and a few dozen connections are enough to load it.
fn simplest(draft: &[Scheduled]) -> Scheduled {
    let simplest = draft.iter().filter(|it| it.skipped.is_none()).min_by_key(
        |Scheduled { cell, cpus, .. }| {
            let shape =
                (cell.placement.is_end_to_end(), cell.size_bytes, cell.in_flight().abs_diff(32));
            (cpus.spare.is_none(), cell.workers, cell.work_ns, shape)
        },
    );
    let mut simplest = simplest.expect("some cell can run").clone();
    if simplest.cell.placement.is_capacity() {
        (simplest.cell.placement, simplest.client_wait) = (Placement::Shared, ClientWait::Sleep);
        simplest.cpus.client = simplest.cpus.server.clone();
    }
    simplest
}

impl Sweep {
    /// Settles the schedule, unless the run that is being resumed has done so.
    pub fn prepare(&mut self, draft: Vec<Scheduled>) -> anyhow::Result<()> {
        if !self.run.schedule.is_empty() {
            return Ok(());
        }
        note("Checking the servers, then a short pilot");
        for fixture in
            draft.iter().filter(|it| it.skipped.is_none()).filter_map(|it| recipe(&it.cell).fixture)
        {
            self.testbed.server.call(Provide { fixture })?;
        }
        if recipe(&draft[0].cell).driver != Driver::SelfDriven {
            self.meet(&simplest(&draft))?;
        }
        let rated = self.fix_rates(&draft)?;
        let mut schedule = self.drafter().draft(&rated);
        for scheduled in &mut schedule {
            if scheduled.cell.is_paced() && scheduled.cell.rate.is_none() {
                scheduled
                    .skipped
                    .get_or_insert("the baseline failed, so its capacity is unknown".into());
                scheduled.restarts = 0;
            }
            if scheduled.skipped.is_none() && self.plan.has_headroom() {
                self.size_floor(scheduled)?;
            }
        }
        self.pad(&mut schedule)?;
        self.pilot(&mut schedule)?;
        self.revise_estimate(Some(&schedule));
        self.run.schedule = schedule;
        self.writer.save(&self.run)
    }

    pub fn drafter(&self) -> Drafter<'_> {
        let (layout, spent) = (self.testbed.layout(), self.began.elapsed());
        Drafter { plan: &self.plan, layout, servers: &self.run.servers, spent }
    }

    /// Speaks up if the run will take much longer than was said. With no `schedule` yet, it goes by a draft.
    pub fn revise_estimate(&mut self, schedule: Option<&[Scheduled]>) {
        let estimate = match schedule {
            Some(schedule) => self.began.elapsed() + schedule::total(schedule),
            None => progress::estimate(&self.run, &self.drafter().draft(&self.plan.cells)),
        };
        if estimate > self.estimate * 5 / 4 {
            self.estimate = estimate;
            note(progress::revision(&self.run, estimate));
        }
    }

    /// The time that is kept back for after the last restart.
    pub fn time_for_ageing(&self) -> Duration {
        AGEING * self.studied.iter().flatten().count() as u32
    }

    /// One restart of cells that share a process, which is not stored. It borrows the studied
    /// processes if they were started alike, and returns each cell's valid trials.
    pub fn try_out(
        &mut self,
        plan: &Plan,
        cells: &[Scheduled],
        servers: &[usize],
    ) -> anyhow::Result<Vec<(Vec<Trial>, Timing)>> {
        let mut restart = self.restart(&cells[0], u32::MAX);
        let is_alike = schedule::start_alike(plan, &self.studied_in, &cells[0]);
        let lent = Vec::from_iter(
            servers.iter().copied().filter(|&at| is_alike && self.studied[at].is_some()),
        );
        for (at, studied) in lent.iter().filter_map(|&at| Some((at, self.studied[at].as_ref()?))) {
            studied.set_resting(
                &mut Context { testbed: &mut self.testbed, plan, scheduled: &cells[0] },
                false,
            )?;
            restart.processes[at] = Some(studied.process.clone());
        }
        let mut found = Vec::new();
        for scheduled in cells {
            let (mut trials, timing) = self.cell(&mut restart, plan, scheduled, servers)?;
            self.keep_valid(scheduled.cell, &mut trials)?;
            found.push((trials, timing));
        }
        for at in lent {
            self.studied[at] = restart.processes[at].take().and(self.studied[at].take());
            let mut cx = Context { testbed: &mut self.testbed, plan, scheduled: &cells[0] };
            self.studied[at].iter().try_for_each(|it| it.set_resting(&mut cx, true))?;
        }
        restart.end(&mut self.testbed).map(|()| found)
    }

    fn pilot(&mut self, schedule: &mut [Scheduled]) -> anyhow::Result<()> {
        let Method::Slices { budget_ns } = self.plan.method else { return Ok(()) };
        let padded = schedule.iter().filter(|it| it.padding_ns > 0);
        let (padded, mut piloted) = (Vec::from_iter(padded.map(|it| it.cell)), Vec::new());
        for group in schedule::restart_groups(&self.plan, &self.run.servers, schedule) {
            if schedule[group[0]].sampling == Sampling::Slices {
                let cells = Vec::from_iter(group.iter().map(|&at| &schedule[at]));
                piloted.extend(self.pilots(&cells, &padded)?.map(|it| (group, it)));
            }
        }
        piloted.iter().flat_map(|(group, _)| group).for_each(|&at| schedule[at].restarts = 0);
        let taken = self.began.elapsed() + schedule::total(schedule) + self.time_for_ageing();
        let together = |(_, pilots): &(_, Vec<Pilot>)| Pilot {
            setup_ns: pilots.iter().map(|it| it.setup_ns).sum(),
            round_ns: pilots.iter().map(|it| it.round_ns).sum(),
            worth: pilots.iter().map(|it| it.worth).fold(0.0, f64::max),
        };
        let groups: Vec<_> = piloted.iter().map(together).collect();
        let fit = if self.plan.until_decided { Pilot::fit_for_looks } else { Pilot::fit };
        let shares =
            schedule::allocate(&groups, budget_ns.saturating_sub(taken.as_nanos() as u64), fit);
        for ((group, pilots), (restarts, rounds)) in piloted.iter().zip(shares) {
            for (&at, pilot) in group.iter().zip(pilots) {
                let it = &mut schedule[at];
                (it.restarts, it.rounds, it.restart_ns) =
                    (restarts as u32, rounds as u32, pilot.restart_ns(rounds));
            }
        }
        Ok(())
    }

    /// A pilot for each of the cells that share a process, unless no server ran in any. The
    /// workloads of the `padded` cells are already known to be limited by the client.
    fn pilots(
        &mut self,
        cells: &[&Scheduled],
        padded: &[Cell],
    ) -> anyhow::Result<Option<Vec<Pilot>>> {
        const ROUNDS: u32 = 2;
        // The warm-up's length is known, so the pilot need not spend it.
        let plan = Plan { warmup_ns: Some(0), ..self.plan.clone() };
        let short = |real: &&Scheduled| Scheduled {
            rounds: ROUNDS,
            warmup_ns: real.warmup_ns.min(10 * MS),
            long_run_ns: 0,
            ..(*real).clone()
        };
        let sound = Vec::from_iter(
            (0..plan.servers.len()).filter(|&at| self.run.servers[at].failed_checks.is_empty()),
        );
        let tried = self.try_out(&plan, &Vec::from_iter(cells.iter().map(short)), &sound)?;
        let outside_ns =
            self.drafter().outside_startup_ns(cells.len(), Sampling::Slices) / cells.len() as u64;
        let has_capacities = plan.cells.iter().any(|cell| cell.placement.is_capacity());
        let ns = |time: Duration| time.as_nanos() as u64;
        let pilot = |(real, (trials, timing)): (&&Scheduled, &(Vec<Trial>, Timing))| {
            let left_out_ns = trials.len() as u64
                * (real.long_run_ns + real.warmup_ns.saturating_sub(10 * MS) + MS);
            let is_limited = real.cell.placement.is_end_to_end()
                && (padded.contains(&Cell { placement: Placement::Padded, ..real.cell })
                    || trials.iter().any(|it| it.total().client_busy() > CLIENT_BUSY_MAX));
            Pilot {
                worth: if has_capacities && is_limited { LIMITED_WORTH } else { 1.0 },
                setup_ns: ns(timing.whole - timing.starting - timing.in_rounds)
                    + outside_ns.max(ns(timing.starting))
                    + left_out_ns,
                round_ns: ns(timing.in_rounds / ROUNDS).max(MS),
            }
        };
        Ok(tried
            .iter()
            .any(|it| !it.0.is_empty())
            .then(|| cells.iter().zip(&tried).map(pilot).collect()))
    }
}
