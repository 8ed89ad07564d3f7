//! One thread's epoll loop over its share of the connections.

use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use onecore_contract::latency::{self, Histogram};
use onecore_contract::units::show_duration;
use onecore_sys::buffer::Buffer;
use onecore_sys::clock::{Alarm, Spinner, now_ns, thread_cpu_ns};
use onecore_sys::{interrupt, process};

use crate::client::{Options, Phase};
use crate::connection::{Connection, READ_BYTES};
use crate::dial;
use crate::outcome::Part;
use crate::pace::Pacer;
use crate::protocol::Protocol;

const ALARM: Token = Token(usize::MAX);

/// How often to look for silent connections, and for a reason to stop.
const LOOK_AROUND: Duration = Duration::from_millis(50);

/// Connections made in a row before the server gets a moment to accept them. Many servers have
/// an accept queue of 128, and overflowing it costs a second.
const CONNECTS_IN_A_ROW: usize = 48;

/// One thread's part of the client.
pub struct Share {
    pub active: Range<u32>,
    pub idle: Range<u32>,
    /// Its place among the threads, from 0 up to 1.
    pub stagger: f64,
    /// Set by the first thread to fail, so that the others stop too.
    pub failed: Arc<AtomicBool>,
}

pub struct Worker<P: Protocol> {
    options: Options,
    share: Share,
    protocol: P,
    poll: Poll,
    alarm: Alarm,
    alarm_at_ns: u64,
    /// The active ones first.
    connections: Vec<Connection<P>>,
    /// When each message in flight was sent or due: a small ring for each connection.
    started_ns: Box<[u64]>,
    ring_size: usize,
    buffer: Buffer,
    latency: Histogram,
    connect_latency: Histogram,
    spinner: Spinner,
    rng: fastrand::Rng,
}

/// The state of the phase in progress.
struct Progress {
    phase: Phase,
    deadline_ns: u64,
    round_trips_min: u64,
    round_trips: u64,
    in_flight: u64,
    pacer: Option<Pacer>,
}

impl<P: Protocol> Worker<P> {
    pub fn connect(options: Options, share: Share, protocol: P) -> Result<Self, String> {
        let set_up = || {
            let (poll, alarm) = (Poll::new()?, Alarm::new()?);
            poll.registry().register(
                &mut SourceFd(&alarm.as_raw_fd()),
                ALARM,
                Interest::READABLE,
            )?;
            Ok((poll, alarm, Buffer::new(READ_BYTES)?))
        };
        let (poll, alarm, buffer) =
            set_up().map_err(|error: std::io::Error| format!("cannot poll: {error}"))?;
        let numbers = share.active.clone().chain(share.idle.clone());
        let connections: Vec<_> = numbers.map(Connection::new).collect();
        let ring_size = (options.pipeline as usize).next_power_of_two();
        let mut worker = Self {
            started_ns: vec![0; connections.len() * ring_size].into(),
            ring_size,
            connections,
            protocol,
            poll,
            alarm,
            alarm_at_ns: 0,
            buffer,
            latency: latency::histogram(),
            connect_latency: latency::coarse_histogram(),
            spinner: Spinner::default(),
            rng: fastrand::Rng::with_seed(options.seed ^ u64::from(share.active.start)),
            options,
            share,
        };
        let first = if worker.options.churn { worker.share.active.len() } else { 0 };
        for index in first..worker.connections.len() {
            if index % CONNECTS_IN_A_ROW == CONNECTS_IN_A_ROW - 1 {
                std::thread::sleep(Duration::from_micros(100));
            }
            if worker.should_stop() {
                break;
            }
            let number = worker.connections[index].number;
            let stream = dial::connect(worker.options.target, number, worker.options.timeout);
            worker.adopt(index, stream).map_err(|problem| worker.blame(index, problem))?;
        }
        Ok(worker)
    }

