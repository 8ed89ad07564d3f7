//! One restart: start some servers, drive each in turn through one or more cells, and stop them.
//!
//! A separate run is the same with one server and one long slice. A server that misbehaves
//! drops out of the cell with an invalid trial, and the others go on.
//!
//! An outside server is charged all its CPU from when it goes quiet after the warm-up until it goes
//! quiet after the last slice.

mod self_driven;
mod steps;
mod totals;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use onecore_model::plan::{Entry, Plan};
use onecore_model::private::Message;
use onecore_model::record::{Behaviour, Outcome, Scheduled, Trial};
use onecore_model::workload::{Driver, recipe};

use self::steps::ServerTrial;
use self::totals::Totals;
use crate::external::{ready, warmup};
use crate::hosts::Testbed;
use crate::hosts::calls::AwaitQuiet;
use crate::hosts::{Context, Halt, ServerProcess};

const MEASURED: &str = "while it was measured";
/// How long a server may go on working after its traffic has ended.
const QUIET_WAIT_MAX: Duration = Duration::from_secs(15);

/// The servers are stopped by [`Restart::end`].
pub struct Restart {
    number: u32,
    rng: fastrand::Rng,
    /// By the server's place in the plan.
    pub processes: Vec<Option<ServerProcess>>,
}

pub type Concluded = (Trial, Vec<Message>);

/// Where a cell's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub whole: Duration,
    pub starting: Duration,
    pub in_rounds: Duration,
}

impl Restart {
    pub fn new(plan: &Plan, number: u32, rng: fastrand::Rng) -> Self {
        Self { number, rng, processes: plan.servers.iter().map(|_| None).collect() }
    }

    /// Measures the servers that have an entry in `servers`, which is in the plan's order. Each trial
    /// comes with its problems.
    pub fn cell(
        &mut self,
        cx: &mut Context<'_>,
        servers: &[Option<(&Entry, Option<Behaviour>)>],
    ) -> anyhow::Result<(Vec<Concluded>, Timing)> {
        let mut trials = Vec::new();
        for (at, (process, server)) in self.processes.iter_mut().zip(servers).enumerate() {
            let Some((entry, behaviour)) = *server else { continue };
            let trial = Trial::new(cx.scheduled.cell, self.number, &entry.name);
            let totals = Totals::new(trial, &cx.watched(entry), cx.testbed.shares_kernel);
            trials.push(ServerTrial {
                at,
                id: process.as_ref().map_or(at, |it| it.id),
                problems: Vec::new(),
                entry,
                behaviour,
                process,
                totals,
                before: Default::default(),
                setup: None,
            });
        }
        let mut turns = Turns { trials, rng: self.rng.fork() };
        let timing = match recipe(&cx.scheduled.cell).driver {
            Driver::Client(_) | Driver::Mix => turns.with_client(cx)?,
            Driver::SelfDriven => turns.self_driven(cx)?,
        };
        turns.trials.sort_by_key(|it| it.at);
        Ok((turns.trials.into_iter().map(|it| (it.totals.finish(), it.problems)).collect(), timing))
    }

    pub fn end(self, testbed: &mut Testbed) -> anyhow::Result<()> {
        self.processes.iter().flatten().try_for_each(|process| testbed.stop(process.id))
    }
}

struct Turns<'a> {
    trials: Vec<ServerTrial<'a>>,
    rng: fastrand::Rng,
}

impl<'a> Turns<'a> {
    fn self_driven(&mut self, cx: &mut Context<'_>) -> anyhow::Result<Timing> {
        let began = Instant::now();
        for _ in 0..cx.scheduled.rounds {
            self.each(cx, MEASURED, |it, cx| self_driven::slice(cx, it.entry, &mut it.totals))?;
        }
        Ok(Timing { in_rounds: began.elapsed(), ..Timing::default() })
    }

