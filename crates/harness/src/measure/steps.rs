//! The steps of one server's trial in one cell.

use std::time::Duration;

use onecore_client::Phase;
use onecore_model::cell::Placement;
use onecore_model::plan::{Entry, Metric};
use onecore_model::private::Message;
use onecore_model::record::{
    Behaviour, Outcome, Sampling, Scheduled, SetAside, Setup, SlowedSlice, Warmup,
};

use super::totals::Totals;
use crate::hosts::calls::{HoldsPort, Read, SetBatch};
use crate::hosts::{Context, Halt, ServerProcess, unless_problems};
use crate::process::{Problem, Reading};
use crate::schedule::round_trips_each;

/// How much a slowed slice slows the client, as a share of the time per round trip.
const SLOWDOWN: f64 = 0.2;

pub struct ServerTrial<'a> {
    /// Its place in the plan, and the number of its process.
    pub at: usize,
    pub id: usize,
    pub entry: &'a Entry,
    /// `None` for a server that needs no warm-up, and does nothing but answer.
    pub behaviour: Option<Behaviour>,
    /// It may come from an earlier cell, and go on to a later one.
    pub process: &'a mut Option<ServerProcess>,
    pub totals: Totals,
    pub problems: Vec<Message>,
    pub before: Reading,
    pub setup: Option<Setup>,
}

fn living(process: &Option<ServerProcess>) -> &ServerProcess {
    process.as_ref().expect("a server that is still in has been started")
}

impl ServerTrial<'_> {
    /// Takes up a process that has just `started`, or else goes on with that of an earlier cell.
    pub fn begin(
        &mut self,
        cx: &mut Context<'_>,
        started: Option<ServerProcess>,
    ) -> Result<(), Halt> {
        match started {
            Some(process) => self.process.insert(process).set_frozen(cx, true)?,
            None => cx
                .testbed
                .server
                .call(SetBatch { id: self.id, is_batch: cx.launch(self.entry).batch })?,
        }
        if cx.scheduled.cell.placement == Placement::Burst && living(self.process).behaviour.polls {
            let problem =
                "it polls, so it cannot be held off its CPU; compare it on --placements split";
            return Err(Halt::Server(Outcome::Unsupported, vec![problem.into()]));
        }
        Ok(())
    }

    pub fn connect(&mut self, cx: &mut Context<'_>, seed: u64) -> Result<(), Halt> {
        let process = living(self.process);
        process.set_frozen(cx, false)?;
        self.setup = process.connect(cx, seed)?;
        // Our own servers do the same in every restart, and looking takes a while.
        if self.totals.trial.restart == 0 || self.behaviour.is_some() {
            process.confirm(cx)?;
        }
        // One that is warmed with the others stays awake for that.
        Ok(process.set_frozen(cx, self.behaviour.is_none() || cx.plan.warmup_ns.is_some())?)
    }

    /// The cell's own traffic, after any warm-up that it has had `together` with the others.
    pub fn end_warmup(
        &mut self,
        cx: &mut Context<'_>,
        together: Option<Warmup>,
    ) -> Result<(), Halt> {
        let process = self.process.as_mut().expect("it has been started");
        process.set_frozen(cx, false)?;
        let own_ns = if together.is_some() {
            cx.scheduled.warmup_ns.min(10_000_000)
        } else {
            cx.scheduled.warmup_ns
        };
        let mut warmup = together.unwrap_or_default();
        warmup.wall_ns += process.drive(cx, cx.phase(own_ns))?.outcome.wall_ns;
        process.warmed += Duration::from_nanos(warmup.wall_ns);
        self.totals.trial.warmup =
            Some(Warmup { wall_ns: process.warmed.as_nanos() as u64, ..warmup });

        let open_hardware_counters = cx.plan.counters;
        self.before = cx.testbed.server.call(Read { id: self.id, open_hardware_counters })?;
        Ok(process.set_frozen(cx, true)?)
    }

    /// Whether to wait for it to go quiet, before the first slice and after the last.
    pub fn goes_quiet(&self) -> bool {
        self.behaviour.is_some_and(|it| !it.polls && !it.follows_clock)
    }

    fn phase(cx: &Context<'_>, duration_ns: u64) -> Phase {
        Phase {
            record: cx.scheduled.cell.placement.is_end_to_end(),
            round_trips_each: round_trips_each(cx.scheduled),
            ..cx.phase(duration_ns)
        }
    }

    pub fn slice(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let Scheduled { cell, sampling, long_run_ns, .. } = *cx.scheduled;
        let phase = Self::phase(cx, cx.scheduled.turn_ns().0);
        let for_tails = cell.is_paced() || cx.plan.metric_of(&cell) == Metric::LatencyP99;
        let without_stalls = sampling == Sampling::SeparateRuns && for_tails && phase.record;
        let measured = living(self.process).slice(cx, phase, without_stalls)?;
        self.totals.drove(&measured);
        self.totals.trial.slices.push(measured.slice());
        if long_run_ns == 0 {
            self.totals.keep_latency(measured);
        }
        Ok(())
    }

    /// Slows the client a little. If it was the limit, the rate falls by as much.
    pub fn slowed_slice(&mut self, cx: &mut Context<'_>, round: u32) -> Result<(), Halt> {
        let Scheduled { cell, ref cpus, .. } = *cx.scheduled;
        let machines = cx.testbed.client_hosts.len().max(1) as u64;
        let threads =
            (cpus.client_threads.min(cpus.client.len() as u64) * machines).min(cell.connections);
        let handicap_ns = SLOWDOWN * threads as f64 * 1e9 / self.totals.trial.total().per_second();

        let phase = Phase { handicap_ns, ..Self::phase(cx, cx.scheduled.turn_ns().1) };
        let measured = living(self.process).slice(cx, phase, false)?;
        self.totals.drove(&measured);
        self.totals.trial.slowed_slices.push(SlowedSlice {
            round,
            share: SLOWDOWN,
            slice: measured.slice(),
        });
        Ok(())
    }

    /// Slices are too short for a queue to build up, or for a tail to show.
    pub fn long_run(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let phase = Self::phase(cx, cx.scheduled.long_run_ns);
        let measured = living(self.process).slice(cx, phase, phase.record)?;
        self.totals.drove(&measured);
        self.totals.keep_latency(measured);
        Ok(())
    }

    pub fn finish(&mut self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let process = living(self.process);
        process.set_frozen(cx, false)?;
        let reading =
            cx.testbed.server.call(Read { id: self.id, open_hardware_counters: false })?;
        let mut usage = reading.since(&self.before, self.totals.round_trips);
        usage.setup = self.setup;
        self.totals.trial.usage = Some(usage);
        self.totals.trial.wire_bytes = self.totals.wire_bytes().filter(|_| cx.plan.has_headroom());
        if process.behaviour.works_in_background {
            self.totals.trial.whole_cpu_ns = self.totals.whole_cpu_ns();
        }
        if self.behaviour.is_some() {
            process.confirm(cx)?;
            let total = self.totals.trial.total();
            if total.server_cpu_ns * 1000 < total.client_cpu_ns {
                // If nothing else can have answered, the fault lies with the reading.
                let is_alone = cx.testbed.server.call(HoldsPort { id: self.id })?;
                let problem = (!is_alone).then(|| Problem::UsedNoCpu.to_string().into());
                unless_problems(Vec::from_iter(problem))?;
                self.totals.trial.set_aside = Some(SetAside::StoppedClock.to_string());
            }
        }
        Ok(process.set_frozen(cx, true)?)
    }
}
