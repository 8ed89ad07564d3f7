//! One restart: start some servers, drive each in turn, stop them, and return their trials.
//!
//! A separate run is the same with one server and one long slice. A server that misbehaves
//! drops out with an invalid trial, and the others go on.

use std::time::{Duration, Instant};

use onecore_contract::latency::{self, Histogram};
use onecore_contract::plan::{Entry, Plan};
use onecore_contract::record::{Outcome, Scheduled, Setup, Slice, Slowed, Trial};
use onecore_contract::units::CpuList;
use onecore_contract::workload::Placement;
use onecore_launch::{Launch, Reading, Refusal};
use onecore_load::{Phase, Rate};

use crate::agent::{Order, Request, Started};
use crate::disturbance::{Clocks, Watch};
use crate::schedule::{POLLING_SLICE_NS, lead_in_ns};
use crate::testbed::Testbed;

/// Fewer round trips per connection and a slice would be mostly its own start and end.
const ROUND_TRIPS_EACH: u64 = 10;

/// How much the probe slows the client, as a share of the time per round trip.
const SLOWDOWN: f64 = 0.2;

pub struct Restart<'a> {
    pub testbed: &'a mut Testbed,
    pub plan: &'a Plan,
    pub scheduled: &'a Scheduled,
    pub number: u32,
    pub rng: fastrand::Rng,
}

/// A server that is up, and its trial so far.
struct Entrant {
    id: usize,
    trial: Trial,
    /// It burns CPU when idle, so it is kept frozen outside its own slices.
    polls: bool,
    before: Reading,
    setup: Option<Setup>,
    round_trips: u64,
    latency: Option<Histogram>,
    connect_latency: Option<Histogram>,
    watch: Watch,
}

/// Why a step did not finish.
enum Halt {
    /// The server's doing, which ends its trial.
    Server(Outcome, Vec<String>),
    /// Ours, which ends the sweep.
    Sweep(anyhow::Error),
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Sweep(error)
    }
}

fn unless_problems(problems: Vec<String>) -> Result<(), Halt> {
    if problems.is_empty() { Ok(()) } else { Err(Halt::Server(Outcome::Invalid, problems)) }
}

pub fn outcome_of(refusal: &Refusal) -> Outcome {
    if refusal.unsupported { Outcome::Unsupported } else { Outcome::Invalid }
}

pub fn launch(entry: &Entry, plan: &Plan, scheduled: &Scheduled) -> Launch {
    Launch {
        spare_cpu: scheduled.cpus.spare,
        batch: scheduled.cell.placement == Placement::Shared,
        cell: scheduled.cell,
        patience: Duration::from_nanos(5 * plan.timeout_ns),
        ..Launch::new(entry.clone(), scheduled.cpus.server.clone())
    }
}

