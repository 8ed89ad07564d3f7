//! Works through the schedule.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use onecore_model::cell::Cell;
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{Failure, Outcome, Sampling, Scheduled, Trial};
use onecore_model::store::Records;

use super::Sweep;
use super::progress::ProgressLine;
use crate::hosts::Context;
use crate::measure::{Restart, Timing};
use crate::schedule::timing::behaviour_of;
use crate::schedule::{RESTARTS_MIN, restart_groups};

/// One restart of the cells that share a process.
struct Step {
    cells: Vec<Scheduled>,
    number: u32,
}

impl Step {
    fn time(&self) -> Duration {
        Duration::from_nanos(self.cells.iter().map(|it| it.restart_ns).sum())
    }

    /// It is measured whatever the budget says.
    fn is_needed(&self) -> bool {
        u64::from(self.number) < RESTARTS_MIN
    }
}

/// What has been measured so far.
#[derive(Default)]
struct Done {
    trials: HashSet<(Cell, u32, String)>,
    /// A server that has failed in a cell is not tried there again.
    failed: HashSet<(Cell, String)>,
}

impl Done {
    fn add(&mut self, trials: &[Trial]) {
        for Trial { cell, restart, server, outcome, .. } in trials {
            self.trials.insert((*cell, *restart, server.clone()));
            self.failed.extend((*outcome != Outcome::Valid).then(|| (*cell, server.clone())));
        }
    }

    fn lacks(&self, cell: Cell, number: u32, server: &str) -> bool {
        !self.failed.contains(&(cell, server.into()))
            && !self.trials.contains(&(cell, number, server.into()))
    }
}

impl Sweep {
    /// Ends early once a gate has decided, or the budget is spent. Neither rule looks at anything
    /// that its intervals do not allow for.
    pub fn measure(&mut self, earlier: &[Trial], folder: &Path) -> anyhow::Result<()> {
        let (mut done, plan) = (Done::default(), self.plan.clone());
        done.add(earlier);
        let steps = self.steps(&done);
        let mut progress = ProgressLine::new(steps.iter().map(Step::time).sum());
        let mut is_cut = false;
        for (at, step) in steps.iter().enumerate() {
            let is_new = at > 0 && steps[at - 1].number != step.number;
            if plan.until_decided && is_new && (self.analysis.is_settled)(&Records::read(folder)?) {
                is_cut = true;
                break;
            }
            let needed: Duration =
                steps[at + 1..].iter().filter(|it| it.is_needed()).map(Step::time).sum();
            let end = self.began.elapsed()
                + (step.time() + needed).mul_f64(progress.pace())
                + self.time_for_ageing();
            is_cut |= !step.is_needed()
                && matches!(plan.method, Method::Slices { budget_ns } if end > Duration::from_nanos(budget_ns));
            if step.is_needed() || !is_cut {
                self.take(step, &plan, &mut done, &mut progress)?;
            }
        }
        drop(progress);
        for scheduled in self.run.schedule.iter_mut().filter(|_| is_cut) {
            let numbers = done.trials.iter().filter(|it| it.0 == scheduled.cell).map(|it| it.1 + 1);
            scheduled.restarts = numbers.max().unwrap_or(0);
        }
        self.writer.save(&self.run)?;
        (0..plan.servers.len()).try_for_each(|at| self.measure_age(at))?;
        self.run.wall_ns += self.began.elapsed().as_nanos() as u64;
        self.writer.save(&self.run)
    }

    /// Goes through the cells once for each restart, so that an unfinished run has some of
    /// every cell, and a slow minute of the host's spoils no cell whole.
    fn steps(&self, done: &Done) -> Vec<Step> {
        let (schedule, mut steps) = (&self.run.schedule, Vec::new());
        for group in restart_groups(&self.plan, &self.run.servers, schedule) {
            for number in 0..schedule[group[0]].restarts {
                let is_due = |it: &&Scheduled| {
                    self.plan.servers.iter().any(|entry| done.lacks(it.cell, number, &entry.name))
                };
                let mut cells =
                    Vec::from_iter(group.iter().map(|&at| &schedule[at]).filter(is_due).cloned());
                // The first cell of a process meets a younger server, so they take it in turn.
                let first = number as usize % cells.len().max(1);
                cells.rotate_left(first);
                steps.extend((!cells.is_empty()).then_some(Step { cells, number }));
            }
        }
        steps.sort_by_key(|it| u64::from(it.number) * 1_000_000 / u64::from(it.cells[0].restarts));
        steps
    }

    /// Starts all the servers together, or for separate runs one at a time in rotating order.
    fn take(
        &mut self,
        Step { cells, number }: &Step,
        plan: &Plan,
        done: &mut Done,
        progress: &mut ProgressLine,
    ) -> anyhow::Result<()> {
        let (count, name) = (plan.servers.len(), |at: usize| plan.servers[at].name.as_str());
        let rotated = Vec::from_iter((0..count).map(|at| (at + *number as usize) % count));
        for servers in
            rotated.chunks(if cells[0].sampling == Sampling::SeparateRuns { 1 } else { count })
        {
            let mut restart = self.restart(&cells[0], *number);
            for scheduled @ &Scheduled { cell, restarts, restart_ns, .. } in cells {
                let what =
                    format!("{} {cell}, restart {} of {restarts}", cell.placement, number + 1);
                progress.step(
                    &what,
                    Duration::from_nanos(restart_ns / count as u64) * servers.len() as u32,
                );
                if !servers.iter().any(|&at| done.lacks(cell, *number, name(at))) {
                    continue;
                }
                let servers = Vec::from_iter(
                    servers
                        .iter()
                        .copied()
                        .filter(|&at| !done.failed.contains(&(cell, name(at).into()))),
                );
                let (mut trials, _) = self.cell(&mut restart, plan, scheduled, &servers)?;
                // Those that have failed already get their trial without another try.
                trials.extend(servers.iter().filter_map(|&at| {
                    let Failure { outcome, problems, .. } =
                        self.run.servers[at].failure_in(cell)?.clone();
                    Some(Trial { outcome, problems, ..Trial::new(cell, *number, name(at)) })
                }));
                done.add(&trials);
                self.writer.append(&trials)?;
            }
            restart.end(&mut self.testbed)?;
        }
        Ok(())
    }

    fn measure_age(&mut self, at: usize) -> anyhow::Result<()> {
        let Some(studied) = self.studied[at].take() else { return Ok(()) };
        let mut cx =
            Context { testbed: &mut self.testbed, plan: &self.plan, scheduled: &self.studied_in };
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
        let server = |(at, server): (usize, &onecore_model::record::Server)| {
            let takes_part = servers.contains(&at) && server.failure_in(scheduled.cell).is_none();
            takes_part.then(|| (&plan.servers[at], behaviour_of(server, &self.run.servers)))
        };
        let (began, servers) =
            (Instant::now(), Vec::from_iter(self.run.servers.iter().enumerate().map(server)));
        let (measured, timing) =
            restart.cell(&mut Context { testbed: &mut self.testbed, plan, scheduled }, &servers)?;
        let mut trials = Vec::new();
        for (trial, problems) in measured {
            let problems = if problems.is_empty() {
                Vec::new()
            } else {
                self.publish(&trial.server, &problems)?
            };
            trials.push(Trial { problems, ..trial });
        }
        Ok((trials, Timing { whole: began.elapsed(), ..timing }))
    }
}
