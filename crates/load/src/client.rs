//! The client's threads, and the orders and reports that pass between them and the caller.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use onecore_contract::latency::{self, Histogram};
use onecore_sys::cpu;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, Part};
use crate::pace::Rate;
use crate::protocol::Protocol;
use crate::worker::{Share, Worker};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub target: SocketAddr,
    pub connections: u64,
    /// Further connections, which make one round trip and then stay silent.
    pub idle: u64,
    /// No more are started than there are connections.
    pub threads: u64,
    /// Threads are pinned to these in turn.
    pub cpus: Vec<usize>,
    /// Run under `SCHED_BATCH`, to take turns with a server on the same CPU.
    pub batch: bool,
    /// How long a connection that is owed a reply may stay silent.
    pub timeout: Duration,
    pub pipeline: u64,
    pub churn: bool,
    pub seed: u64,
}

/// A stretch of traffic. Every connection makes at least one round trip, unless a rate is set.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Phase {
    pub duration: Duration,
    /// Goes on past the duration until the connections have made this many on average.
    pub round_trips_each: u64,
    pub rate: Option<Rate>,
    /// Whether latencies are kept.
    pub record: bool,
    pub interval: Option<Duration>,
    /// CPU time wasted after each reply, to see whether the client's speed matters.
    pub handicap_ns: f64,
    /// One round trip on every connection, idle ones too, which proves that all were accepted.
    pub greet: bool,
}

enum Report {
    Connected(Result<(), String>),
    Interval(Histogram),
    Done(Box<Part>),
}

struct Thread {
    cpu: usize,
    orders: Sender<Phase>,
    reports: Receiver<Report>,
    handle: JoinHandle<()>,
}

/// Dropping it closes the connections.
pub struct Client {
    threads: Vec<Thread>,
    connections: u64,
}

impl Client {
    /// Starts the threads and opens every connection. The error is a list of problems.
    pub fn connect(options: &Options, protocol: &impl Protocol) -> Result<Self, Vec<String>> {
        let count = options.threads.min(options.connections);
        let mut client =
            Self { threads: Vec::new(), connections: options.connections + options.idle };
        let failed = Arc::default();
        for index in 0..count {
            let share = Share {
                active: portion(0, options.connections, index, count),
                idle: portion(options.connections, options.idle, index, count),
                stagger: index as f64 / count as f64,
                failed: Arc::clone(&failed),
            };
            let cpu = options.cpus[index as usize % options.cpus.len()];
            let thread = Thread::spawn(cpu, options.clone(), share, protocol.clone());
            client.threads.push(thread.map_err(|error| {
                vec![format!("cannot start client thread {index}: {error}; use fewer threads")]
            })?);
        }
        let problems = client.threads.iter().filter_map(|thread| match thread.report() {
            Report::Connected(result) => result.err(),
            _ => unreachable!("a thread first says whether it connected"),
        });
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(client) } else { Err(problems) }
    }

    pub fn run(&mut self, phase: Phase) -> Outcome {
        self.run_watched(phase, |_| {})
    }

    /// `on_interval` gets the latencies of each of the phase's intervals, merged over all threads.
    pub fn run_watched(
        &mut self,
        phase: Phase,
        mut on_interval: impl FnMut(&Histogram),
    ) -> Outcome {
        for thread in &self.threads {
            thread.orders.send(phase).expect("a client thread panicked");
        }
        let mut running: Vec<_> = self.threads.iter().collect();
        let (mut parts, mut total) = (Vec::new(), None);
        while !running.is_empty() {
            let mut interval = None;
            running.retain(|thread| match thread.report() {
                Report::Interval(latency) => {
                    latency::accumulate(&mut total, Some(latency.clone()));
                    latency::accumulate(&mut interval, Some(latency));
                    true
                }
                Report::Done(part) => {
                    let last = part.latency.as_ref().filter(|_| phase.interval.is_some());
                    latency::accumulate(&mut interval, last.map(|[latency, _]| latency.clone()));
                    parts.push((thread.cpu, *part));
                    false
                }
                Report::Connected(_) => unreachable!("a thread connects once"),
            });
            interval.iter().for_each(&mut on_interval);
        }
        let mut outcome = Outcome::of(parts, self.connections);
        latency::accumulate(&mut outcome.latency, total);
        outcome
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let handles: Vec<_> = self.threads.drain(..).map(|thread| thread.handle).collect();
        for handle in handles {
            let _ = handle.join();
        }
    }
}

impl Thread {
    fn spawn(
        cpu: usize,
        options: Options,
        share: Share,
        protocol: impl Protocol,
    ) -> std::io::Result<Self> {
        let ((orders, inbox), (outbox, reports)) = (unbounded(), unbounded());
        let handle = thread::Builder::new().name("load".into()).spawn(move || {
            // A report that nobody receives means that the client was dropped: the inbox ends too.
            let report = |report| drop(outbox.send(report));
            let placed = cpu::pin(&[cpu])
                .and_then(|()| if options.batch { cpu::schedule_as_batch() } else { Ok(()) })
                .map_err(|error| format!("cannot place a client thread on CPU {cpu}: {error}"));
            let mut worker = match placed.and_then(|()| Worker::connect(options, share, protocol)) {
                Ok(worker) => worker,
                Err(problem) => return report(Report::Connected(Err(problem))),
            };
            report(Report::Connected(Ok(())));
            for phase in inbox {
                let part = worker.run(phase, |latency| report(Report::Interval(latency)));
                report(Report::Done(Box::new(part)));
            }
        })?;
        Ok(Self { cpu, orders, reports, handle })
    }

    fn report(&self) -> Report {
        self.reports.recv().expect("a client thread panicked")
    }
}

/// Part `index` of `count` nearly equal parts of the `len` numbers from `first` on.
fn portion(first: u64, len: u64, index: u64, count: u64) -> Range<u32> {
    let edge = |index| (first + len * index / count) as u32;
    edge(index)..edge(index + 1)
}
