//! One thread of the client: it opens its share of the connections, and runs phases on an I/O loop.

use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use onecore_contract::latency::Histogram;
use onecore_sys::clock::{now_ns, thread_cpu_ns};
use onecore_sys::{cpu, interrupt, process};

use crate::dial;
use crate::options::Phase;
use crate::outcome::Part;
use crate::protocol::Protocol;
use crate::traffic::Traffic;

/// How often to look for silent connections, and for a reason to stop.
const LOOK_AROUND_NS: u64 = 50_000_000;

/// Connections made in a row before the server gets a moment to accept them. Many servers have
/// an accept queue of 128, and overflowing it costs a second.
const CONNECTS_IN_A_ROW: usize = 48;

/// Moves a thread's bytes. Errors are problems to report, and end the run.
pub trait IoLoop: Sized {
    /// A connection without a socket gets one when it first has something to send.
    fn new(sockets: Vec<Option<TcpStream>>) -> anyhow::Result<Self>;

    /// Sends what the connection has unsent, now or in the next turn.
    fn send<P: Protocol>(&mut self, traffic: &mut Traffic<P>, index: usize) -> Result<(), String>;

    /// Waits for replies and deals with them. Returns whether nothing more was waiting.
    fn turn<P: Protocol>(&mut self, traffic: &mut Traffic<P>, sleep: Sleep)
    -> Result<bool, String>;

    /// The sockets that are open.
    fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>>;

    /// Every reply is in. Whatever is left to do must not wait for the next phase.
    fn finish<P: Protocol>(&mut self, _: &mut Traffic<P>) -> Result<(), String> {
        Ok(())
    }
}

/// How long a turn may sleep.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub now_ns: u64,
    /// When a message falls due, which must be met exactly.
    pub due_ns: Option<u64>,
    pub most: Duration,
}

pub struct Worker<P: Protocol, L> {
    traffic: Traffic<P>,
    io: L,
    /// The kernel bills interrupts to no task, so only idle time shows how busy a CPU is.
    busy_from_idle: bool,
}

impl<P: Protocol, L: IoLoop> Worker<P, L> {
    pub fn connect(traffic: Traffic<P>) -> Result<Self, String> {
        let options = &traffic.options;
        let first = if options.churn { traffic.share.active.len() } else { 0 };
        let open = |index| {
            if index < first || should_stop(&traffic) {
                return Ok(None);
            }
            if index % CONNECTS_IN_A_ROW == CONNECTS_IN_A_ROW - 1 {
                std::thread::sleep(Duration::from_micros(100));
            }
            let stream = dial::connect(options.target, traffic.number(index), options.timeout);
            let explain = |error| traffic.blame(index, dial::explain(options.target, &error));
            stream.map(Some).map_err(explain)
        };
        let io = (0..traffic.connections())
            .map(open)
            .collect::<Result<_, _>>()
            .and_then(|all| L::new(all).map_err(|it| format!("cannot start the client: {it}")))
            .inspect_err(|_| traffic.share.failed.store(true, Relaxed))?;
        let busy_from_idle = cpu::Times::read().is_ok_and(|it| it.counts_interrupts_apart());
        Ok(Self { traffic, io, busy_from_idle })
    }

