//! What comes before measuring: checking the servers, fixing the rates, and the pilot.

use std::time::{Duration, Instant};

use onecore_contract::exit::note;
use onecore_contract::plan::{CONTROL, Method};
use onecore_contract::record::{self, CLIENT_BUSY_MAX, Outcome, Scheduled, Trial};
use onecore_contract::workload::{Cell, Family, Placement};
use onecore_launch::Refusal;

use super::Session;
use crate::agent::{Order, Request, Started};
use crate::progress;
use crate::schedule::{self, Pilot};
use crate::trial::launch;

impl Session {
    /// Settles the schedule, unless the run that is being resumed has done so.
    pub fn prepare(&mut self, mut schedule: Vec<Scheduled>, began: Instant) -> anyhow::Result<()> {
        if !self.run.schedule.is_empty() {
            return Ok(());
        }
        note("Checking the servers, then a short pilot");
        self.check_servers(&schedule)?;
        for scheduled in schedule.iter().filter(|it| it.skipped.is_none()) {
            // A failure shows in the cell's trials.
            self.testbed.server.call::<bool>(Request::Provide(launch(
                &self.plan.servers[0],
                &self.plan,
                scheduled,
            )))?;
        }
        self.fix_rates(&mut schedule)?;
        if let Method::Slices { budget_ns } = self.plan.method {
            let pilots =
                schedule.iter().map(|it| self.pilot(it)).collect::<anyhow::Result<Vec<_>>>()?;
            let left = Duration::from_nanos(budget_ns).saturating_sub(began.elapsed());
            schedule::allocate(&mut schedule, &pilots, left);
        }
        self.run.schedule = schedule;
        self.writer.save(&self.run)
    }

    /// Starts each server once for its settings, and runs the short form of `onecore check`.
    fn check_servers(&mut self, schedule: &[Scheduled]) -> anyhow::Result<()> {
        let runnable = schedule.iter().filter(|it| it.skipped.is_none());
        let easiest = runnable.min_by_key(|it| (it.cpus.spare.is_none(), it.cell.workers));
        let mut easiest = easiest.expect("some cell can run").clone();
        let family = easiest.cell.traffic.family();
        if family == Family::Disk {
            return Ok(());
        }
        easiest.cell = Cell::new(Placement::Split, 1, 64);
        for (index, entry) in self.plan.servers.clone().iter().enumerate() {
            let (launch, began) = (launch(entry, &self.plan, &easiest), Instant::now());
            let started: Result<Started, Refusal> =
                self.testbed.server.call(Request::Start(0, launch.clone()))?;
            self.testbed.order::<bool>(0, Order::Stop)?;
            let patience = Duration::from_nanos(2 * self.plan.timeout_ns);
            let checked = match started {
                Ok(started) => {
                    self.run.servers[index].settings = started.settings;
                    // The control is the baseline again, and the scenarios are for echo servers.
                    if entry.name == CONTROL || family != Family::Echo {
                        Ok(Vec::new())
                    } else {
                        self.testbed.server.call(Request::Check { launch, patience })?
                    }
                }
                Err(refusal) => Err(refusal),
            };
            if began.elapsed() > Duration::from_secs(5) {
                note(format_args!(
                    "Checking {} took {}, which the estimate leaves out",
                    entry.name,
                    progress::show_time(began.elapsed())
                ));
            }
            match checked {
                Ok(failures) => self.run.servers[index].failed_checks = self.redact(failures)?,
                Err(refusal) => self.refusals[index] = Some(refusal),
            }
        }
        Ok(())
    }

    /// Turns each percentage into a rate, the same for all servers, by measuring the baseline.
    fn fix_rates(&mut self, schedule: &mut [Scheduled]) -> anyhow::Result<()> {
        let baseline = self.plan.servers.iter().find(|it| it.name == self.plan.baseline).cloned();
        let mut known = std::collections::HashMap::new();
        for scheduled in schedule.iter_mut().filter(|it| it.skipped.is_none()) {
            let Some(percent) = scheduled.cell.load_percent else { continue };
            let cell = Cell { load_percent: None, ..scheduled.cell };
            let capacity = match known.get(&cell) {
                Some(&capacity) => capacity,
                None => {
                    let slice_ns = scheduled.slice_ns.min(200_000_000);
                    let closed = Scheduled {
                        cell,
                        rounds: 7,
                        slice_ns,
                        warmup_ns: slice_ns,
                        ..scheduled.clone()
                    };
                    let (trials, _) =
                        self.restart(&closed, u32::MAX, &Vec::from_iter(&baseline))?;
                    let rates: Vec<_> =
                        trials.iter().flat_map(|it| &it.slices).map(|it| it.per_second()).collect();
                    *known.entry(cell).or_insert(onecore_stats::median(&rates))
                }
            };
            match capacity {
                Some(capacity) => {
                    scheduled.cell.rate = Some(round_rate(capacity * percent as f64 / 100.0))
                }
                None => {
                    scheduled.skipped =
                        Some("the baseline failed, so its capacity is unknown".into());
                    scheduled.restarts = 0;
                }
            }
        }
        Ok(())
    }

    /// One restart that is measured and thrown away, to learn a cell's cost and noise.
    fn pilot(&mut self, scheduled: &Scheduled) -> anyhow::Result<Option<Pilot>> {
        if scheduled.separate || scheduled.skipped.is_some() {
            return Ok(None);
        }
        let starters = self.plan.servers.iter().zip(&self.refusals).zip(&self.run.servers);
        let starters = starters
            .filter(|((_, refusal), server)| refusal.is_none() && server.failed_checks.is_empty());
        let entries: Vec<_> = starters.map(|((entry, _), _)| entry.clone()).collect();
        let began = Instant::now();
        let rounds = (schedule::usual_rounds(scheduled) as u32 / 2).max(2);
        let trial_run = Scheduled { rounds, ..scheduled.clone() };
        let (mut trials, in_rounds) =
            self.restart(&trial_run, u32::MAX, &Vec::from_iter(&entries))?;
        trials.retain(|trial| trial.outcome == Outcome::Valid);
        if trials.is_empty() {
            return Ok(None);
        }
        let shared = scheduled.cell.placement == Placement::Shared;
        let cost =
            |slice: &record::Slice| if shared { slice.server_cpu_us() } else { slice.per_second() };
        // A change of the host's speed moves all servers alike, and pairing removes it.
        let spread = |round: usize| {
            let change = |it: &Trial| (cost(&it.slices[round - 1]) / cost(&it.slices[round])).ln();
            onecore_stats::standard_deviation(&trials.iter().map(change).collect::<Vec<_>>())
        };
        let spreads: Vec<_> = (1..rounds as usize).filter_map(spread).collect();
        let busy = |trial: &Trial| trial.total().client_busy() > CLIENT_BUSY_MAX;
        let ns = |time: Duration| time.as_nanos() as u64;
        Ok(Some(Pilot {
            setup_ns: ns(began.elapsed() - in_rounds),
            round_ns: ns(in_rounds / rounds).max(1),
            noise: onecore_stats::mean(&spreads).filter(|it| it.is_finite()).unwrap_or(0.0),
            client_bound: !shared
                && trials.iter().any(|it| it.server == self.plan.baseline && busy(it)),
        }))
    }
}

/// To three significant figures, and at least 1.
fn round_rate(per_second: f64) -> u64 {
    let rate = (per_second.round() as u64).max(1);
    let step = 10u64.pow(rate.ilog10().saturating_sub(2));
    (rate + step / 2) / step * step
}
