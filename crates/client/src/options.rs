//! What a client is told: where and how to connect, and what traffic to send.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use onecore_model::cell::{Cell, ClientEngine, ClientWait, Placement};
use serde::{Deserialize, Serialize};

use crate::pace::Rate;
use crate::tls::Connector;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub target: SocketAddr,
    /// The connections, and how they are used.
    pub cell: Cell,
    pub engine: ClientEngine,
    /// No more are started than there are connections.
    pub threads: u64,
    /// Threads are pinned to these in turn.
    pub cpus: Vec<usize>,
    pub wait: ClientWait,
    /// The server's CPU, to hold in phases of bursts. The client must then be one polling thread.
    pub held_cpu: Option<usize>,
    /// How long a connection that is owed a reply may stay silent.
    pub timeout: Duration,
    pub seed: u64,
    /// The first number for `{seq}`.
    pub first_seq: u64,
}

impl Options {
    /// One epoll thread that sleeps, with no CPUs chosen yet.
    pub fn new(target: SocketAddr, cell: Cell) -> Self {
        Self {
            target,
            cell,
            engine: ClientEngine::Epoll,
            threads: 1,
            cpus: Vec::new(),
            wait: ClientWait::Sleep,
            held_cpu: None,
            timeout: Duration::from_secs(2),
            seed: fastrand::u64(..),
            first_seq: 0,
        }
    }

    /// The client then runs under `SCHED_BATCH`, to take turns with the server.
    pub fn shares_cpu(&self) -> bool {
        self.cell.placement == Placement::Shared
    }
}

/// A stretch of traffic. Every connection makes at least one round trip, unless a rate is set.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phase {
    pub duration: Duration,
    /// Goes on past the duration until the connections have made this many on average.
    pub round_trips_each: u64,
    pub rate: Option<Rate>,
    /// With no rate: the duration begins after this lead-in, and its own rate is reported too.
    pub steady_after: Option<Duration>,
    /// Fill every connection's pipeline while the server is held, await all replies, and repeat.
    pub bursts: bool,
    /// Even a client that polls sleeps, as it must on its server's CPU.
    pub sleeps: bool,
    /// Count the replies by status and length.
    pub tallies: bool,
    /// Whether latencies are kept.
    pub record: bool,
    pub interval: Option<Duration>,
    /// CPU time wasted after each reply, to see whether the client's speed matters.
    pub handicap_ns: f64,
    /// One round trip on every connection, idle ones too, which proves that all were accepted.
    pub greet: bool,
}

/// One thread's part of the client.
pub(crate) struct Share {
    pub cpu: usize,
    pub active: Range<u32>,
    pub idle: Range<u32>,
    /// Its place among the threads, from 0 up to 1.
    pub stagger: f64,
    pub tls: Option<Connector>,
    /// Set by the first thread to fail, so that the others stop too.
    pub failed: Arc<AtomicBool>,
}
