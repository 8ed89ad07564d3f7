//! One short restart of each cell, which is not stored. It learns what a round costs.

use std::time::{Duration, Instant};

use onecore_model::plan::{Method, Plan};
use onecore_model::record::{CLIENT_BUSY_MAX, Outcome, Sampling, Scheduled};

use super::Session;
use crate::schedule::{self, MS, Pilot};

/// Beside capacities, which give the answer, a cell that the client limits gets this much of the time.
const LIMITED_WORTH: f64 = 0.1;

impl Session {
    pub fn pilot(&mut self, schedule: &mut [Scheduled]) -> anyhow::Result<()> {
        let Method::Slices { budget_ns } = self.plan.method else { return Ok(()) };
        let mut piloted = Vec::new();
        for group in schedule::restart_groups(&self.plan, schedule) {
            if schedule[group[0]].sampling == Sampling::Slices {
                piloted.extend(self.try_out(schedule, &group)?.map(|it| (group, it)));
            }
        }
        piloted.iter().flat_map(|(group, _)| group).for_each(|&at| schedule[at].restarts = 0);
        let taken = self.began.elapsed() + schedule::total(schedule);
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

    /// A pilot for each of the cells that share a process, unless no server ran in any.
    fn try_out(
        &mut self,
        schedule: &[Scheduled],
        group: &[usize],
    ) -> anyhow::Result<Option<Vec<Pilot>>> {
        // The warm-up's length is known, so the pilot need not spend it.
        let plan = Plan { warmup_ns: Some(0), ..self.plan.clone() };
        let startup_ns = self.drafter().startup_ns(group.len()) / group.len() as u64;
        let sound =
            (0..plan.servers.len()).filter(|&at| self.run.servers[at].failed_checks.is_empty());
        let sound: Vec<_> = sound.collect();
        let has_capacities = plan.cells.iter().any(|cell| cell.placement.is_capacity());
        let ours = plan.servers.iter().filter(|it| it.is_built_in()).count() as u64;
        let ns = |time: Duration| time.as_nanos() as u64;

        let (mut pilots, mut ran) = (Vec::new(), false);
        let mut restart = self.restart(&schedule[group[0]], u32::MAX);
        for real in group.iter().map(|&at| &schedule[at]) {
            let rounds = 2;
            let warmup_ns = real.warmup_ns.min(10 * MS);
            let short = Scheduled { rounds, warmup_ns, long_run_ns: 0, ..real.clone() };
            let began = Instant::now();
            let (mut trials, timing) = self.cell(&mut restart, &plan, &short, &sound)?;
            self.fail_in("in the pilot", real.cell, &trials)?;
            trials.retain(|trial| trial.outcome == Outcome::Valid);
            ran |= !trials.is_empty();

            let left_out_ns =
                trials.len() as u64 * real.long_run_ns + ours * (real.warmup_ns - warmup_ns);
            let starts_ns =
                if plan.has_black_box() { startup_ns } else { ns(timing.starting) + ours * MS };
            let is_limited = real.cell.placement.is_end_to_end()
                && trials.iter().any(|it| it.total().client_busy() > CLIENT_BUSY_MAX);
            pilots.push(Pilot {
                worth: if has_capacities && is_limited { LIMITED_WORTH } else { 1.0 },
                setup_ns: ns(began.elapsed() - timing.starting - timing.in_rounds)
                    + starts_ns
                    + left_out_ns,
                round_ns: ns(timing.in_rounds / rounds).max(MS),
            });
        }
        restart.end(&mut self.testbed)?;
        Ok(ran.then_some(pilots))
    }
}