    /// Runs one phase until every reply is in. `on_interval` gets each interval's latencies.
    pub fn run(&mut self, phase: Phase, on_interval: impl FnMut(Histogram)) -> Part {
        // On a shared core, waiting for the CPU is waiting for the server.
        let batch = self.options.batch;
        let waited_ns = || if batch { 0 } else { process::own_run_queue_wait_ns() };
        let (waited_before_ns, cpu_before_ns, start_ns) = (waited_ns(), thread_cpu_ns(), now_ns());
        let duration_ns = phase.duration.as_nanos() as u64;
        let active = self.share.active.len() as u64;
        let pacer = phase.rate.map(|mut rate| {
            rate.per_second *= active as f64 / self.options.connections as f64;
            Pacer::new(rate, self.share.stagger, self.rng.u64(..), start_ns, duration_ns)
        });
        let mut progress = Progress {
            phase,
            deadline_ns: start_ns + duration_ns,
            round_trips_min: phase.round_trips_each * active,
            round_trips: 0,
            in_flight: 0,
            pacer,
        };

        let problem = self.drive(&mut progress, start_ns, on_interval).err();
        let (end_ns, cpu_ns) = (now_ns(), thread_cpu_ns() - cpu_before_ns);
        let busy_share =
            || (cpu_ns + waited_ns() - waited_before_ns) as f64 / (end_ns - start_ns) as f64;
        let pacing = progress.pacer.map(|pacer| pacer.finish(busy_share()));
        let failed = problem.is_some() || self.should_stop();
        let unserved = self.connections.iter().filter(|it| failed && it.is_waiting() && !it.served);
        Part {
            round_trips: progress.round_trips,
            start_ns,
            // A paced phase lasts its whole duration, even if the last message was due earlier.
            end_ns: if pacing.is_some() && !failed {
                end_ns.max(progress.deadline_ns)
            } else {
                end_ns
            },
            cpu_ns,
            pacing,
            never_served: unserved.count() as u64,
            latency: phase.record.then(|| [&mut self.latency, &mut self.connect_latency].map(take)),
            problem,
        }
    }

    fn drive(
        &mut self,
        progress: &mut Progress,
        start_ns: u64,
        mut on_interval: impl FnMut(Histogram),
    ) -> Result<(), String> {
        self.begin(progress, start_ns)?;
        let mut events = Events::with_capacity(1024);
        let interval_ns = progress.phase.interval.map_or(u64::MAX, |it| it.as_nanos() as u64);
        let mut interval_end_ns = start_ns.saturating_add(interval_ns);
        let mut look_around_ns = start_ns;
        loop {
            let now_ns = self.send_due(progress)?;
            let more_due = progress.pacer.as_ref().is_some_and(|pacer| pacer.has_more(now_ns));
            if (progress.in_flight == 0 && !more_due) || self.should_stop() {
                return Ok(());
            }
            // The last interval also takes the replies that come in after the deadline.
            if now_ns >= interval_end_ns && interval_end_ns < progress.deadline_ns {
                on_interval(take(&mut self.latency));
                interval_end_ns += interval_ns;
            }
            let until_interval_ns = interval_end_ns.checked_sub(now_ns).unwrap_or(u64::MAX);
            match self
                .poll
                .poll(&mut events, Some(LOOK_AROUND.min(Duration::from_nanos(until_interval_ns))))
            {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other.map_err(|error| format!("cannot poll: {error}"))?,
            }
            for event in events.iter().filter(|event| event.token() != ALARM) {
                let index = event.token().0;
                self.serve(index, event, progress).map_err(|problem| self.blame(index, problem))?;
            }
            // Judged by the time before the poll, so that our own delays blame nobody.
            if now_ns >= look_around_ns && events.iter().count() < events.capacity() {
                self.find_silence(now_ns)?;
                look_around_ns = now_ns + LOOK_AROUND.as_nanos() as u64;
            }
        }
    }

    fn begin(&mut self, progress: &mut Progress, start_ns: u64) -> Result<(), String> {
        let active = self.share.active.len();
        let (count, depth) = match progress.phase.greet {
            true => (self.connections.len(), 1),
            false => (active, self.options.pipeline),
        };
        for index in (0..depth).flat_map(|_| 0..count) {
            match &mut progress.pacer {
                Some(pacer) => pacer.free(index, start_ns),
                None => {
                    self.issue(index, now_ns(), progress).map_err(|it| self.blame(index, it))?
                }
            }
        }
        Ok(())
    }

    /// Sends the messages that are due and sets the alarm for the next. Returns the time.
    #[inline]
    fn send_due(&mut self, progress: &mut Progress) -> Result<u64, String> {
        loop {
            let now_ns = now_ns();
            let Some(pacer) = &mut progress.pacer else { return Ok(now_ns) };
            if let Some((index, due_ns)) = pacer.take_due(now_ns) {
                if !self.connections[index].is_waiting() {
                    self.connections[index].heard_ns = now_ns;
                }
                self.issue(index, due_ns, progress)
                    .map_err(|problem| self.blame(index, problem))?;
                continue;
            }
            if let Some(at_ns) = pacer.wake_at_ns(now_ns).filter(|&at_ns| at_ns != self.alarm_at_ns)
            {
                self.alarm_at_ns = at_ns;
                self.alarm.set(at_ns).map_err(|error| format!("cannot set a timer: {error}"))?;
            }
            return Ok(now_ns);
        }
    }

