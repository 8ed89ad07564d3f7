//! The steps of one server's trial in one cell.

use std::time::Duration;

use onecore_contract::plan::{Entry, Metric};
use onecore_contract::record::{Habits, Outcome, Scheduled, Setup, SlowedSlice, Warmup};
use onecore_contract::workload::Placement;
use onecore_launch::{Problem, Reading};
use onecore_load::Phase;
use onecore_testbed::calls::Read;

use super::life::{Context, Halt, Life, unless_problems};
use super::tally::Tally;
use super::warmup::warm;
use crate::schedule::{MS, round_trips_each, warm_time};

/// How much a slowed slice slows the client, as a share of the time per round trip.
const SLOWDOWN: f64 = 0.2;

/// The least warm-up for a further cell of one life.
const REWARM: Duration = Duration::from_millis(250);

pub struct Entrant<'a> {
    pub id: usize,
    pub entry: &'a Entry,
    pub habits: Habits,
    /// It may come from an earlier cell, and go on to a later one.
    pub life: &'a mut Option<Life>,
    pub tally: Tally,
    pub before: Reading,
    pub setup: Option<Setup>,
}

fn living(life: &Option<Life>) -> &Life {
    life.as_ref().expect("a server that is still in has been started")
}

impl Entrant<'_> {
    pub fn start(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        if self.life.is_none() {
            let life = self.life.insert(Life::start(cx, self.id, self.entry, self.habits)?);
            life.set_frozen(cx, true)?;
        }
        if cx.scheduled.cell.placement == Placement::Burst && living(self.life).habits.polls {
            let problem =
                "it polls, so it cannot be held off its CPU; compare it on --placements split";
            return Err(Halt::Server(Outcome::Unsupported, vec![problem.into()]));
        }
        Ok(())
    }

    /// Connects and warms up.
    pub fn prepare(&mut self, cx: &mut Context<'_>, rng: &mut fastrand::Rng) -> Result<(), Halt> {
        let life = self.life.as_mut().expect("it has been started");
        life.set_frozen(cx, false)?;
        self.setup = life.connect(cx, rng.u64(..))?;
        // Our own servers do the same in every restart, and looking takes a while.
        if self.tally.trial.restart == 0 || !self.entry.is_built_in() {
            life.confirm(cx)?;
        }

        let is_fresh = life.warmed.is_zero();
        let warmup = if self.entry.is_built_in() || cx.plan.warmup_ns.is_some() {
            let wall_ns = life.drive(cx, cx.phase(cx.scheduled.warmup_ns))?.outcome.wall_ns;
            Warmup { wall_ns, ..Warmup::default() }
        } else if is_fresh {
            // Of varying length, so that the slices do not always meet the same part of a cycle.
            let spread = if life.habits.follows_clock { Duration::from_secs(1) } else { REWARM };
            let least = warm_time(cx.plan, &life.habits) + spread.mul_f64(rng.f64());
            warm(cx, life, least)?.record()
        } else {
            warm(cx, life, REWARM)?.record()
        };
        life.warmed += Duration::from_nanos(warmup.wall_ns);
        self.tally.trial.warmup = Some(Warmup { wall_ns: life.warmed.as_nanos() as u64, ..warmup });

        let open_hardware_counters = cx.plan.counters;
        self.before = cx.testbed.server.call(Read { id: self.id, open_hardware_counters })?;
        Ok(life.set_frozen(cx, true)?)
    }

    /// Whether to wait for it to go quiet, before the first slice and after the last.
    pub fn goes_quiet(&self) -> bool {
        !self.entry.is_built_in() && !self.habits.polls && !self.habits.follows_clock
    }

    fn phase(cx: &Context<'_>, duration_ns: u64) -> Phase {
        Phase {
            record: cx.scheduled.cell.placement.is_end_to_end(),
            round_trips_each: round_trips_each(cx.scheduled),
            ..cx.phase(duration_ns)
        }
    }

    pub fn slice(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let Scheduled { cell, separate, rounds, slice_ns, long_run_ns, .. } = *cx.scheduled;
        let phase = Self::phase(cx, if separate { slice_ns / u64::from(rounds) } else { slice_ns });
        let for_tails = cell.is_paced() || cx.plan.metric_of(&cell) == Metric::LatencyP99;
        let without_stalls = separate && for_tails && phase.record;
        let measured = living(self.life).slice(cx, phase, without_stalls)?;
        self.tally.drove(&measured);
        let slice = measured.slice();
        self.tally.trial.slices.push(if phase.bursts { slice.of_bursts() } else { slice });
        if long_run_ns == 0 {
            self.tally.keep_latency(measured);
        }
        Ok(())
    }

    /// Slows the client a little. If it was the limit, the rate falls by as much.
    pub fn slowed_slice(&mut self, cx: &mut Context<'_>, round: u32) -> Result<(), Halt> {
        let Scheduled { cell, ref cpus, separate, slice_ns, .. } = *cx.scheduled;
        let machines = cx.testbed.client_hosts.len().max(1) as u64;
        let threads =
            (cpus.client_threads.min(cpus.client.len() as u64) * machines).min(cell.connections);
        let handicap_ns = SLOWDOWN * threads as f64 * 1e9 / self.tally.trial.total().per_second();
        let duration_ns = if separate { (slice_ns / 8).min(200 * MS) } else { slice_ns };
        let phase = Phase { handicap_ns, ..Self::phase(cx, duration_ns) };
        let measured = living(self.life).slice(cx, phase, false)?;
        self.tally.drove(&measured);
        self.tally.trial.slowed_slices.push(SlowedSlice {
            round,
            share: SLOWDOWN,
            slice: measured.slice(),
        });
        Ok(())
    }

    /// Slices are too short for a queue to build up, or for a tail to show.
    pub fn long_run(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let phase = Self::phase(cx, cx.scheduled.long_run_ns);
        let measured = living(self.life).slice(cx, phase, phase.record)?;
        self.tally.drove(&measured);
        self.tally.keep_latency(measured);
        Ok(())
    }

    pub fn finish(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let life = living(self.life);
        life.set_frozen(cx, false)?;
        let reading =
            cx.testbed.server.call(Read { id: self.id, open_hardware_counters: false })?;
        let mut usage = reading.since(&self.before, self.tally.round_trips);
        usage.setup = self.setup;
        self.tally.trial.usage = Some(usage);
        self.tally.trial.wire_bytes = self.tally.wire_bytes().filter(|_| cx.plan.has_headroom());
        if self.habits.works_in_background {
            self.tally.trial.whole_cpu_ns = self.tally.whole_cpu_ns();
        }
        if !self.entry.is_built_in() {
            life.confirm(cx)?;
            let total = self.tally.trial.total();
            let used_none = total.server_cpu_ns * 1000 < total.client_cpu_ns;
            unless_problems(Vec::from_iter(used_none.then(|| Problem::UsedNoCpu.to_string())))?;
        }
        Ok(life.set_frozen(cx, true)?)
    }
}