impl Restart<'_> {
    /// Returns the trials in the order of `entries`, and the time that the rounds took.
    pub fn run(mut self, entries: &[&Entry]) -> anyhow::Result<(Vec<Trial>, Duration)> {
        if self.scheduled.cell.placement == Placement::Alone {
            let trial = |entry: &&Entry| crate::disk::trial(&mut self, entry);
            return Ok((entries.iter().map(trial).collect::<anyhow::Result<_>>()?, Duration::ZERO));
        }
        let mut entrants: Vec<_> =
            entries.iter().enumerate().map(|(id, it)| self.entrant(id, it)).collect();
        self.each(&mut entrants, |this, entrant| this.start(entrant, entries[entrant.id]))?;
        let rounds_began = Instant::now();
        for _ in 1..self.scheduled.rounds {
            self.each(&mut entrants, Self::slice)?;
        }
        let mut finishing = Duration::ZERO;
        self.each(&mut entrants, |this, entrant| {
            this.slice(entrant)?;
            let began = Instant::now();
            this.finish(entrant)?;
            finishing += began.elapsed();
            Ok(())
        })?;
        let in_rounds = rounds_began.elapsed() - finishing;
        // Only now, since tearing down a server keeps the kernel busy for a while.
        entrants.iter().try_for_each(|entrant| self.testbed.dismiss(entrant.id))?;
        entrants.sort_by_key(|entrant| entrant.id);
        Ok((entrants.into_iter().map(|entrant| entrant.trial).collect(), in_rounds))
    }

    fn entrant(&self, id: usize, entry: &Entry) -> Entrant {
        let cpus = &self.scheduled.cpus;
        let client = cpus.client.iter().filter(|_| self.testbed.is_one_machine());
        let watched: CpuList = cpus.server.iter().chain(client).copied().collect();
        let siblings = self.testbed.server_host.siblings_of(&watched);
        Entrant {
            id,
            trial: Trial::new(self.scheduled.cell, self.number, &entry.name),
            polls: false,
            before: Reading::default(),
            setup: None,
            round_trips: 0,
            latency: None,
            connect_latency: None,
            watch: Watch::new(watched.0, siblings.0),
        }
    }

    /// Takes one step with every server that is still in, in a fresh order.
    fn each(
        &mut self,
        entrants: &mut [Entrant],
        mut step: impl FnMut(&mut Self, &mut Entrant) -> Result<(), Halt>,
    ) -> anyhow::Result<()> {
        self.rng.shuffle(entrants);
        for entrant in entrants.iter_mut().filter(|it| it.trial.outcome == Outcome::Valid) {
            if entrant.polls {
                self.testbed.order::<()>(entrant.id, Order::Thaw)?;
            }
            match step(self, entrant) {
                Ok(()) if entrant.polls => self.testbed.order(entrant.id, Order::Freeze)?,
                Ok(()) => {}
                Err(Halt::Sweep(error)) => return Err(error),
                Err(Halt::Server(outcome, mut problems)) => {
                    problems.extend(
                        self.testbed.order::<Option<String>>(entrant.id, Order::PostMortem)?,
                    );
                    (entrant.trial.outcome, entrant.trial.problems) = (outcome, problems);
                    self.testbed.dismiss(entrant.id)?;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, entrant: &mut Entrant, entry: &Entry) -> Result<(), Halt> {
        let (id, cell) = (entrant.id, self.scheduled.cell);
        let launch = Launch { ip: self.testbed.ip, ..launch(entry, self.plan, self.scheduled) };
        let started: Result<Started, Refusal> =
            self.testbed.server.call(Request::Start(id, launch))?;
        let started = started.map_err(|it| Halt::Server(outcome_of(&it), vec![it.problem]))?;

        let (memory_before, began) = (self.memory(id)?, Instant::now());
        let seed = self.rng.u64(..);
        unless_problems(self.testbed.connect(
            id,
            started.address,
            self.plan,
            self.scheduled,
            seed,
        )?)?;
        self.drive(entrant, Phase { greet: true, ..Phase::default() })?;
        let wall_ns = began.elapsed().as_nanos() as u64;
        entrant.setup = memory_before.zip(self.memory(id)?).map(|(before, after)| Setup {
            wall_ns,
            resident_bytes: after.0.saturating_sub(before.0),
            kernel_bytes: after.1.saturating_sub(before.1),
        });
        let open = if cell.churn { 0 } else { cell.open_connections() };
        let confirmed: Result<(), String> = self.testbed.order(id, Order::Confirm(open))?;
        unless_problems(Vec::from_iter(confirmed.err()))?;

        self.drive(entrant, self.phase(self.scheduled.warmup_ns))?;
        entrant.polls = !self.scheduled.separate
            && match entry.is_built_in() {
                true => ["spin", "sqpoll_cpu"].iter().any(|key| {
                    started.settings.get(*key).is_some_and(|it| it.is_number() || it == true)
                }),
                false => self.testbed.order(id, Order::Polls)?,
            };
        entrant.before = self.testbed.order(id, Order::Read)?;
        entrant.round_trips = 0;
        Ok(())
    }

    /// The server's resident bytes and the kernel's, where no other server is up to blur them.
    fn memory(&mut self, id: usize) -> anyhow::Result<Option<(u64, u64)>> {
        if !self.scheduled.separate || self.scheduled.cell.churn {
            return Ok(None);
        }
        // The kernel frees the last server's sockets lazily, and takes longer for more.
        std::thread::sleep(Duration::from_micros(
            self.scheduled.cell.open_connections().min(20_000) * 10,
        ));
        Ok(Some((
            self.testbed.order(id, Order::ResidentBytes)?,
            self.testbed.server.call(Request::KernelBytes)?,
        )))
    }

    fn phase(&self, duration_ns: u64) -> Phase {
        let rate = self.scheduled.cell.rate;
        Phase {
            duration: Duration::from_nanos(duration_ns),
            rate: rate.map(|rate| Rate { per_second: rate as f64, arrivals: self.plan.arrivals }),
            ..Phase::default()
        }
    }

    fn drive(
        &mut self,
        entrant: &mut Entrant,
        phase: Phase,
    ) -> Result<onecore_load::Outcome, Halt> {
        let mut outcome = self.testbed.drive(entrant.id, phase)?;
        unless_problems(std::mem::take(&mut outcome.problems))?;
        entrant.round_trips += outcome.round_trips;
        Ok(outcome)
    }

    pub fn clocks(&mut self, watch: &Watch) -> anyhow::Result<Clocks> {
        self.testbed
            .server
            .call(Request::Clocks { cpus: watch.cpus.clone(), siblings: watch.siblings.clone() })
    }

    /// Anything slow is read before the lead-in, so that the slice starts with warm caches.
    fn slice(&mut self, entrant: &mut Entrant) -> Result<(), Halt> {
        let (id, Scheduled { cell, separate, slice_ns, .. }) = (entrant.id, self.scheduled);
        if cell.traffic.is_cold() {
            self.testbed.server.call::<()>(Request::Evict(*cell))?;
        }
        let idle_cpu_ns: u64 = self.testbed.order(id, Order::Cpu(true))?;
        let clocks_before = self.clocks(&entrant.watch)?;
        let lead_in_cpu_ns = match separate {
            true => 0,
            false => self.drive(entrant, self.phase(lead_in_ns(*slice_ns)))?.cpu_ns,
        };

        let start_cpu_ns: u64 = self.testbed.order(id, Order::Cpu(false))?;
        // Taking turns on one CPU says nothing about latency.
        let record = cell.placement != Placement::Shared;
        let slice_ns = if entrant.polls { POLLING_SLICE_NS } else { *slice_ns };
        let phase =
            Phase { record, round_trips_each: self.round_trips_each(), ..self.phase(slice_ns) };
        let outcome = self.drive(entrant, phase)?;
        let known_cpu_ns: u64 = self.testbed.order(id, Order::Cpu(false))?;
        let clocks_after = self.clocks(&entrant.watch)?;
        // Looking for new children takes time, which a polling server must not be charged for.
        let end_cpu_ns =
            if entrant.polls { known_cpu_ns } else { self.testbed.order(id, Order::Cpu(true))? };

        let client_cpu_ns =
            if self.testbed.is_one_machine() { lead_in_cpu_ns + outcome.cpu_ns } else { 0 };
        entrant.watch.add(
            clocks_before,
            clocks_after,
            end_cpu_ns.saturating_sub(idle_cpu_ns) + client_cpu_ns,
        );
        entrant.trial.slices.push(Slice {
            round_trips: outcome.round_trips,
            wall_ns: outcome.wall_ns,
            server_cpu_ns: end_cpu_ns.saturating_sub(start_cpu_ns),
            client_cpu_ns: outcome.cpu_ns,
            client_busy_ns: outcome.busy_ns,
        });
        entrant.trial.pacing = outcome.pacing;
        latency::accumulate(&mut entrant.latency, outcome.latency);
        latency::accumulate(&mut entrant.connect_latency, outcome.connect_latency);
        Ok(())
    }

    fn round_trips_each(&self) -> u64 {
        if self.scheduled.separate { 1 } else { ROUND_TRIPS_EACH }
    }

    fn finish(&mut self, entrant: &mut Entrant) -> Result<(), Halt> {
        let reading: Reading = self.testbed.order(entrant.id, Order::Read)?;
        let mut usage = reading.since(&entrant.before, entrant.round_trips);
        usage.setup = entrant.setup;
        let cell = self.scheduled.cell;
        if cell.placement != Placement::Shared && cell.rate.is_none() {
            entrant.trial.slowed = self.probe(entrant)?;
        }
        let trial = &mut entrant.trial;
        trial.usage = Some(usage);
        trial.latency = entrant.latency.as_ref().and_then(latency::encode);
        trial.connect_latency = entrant.connect_latency.as_ref().and_then(latency::encode);
        trial.disturbance = entrant.watch.disturbance();
        trial.set_aside = entrant.watch.reason_to_set_aside().map(Into::into);
        Ok(())
    }

    /// Slows the client a little. If it was the limit, the rate falls by as much. A client that
    /// is plainly too busy needs no probe.
    fn probe(&mut self, entrant: &mut Entrant) -> Result<Option<Slowed>, Halt> {
        let last = entrant.trial.slices.last().copied().unwrap_or_default();
        if last.client_busy() > 0.95 {
            return Ok(None);
        }
        let Scheduled { cell, cpus, separate, slice_ns, .. } = self.scheduled;
        if cell.traffic.is_cold() {
            self.testbed.server.call::<()>(Request::Evict(*cell))?;
        }
        let lanes = cpus.client_threads.min(cpus.client.len() as u64)
            * self.testbed.client_hosts.len().max(1) as u64;
        let handicap_ns = SLOWDOWN * lanes.min(cell.connections) as f64 * 1e9 / last.per_second();
        let duration_ns = if *separate { (slice_ns / 8).min(200_000_000) } else { *slice_ns };
        let phase = Phase {
            handicap_ns,
            round_trips_each: self.round_trips_each(),
            ..self.phase(duration_ns)
        };
        let outcome = self.drive(entrant, phase)?;
        Ok(Some(Slowed {
            share: SLOWDOWN,
            round_trips: outcome.round_trips,
            wall_ns: outcome.wall_ns,
        }))
    }
}