    #[inline]
    fn issue(
        &mut self,
        index: usize,
        started_ns: u64,
        progress: &mut Progress,
    ) -> Result<(), String> {
        let place = self.place(index, self.connections[index].issued);
        self.started_ns[place] = started_ns;
        let connection = &mut self.connections[index];
        if !connection.is_waiting() {
            connection.heard_ns = connection.heard_ns.max(started_ns);
        }
        connection.issued += 1;
        progress.in_flight += 1;
        match connection.stream {
            Some(_) => connection.write(&mut self.protocol, false),
            None => self.reconnect(index),
        }
    }

    #[inline]
    fn serve(
        &mut self,
        index: usize,
        event: &Event,
        progress: &mut Progress,
    ) -> Result<(), String> {
        if self.connections[index].connecting {
            self.connected(index, progress.phase.record)?;
        }
        let connection = &mut self.connections[index];
        connection.write(&mut self.protocol, event.is_writable())?;
        let closed = event.is_read_closed() || event.is_error();
        if !event.is_readable() && !closed {
            return Ok(());
        }
        let first = connection.answered;
        let heard = connection.read(&self.protocol, &mut self.buffer, closed)?;
        let now_ns = now_ns();
        connection.heard_ns = now_ns;
        if heard.last
            || (self.options.churn && heard.replies > 0 && index < self.share.active.len())
        {
            connection.hang_up();
            if connection.is_waiting() {
                self.reconnect(index)?;
            }
        }
        progress.in_flight -= heard.replies;
        for sequence in first..first + heard.replies {
            progress.round_trips += 1;
            if progress.phase.record {
                let started_ns = self.started_ns[self.place(index, sequence)];
                record(&mut self.latency, now_ns - started_ns);
            }
            self.spinner.spin(progress.phase.handicap_ns);
            if let Some(pacer) = &mut progress.pacer {
                pacer.free(index, now_ns);
            } else if now_ns < progress.deadline_ns
                || progress.round_trips + progress.in_flight < progress.round_trips_min
            {
                self.issue(index, now_ns, progress)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn place(&self, index: usize, sequence: u64) -> usize {
        index * self.ring_size + (sequence as usize & (self.ring_size - 1))
    }

    fn reconnect(&mut self, index: usize) -> Result<(), String> {
        self.connections[index].connecting = true;
        self.adopt(
            index,
            dial::start_connecting(self.options.target, self.connections[index].number),
        )
    }

    fn connected(&mut self, index: usize, recorded: bool) -> Result<(), String> {
        let connection = &mut self.connections[index];
        connection.connecting = false;
        if recorded {
            record(&mut self.connect_latency, now_ns() - connection.heard_ns);
        }
        match connection.stream.as_ref().map(TcpStream::take_error) {
            Some(Ok(Some(error)) | Err(error)) => Err(dial::explain(self.options.target, &error)),
            _ => Ok(()),
        }
    }

    fn adopt(&mut self, index: usize, stream: std::io::Result<TcpStream>) -> Result<(), String> {
        let registered = stream.and_then(|mut stream| {
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll.registry().register(&mut stream, Token(index), interest)?;
            self.connections[index].stream = Some(stream);
            Ok(())
        });
        registered.map_err(|error| dial::explain(self.options.target, &error))
    }

    fn find_silence(&self, now_ns: u64) -> Result<(), String> {
        let timeout = self.options.timeout;
        let silent = |it: &Connection<P>| {
            it.is_waiting() && it.heard_ns + (timeout.as_nanos() as u64) < now_ns
        };
        let Some(index) = self.connections.iter().position(silent) else { return Ok(()) };
        let (timeout, answered) = (show_duration(timeout), self.connections[index].answered);
        Err(self.blame(
            index,
            format!("no reply for {timeout} after {answered} whole replies; if the server is only slow, raise --timeout"),
        ))
    }

    fn should_stop(&self) -> bool {
        self.share.failed.load(Relaxed) || interrupt::requested()
    }

    #[cold]
    fn blame(&self, index: usize, problem: String) -> String {
        self.share.failed.store(true, Relaxed);
        format!("connection {}: {problem}", self.connections[index].number)
    }
}

#[inline]
fn record(histogram: &mut Histogram, ns: u64) {
    histogram.record(ns).expect("the histogram grows to fit");
}

/// Hands over what was recorded, and keeps the memory for recording more.
fn take(histogram: &mut Histogram) -> Histogram {
    let recorded = histogram.clone();
    histogram.reset();
    recorded
}
