//! One short restart of each cell, which is not stored. It chooses the client's engine, and learns
//! the costs and the noise by which the budget is divided.

use std::time::{Duration, Instant};

use onecore_contract::plan::{Method, Metric, Plan};
use onecore_contract::record::{Outcome, Scheduled, Slice, Trial};
use onecore_contract::workload::{ClientEngine, Placement};
use onecore_stats::{mean, standard_deviation};

use super::Session;
use crate::schedule::{self, MS, Pilot};

/// An epoll client that sleeps for the rest of the time saturates the server.
const EPOLL_BUSY_MAX: f64 = 0.8;

/// Where the client may be the limit only large differences can be told, and those need less time.
const BUSY_CLIENT_WORTH: f64 = 0.4;

impl Session {
    pub fn pilot(&mut self, schedule: &mut [Scheduled]) -> anyhow::Result<()> {
        let mut piloted = Vec::new();
        for group in schedule::lives(&self.plan, schedule) {
            let first = &schedule[group[0]];
            let chooses = self.plan.client_engine.is_none()
                && self.run.uring_client_problem.is_none()
                && matches!(first.cell.placement, Placement::Split | Placement::SplitWide);
            if !first.separate || chooses {
                let pilots = self.try_out(schedule, &group, chooses)?;
                piloted
                    .extend(pilots.filter(|_| !schedule[group[0]].separate).map(|it| (group, it)));
            }
        }
        let Method::Slices { budget_ns } = self.plan.method else { return Ok(()) };
        piloted.iter().flat_map(|(group, _)| group).for_each(|&at| schedule[at].restarts = 0);
        let taken = self.began.elapsed() + schedule::total(schedule);
        let together = |(_, pilots): &(_, Vec<Pilot>)| Pilot {
            setup_ns: pilots.iter().map(|it| it.setup_ns).sum(),
            round_ns: pilots.iter().map(|it| it.round_ns).sum(),
            worth: pilots.iter().map(|it| it.worth).fold(0.0, f64::max),
            noise: mean(&Vec::from_iter(pilots.iter().map(|it| it.noise))).unwrap_or(0.0),
        };
        let groups: Vec<_> = piloted.iter().map(together).collect();
        let shares = schedule::allocate(&groups, budget_ns.saturating_sub(taken.as_nanos() as u64));
        for ((group, pilots), (restarts, rounds)) in piloted.iter().zip(shares) {
            for (&at, pilot) in group.iter().zip(pilots) {
                let it = &mut schedule[at];
                (it.restarts, it.rounds, it.restart_ns) =
                    (restarts as u32, rounds as u32, pilot.restart_ns(rounds));
            }
        }
        Ok(())
    }

    /// A pilot for each of the cells that share a life, unless no server ran in any.
    fn try_out(
        &mut self,
        schedule: &mut [Scheduled],
        group: &[usize],
        chooses_engine: bool,
    ) -> anyhow::Result<Option<Vec<Pilot>>> {
        // The warm-up's length is known, so the pilot need not spend it.
        let plan = Plan { warmup_ns: Some(0), ..self.plan.clone() };
        let life_ns = self.drafter().life_ns(group.len()) / group.len() as u64;
        let sound =
            (0..plan.servers.len()).filter(|&at| self.run.servers[at].failed_checks.is_empty());
        let sound: Vec<_> = sound.collect();
        let separate = schedule[group[0]].separate;

        let (mut pilots, mut ran) = (Vec::new(), false);
        for servers in sound.chunks(if separate { 1 } else { sound.len().max(1) }) {
            let mut restart = self.restart(&schedule[group[0]], u32::MAX);
            pilots.clear();
            for &at in group {
                let (real, brief) = (&mut schedule[at], 10 * MS);
                let rounds = if separate || real.restart_ns > life_ns + 1000 * MS { 2 } else { 4 };
                let short = Scheduled {
                    rounds,
                    slice_ns: if separate { real.slice_ns.min(6 * brief) } else { real.slice_ns },
                    warmup_ns: real.warmup_ns.min(brief),
                    long_run_ns: 0,
                    client_engine: plan.client_engine.unwrap_or_default(),
                    ..real.clone()
                };
                let began = Instant::now();
                let (mut trials, timing) = self.cell(&mut restart, &plan, &short, servers)?;
                trials.retain(|trial| trial.outcome == Outcome::Valid);
                ran |= !trials.is_empty();

                // A server that is not warm yet may become much faster.
                let busy_max =
                    if plan.has_black_box() { EPOLL_BUSY_MAX / 2.0 } else { EPOLL_BUSY_MAX };
                let client_is_busy = trials.iter().any(|it| it.total().client_busy() > busy_max);
                if chooses_engine && client_is_busy {
                    real.client_engine = ClientEngine::Uring;
                }
                let ns = |time: Duration| time.as_nanos() as u64;
                let ours = plan.servers.iter().filter(|it| it.is_built_in()).count() as u64;
                let left_out_ns = trials.len() as u64 * real.long_run_ns
                    + ours * (real.warmup_ns - short.warmup_ns);
                let starts_ns =
                    if plan.has_black_box() { life_ns } else { ns(timing.starting) + ours * MS };
                let metric = plan.metric_of(&real.cell);
                pilots.push(Pilot {
                    worth: if metric == Metric::Throughput && client_is_busy {
                        BUSY_CLIENT_WORTH
                    } else {
                        1.0
                    },
                    setup_ns: ns(began.elapsed() - timing.starting - timing.in_rounds)
                        + starts_ns
                        + left_out_ns,
                    round_ns: ns(timing.in_rounds / rounds).max(MS),
                    noise: noise(&trials, metric, rounds as usize),
                });
            }
            restart.end(&mut self.testbed)?;
        }
        Ok(ran.then_some(pilots))
    }
}

/// A change of the host's speed moves all servers alike, and pairing removes it.
fn noise(trials: &[Trial], metric: Metric, rounds: usize) -> f64 {
    let cost = if metric == Metric::Throughput { Slice::per_second } else { Slice::server_cpu_us };
    let spread = |round: usize| {
        let change = |it: &Trial| (cost(&it.slices[round - 1]) / cost(&it.slices[round])).ln();
        standard_deviation(&trials.iter().map(change).collect::<Vec<_>>())
    };
    mean(&Vec::from_iter((1..rounds).filter_map(spread))).filter(|it| it.is_finite()).unwrap_or(0.0)
}
