//! Finds the least padding at which every server of a cell, and not the client, is the limit.
//!
//! More would give the same figures, but multiply their noise by (cost + padding) / cost.
//!
//! Each cell is tried twice, seconds apart, since the two CPUs may change speed apart. Padding is
//! spun by the clock, and so does not follow the host's speed.

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::{CONTROL, Plan};
use onecore_model::record::{Sampling, Scheduled, Slice, Trial};
use onecore_model::stats::median;

use super::Sweep;
use crate::process::{Problem, Refusal};

/// The client's load that is aimed at, and the most that is accepted. Both leave a margin to the
/// load at which it counts as the limit, since the two CPUs may change speed apart. A busier client
/// also needs over two passes to catch up with a slice's first requests, and its catching up would
/// be taken for the server's rate.
const CLIENT_BUSY_AIM: f64 = 0.65;
const CLIENT_BUSY_ENOUGH: f64 = 0.72;

const STEPS_MAX: usize = 6;

/// An outside server is tried with this many times its cost as further padding, which dwarfs any
/// change in the host's speed. Its CPU must then grow by that, give or take this share.
const PROOF_FACTOR: f64 = 10.0;
const PROOF_TOLERANCE: f64 = 0.1;
const PROOF_TRIES: usize = 4;

impl Sweep {
    /// For seconds on end the servers' CPU may be the slower one, and then no cell seems to need
    /// padding. So each is tried again after all the others.
    pub fn pad(&mut self, schedule: &mut [Scheduled]) -> anyhow::Result<()> {
        for is_first in [true, false] {
            let is_padded = |it: &&mut Scheduled| {
                it.skipped.is_none() && it.cell.placement == Placement::Padded
            };
            schedule
                .iter_mut()
                .filter(is_padded)
                .try_for_each(|it| self.raise_padding(it, is_first))?;
        }
        Ok(())
    }

    fn raise_padding(&mut self, scheduled: &mut Scheduled, is_first: bool) -> anyhow::Result<()> {
        let cell = scheduled.cell;
        // Someone else's server may round to microseconds.
        let unit_ns =
            if self.run.servers.iter().any(|it| it.behaviour.is_some()) { 1000 } else { 250 };
        let all = Vec::from_iter(0..self.plan.servers.len());
        let mut trials = self.try_padding(scheduled, &all)?;
        if is_first {
            self.prove_padding(scheduled, &mut trials)?;
        }
        // With one message in flight the server always waits for the client.
        for _ in (0..STEPS_MAX).take_while(|_| cell.in_flight() > 1) {
            let lacking = trials.iter().map(|it| lacking_ns(it, &cell, scheduled.padding_ns));
            let Some(more_ns @ 1..) = lacking.max() else { break };
            scheduled.padding_ns += more_ns.next_multiple_of(unit_ns);
            trials = self.try_padding(scheduled, &all)?;
        }
        Ok(())
    }

    /// Takes no outside server's word for its padding. `trials` are with none, and lose those
    /// of a server that fails.
    fn prove_padding(
        &mut self,
        scheduled: &Scheduled,
        trials: &mut Vec<Trial>,
    ) -> anyhow::Result<()> {
        for (at, entry) in self.plan.servers.clone().iter().enumerate() {
            let own = trials.iter().find(|it| it.server == entry.name);
            let Some(before_ns) =
                own.filter(|_| self.run.servers[at].behaviour.is_some()).map(cost_ns)
            else {
                continue;
            };

            let asked_ns = ((PROOF_FACTOR * before_ns) as u64).next_multiple_of(1000);
            let more = Scheduled { padding_ns: asked_ns, ..scheduled.clone() };
            let is_off =
                |burnt_ns: &f64| (burnt_ns / asked_ns as f64 - 1.0).abs() > PROOF_TOLERANCE;
            // So short a trial can lose a tenth to the host, so it must miss every time.
            let mut missed = None;
            for _ in 0..PROOF_TRIES {
                let trial = self.try_padding(&more, &[at])?.pop();
                missed = trial.map(|trial| cost_ns(&trial) - before_ns).filter(is_off);
                if missed.is_none() {
                    break;
                }
            }
            if let Some(burnt_ns) = missed {
                let refusal = Refusal::from(Problem::IgnoresPadding { asked_ns, burnt_ns });
                self.fail(at, Some(scheduled.cell), (refusal.outcome(), vec![refusal.problem]))?;
                trials.retain(|trial| trial.server != entry.name);
            }
        }
        Ok(())
    }

    /// The valid trials of one short restart, which is not stored.
    fn try_padding(&mut self, like: &Scheduled, servers: &[usize]) -> anyhow::Result<Vec<Trial>> {
        let plan = Plan { warmup_ns: Some(0), ..self.plan.clone() };
        let is_needed = |&at: &usize| {
            plan.servers[at].name != CONTROL || self.run.servers[at].behaviour.is_some()
        };
        let servers = Vec::from_iter(servers.iter().copied().filter(is_needed));
        let mut short = Scheduled { rounds: 3, ..like.clone() };
        if short.sampling == Sampling::SeparateRuns {
            crate::schedule::slices::draft(&plan, &mut short, true, 0);
        }
        Ok(self.try_out(&plan, &[short], &servers)?.remove(0).0)
    }
}

fn cost_ns(trial: &Trial) -> f64 {
    let costs = trial.slices.iter().map(|it| 1e3 * it.server_cpu_us());
    median(&Vec::from_iter(costs)).unwrap_or(0.0)
}

/// How much more padding the server of this trial needs, by its middle slice.
fn lacking_ns(trial: &Trial, cell: &Cell, padding_ns: u64) -> u64 {
    let of = |slice: &Slice| {
        let has_faster_middle = (1..slice.wall_ns).contains(&slice.steady_ns);
        let wall_ns = if has_faster_middle { slice.steady_ns } else { slice.wall_ns };
        let middle = Slice { wall_ns, ..*slice };
        let is_enough = middle.client_busy() <= CLIENT_BUSY_ENOUGH
            && !slice.corrected(cell.placement, padding_ns).is_limited_by_polling_client(cell);
        let more = (middle.client_busy() / CLIENT_BUSY_AIM - 1.0).max(0.1);
        if is_enough { 0.0 } else { more * 1e9 / middle.per_second() }
    };
    median(&Vec::from_iter(trial.slices.iter().map(of))).unwrap_or(0.0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lacking(client_busy_ns: u64, steady_ns: u64) -> u64 {
        let cell = Cell::new(Placement::Padded, 256, 64);
        let (round_trips, wall_ns, server_cpu_ns) = (1, 6500, 6500);
        let slice = Slice {
            round_trips,
            wall_ns,
            server_cpu_ns,
            client_busy_ns,
            steady_ns,
            ..Slice::default()
        };
        lacking_ns(&Trial { slices: vec![slice], ..Trial::new(cell, 0, "a") }, &cell, 0)
    }

    #[test]
    fn a_fast_client_needs_no_padding_and_a_slow_one_enough_to_rest() {
        assert_eq!(lacking(3000, 0), 0);
        assert!(lacking(6500, 0).abs_diff(3500) <= 1);
    }

    #[test]
    fn a_client_that_rests_only_at_the_ends_of_a_slice_is_too_slow() {
        assert_eq!(lacking(4500, 6500), 0);
        assert!(lacking(4500, 5000) > 1500);
    }
}
