//! What a sweep was asked to measure, after presets, files and flags have been merged.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cell::{Arrivals, Cell, ClientEngine, ClientWait, Placement};
use crate::is_default;
use crate::mix::Mix;
use crate::units::{CpuList, show_duration};

/// The name of the baseline's second copy, whose ratio is the run's noise.
pub const CONTROL: &str = "control";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The preset that it started from.
    pub preset: String,
    pub servers: Vec<Entry>,
    pub baseline: String,
    pub cells: Vec<Cell>,
    pub method: Method,
    /// How long the client bears a silent connection.
    pub timeout_ns: u64,
    /// The p99 that a fixed rate must stay under.
    pub slo_ns: u64,
    /// That is the user's own figure, and so one of a gate's checks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_own_slo: bool,
    /// The port to measure, of servers that choose their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// Private text has been left out, so it cannot be run as it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_partial: bool,
    pub arrivals: Arrivals,
    /// What the ratios compare, where it is not each cell's usual metric.
    pub metric: Option<Metric>,
    pub server_cpus: Option<CpuList>,
    pub client_cpus: Option<CpuList>,
    pub client_threads: Option<u64>,
    /// The size of the file for disk reads; 0 in a plan that has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_file_bytes: u64,
    /// Whether the servers ran on another machine, and how many others drove the load.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote_server: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote_clients: u64,
    /// Null for epoll.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_engine: Option<ClientEngine>,
    /// Null where the client polls if it has CPUs of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_wait: Option<ClientWait>,
    /// A warm-up that was set by hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warmup_ns: Option<u64>,
    /// How long a server may take to listen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_timeout_ns: u64,
    /// The short form of `onecore check` is left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_check: bool,
    /// Count cycles, instructions and cache misses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counters: bool,
    /// The run ends as soon as its gate has decided, and its budget is only the cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until_decided: bool,

    /// The user's own requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mix: Option<Mix>,
    /// A command that is run after each start of a server, to load its data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepare: Vec<String>,
    /// The folder to run it in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepare_dir: Option<String>,
}

impl Plan {
    /// At a fixed rate every server has the same throughput, so cost is what differs.
    pub fn metric_of(&self, cell: &Cell) -> Metric {
        match self.metric {
            Some(Metric::Memory) => Metric::Memory,
            _ if cell.placement == Placement::Shared => Metric::ServerCpu,
            Some(Metric::LatencyP50 | Metric::LatencyP99) if cell.placement.is_capacity() => {
                Metric::Throughput
            }
            Some(metric) => metric,
            None if cell.is_paced() => Metric::ServerCpu,
            None => Metric::Throughput,
        }
    }

    /// Whether `entry` is known to run just what the baseline does.
    pub fn is_baseline_or_copy(&self, entry: &Entry) -> bool {
        let is_alike = |it: &Entry| entry.is_built_in() && it.command == entry.command;
        [CONTROL, &self.baseline].contains(&entry.name.as_str())
            || self.servers.iter().any(|it| it.name == self.baseline && is_alike(it))
    }

    pub fn attaches(&self) -> bool {
        self.servers.iter().any(|entry| entry.attached.is_some())
    }

    /// The backend that each proxy gets a copy of.
    pub fn upstream(&self) -> Option<&Entry> {
        self.servers.iter().find(|entry| entry.role == Role::Direct)
    }

    pub fn has_headroom(&self) -> bool {
        self.servers.iter().any(|entry| entry.role == Role::Floor)
    }

    /// The servers that get verdicts, the baseline and its control included.
    pub fn ranked(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.servers.iter().filter(|entry| entry.role == Role::Ranked)
    }

    pub fn start_timeout(&self) -> Duration {
        Duration::from_nanos(self.start_timeout_ns)
    }
}

/// A server: a name and a command line.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde_with(skip_apply)]
    pub name: String,
    #[serde_with(skip_apply)]
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: Option<String>,
    /// The text of each `{config:FILE}`.
    pub configs: BTreeMap<String, String>,
    /// It is running already, and has no command.
    pub attached: Option<Attached>,
    pub role: Role,
    /// In a stored plan, whose command may no longer show it: the server is not built in.
    pub is_outside: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attached {
    /// `IP:PORT`. Records hide it unless it is on loopback.
    pub address: String,
    pub pid: u32,
}

/// Why a server is measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Ranked,
    /// The upstream with no proxy in front, which shows the latency that a proxy adds.
    Direct,
    /// One of our own loops, which shows what a port would still pay.
    Floor,
}

/// The servers that are installed beside `onecore`.
pub const OUR_SERVERS: [&str; 5] =
    ["echo-threads", "echo-epoll", "echo-uring", "http-serve", "disk-load"];

impl Entry {
    /// Whether it names one of our servers and has no `{port}`. We then pass it our own flags
    /// and read its status lines. Any other entry is a black box with placeholders.
    pub fn is_built_in(&self) -> bool {
        self.runs_our_program() && !self.mentions("{port}") && !self.is_outside
    }

    /// Nothing tells it its port, so the sweep must find that, and no second copy can run beside it.
    pub fn chooses_its_port(&self) -> bool {
        !self.is_built_in() && !self.mentions("{port}") && self.attached.is_none()
    }

    pub fn working_folder(&self) -> PathBuf {
        self.dir.as_deref().map_or(".".into(), crate::input::from_home).into()
    }

    pub fn runs_our_program(&self) -> bool {
        self.command.first().is_some_and(|program| OUR_SERVERS.contains(&program.as_str()))
    }

    pub fn is_told_of_work(&self) -> bool {
        self.mentions("{work}") || self.mentions("{work_ns}")
    }

    /// Whether the sweep can make it burn a known time on each message, and take that off again.
    /// What a second core does meanwhile could not be told from the padding.
    pub fn can_be_padded(&self) -> bool {
        let takes_work =
            if self.is_built_in() { !self.mentions("--work") } else { self.is_told_of_work() };
        takes_work && !self.mentions("{spare_cpu}")
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        let mut texts = self.command.iter().chain(self.env.values()).chain(self.configs.values());
        texts.any(|text| text.contains(placeholder))
    }
}

/// What may stand in an entry's command or environment, and its value.
pub fn placeholders(
    port: &str,
    host: &str,
    cpus: &CpuList,
    spare_cpu: Option<usize>,
    cell: &Cell,
    root: &str,
) -> Vec<(&'static str, String)> {
    vec![
        ("{root}", root.into()),
        ("{port}", port.into()),
        ("{host}", host.into()),
        ("{cpus}", cpus.to_string()),
        ("{workers}", cpus.len().to_string()),
        ("{spare_cpu}", spare_cpu.map(|cpu| cpu.to_string()).unwrap_or_default()),
        ("{work}", show_duration(Duration::from_nanos(cell.work_ns))),
        ("{work_ns}", cell.work_ns.to_string()),
        ("{size}", cell.size_bytes.to_string()),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Method {
    /// All servers are up at once, and are driven in turn for a moment each.
    Slices { budget_ns: u64 },
    /// One server is up at a time, and is driven without a break.
    Runs { runs: u32, duration_ns: u64, warmup_ns: u64 },
}

/// What a ratio compares. Each is turned so that above 1 is better.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Throughput,
    ServerCpu,
    LatencyP50,
    LatencyP99,
    Memory,
}

/// What a gate holds a new build to.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Check {
    Cpu,
    Speed,
    Failures,
    Pauses,
    Memory,
    Idle,
    Slo,
    Replies,
}
