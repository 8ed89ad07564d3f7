//! One server from its start to its stop, and what can be done with it meanwhile.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use onecore_client::{Options, Phase, Rate, Sample};
use onecore_model::cell::{Cell, Placement};
use onecore_model::message;
use onecore_model::mix::Mix;
use onecore_model::plan::{Entry, Plan, Role};
use onecore_model::private::Message;
use onecore_model::record::{Behaviour, Outcome, Sampling, Scheduled, Setup};
use onecore_model::status::Settings;
use onecore_model::units::CpuList;
use onecore_model::workload::{Exchange, floor, recipe};

use crate::hosts::calls::{
    AwaitListening, BeginSlice, Confirm, Connect, Extras, Freeze, HasEnded, Measured, Memory,
    PostMortem, RunSlice,
};
use crate::hosts::{Testbed, Watched};
use crate::process::{Launch, Refusal};

pub type Failure = (Outcome, Vec<Message>);

/// Why a step did not finish.
pub enum Halt {
    /// The server's doing, which ends its trial.
    Server(Outcome, Vec<Message>),
    /// Ours, which ends the sweep.
    Sweep(anyhow::Error),
}

impl Halt {
    /// Names the `phase` in which the server failed, and adds what is known of its end.
    pub fn explained(
        self,
        testbed: &mut Testbed,
        id: usize,
        phase: &str,
    ) -> anyhow::Result<Failure> {
        let (outcome, mut problems) = match self {
            Self::Server(outcome, problems) => (outcome, problems),
            Self::Sweep(error) => return Err(error),
        };
        problems.extend(testbed.server.call(PostMortem { id })?);
        if let (Outcome::Invalid, Some(first)) = (outcome, problems.first_mut()) {
            *first = message![phase, ", ", first.clone()];
        }
        testbed.stop(id).map(|()| (outcome, problems))
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Self {
        Self::Sweep(error)
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Server(refusal.outcome(), vec![refusal.problem])
    }
}

pub fn unless_problems(problems: Vec<Message>) -> Result<(), Halt> {
    if problems.is_empty() { Ok(()) } else { Err(Halt::Server(Outcome::Invalid, problems)) }
}

/// The cell that is being measured, and the machines that it is measured on.
pub struct Context<'a> {
    pub testbed: &'a mut Testbed,
    pub plan: &'a Plan,
    pub scheduled: &'a Scheduled,
}

impl Context<'_> {
    pub fn launch(&self, entry: &Entry) -> Launch {
        let Scheduled { cell, cpus, floor_bytes, .. } = self.scheduled;
        let on = |entry: &Entry, server_cpus| Launch {
            ip: self.testbed.ip,
            spare_cpu: cpus.spare,
            batch: matches!(cell.placement, Placement::Burst | Placement::Shared),
            cell: if entry.role == Role::Floor {
                floor::cell(*cell, *floor_bytes)
            } else {
                self.scheduled.padded_cell()
            },
            start_timeout: self.plan.start_timeout(),
            port: self.plan.port.filter(|_| entry.chooses_its_port()),
            ..Launch::new(entry.clone(), server_cpus)
        };
        let behind = |it: &Entry, cell| Launch {
            ip: Ipv4Addr::LOCALHOST.into(),
            cell,
            ..on(it, self.upstream_cpu(entry))
        };
        let upstream = match recipe(cell).upstream {
            Some(it) => {
                Some(behind(&it.server.entry(), Cell { traffic: it.traffic, work_ns: 0, ..*cell }))
            }
            None => self.plan.upstream().map(|it| behind(it, *cell)),
        };
        Launch {
            upstream: upstream.filter(|_| entry.role == Role::Ranked).map(Box::new),
            prepare: (entry.role != Role::Floor && !self.plan.prepare.is_empty()).then(|| Entry {
                command: self.plan.prepare.clone(),
                dir: self.plan.prepare_dir.clone(),
                ..Entry::default()
            }),
            ..on(entry, cpus.server.clone())
        }
    }

    /// A core of its own if there is one, and otherwise off the proxy's as far as can be.
    fn upstream_cpu(&self, proxy: &Entry) -> CpuList {
        let Scheduled { cell, cpus, .. } = self.scheduled;
        let spare = cpus
            .spare
            .filter(|_| cell.placement != Placement::Shared && !proxy.mentions("{spare_cpu}"));
        let client = cpus.client.last().copied().filter(|_| self.testbed.is_one_machine());
        CpuList(vec![spare.or(client).unwrap_or(cpus.server[0])])
    }

    pub fn watched(&self, entry: &Entry) -> Watched {
        let client = self.scheduled.cpus.client.iter().filter(|_| self.testbed.shares_kernel);
        let launch = self.launch(entry);
        let upstream = launch.upstream.iter().flat_map(|it| it.cpus.iter());
        let cpus: CpuList =
            launch.allowed_cpus().iter().chain(client).chain(upstream).copied().collect();
        Watched { siblings: self.testbed.server_host.siblings_of(&cpus).0, cpus: cpus.0 }
    }

    /// `None` where there is no client. A proxy is taken to end TLS, so its upstream gets none.
    fn exchange(&self, role: Role) -> Option<Exchange> {
        match (role, recipe(&self.scheduled.cell).exchange(self.plan)?) {
            (Role::Floor, _) => {
                Some(floor::exchange(&self.scheduled.cell, self.scheduled.floor_bytes.max(1)))
            }
            (Role::Direct, Exchange::Own(mix)) => Some(Exchange::Own(Mix { tls: None, ..mix })),
            (_, exchange) => Some(exchange),
        }
    }

    /// The cell's own traffic.
    pub fn phase(&self, duration_ns: u64) -> Phase {
        let rate = self.scheduled.cell.rate;
        Phase {
            duration: Duration::from_nanos(duration_ns),
            rate: rate.map(|rate| Rate { per_second: rate as f64, arrivals: self.plan.arrivals }),
            bursts: self.scheduled.cell.placement == Placement::Burst,
            ..Phase::default()
        }
    }
}