    fn with_client(&mut self, cx: &mut Context<'_>) -> anyhow::Result<Timing> {
        let Scheduled { rounds, long_run_ns, .. } = *cx.scheduled;
        let (began, mut rng) = (Instant::now(), self.rng.fork());
        self.start(cx)?;
        let starting = began.elapsed();
        self.each(cx, "in a warm-up", |it, cx| it.connect(cx, rng.u64(..)))?;
        self.warm(cx, &mut rng)?;
        self.await_quiet(cx)?;

        let began = Instant::now();

        for round in 0..rounds {
            self.each(cx, MEASURED, ServerTrial::slice)?;
            // After every second round, the last included.
            if cx.scheduled.has_slowed_slices() && (rounds - round) % 2 == 1 {
                self.each(cx, MEASURED, |it, cx| it.slowed_slice(cx, round))?;
            }
        }
        let in_rounds = began.elapsed();
        if long_run_ns > 0 {
            self.each(cx, MEASURED, ServerTrial::long_run)?;
        }

        self.await_quiet(cx)?;
        self.each(cx, "after its last slice", ServerTrial::finish)?;
        // Only now, since closing connections keeps the kernel busy for a while.
        self.each(cx, "after its last slice", |it, cx| Ok(cx.testbed.disconnect(it.id)?))?;
        Ok(Timing { starting, in_rounds, ..Timing::default() })
    }

    /// Starts those that are not up, all at once.
    fn start(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        self.rng.shuffle(&mut self.trials);
        let down = self.trials.iter().filter(|it| it.process.is_none());
        let starts = Vec::from_iter(
            down.map(|it| (it.id, cx.launch(it.entry), Some(it.behaviour.unwrap_or_default()))),
        );
        let mut started = HashMap::<_, _>::from_iter(
            starts.iter().map(|it| it.0).zip(ready::start_all(cx, &starts)),
        );
        self.each(cx, "at a start", |it, cx| it.begin(cx, started.remove(&it.id).transpose()?))
    }

    /// Those that need a warm-up get it together, unless it was set by hand.
    fn warm(&mut self, cx: &mut Context<'_>, rng: &mut fastrand::Rng) -> anyhow::Result<()> {
        let wanted =
            self.trials.iter().filter(|it| it.behaviour.is_some() && cx.plan.warmup_ns.is_none());
        let processes = Vec::from_iter(wanted.filter_map(|it| it.process.as_ref()));
        let mut warmed = HashMap::<_, _>::from_iter(
            processes.iter().map(|it| it.id).zip(warmup::warm(cx, &processes, rng)?),
        );
        self.each(cx, "in a warm-up", |it, cx| {
            it.end_warmup(cx, warmed.remove(&it.id).transpose()?)
        })
    }

    /// Takes one step with every server that is still in, in a fresh order.
    fn each(
        &mut self,
        cx: &mut Context<'_>,
        phase: &str,
        mut step: impl FnMut(&mut ServerTrial<'a>, &mut Context<'_>) -> Result<(), Halt>,
    ) -> anyhow::Result<()> {
        self.rng.shuffle(&mut self.trials);
        for it in self.trials.iter_mut().filter(|it| it.totals.trial.outcome == Outcome::Valid) {
            if let Err(halt) = step(it, cx) {
                (it.totals.trial.outcome, it.problems) =
                    halt.explained(cx.testbed, it.id, phase)?;
                *it.process = None;
            }
        }
        Ok(())
    }

    /// A server is charged from one such wait to the next, so none can leave work uncounted.
    fn await_quiet(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        let waiting = self.trials.iter_mut().filter(|it| it.goes_quiet());
        let waiting: Vec<_> =
            waiting.filter_map(|it| Some((it.process.as_ref()?, &mut it.totals))).collect();
        let Some(delay_ns) =
            waiting.iter().map(|(process, _)| process.behaviour.background_delay_ns).max()
        else {
            return Ok(());
        };
        waiting.iter().try_for_each(|(process, _)| process.set_frozen(cx, false))?;
        let ids = waiting.iter().map(|(process, _)| process.id).collect();
        let call = AwaitQuiet { ids, delay: Duration::from_nanos(delay_ns), cap: QUIET_WAIT_MAX };
        for ((process, totals), (cpu_ns, quiet)) in
            waiting.into_iter().zip(cx.testbed.server.call(call)?)
        {
            totals.idled_until(cpu_ns);
            totals.trial.never_quiet |= !quiet;
            process.set_frozen(cx, true)?;
        }
        Ok(())
    }
}
