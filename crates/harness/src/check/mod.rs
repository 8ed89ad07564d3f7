//! Correctness scenarios that any TCP echo server must pass.
//!
//! Each scenario starts the server afresh. Wrong bytes and silence are failures. What a server
//! spends, and how it exits, are only remarks, though the built-in servers must earn none.

mod bytes;
mod crowds;
mod exercise;
mod peer;
mod timing;

use std::time::Duration;

use crate::check::exercise::Exercise;
use onecore_model::message;
use onecore_model::private::Message;

use crate::process::{Launch, Refusal};

pub struct Scenario {
    pub name: &'static str,
    /// What is done to the server, and what it must do.
    pub demand: &'static str,
    /// The usual cause of a failure.
    pub hint: &'static str,
    /// Part of the short form.
    pub short: bool,
    /// A descriptor limit to start the server under.
    descriptors: Option<u64>,
    run: fn(&mut Exercise) -> anyhow::Result<()>,
}

/// The server under test.
#[derive(Clone, Debug)]
pub struct Subject {
    pub launch: Launch,
    /// How long it may stay silent while it owes bytes.
    pub timeout: Duration,
    /// It was asked to poll, so it is not expected to sleep.
    pub polls: bool,
    /// Use fewer connections and bytes.
    pub short: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub failure: Option<Message>,
    pub remarks: Vec<String>,
    /// The advice that fits them.
    pub hints: Vec<&'static str>,
}

/// Does `work` for each item on a thread of its own, or in turn where no thread can be had.
pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            items.iter().map(|item| std::thread::Builder::new().spawn_scoped(scope, || work(item))),
        );
        let finish =
            |(item, thread): (&T, std::io::Result<std::thread::ScopedJoinHandle<'_, R>>)| {
                thread.map_or_else(|_| work(item), |it| it.join().expect("a check panicked"))
            };
        items.iter().zip(threads).map(finish).collect()
    })
}

/// The short form, whose first failure is enough to mark a server. Where the scenarios may
/// `overlap`, their servers start together.
pub fn short(
    launch: &Launch,
    timeout: Duration,
    overlap: bool,
) -> Result<Option<Message>, Refusal> {
    let subject = Subject { launch: launch.clone(), timeout, polls: false, short: true };
    let run = |scenario: &&Scenario| {
        let failure = scenario.run(&subject, 5 * timeout).map(|it| it.failure).transpose()?;
        Some(failure.map(|failure| message![scenario.name, ": ", failure]))
    };
    let scenarios = Vec::from_iter(SCENARIOS.iter().filter(|it| it.short));
    let first = if overlap {
        at_once(&scenarios, run).into_iter().flatten().next()
    } else {
        scenarios.iter().find_map(run)
    };
    first.transpose()
}

impl Scenario {
    /// It fails once the server has been up for `limit`. The error is for a server that would not start.
    pub fn run(&self, subject: &Subject, limit: Duration) -> Result<Finding, Refusal> {
        let mut exercise = Exercise::start(subject, self.descriptors, limit)?;
        let result = (self.run)(&mut exercise);
        Ok(exercise.finish(result, self.hint))
    }

    const fn new(
        name: &'static str,
        run: fn(&mut Exercise) -> anyhow::Result<()>,
        demand: &'static str,
        hint: &'static str,
    ) -> Self {
        Self { name, demand, hint, short: false, descriptors: None, run }
    }

    const fn short(self) -> Self {
        Self { short: true, ..self }
    }

    const fn limited_to(self, descriptors: u64) -> Self {
        Self { descriptors: Some(descriptors), ..self }
    }
}

/// A server that fails the first is no echo server, and the rest would say nothing new.
pub const SCENARIOS: [Scenario; 14] = [
    Scenario::new(
        "echo",
        bytes::echo,
        "a few messages on one connection come back as they were sent",
        "the server must send back every byte, and nothing else",
    )
    .short(),
    Scenario::new(
        "own-bytes",
        bytes::own_bytes,
        "200 connections, writing 1 B to 256 KiB at a time while others come and go, each get their own bytes in order",
        "a buffer is probably shared between connections, or reused before its send has finished",
    )
    .short(),
    Scenario::new(
        "slow-reader",
        bytes::slow_reader,
        "64 MiB come back whole to a client that reads slowly through a 4 KiB buffer",
        "a send may be short: resume it, and keep only one in flight on a socket",
    )
    .short(),
    Scenario::new(
        "half-close",
        bytes::half_close,
        "data that arrives together with a half-close is echoed, then the connection is closed",
        "both come as one event: read on until 0, and send what is owed before closing",
    )
    .short(),
    Scenario::new(
        "urgent-data",
        bytes::urgent_data,
        "bytes on both sides of a TCP urgent mark are echoed",
        "a read stops at the mark, so a short read does not prove the socket drained",
    ),
    Scenario::new(
        "fairness",
        timing::fairness,
        "pings are answered while another client streams without pause",
        "give each connection a budget per turn",
    ),
    Scenario::new(
        "never-read",
        crowds::never_read,
        "100 clients that write and never read block nobody, cost bounded memory and no CPU, and later get every byte",
        "never block the loop on a send, and stop reading from a connection that is owed bytes",
    ),
    Scenario::new(
        "burst",
        crowds::burst,
        "3,000 connections that send while the server is stopped are all answered",
        "an event was lost when many came at once: serve every ready socket, and arm again whatever a full queue or an empty pool has ended",
    ),
    Scenario::new(
        "accept-burst",
        crowds::accept_burst,
        "500 clients that connect while the server is stopped are all accepted",
        "one edge may stand for many connections: accept until EAGAIN",
    ),
    Scenario::new(
        "close-storm",
        crowds::close_storm,
        "10,000 connections that close or reset, some with a reply in flight, leave nothing behind",
        "ignore SIGPIPE, and free a connection's descriptor and buffers on errors too",
    )
    .limited_to(1024),
    Scenario::new(
        "descriptor-limit",
        crowds::descriptor_limit,
        "more clients than descriptors cause no crash and no spin, and service resumes when some leave",
        "after EMFILE, try accept again when a connection closes or after a delay",
    )
    .limited_to(128),
    Scenario::new(
        "two-writes",
        timing::two_writes,
        "a message sent in two small writes meets no 40 ms stall",
        "set TCP_NODELAY, or Nagle's algorithm waits for a delayed acknowledgement",
    ),
    Scenario::new(
        "sigterm",
        timing::sigterm,
        "on SIGTERM under load clients see the close, the exit code is 0 and the port is free at once",
        "on SIGTERM, cancel what is pending on the listener and the connections, and close them",
    ),
    Scenario::new(
        "idle",
        timing::idle,
        "an idle server uses no CPU",
        "wait for events with no timeout, and ask for writability only when a send was short",
    ),
];
