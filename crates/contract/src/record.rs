//! What a sweep stores: one [`Run`], and a [`Trial`] for each life of each server.
//!
//! docs/records.md describes the format. Every later release must read what this one writes, so
//! a new field needs a default and an old one keeps its meaning.

use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::is_default;
use crate::plan::Plan;
use crate::status::{Counters, Settings};
use crate::units::CpuList;
use crate::workload::Cell;

pub const FORMAT_VERSION: u32 = 1;

/// A client whose CPU is busy for more than this share of the time is the limit.
pub const CLIENT_BUSY_MAX: f64 = 0.9;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub format_version: u32,
    pub onecore_version: String,
    /// UTC, in RFC 3339.
    pub started: String,
    /// The words after `onecore`.
    pub command: Vec<String>,
    pub seed: u32,
    pub plan: Plan,
    /// Where the servers ran.
    pub host: Host,
    /// Where the load came from, if that is elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_hosts: Vec<Host>,
    /// In the order of the plan's servers.
    pub servers: Vec<Server>,
    /// Empty until the pilot has finished.
    pub schedule: Vec<Scheduled>,
}

/// What was learnt about a server before measuring it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    /// Known for built-in servers only.
    pub version: Option<String>,
    /// The program's length and CRC-32, to tell one build from another.
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Settings,
    /// Failures in the short form of `onecore check`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_checks: Vec<String>,
}

/// How one cell is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    pub cell: Cell,
    pub cpus: Cpus,
    /// One server is up at a time, for a single long slice.
    pub separate: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Valid,
    Invalid,
    Unsupported,
}

/// One server process, from start to stop, in one cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub cell: Cell,
    /// Trials of one cell with the same number are compared with each other.
    pub restart: u32,
    pub server: String,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub problems: Vec<String>,
    /// One for each round; a separate run is a single long slice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slices: Vec<Slice>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slowed: Option<Slowed>,
    /// See [`crate::latency::encode`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub connect_latency: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pacing: Option<Pacing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disturbance: Disturbance,
    /// Why the trial does not count, by a rule that never sees its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_aside: Option<String>,
}

impl Trial {
    pub fn new(cell: Cell, restart: u32, server: &str) -> Self {
        Self {
            cell,
            restart,
            server: server.into(),
            outcome: Outcome::Valid,
            problems: Vec::new(),
            slices: Vec::new(),
            slowed: None,
            latency: None,
            connect_latency: None,
            pacing: None,
            usage: None,
            disturbance: Disturbance::default(),
            set_aside: None,
        }
    }

    /// All the slices as one.
    pub fn total(&self) -> Slice {
        self.slices.iter().sum()
    }
}

/// A stretch of traffic, from the first send until the last reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub round_trips: u64,
    pub wall_ns: u64,
    pub server_cpu_ns: u64,
    pub client_cpu_ns: u64,
    /// The load on the client's busiest CPU.
    pub client_busy_ns: u64,
}

impl Slice {
    pub fn per_second(&self) -> f64 {
        self.round_trips as f64 * 1e9 / self.wall_ns as f64
    }

    pub fn server_cpu_us(&self) -> f64 {
        self.server_cpu_ns as f64 / 1e3 / self.round_trips as f64
    }

    pub fn client_busy(&self) -> f64 {
        self.client_busy_ns as f64 / self.wall_ns as f64
    }
}

impl<'a> std::iter::Sum<&'a Slice> for Slice {
    fn sum<I: Iterator<Item = &'a Slice>>(slices: I) -> Self {
        slices.fold(Self::default(), |sum, slice| Self {
            round_trips: sum.round_trips.saturating_add(slice.round_trips),
            wall_ns: sum.wall_ns.saturating_add(slice.wall_ns),
            server_cpu_ns: sum.server_cpu_ns.saturating_add(slice.server_cpu_ns),
            client_cpu_ns: sum.client_cpu_ns.saturating_add(slice.client_cpu_ns),
            client_busy_ns: sum.client_busy_ns.saturating_add(slice.client_busy_ns),
        })
    }
}

/// A slice with the client slowed on purpose, straight after the trial's last ordinary one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slowed {
    /// The delay added to each round trip, as a share of the time that one took before.
    pub share: f64,
    pub round_trips: u64,
    pub wall_ns: u64,
}

/// How well a fixed rate was kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    /// Messages that fell due.
    pub offered: u64,
    /// Those that were never sent, for want of a free connection.
    pub unsent: u64,
    /// Those that left late although a connection was free.
    pub late: u64,
    /// Sending was still behind the schedule at the end.
    pub saturated: bool,
    /// The client could not keep the schedule, so the figures are not the server's.
    pub generator_late: bool,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disturbance {
    /// Other work on the CPUs of the server and the client.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_ns: u64,
    /// Work on those CPUs' SMT siblings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sibling_ns: u64,
    /// Time that the hypervisor took from those CPUs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steal_ns: u64,
    /// Times that a cgroup quota froze us.
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttled: u64,
}

/// One value that differs between two records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Such as `limits.descriptors`.
    pub path: String,
    pub left: String,
    pub right: String,
}

/// Where two records differ. Lists of unequal length differ as a whole.
pub fn differences<T: Serialize>(left: &T, right: &T) -> Vec<Difference> {
    use serde_json::Value;

    fn show(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let names: Option<Vec<_>> =
                    items.iter().map(|item| item["name"].as_str()).collect();
                names.map_or(format!("a list of {}", items.len()), |names| names.join(", "))
            }
            other => other.to_string(),
        }
    }

    fn walk(path: String, left: &Value, right: &Value, found: &mut Vec<Difference>) {
        match (left, right) {
            _ if left == right => {}
            (Value::Object(a), Value::Object(b)) => {
                for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                    let dot = if path.is_empty() { "" } else { "." };
                    walk(format!("{path}{dot}{key}"), &left[key], &right[key], found);
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() && a[0].is_object() => {
                for (index, (a, b)) in a.iter().zip(b).enumerate() {
                    walk(format!("{path}[{index}]"), a, b, found);
                }
            }
            _ => found.push(Difference { path, left: show(left), right: show(right) }),
        }
    }

    let value = |record| serde_json::to_value(record).expect("records are plain data");
    let mut found = Vec::new();
    walk(String::new(), &value(left), &value(right), &mut found);
    found
}
