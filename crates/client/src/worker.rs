//! One thread of the client: it opens its share of the connections, and runs phases on an I/O loop.

use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow};
use onecore_linux::clock::{now_ns, thread_cpu_ns};
use onecore_linux::{cpu, interrupt, process};
use onecore_model::cell::ClientWait;
use onecore_model::latency::Histogram;

use crate::backlog::{self, Backlog};
use crate::dial;
use crate::hold::Hold;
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
    fn send<P: Protocol>(&mut self, traffic: &mut Traffic<P>, index: usize) -> anyhow::Result<()>;

    /// Waits for replies and deals with them.
    fn turn<P: Protocol>(&mut self, traffic: &mut Traffic<P>, sleep: Sleep)
    -> anyhow::Result<Turn>;

    /// The sockets that are open, each with its connection's index.
    fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)>;

    /// Every reply is in. Whatever is left to do must not wait for the next phase.
    fn finish<P: Protocol>(&mut self, _: &mut Traffic<P>) -> anyhow::Result<()> {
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

impl Sleep {
    pub const NONE: Self = Self { now_ns: 0, due_ns: None, most: Duration::ZERO };
}

/// How much a turn found to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Empty,
    /// It dealt with all that was waiting.
    Drained,
    /// More may be waiting.
    Full,
}

/// Where a phase's time went, beyond what the thread's own clocks tell.
#[derive(Clone, Copy, Default)]
struct Spent {
    empty_polls_ns: u64,
    awaiting_hold_ns: u64,
    /// From each release of the server until its last reply.
    released_ns: u64,
    hold_cpu_ns: u64,
}

pub struct Worker<P: Protocol, L> {
    traffic: Traffic<P>,
    io: L,
    hold: Option<Hold>,
    spent: Spent,
    /// The kernel bills interrupts to no task, so only idle time shows how busy a CPU is.
    busy_from_idle: bool,
}

impl<P: Protocol, L: IoLoop> Worker<P, L> {
    pub fn connect(mut traffic: Traffic<P>) -> anyhow::Result<Self> {
        let (options, mut backlog) = (&traffic.options, Backlog::of(&traffic.options));
        let first = if options.cell.churn { traffic.share.active.len() } else { 0 };
        let open = |index| {
            if index < first || should_stop(&traffic) {
                return Ok(None);
            }
            if index % CONNECTS_IN_A_ROW == CONNECTS_IN_A_ROW - 1 {
                std::thread::sleep(Duration::from_micros(100));
            }
            // A server that accepts nothing more is left to fail in its own way.
            backlog.take_if(|backlog| !backlog.await_room(options.timeout));
            let stream = dial::connect(options.target, traffic.number(index), options.timeout);
            let explain = |error| traffic.blame(index, dial::explain(options.target, &error));
            stream.map(Some).map_err(explain)
        };
        let io = (0..traffic.connections())
            .map(open)
            .collect::<Result<_, _>>()
            .and_then(|all| L::new(all).map_err(|it| anyhow!("cannot start the client: {it}")))
            .inspect_err(|_| traffic.share.failed.store(true, Relaxed))?;
        let busy_from_idle = cpu::Times::read().is_ok_and(|it| it.counts_interrupts_apart());
        let hold = options.held_cpu.map(Hold::new).transpose();
        let hold = hold.map_err(|error| {
            anyhow!("cannot hold the server's CPU: {error}; use --placements split,shared")
        })?;
        traffic.backlog = backlog;
        Ok(Self { traffic, io, hold, spent: Spent::default(), busy_from_idle })
    }

