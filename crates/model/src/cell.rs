//! One cell of a sweep: the traffic, and where client and server run.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::units::{counted, grouped, show_duration, show_size};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Placement {
    /// As `split`, but each server burns a known time on each message, so that it is the limit and
    /// the client is not. That time is then taken off.
    Padded,
    /// The server is held while a client on another CPU queues a request on every connection, and
    /// is timed from its release until the last reply.
    Burst,
    /// The server alone on its CPUs, the client on others.
    #[default]
    Split,
    /// The same, with the client spread over more CPUs.
    SplitWide,
    /// Both on one CPU, taking turns.
    Shared,
    /// There is no client, as in disk reads.
    #[value(skip)]
    Alone,
}

impl Placement {
    /// Whether server and client run at once on CPUs of their own, so that latency has a meaning.
    pub fn is_end_to_end(self) -> bool {
        matches!(self, Self::Split | Self::SplitWide)
    }

    /// Whether it measures what one core can serve, whatever the client costs.
    pub fn is_capacity(self) -> bool {
        matches!(self, Self::Padded | Self::Burst)
    }
}

/// What one round trip is.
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
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Traffic {
    #[default]
    Echo,
    /// `GET /plaintext`.
    Plaintext,
    /// `POST /echo`.
    Post,
    /// `GET` of a file that is in the page cache.
    File,
    /// `GET` of a file that is not.
    ColdFile,
    /// A random read with `O_DIRECT`. A cell's connections are then its reads in flight.
    Disk,
    BufferedDisk,
    /// The plan's own HTTP requests. A cell of these has no size.
    #[value(skip)]
    Request,
    /// The plan's own bytes, in any protocol.
    #[value(skip)]
    Send,
    /// `GET` that is relayed to an upstream, which answers with 1 KiB.
    Proxy,
    /// Half of that, and half of `File`.
    Mixed,
}

/// How messages are spaced at a fixed rate.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum Arrivals {
    #[default]
    Even,
    Poisson,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub placement: Placement,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traffic: Traffic,
    /// Connections that carry traffic.
    pub connections: u64,
    /// 0 where the requests are the user's own.
    pub size_bytes: u64,
    /// Messages in flight on each connection.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub pipeline: u64,
    /// A new connection for every round trip.
    #[serde(default, skip_serializing_if = "is_default")]
    pub churn: bool,
    /// Further connections, open but silent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle: u64,
    /// CPU time that the server burns on each message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_ns: u64,
    /// The server's loops, one to a CPU.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub workers: u64,
    /// Messages offered a second, where the client does not simply send as fast as it is answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate: Option<u64>,
    /// The rate as a percentage of the baseline's capacity, where it was asked for that way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_percent: Option<u64>,
    /// Set only where a plan compares the ways of waiting with each other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_wait: Option<ClientWait>,
}

fn one() -> u64 {
    1
}

fn is_one(count: &u64) -> bool {
    *count == 1
}

impl Cell {
    /// Plain ping-pong.
    pub fn new(placement: Placement, connections: u64, size_bytes: u64) -> Self {
        Self { placement, connections, size_bytes, pipeline: 1, workers: 1, ..Self::default() }
    }

    /// Messages in flight when every connection is busy.
    pub fn in_flight(&self) -> u64 {
        self.connections.saturating_mul(self.pipeline)
    }

    pub fn is_paced(&self) -> bool {
        self.rate.is_some() || self.load_percent.is_some()
    }

    pub fn open_connections(&self) -> u64 {
        self.connections + self.idle
    }

    /// The cell as it was asked for, before a percentage became this host's rate.
    pub fn as_planned(self) -> Self {
        Self { rate: self.rate.filter(|_| self.load_percent.is_none()), ..self }
    }

    /// The traffic alone, which is the same in every placement.
    pub fn workload(self) -> Self {
        Self { placement: Placement::default(), ..self }
    }

    /// What sets the traffic apart from plain ping-pong, such as `8 in flight`.
    pub fn traits(&self) -> Vec<String> {
        let work = show_duration(Duration::from_nanos(self.work_ns));
        let rate = self.rate.map(|rate| format!("{}/s", grouped(rate)));
        let traits = [
            (!matches!(self.traffic, Traffic::Echo | Traffic::Request | Traffic::Send))
                .then(|| self.traffic.to_string()),
            self.churn.then(|| "churn".to_owned()),
            (self.pipeline > 1).then(|| format!("{} in flight", self.pipeline)),
            (self.idle > 0).then(|| format!("{} idle", grouped(self.idle))),
            (self.work_ns > 0).then(|| format!("{work} work")),
            (self.workers > 1).then(|| format!("{} workers", self.workers)),
            rate.or(self.load_percent.map(|percent| format!("{percent}% load"))),
            self.client_wait.map(|wait| format!("client {}s", wait)),
        ];
        traits.into_iter().flatten().collect()
    }
}

/// The traffic alone, such as `256 x 64 B, 8 in flight`.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grid = match self.size_bytes {
            0 => counted(self.connections as usize, "connection"),
            size => format!("{} x {}", self.connections, show_size(size)),
        };
        f.pad(&[vec![grid], self.traits()].concat().join(", "))
    }
}

/// The load client's I/O loop.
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
#[strum(serialize_all = "kebab-case")]
pub enum ClientEngine {
    #[default]
    Epoll,
    Uring,
}

/// How the load client waits for replies.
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
#[strum(serialize_all = "kebab-case")]
pub enum ClientWait {
    /// On loopback the server then pays for waking it, which favours one that replies in batches.
    #[default]
    Sleep,
    Poll,
}