#[derive(Clone)]
pub struct ServerProcess {
    pub id: usize,
    pub behaviour: Behaviour,
    pub settings: Settings,
    /// How long it has been warmed.
    pub warmed: Duration,
    pub started_at: Instant,
    /// It is attached to, and was not seen to hold its port.
    pub may_be_forwarded: bool,
    /// The start of its first right reply.
    pub first_reply: Option<Sample>,
    pub address: SocketAddr,
    entry: Entry,
}

impl ServerProcess {
    /// Waits for a server that has been spawned to listen.
    pub fn listening(
        cx: &mut Context<'_>,
        id: usize,
        launch: Launch,
        behaviour: Behaviour,
    ) -> Result<Self, Halt> {
        let entry = &launch.entry;
        let started = cx.testbed.server.call(AwaitListening { id, launch: launch.clone() })??;
        let is_on =
            |key: &str| started.settings.get(key).is_some_and(|it| it.is_number() || it == true);
        Ok(Self {
            id,
            behaviour: Behaviour {
                polls: behaviour.polls || is_on("spin") || is_on("sqpoll_cpu"),
                ..behaviour
            },
            settings: started.settings,
            warmed: Duration::ZERO,
            started_at: Instant::now(),
            may_be_forwarded: started.may_be_forwarded,
            first_reply: None,

            address: started.address,
            entry: entry.clone(),
        })
    }

    pub fn exchange(&self, cx: &Context<'_>) -> Option<Exchange> {
        match cx.exchange(self.entry.role)? {
            Exchange::Own(mix) if self.behaviour.greets => mix.with_greeting().map(Exchange::Own),
            other => Some(other),
        }
    }

    /// One request on a connection of its own.
    pub fn probe(
        &self,
        cx: &mut Context<'_>,
        exchange: Exchange,
        timeout: Option<Duration>,
    ) -> anyhow::Result<onecore_client::Outcome> {
        let timeout = timeout.unwrap_or(Duration::from_nanos(cx.plan.timeout_ns));
        let options = Options {
            timeout,
            seed: 0,
            ..Options::new(self.address, Cell::new(Placement::Split, 1, 0))
        };
        let cpus = cx.testbed.layout().client_cpus(&cx.scheduled.cpus.client);
        let outcome =
            match cx.testbed.connect(&Connect { id: self.id, options, exchange }, &cpus)? {
                problems if problems.is_empty() => {
                    cx.testbed.drive(self.id, Phase { greet: true, ..Phase::default() })?
                }
                problems => onecore_client::Outcome::failed(problems),
            };
        cx.testbed.disconnect(self.id).map(|()| outcome)
    }

    pub fn has_ended(&self, cx: &mut Context<'_>) -> anyhow::Result<bool> {
        cx.testbed.server.call(HasEnded { id: self.id })
    }