    /// Runs one phase until every reply is in. After each interval but the last, `on_interval`
    /// gets the latencies so far, and leaves an empty histogram in their place.
    pub fn run(&mut self, phase: Phase, on_interval: impl FnMut(&mut Histogram)) -> Part {
        // The server may have closed idle connections since the last phase.
        let closes = if P::RECONNECTS { self.flush() } else { Ok(()) };
        let polls = self.traffic.options.wait == ClientWait::Poll && !phase.sleeps;
        // On a shared core, waiting for the CPU is waiting for the server.
        let (sleeps_apart, cpu) =
            (!polls && !self.traffic.options.shares_cpu(), self.traffic.share.cpu);
        let (reads_waits, reads_idle) =
            (sleeps_apart && phase.rate.is_some(), sleeps_apart && self.busy_from_idle);
        let waited_ns = || if reads_waits { process::own_run_queue_wait_ns() } else { 0 };
        let idle_ns = || Some(reads_idle.then(cpu::Times::read)?.ok()?.unused(&[cpu]).idle_ns);
        let (idle_before_ns, waited_before_ns) = (idle_ns(), waited_ns());
        let (cpu_before_ns, start_ns) = (thread_cpu_ns(), now_ns());

        self.spent = Spent::default();
        let slots = self.traffic.begin(phase, start_ns);
        let problem = closes.and_then(|()| match phase.bursts {
            true => self.bursts(),
            false => {
                self.send(slots).and_then(|()| self.collect(polls, phase.interval, on_interval))
            }
        });
        let (elapsed_ns, all_cpu_ns) = (now_ns() - start_ns, thread_cpu_ns() - cpu_before_ns);
        let Spent { empty_polls_ns, awaiting_hold_ns, released_ns, hold_cpu_ns } = self.spent;
        let wall_ns = if phase.bursts { released_ns } else { elapsed_ns };
        let idle_ns = idle_ns().zip(idle_before_ns).map(|(now, then)| now.saturating_sub(then));
        let busy_ns =
            polls.then_some(empty_polls_ns).or(idle_ns).map(|it| wall_ns.saturating_sub(it));
        let awake_ns = busy_ns.unwrap_or(all_cpu_ns + waited_ns() - waited_before_ns);
        // By share, since the thread may have lost its CPU while it spun.
        let spin_share = (empty_polls_ns + awaiting_hold_ns) as f64 / elapsed_ns as f64;
        let spin_ns = (all_cpu_ns as f64 * spin_share) as u64;

        let traffic = &mut self.traffic;
        traffic.share.failed.fetch_or(problem.is_err(), Relaxed);
        let failed = should_stop(traffic);
        let pacing = traffic.pacer.as_ref().map(|it| it.finish(awake_ns as f64 / wall_ns as f64));
        Part {
            round_trips: traffic.round_trips,
            steady_per_second: traffic.window.take_rate().unwrap_or(0.0),
            start_ns,
            // A paced phase lasts its whole duration, even if the last message was due earlier.
            wall_ns: match pacing.is_some() && !failed {
                true => wall_ns.max(traffic.deadline_ns - start_ns),
                false => wall_ns,
            },
            cpu_ns: all_cpu_ns.saturating_sub(spin_ns),
            spin_ns: spin_ns + hold_cpu_ns,
            busy_ns,
            pacing,
            never_served: if failed { traffic.never_served() } else { 0 },
            latency: phase
                .record
                .then(|| [&mut traffic.latency, &mut traffic.connect_latency].map(take)),
            totals: traffic.totals,
            replies: traffic.take_tallies(),
            problem: problem.err(),
            was_greeted: traffic.was_greeted(),
            first_reply: phase.greet.then(|| traffic.first_reply()).flatten(),
        }
    }

    /// `None` is its own CPU. A failure leaves it where it is, which only slows a warm-up.
    pub fn move_to(&self, cpu: Option<usize>) {
        let _ = cpu::pin(&[cpu.unwrap_or(self.traffic.share.cpu)]);
    }

    pub fn acknowledge(&self) {
        // A socket that has failed will say so in the next phase.
        self.io.sockets().for_each(|(_, socket)| drop(onecore_linux::net::acknowledge(socket)));
    }

    pub fn close(mut self) {
        self.io
            .sockets()
            .for_each(|(index, socket)| dial::send_last(socket, &self.traffic.close_notify(index)));
    }