    /// Runs one phase until every reply is in. After each interval but the last, `on_interval`
    /// gets the latencies so far, and leaves an empty histogram in their place.
    pub fn run(&mut self, phase: Phase, on_interval: impl FnMut(&mut Histogram)) -> Part {
        // On a shared core, waiting for the CPU is waiting for the server.
        let (apart, cpu) = (!self.traffic.options.batch, self.traffic.share.cpu);
        let (reads_waits, reads_idle) =
            (apart && phase.rate.is_some(), apart && self.busy_from_idle);
        let waited_ns = || if reads_waits { process::own_run_queue_wait_ns() } else { 0 };
        let idle_ns = || Some(reads_idle.then(cpu::Times::read)?.ok()?.unused(&[cpu]).idle_ns);
        let (idle_before_ns, waited_before_ns) = (idle_ns(), waited_ns());
        let (cpu_before_ns, start_ns) = (thread_cpu_ns(), now_ns());

        let problem = self.drive(phase, start_ns, on_interval).err();
        let (end_ns, cpu_ns) = (now_ns(), thread_cpu_ns() - cpu_before_ns);
        let wall_ns = end_ns - start_ns;
        let not_idle_ns = idle_ns()
            .zip(idle_before_ns)
            .map(|(now, before)| wall_ns.saturating_sub(now.saturating_sub(before)));
        let awake_ns = not_idle_ns.unwrap_or(cpu_ns + waited_ns() - waited_before_ns);

        let traffic = &mut self.traffic;
        traffic.share.failed.fetch_or(problem.is_some(), Relaxed);
        let failed = should_stop(traffic);
        let pacing = traffic.pacer.as_ref().map(|it| it.finish(awake_ns as f64 / wall_ns as f64));
        Part {
            round_trips: traffic.round_trips,
            start_ns,
            // A paced phase lasts its whole duration, even if the last message was due earlier.
            end_ns: if pacing.is_some() && !failed {
                end_ns.max(traffic.deadline_ns)
            } else {
                end_ns
            },
            cpu_ns,
            not_idle_ns,
            pacing,
            never_served: if failed { traffic.never_served() } else { 0 },
            latency: phase
                .record
                .then(|| [&mut traffic.latency, &mut traffic.connect_latency].map(take)),
            totals: traffic.totals,
            problem,
        }
    }

    pub fn acknowledge(&self) {
        // A socket that has failed will say so in the next phase.
        self.io.sockets().for_each(|socket| drop(onecore_sys::net::acknowledge(socket)));
    }

    fn drive(
        &mut self,
        phase: Phase,
        start_ns: u64,
        mut on_interval: impl FnMut(&mut Histogram),
    ) -> Result<(), String> {
        let Self { traffic, io, .. } = self;
        for index in traffic.begin(phase, start_ns) {
            traffic.issue(index, now_ns());
            io.send(traffic, index).map_err(|problem| traffic.blame(index, problem))?;
        }
        let interval_ns = phase.interval.map_or(u64::MAX, |it| it.as_nanos() as u64);
        let mut interval_end_ns = start_ns.saturating_add(interval_ns);
        let mut look_around_ns = start_ns + LOOK_AROUND_NS;
        loop {
            let now_ns = now_ns();
            if let Some(index) = traffic.issue_due(now_ns) {
                io.send(traffic, index).map_err(|problem| traffic.blame(index, problem))?;
                continue;
            }
            if should_stop(traffic) {
                return Ok(());
            }
            if traffic.is_done(now_ns) {
                return io.finish(traffic);
            }
            // The last interval also takes the replies that come in after the deadline.
            while now_ns >= interval_end_ns && interval_end_ns < traffic.deadline_ns {
                on_interval(&mut traffic.latency);
                interval_end_ns += interval_ns;
            }
            let most_ns = interval_end_ns.checked_sub(now_ns).unwrap_or(u64::MAX);
            let most = Duration::from_nanos(most_ns.min(LOOK_AROUND_NS));
            let sleep = Sleep { now_ns, due_ns: traffic.wake_at_ns(now_ns), most };
            // Judged by the time before the turn, so that our own delays blame nobody.
            if io.turn(traffic, sleep)? && now_ns >= look_around_ns {
                traffic.find_silence(now_ns)?;
                look_around_ns = now_ns + LOOK_AROUND_NS;
            }
        }
    }
}

fn should_stop<P: Protocol>(traffic: &Traffic<P>) -> bool {
    traffic.share.failed.load(Relaxed) || interrupt::requested()
}

/// Hands over what was recorded, and keeps the memory for recording more.
pub fn take(histogram: &mut Histogram) -> Histogram {
    let recorded = histogram.clone();
    histogram.reset();
    recorded
}
