//! Works through the schedule.

use std::collections::HashSet;
use std::time::Duration;

use onecore_model::cell::Cell;
use onecore_model::plan::Plan;
use onecore_model::record::{Failure, Outcome, Sampling, Scheduled, Trial};

use super::Session;
use crate::external::profile_of;
use crate::measure::progress::Progress;
use crate::measure::server::Context;
use crate::measure::trial::{Restart, Timing};
use crate::schedule::restart_groups;

impl Session {
    /// Goes through the cells once for each restart, so that an unfinished run has some of
    /// every cell, and a slow minute of the host's spoils no cell whole.
    pub fn measure(
        &mut self,
        done: &[Trial],
        is_decided: impl Fn() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let (schedule, plan) = (self.run.schedule.clone(), self.plan.clone());
        let name = |server: usize| plan.servers[server].name.clone();
        let mut recorded: HashSet<_> =
            done.iter().map(|it| (it.cell, it.restart, it.server.clone())).collect();
        let failed =
            |it: &Trial| (it.outcome != Outcome::Valid).then(|| (it.cell, it.server.clone()));
        // A server that has failed in a cell is not tried there again.
        let mut out: HashSet<_> = done.iter().filter_map(failed).collect();
        let is_due = |it: &Scheduled, number, server| {
            !out.contains(&(it.cell, name(server)))
                && !recorded.contains(&(it.cell, number, name(server)))
        };

        // A step is one process: of all the servers, or for separate runs of one.
        let (count, mut steps) = (plan.servers.len(), Vec::new());
        for group in restart_groups(&plan, &schedule) {
            let cells: Vec<_> = group.iter().map(|&at| &schedule[at]).collect();
            for number in 0..cells[0].restarts {
                let rotated: Vec<_> = (0..count).map(|at| (at + number as usize) % count).collect();
                for servers in rotated.chunks(if cells[0].sampling == Sampling::SeparateRuns {
                    1
                } else {
                    count
                }) {
                    let mut cells = cells.clone();
                    cells.retain(|it| servers.iter().any(|&server| is_due(it, number, server)));
                    // The first cell of a process meets a younger server, so they take it in turn.
                    let first = number as usize % cells.len().max(1);
                    cells.rotate_left(first);
                    steps.extend((!cells.is_empty()).then(|| (cells, number, servers.to_vec())));
                }
            }
        }
        steps.sort_by_key(|(cells, number, _)| {
            u64::from(*number) * 1_000_000 / u64::from(cells[0].restarts)
        });
        let time = |it: &Scheduled, servers: &[usize]| {
            Duration::from_nanos(it.restart_ns / count as u64) * servers.len() as u32
        };
        let times =
            steps.iter().flat_map(|(cells, _, servers)| cells.iter().map(|it| time(it, servers)));
        let mut progress = Progress::new(times.sum());

        let mut last_number = None;
        for (cells, number, servers) in steps {
            // Separate runs are paired by their number, so a look waits for the last of them.
            let is_new = last_number.replace(number).is_some_and(|it| it != number);
            if plan.until_decided && is_new && is_decided()? {
                self.end_schedule(&recorded);
                break;
            }
            let mut restart = self.restart(cells[0], number);
            for scheduled in cells {
                let Scheduled { cell, restarts, .. } = *scheduled;
                let what =
                    format!("{} {cell}, restart {} of {restarts}", cell.placement, number + 1);
                progress.step(&what, time(scheduled, &servers));
                let mut servers = servers.clone();
                servers.retain(|&server| !out.contains(&(cell, name(server))));
                let (mut trials, _) = self.cell(&mut restart, &plan, scheduled, &servers)?;
                for trial in trials.iter_mut().filter(|trial| !trial.problems.is_empty()) {
                    trial.problems = self.publish(&trial.server, &trial.problems)?;
                }
                // Those that have failed already get their trial without another try.
                trials.extend(servers.iter().filter_map(|&server| {
                    let Failure { outcome, problems, .. } =
                        self.run.servers[server].failure_in(cell)?.clone();
                    Some(Trial { outcome, problems, ..Trial::new(cell, number, &name(server)) })
                }));
                recorded.extend(trials.iter().map(|it| (it.cell, it.restart, it.server.clone())));
                out.extend(trials.iter().filter_map(failed));
                self.writer.append(&trials)?;
            }
            restart.end(&mut self.testbed)?;
        }
        drop(progress);
        self.writer.save(&self.run)?;
        (0..count).try_for_each(|at| self.measure_age(at))?;
        self.run.wall_ns += self.began.elapsed().as_nanos() as u64;
        self.writer.save(&self.run)
    }

    /// Cuts the schedule down to what has been measured, so that the run is a finished one.
    fn end_schedule(&mut self, recorded: &HashSet<(Cell, u32, String)>) {
        for scheduled in &mut self.run.schedule {
            let numbers = recorded.iter().filter(|it| it.0 == scheduled.cell).map(|it| it.1 + 1);
            scheduled.restarts = numbers.max().unwrap_or(0);
        }
    }

    fn measure_age(&mut self, at: usize) -> anyhow::Result<()> {
        let Some(studied) = self.studied[at].take() else { return Ok(()) };
        let mut cx =
            Context { testbed: &mut self.testbed, plan: &self.plan, scheduled: &studied.scheduled };
        match studied.measure_again(&mut cx) {
            Ok(aged) => self.run.servers[at].aged = Some(aged),
            Err(halt) => {
                let failure = halt.explained(
                    &mut self.testbed,
                    studied.process.id,
                    "when it was measured again at the end",
                )?;
                self.fail(at, None, failure)?;
            }
        }
        self.writer.save(&self.run)
    }

    /// Its order of slices follows from the run's seed.
    pub fn restart(&self, first: &Scheduled, number: u32) -> Restart {
        let place =
            self.plan.cells.iter().position(|it| *it == first.cell.as_planned()).unwrap_or(0);
        let seed = u64::from(self.run.seed) << 32 ^ (place as u64) << 16 ^ u64::from(number);
        Restart::new(&self.plan, number, fastrand::Rng::with_seed(seed))
    }

    /// Measures those of `servers`, by their place in the plan, that can start.
    pub fn cell(
        &mut self,
        restart: &mut Restart,
        plan: &Plan,
        scheduled: &Scheduled,
        servers: &[usize],
    ) -> anyhow::Result<(Vec<Trial>, Timing)> {
        let server = |at: usize| {
            let takes_part =
                servers.contains(&at) && self.run.servers[at].failure_in(scheduled.cell).is_none();
            takes_part.then(|| {
                (
                    &plan.servers[at],
                    profile_of(&plan.servers[at], &self.run.servers[at], &self.run.servers),
                )
            })
        };
        let servers: Vec<_> = (0..plan.servers.len()).map(server).collect();
        restart.cell(&mut Context { testbed: &mut self.testbed, plan, scheduled }, &servers)
    }
}