    /// Issues a message for each of `slots`.
    fn send(&mut self, slots: impl Iterator<Item = usize>) -> anyhow::Result<()> {
        let Self { traffic, io, .. } = self;
        // Where pipelined requests share a send, it waits for the connection's last.
        let held_back = if P::BATCHES {
            traffic.slots().count() - traffic.slots().max().map_or(0, |it| it + 1)
        } else {
            0
        };
        slots.enumerate().try_for_each(|(at, index)| {
            traffic.issue(index, now_ns());
            if at < held_back {
                Ok(())
            } else {
                io.send(traffic, index).map_err(|problem| traffic.blame(index, problem))
            }
        })
    }

    fn bursts(&mut self) -> anyhow::Result<()> {
        let mut hold = self.hold.take().context("bursts need a CPU to hold")?;
        let before_ns = hold.cpu_ns();
        let mut result = self.burst(&mut hold);
        while result.is_ok() && self.traffic.wants_more(now_ns()) && !should_stop(&self.traffic) {
            result = self.burst(&mut hold);
        }
        self.spent.hold_cpu_ns = hold.cpu_ns() - before_ns;
        self.hold = Some(hold);
        result
    }

    fn burst(&mut self, hold: &mut Hold) -> anyhow::Result<()> {
        let asked_ns = now_ns();
        hold.begin();
        self.spent.awaiting_hold_ns += now_ns() - asked_ns;
        let queued = self.send(self.traffic.slots()).and_then(|()| self.flush());
        let released_ns = now_ns();
        hold.release();
        queued.and_then(|()| self.collect(true, None, |_| {}))?;
        self.spent.released_ns += now_ns() - released_ns;
        Ok(())
    }

    /// Does all that can be done without waiting for the server. In a burst, the rest of a large
    /// message follows once the server has been released.
    fn flush(&mut self) -> anyhow::Result<()> {
        while self.io.turn(&mut self.traffic, Sleep::NONE)? != Turn::Empty {}
        Ok(())
    }

    /// Runs the loop until every reply is in.
    fn collect(
        &mut self,
        polls: bool,
        interval: Option<Duration>,
        mut on_interval: impl FnMut(&mut Histogram),
    ) -> anyhow::Result<()> {
        let Self { traffic, io, spent, .. } = self;
        let start_ns = now_ns();
        let interval_ns = interval.map_or(u64::MAX, |it| it.as_nanos() as u64);
        let mut interval_end_ns = start_ns.saturating_add(interval_ns);
        let mut look_around_ns = start_ns + LOOK_AROUND_NS;
        let (mut empty_since_ns, mut awake_by_ns) = (None, start_ns);
        loop {
            let now_ns = now_ns();
            spent.empty_polls_ns += empty_since_ns.take().map_or(0, |since_ns| now_ns - since_ns);
            if let Some(pacer) = &mut traffic.pacer {
                pacer.woke(now_ns.saturating_sub(std::mem::replace(&mut awake_by_ns, now_ns)));
            }
            let due = traffic.issue_due(now_ns);
            if let Some(index) = due.or_else(|| traffic.backlog.as_mut()?.admit()) {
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
            let mut most = Duration::from_nanos(most_ns.min(LOOK_AROUND_NS));
            if traffic.backlog.as_ref().is_some_and(Backlog::has_waiting) {
                most = most.min(backlog::LOOK_EVERY);
            }
            let sleep = Sleep { now_ns, due_ns: traffic.wake_at_ns(now_ns), most };
            if !polls {
                awake_by_ns =
                    sleep.due_ns.unwrap_or(u64::MAX).clamp(now_ns, now_ns + most.as_nanos() as u64);
            }
            let turn = io.turn(traffic, if polls { Sleep::NONE } else { sleep })?;
            empty_since_ns = (polls && turn == Turn::Empty).then_some(now_ns);
            // Judged by the time before the turn, so that our own delays blame nobody.
            if turn != Turn::Full && now_ns >= look_around_ns {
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
