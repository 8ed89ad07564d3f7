//! The client's threads, and the orders and reports that pass between them and the caller.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use crossbeam_channel::{Receiver, Sender, unbounded};
use onecore_linux::cpu;
use onecore_model::cell::ClientEngine;
use onecore_model::latency::{self, Histogram};

use onecore_model::private::Message;

use crate::epoll::Epoll;
use crate::options::{Options, Phase, Share};
use crate::outcome::{Outcome, Part};
use crate::protocol::Protocol;
use crate::tls::Connector;
use crate::traffic::Traffic;
use crate::uring::Uring;
use crate::worker::{IoLoop, Worker, take};

#[derive(Clone, Copy)]
enum Order {
    Run {
        phase: Phase,
        /// Keep the intervals' latencies until the end, so that no other thread wakes meanwhile.
        keep_intervals: bool,
    },
    Acknowledge,
    MoveTo(Option<usize>),
}

enum Report {
    Connected(anyhow::Result<()>),
    Interval(Histogram),
    Done(Box<Part>),
    Acknowledged,
}

struct Thread {
    cpu: usize,
    orders: Sender<Order>,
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
    pub(crate) fn connect(
        options: &Options,
        protocol: &impl Protocol,
        tls: Option<&Connector>,
    ) -> Result<Self, Vec<Message>> {
        let count = options.threads.min(options.cell.connections);
        let mut client =
            Self { threads: Vec::new(), connections: options.cell.connections + options.cell.idle };
        let failed = Arc::default();
        for index in 0..count {
            let share = Share {
                cpu: options.cpus[index as usize % options.cpus.len()],
                active: portion(0, options.cell.connections, index, count),
                idle: portion(options.cell.connections, options.cell.idle, index, count),
                stagger: index as f64 / count as f64,
                tls: tls.cloned(),
                failed: Arc::clone(&failed),
            };
            let thread = Thread::spawn(options.clone(), share, protocol.clone());
            client.threads.push(thread.map_err(|error| {
                vec![
                    format!("cannot start client thread {index}: {error}; use fewer threads")
                        .into(),
                ]
            })?);
        }
        let problems = client.threads.iter().filter_map(|thread| match thread.report() {
            Report::Connected(result) => result.err().map(|it| Message::of(&it)),
            _ => unreachable!("a thread first says whether it connected"),
        });
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(client) } else { Err(problems) }
    }

    pub fn run(&mut self, phase: Phase) -> Outcome {
        self.run_watched(phase, |_| {})
    }

    /// `on_interval` gets the latencies of each of the phase's intervals, merged over all threads.
    pub fn run_watched(&mut self, phase: Phase, on_interval: impl FnMut(&Histogram)) -> Outcome {
        self.execute(phase, false, on_interval)
    }

    /// The same, but the intervals come only at the end, which disturbs the traffic less.
    pub fn run_in_intervals(&mut self, phase: Phase) -> (Outcome, Vec<Histogram>) {
        let mut intervals = Vec::new();

        (self.execute(phase, true, |latency| intervals.push(latency.clone())), intervals)
    }

    /// Runs a phase on each of several clients at once.
    pub fn run_together<'a>(all: impl IntoIterator<Item = (&'a Self, Phase)>) -> Vec<Outcome> {
        let all = Vec::from_iter(all);
        for &(client, phase) in &all {
            client.order(Order::Run { phase, keep_intervals: false });
        }
        all.into_iter().map(|(client, phase)| client.collect(phase, |_| {})).collect()
    }

    /// Moves all its threads to one CPU, or with `None` back to their own.
    pub fn move_to(&mut self, cpu: Option<usize>) {
        self.order(Order::MoveTo(cpu));
    }

    /// Acknowledges the last replies now. Otherwise a timer does it 40 ms later, and the kernel
    /// bills that work to whatever is running then.
    pub fn acknowledge(&mut self) {
        self.order(Order::Acknowledge);
        self.threads.iter().for_each(|thread| drop(thread.report()));
    }

    fn order(&self, order: Order) {
        for thread in &self.threads {
            thread.orders.send(order).expect("a client thread panicked");
        }
    }

    fn execute(
        &mut self,
        phase: Phase,
        keep_intervals: bool,
        on_interval: impl FnMut(&Histogram),
    ) -> Outcome {
        self.order(Order::Run { phase, keep_intervals });
        self.collect(phase, on_interval)
    }

    fn collect(&self, phase: Phase, mut on_interval: impl FnMut(&Histogram)) -> Outcome {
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
                _ => unreachable!("a phase gives intervals and then its end"),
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
    fn spawn(options: Options, share: Share, protocol: impl Protocol) -> std::io::Result<Self> {
        let engine = options.engine;
        let (cpu, (orders, inbox), (outbox, reports)) = (share.cpu, unbounded(), unbounded());
        let handle = thread::Builder::new().name("load".into()).spawn(move || {
            // A report that nobody receives means that the client was dropped: the inbox ends too.
            let report = |report| drop(outbox.send(report));
            let served = cpu::pin(&[cpu])
                .and_then(|()| if options.shares_cpu() { cpu::schedule_as_batch() } else { Ok(()) })
                .map_err(|error| anyhow!("cannot place a client thread on CPU {cpu}: {error}"))
                .map(|()| Traffic::new(options, share, protocol))
                .and_then(|traffic| match engine {
                    ClientEngine::Epoll => serve::<_, Epoll>(traffic, &inbox, report),
                    ClientEngine::Uring => serve::<_, Uring>(traffic, &inbox, report),
                });
            if let Err(problem) = served {
                report(Report::Connected(Err(problem)));
            }
        })?;
        Ok(Self { cpu, orders, reports, handle })
    }

    fn report(&self) -> Report {
        self.reports.recv().expect("a client thread panicked")
    }
}

/// Carries out orders until there are no more. The error is a failure to connect.
fn serve<P: Protocol, L: IoLoop>(
    traffic: Traffic<P>,
    orders: &Receiver<Order>,
    report: impl Fn(Report),
) -> anyhow::Result<()> {
    let mut worker = Worker::<P, L>::connect(traffic)?;
    report(Report::Connected(Ok(())));
    for order in orders {
        let (phase, keep_intervals) = match order {
            Order::Run { phase, keep_intervals } => (phase, keep_intervals),
            Order::Acknowledge => {
                worker.acknowledge();
                report(Report::Acknowledged);
                continue;
            }
            Order::MoveTo(cpu) => {
                worker.move_to(cpu);
                continue;
            }
        };
        let kept = phase.interval.filter(|_| keep_intervals);
        let count = kept.map_or(0, |it| phase.duration.div_duration_f64(it).ceil() as usize);
        // Made beforehand, so that ending an interval takes no time.
        let (mut kept, mut ended) = (Vec::from_iter((0..count).map(|_| latency::histogram())), 0);
        let part = worker.run(phase, |latency| match kept.get_mut(ended) {
            Some(empty) => {
                std::mem::swap(empty, latency);
                ended += 1;
            }
            None => report(Report::Interval(take(latency))),
        });
        kept.into_iter().take(ended).map(Report::Interval).for_each(&report);
        report(Report::Done(Box::new(part)));
    }
    worker.close();
    Ok(())
}

/// Part `index` of `count` nearly equal parts of the `len` numbers from `first` on.
fn portion(first: u64, len: u64, index: u64, count: u64) -> Range<u32> {
    let edge = |index| (first + len * index / count) as u32;
    edge(index)..edge(index + 1)
}
