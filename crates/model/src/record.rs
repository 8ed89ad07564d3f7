//! What a sweep stores: one [`Run`], and a [`Trial`] for each process of each server.
//!
//! docs/records.md describes the format. Every later release must read what this one writes, so
//! a new field needs a default and an old one keeps its meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, ClientEngine, ClientWait};
use crate::host::Host;
use crate::is_default;
use crate::plan::Check;
pub use crate::slice::{CLIENT_BUSY_MAX, Slice};
use crate::soak::Soak;
use crate::stacks::{NoStacks, Stacks};
use crate::status::{Counters, Settings};
use crate::stored::StoredPlan;
use crate::trace::{NoTrace, Trace};
use crate::units::CpuList;

pub const FORMAT_VERSION: u32 = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub format_version: u32,
    pub onecore_version: String,
    /// UTC, in RFC 3339.
    pub started: String,
    /// The words after `onecore`; empty where they hold private text.
    pub command: Vec<String>,
    pub seed: u32,
    pub plan: StoredPlan,
    /// Where the servers ran.
    pub host: Host,
    /// Where the load came from, if that is elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_hosts: Vec<Host>,
    /// In the order of the plan's servers.
    pub servers: Vec<Server>,
    /// Empty until the pilot has finished.
    pub schedule: Vec<Scheduled>,
    /// The margin of `--fail-if-worse`, which a resumed run keeps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fail_if_worse: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_inconclusive: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_checks: Vec<Check>,
    /// The records have no warm-up and no account of the CPU between slices, so each restart counts
    /// by the middle half of its rounds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trims_rounds: bool,
    /// How long the sweep took, without any part that was cut short.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wall_ns: u64,
    /// The type of the filesystem that held the files which were served or read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scratch_filesystem: Option<String>,
    /// Names the file with the plan's private text, and salts the digests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub salt: String,
    /// For each part of the plan that is left out, a digest of its name and one of its value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digests: BTreeMap<String, String>,
}

impl Run {
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.iter().find(|it| it.name == name)
    }
}

/// What was learnt about a server before measuring it.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    #[serde_with(skip_apply)]
    pub name: String,
    /// Known for built-in servers only.
    #[serde_with(skip_apply)]
    pub version: Option<String>,
    /// The program's length and CRC-32, to tell one build from another.
    #[serde_with(skip_apply)]
    pub digest: Option<String>,
    pub settings: Settings,
    /// Failures in the short form of `onecore check`.
    pub failed_checks: Vec<String>,
    /// Its program, its arguments and the files that they name are those of the baseline.
    pub is_same_build: bool,
    /// How long it took to listen.
    pub start_ns: u64,
    /// Known for servers that are not built in.
    #[serde(rename = "habits")]
    pub behaviour: Option<Behaviour>,
    /// How it waits for its sockets, as far as `/proc` shows; with `--headroom` only.
    pub interface: Option<String>,
    /// Its system calls; with `--headroom` only.
    pub trace: Option<Result<Trace, NoTrace>>,
    /// What went wrong outside its trials.
    pub failures: Vec<Failure>,
    pub aged: Option<Aged>,
    pub soak: Option<Soak>,
    /// After a gate has failed on CPU, or with `--profile`.
    pub stacks: Option<Result<Stacks, NoStacks>>,
}