    /// Opens the cell's connections, and makes a round trip on each.
    pub fn connect(&self, cx: &mut Context<'_>, seed: u64) -> Result<Option<Setup>, Halt> {
        let Scheduled { cell, cpus, client_engine, client_wait, .. } = cx.scheduled;
        let Some(exchange) = self.exchange(cx) else { return Ok(None) };
        let work_ns = cx.scheduled.padded_cell().work_ns;
        let options = Options {
            engine: *client_engine,
            threads: cpus.client_threads,
            wait: *client_wait,
            held_cpu: (cell.placement == Placement::Burst).then(|| cpus.server[0]),
            // A reply may have to wait for the work on every other message in flight.
            timeout: Duration::from_nanos(cx.plan.timeout_ns + work_ns * cell.in_flight()),
            seed,
            ..Options::new(self.address, *cell)
        };
        let client_cpus = cx.testbed.layout().client_cpus(&cpus.client);
        let connect = Connect { id: self.id, options, exchange };

        let (memory_before, began) = (self.memory(cx)?, Instant::now());
        unless_problems(cx.testbed.connect(&connect, &client_cpus)?)?;
        unless_problems(
            cx.testbed.drive(self.id, Phase { greet: true, ..Phase::default() })?.problems,
        )?;
        let wall_ns = began.elapsed().as_nanos() as u64;
        Ok(memory_before.zip(self.memory(cx)?).map(|(before, after)| Setup {
            wall_ns,
            resident_bytes: after.0.saturating_sub(before.0),
            kernel_bytes: after.1.saturating_sub(before.1),
        }))
    }

    /// The server's resident bytes and the kernel's, where no other server is up to blur them.
    fn memory(&self, cx: &mut Context<'_>) -> anyhow::Result<Option<(u64, u64)>> {
        let Scheduled { cell, sampling, .. } = cx.scheduled;
        if *sampling == Sampling::Slices || cell.churn || !self.warmed.is_zero() {
            return Ok(None);
        }
        // The kernel frees the last server's sockets lazily, and takes longer for more.
        std::thread::sleep(Duration::from_micros(cell.open_connections().min(20_000) * 10));
        cx.testbed.server.call(Memory { id: self.id }).map(Some)
    }

    /// Checks that the server keeps to its CPUs, and uses the interface that it claims.
    pub fn confirm(&self, cx: &mut Context<'_>) -> Result<(), Halt> {
        let cell = cx.scheduled.cell;
        let connections = if cell.churn { 0 } else { cell.open_connections() };
        let confirmed = cx.testbed.server.call(Confirm { id: self.id, connections })?;
        unless_problems(Vec::from_iter(confirmed.err()))
    }

    /// A server that would work in the slices of others is frozen outside its own.
    pub fn set_frozen(&self, cx: &mut Context<'_>, frozen: bool) -> anyhow::Result<()> {
        let disturbs = self.behaviour.polls || self.behaviour.works_in_background;
        if cx.scheduled.sampling == Sampling::SeparateRuns
            || self.entry.attached.is_some()
            || !disturbs
        {
            return Ok(());
        }
        cx.testbed.server.call(Freeze { id: self.id, frozen })
    }

    /// Traffic with the clocks read around it.
    pub fn drive(&self, cx: &mut Context<'_>, phase: Phase) -> Result<Measured, Halt> {
        self.run(cx, phase, Extras::default())
    }

    /// Traffic as one turn among other servers' turns.
    pub fn slice(
        &self,
        cx: &mut Context<'_>,
        phase: Phase,
        without_stalls: bool,
    ) -> Result<Measured, Halt> {
        let Scheduled { cell, sampling, lead_in_ns, steady, .. } = *cx.scheduled;
        // Its clock is exact only once it sleeps, and one that polls never does.
        let (lead_in, awaits_loops) =
            (Duration::from_nanos(lead_in_ns), lead_in_ns > 0 && !self.behaviour.polls);
        let phase = Phase { steady_after: steady.then_some(lead_in), ..phase };
        let lead_in = if awaits_loops && !steady { lead_in } else { Duration::ZERO };
        // At a fixed rate, delayed acknowledgements are part of the traffic.
        self.run(
            cx,
            phase,
            Extras {
                lead_in,
                awaits_loops,
                without_stalls,
                acknowledge: sampling == Sampling::Slices && !cell.is_paced(),
            },
        )
    }

    fn run(&self, cx: &mut Context<'_>, phase: Phase, extras: Extras) -> Result<Measured, Halt> {
        let recipe = recipe(&cx.scheduled.cell);
        let evict = recipe.fixture.filter(|_| recipe.evicts());
        let begin = BeginSlice { id: self.id, watched: cx.watched(&self.entry), evict };
        let mut measured = cx.testbed.slice(RunSlice { begin, phase, extras })?;
        unless_problems(std::mem::take(&mut measured.outcome.problems))?;
        Ok(measured)
    }
}