impl Server {
    pub fn failure_in(&self, cell: Cell) -> Option<&Failure> {
        self.failures.iter().find(|it| it.cell.is_none_or(|failed| failed == cell.as_planned()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// `None` for every cell.
    pub cell: Option<Cell>,
    pub outcome: Outcome,
    pub problems: Vec<String>,
}

/// The process that was studied, measured again at the end of the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aged {
    pub age_ns: u64,
    /// Its CPU per round trip then, over that at the end of the study.
    pub cost_ratio: f64,
}

/// What a server does besides answering, which decides how it can be measured fairly.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behaviour {
    /// How much continuous traffic it took until its cost stopped moving.
    #[serde_with(skip_apply)]
    pub settles_ns: u64,
    pub settles_round_trips: u64,
    /// Its cost was still moving when the study reached its cap.
    pub is_unsettled: bool,
    /// It cannot be up beside the other outside servers, for a port or a lock that they share.
    pub runs_alone: bool,
    /// The time from one of its pauses to the next, where that is over a second.
    pub period_ns: u64,
    /// It burns a CPU while idle.
    pub polls: bool,
    /// It goes on working after its last reply.
    pub works_in_background: bool,
    /// How long after the last reply that work may begin.
    pub background_delay_ns: u64,
    /// It puts work off for as long as there is traffic.
    pub defers_until_idle: bool,
    /// It works or pauses by the clock, or for longer than a slice.
    pub follows_clock: bool,
    /// It speaks first on each connection.
    pub greets: bool,
}

/// How one cell is measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    pub cell: Cell,
    pub cpus: Cpus,
    #[serde(rename = "separate")]
    pub sampling: Sampling,
    pub restarts: u32,
    /// Slices of each server in each restart.
    pub rounds: u32,
    pub slice_ns: u64,
    pub warmup_ns: u64,
    /// How long a restart of all the servers should take.
    pub restart_ns: u64,
    /// Why this host cannot run the cell, with the remedy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_engine: ClientEngine,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_wait: ClientWait,
    /// Unmeasured traffic before each slice, which warms the caches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lead_in_ns: u64,
    /// At a fixed rate, the long run that ends each trial and gives the tail latency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub long_run_ns: u64,
    /// With `--headroom`, the size of the messages that our own loops echo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub floor_bytes: u64,
    /// What every server burns on each message besides the cell's work. Trials include it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub padding_ns: u64,
    /// The lead-in runs on into the slice, whose rate is that of its steady middle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steady: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Sampling {
    /// All the servers are up at once, and get a slice of `slice_ns` in each round.
    #[default]
    Slices,
    /// One is up at a time, for a run of `slice_ns` that is timed in `rounds` equal parts.
    SeparateRuns,
}

impl From<bool> for Sampling {
    fn from(separate: bool) -> Self {
        if separate { Self::SeparateRuns } else { Self::Slices }
    }
}

impl From<Sampling> for bool {
    fn from(sampling: Sampling) -> Self {
        sampling == Sampling::SeparateRuns
    }
}

impl Scheduled {
    /// The cell as the servers are told it.
    pub fn padded_cell(&self) -> Cell {
        Cell { work_ns: self.cell.work_ns + self.padding_ns, ..self.cell }
    }
    /// How long a server is driven in one round, and in a slowed slice.
    pub fn turn_ns(&self) -> (u64, u64) {
        match self.sampling {
            Sampling::Slices => (self.slice_ns, self.slice_ns),
            Sampling::SeparateRuns => {
                (self.slice_ns / u64::from(self.rounds), (self.slice_ns / 8).min(200_000_000))
            }
        }
    }

    /// A client that sleeps can be the limit without looking busy, so it is slowed to find out.
    pub fn has_slowed_slices(&self) -> bool {
        self.cell.placement.is_end_to_end()
            && !self.cell.is_paced()
            && self.client_wait == ClientWait::Sleep
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpus {
    pub server: CpuList,
    pub client: CpuList,
    pub client_threads: u64,
    /// One that neither uses, for a polling kernel thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Valid,
    Invalid,
    Unsupported,
}

/// One server process, from start to stop, in one cell.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    #[serde_with(skip_apply)]
    pub cell: Cell,
    /// Trials of one cell with the same number are compared with each other.
    #[serde_with(skip_apply)]
    pub restart: u32,
    #[serde_with(skip_apply)]
    pub server: String,
    #[serde_with(skip_apply)]
    pub outcome: Outcome,
    pub problems: Vec<String>,
    /// One for each round; a separate run is one long slice, or two halves.
    pub slices: Vec<Slice>,

    pub slowed_slices: Vec<SlowedSlice>,
    /// The server's CPU while it was not being driven, from the warm-up until it had gone quiet.
    pub outside_cpu_ns: Option<u64>,
    /// All its CPU over that time, where it works in the background and so a slice's own CPU may
    /// belong to other traffic.
    pub whole_cpu_ns: Option<u64>,
    /// It was still working when the wait for that ended, so some of its CPU is not counted.
    pub never_quiet: bool,
    /// The share of a CPU that a proxy's upstream used while there was traffic.
    pub upstream_busy: Option<f64>,
    /// The mean length of a request and of a reply on the wire; with `--headroom` only.
    pub wire_bytes: Option<(u64, u64)>,
    /// Requests that were sent again because the server closed a connection that had been used.
    pub retries: u64,
    /// The keys that were looked up, and those of them that were not found.
    pub lookups: u64,
    pub misses: u64,
    pub warmup: Option<Warmup>,
    pub stalls: Option<Stalls>,
    /// See [`crate::latency::encode`].
    pub latency: Option<String>,
    pub connect_latency: Option<String>,
    pub pacing: Option<Pacing>,
    pub usage: Option<Usage>,
    pub disturbance: Disturbance,
    /// Why the trial does not count, by a rule that never sees its result.
    pub set_aside: Option<String>,
}

impl Trial {
    pub fn new(cell: Cell, restart: u32, server: &str) -> Self {
        Self { cell, restart, server: server.into(), ..Self::default() }
    }

    /// All the slices as one.
    pub fn total(&self) -> Slice {
        self.slices.iter().sum()
    }
}

/// A slice with the client slowed on purpose, to be set against the same round's ordinary one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowedSlice {
    pub round: u32,
    /// The delay added to each round trip, as a share of the time that one takes the client.
    pub share: f64,
    #[serde(flatten)]
    pub slice: Slice,
}

/// The continuous traffic that a server got before it was measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warmup {
    pub wall_ns: u64,
    /// It ended at the cap, with the cost still moving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    /// The server's CPU per round trip in each of its equal parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_ns_per_round_trip: Vec<u64>,
}

/// The part of a long run in which the host itself stood still. The trial's `latency` leaves it out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stalls {
    pub watched_ns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_aside_ns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency: Option<String>,
}

/// Why a trial does not count. Records hold the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum SetAside {
    #[strum(to_string = "cgroup throttling")]
    Throttling,
    #[strum(to_string = "steal time")]
    StealTime,
    #[strum(to_string = "other work on its CPUs")]
    OtherWork,
    #[strum(to_string = "work on an SMT sibling")]
    SiblingWork,
    #[strum(to_string = "a CPU clock that stood still")]
    StoppedClock,
}

/// How well a fixed rate was kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    /// Messages that fell due.
    pub offered: u64,
    /// Those that were never sent.
    pub unsent: u64,
    /// Those that left late although a connection was free.
    pub late: u64,
    /// At the end, messages were still waiting for a free connection.
    pub saturated: bool,
    /// The client could not keep the schedule, so the figures are not the server's.
    pub generator_late: bool,
}

impl Pacing {
    /// Adds another thread's, machine's or slice's counts.
    pub fn merge(&mut self, other: Self) {
        self.offered += other.offered;
        self.unsent += other.unsent;
        self.late += other.late;
        self.saturated |= other.saturated;
        self.generator_late |= other.generator_late;
    }
}

/// What the server used over all of a trial's traffic after the warm-up, lead-ins included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub round_trips: u64,
    /// The kernel's counts: `user_ns`, `system_ns`, `context_switches`, `resident_bytes_peak`,
    /// and others where the host has them.
    pub kernel: Counters,
    /// The server's own counts; built-in servers only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own: Counters,
    /// What it took to open the connections; separate runs only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup: Option<Setup>,
    /// Each worker's receives, where there are several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker_receives: Vec<u64>,
}

/// From before the first connection until each had made a round trip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub wall_ns: u64,
    /// The growth of the server's resident memory.
    pub resident_bytes: u64,
    /// The growth of the kernel's own memory on the server's host; on loopback, for both ends.
    pub kernel_bytes: u64,
}

/// What else happened during a trial's slices.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disturbance {
    /// Other work on the CPUs of the server and the client.
    pub other_ns: u64,
    /// Work on those CPUs' SMT siblings.
    pub sibling_ns: u64,
    /// Time that the hypervisor took from those CPUs.
    pub steal_ns: u64,
    /// Times that a cgroup quota froze us.
    pub throttled: u64,
}
