//! One thread's requests and replies: what is due, whether it came back right, and how long it
//! took. It is told the time and does no I/O, so both loops run under the same rules.
//!
//! A loop must read even while it cannot send, or a message larger than the socket buffers would
//! deadlock.

use std::io;

use anyhow::anyhow;
use onecore_linux::clock::Spinner;
use onecore_model::latency::{self, Histogram};
use onecore_model::message;
use onecore_model::soak::Replies;
use onecore_model::units::show_duration;

use crate::backlog::Backlog;
use crate::connection::Connection;
use crate::options::{Options, Phase, Share};
use crate::outbox::Outbox;
use crate::outcome::Totals;
use crate::pace::Pacer;
use crate::protocol::{Protocol, Received, reword};
use crate::sample::Sample;
use crate::steady::Window;

/// A reply that is not ours may never end, so it gets only so many timeouts in all.
const REPLY_TIMEOUTS_MAX: u32 = 30;

pub struct Traffic<P: Protocol> {
    pub options: Options,
    pub share: Share,
    protocol: P,
    /// The active ones first.
    connections: Vec<Connection<P>>,
    /// When each message in flight was sent or due: a small ring for each connection.
    started_ns: Box<[u64]>,
    ring_size: usize,
    pub latency: Histogram,
    pub connect_latency: Histogram,
    spinner: Spinner,
    rng: fastrand::Rng,
    phase: Phase,
    pub deadline_ns: u64,
    pub round_trips: u64,
    pub totals: Totals,
    /// When the last reply came, or the phase began.
    replied_ns: u64,
    round_trips_min: u64,
    in_flight: u64,
    pub pacer: Option<Pacer>,
    pub window: Window,
    /// Only where the server's accept queue is short.
    pub backlog: Option<Backlog>,
}

impl<P: Protocol> Traffic<P> {
    pub fn new(options: Options, share: Share, protocol: P) -> Self {
        let connections: Vec<_> = share
            .active
            .clone()
            .chain(share.idle.clone())
            .map(|it| Connection::new(it, &protocol))
            .collect();
        let ring_size = (options.cell.pipeline as usize).next_power_of_two();
        Self {
            started_ns: vec![0; connections.len() * ring_size].into(),
            ring_size,
            connections,
            protocol,
            latency: latency::histogram(),
            connect_latency: latency::coarse_histogram(),
            spinner: Spinner::default(),
            rng: fastrand::Rng::with_seed(options.seed ^ u64::from(share.active.start)),
            options,
            share,
            phase: Phase::default(),
            deadline_ns: 0,
            round_trips: 0,
            totals: Totals::default(),
            replied_ns: 0,
            round_trips_min: 0,
            in_flight: 0,
            pacer: None,
            window: Window::default(),
            backlog: None,
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn number(&self, index: usize) -> u32 {
        self.connections[index].number
    }

    /// Starts a phase. Returns the slots that are to [`Traffic::issue`] a message at once.
    pub fn begin(&mut self, phase: Phase, now_ns: u64) -> impl Iterator<Item = usize> + use<P> {
        let (active, duration_ns) = (self.share.active.len(), phase.duration.as_nanos() as u64);
        (self.phase, self.deadline_ns, self.round_trips) = (phase, now_ns + duration_ns, 0);
        (self.totals, self.replied_ns) = (Totals::default(), now_ns);
        if phase.tallies {
            self.connections.iter_mut().for_each(|it| it.tally = Some(Box::default()));
        }
        self.round_trips_min = phase.round_trips_each * active as u64;
        if let Some(lead_in) = phase.steady_after {
            let in_flight = active * self.options.cell.pipeline as usize;
            let until_ns = now_ns + lead_in.as_nanos() as u64;
            self.window.begin(self.options.cell.placement, in_flight, until_ns, duration_ns);
        }
        let mut slots = self.slots();
        // A short phase at a low rate reaches only a few connections, so each takes up where the
        // last left off.
        let earlier = self.pacer.take();
        self.pacer = phase.rate.map(|mut rate| {
            rate.per_second *= active as f64 / self.options.cell.connections as f64;
            let mut pacer =
                Pacer::new(rate, self.share.stagger, self.rng.u64(..), now_ns, duration_ns);
            let first = earlier.and_then(|it| it.next_free()).unwrap_or(0);
            slots.by_ref().for_each(|index| pacer.free((first + index) % active, now_ns));
            pacer
        });
        slots
    }

    /// Each connection of the phase, as often as it may have a message in flight.
    pub fn slots(&self) -> impl Iterator<Item = usize> + use<P> {
        let (count, depth) = match self.phase.greet {
            true => (self.connections.len(), 1),
            false => (self.share.active.len(), self.options.cell.pipeline),
        };
        (0..depth).flat_map(move |_| 0..count)
    }

    /// Whether a phase without a rate is to go on.
    #[inline]
    pub fn wants_more(&self, now_ns: u64) -> bool {
        self.window.is_open()
            || now_ns < self.deadline_ns
            || self.round_trips + self.in_flight < self.round_trips_min
    }

    /// Issues the next message of a fixed rate if it is due, and returns its connection.
    #[inline]
    pub fn issue_due(&mut self, now_ns: u64) -> Option<usize> {
        let (index, due_ns) = self.pacer.as_mut()?.take_due(now_ns)?;
        if !self.connections[index].is_waiting() {
            self.connections[index].received_ns = now_ns;
        }
        self.issue(index, due_ns);
        Some(index)
    }

    /// When the next message of a fixed rate falls due, unless a reply must come first.
    #[inline]
    pub fn wake_at_ns(&self, now_ns: u64) -> Option<u64> {
        self.pacer.as_ref()?.wake_at_ns(now_ns)
    }

    #[inline]
    pub fn is_done(&self, now_ns: u64) -> bool {
        self.in_flight == 0 && !self.pacer.as_ref().is_some_and(|pacer| pacer.has_more(now_ns))
    }

    /// Adds a message to those that the connection has to send. Its latency runs from `started_ns`.
    #[inline]
    pub fn issue(&mut self, index: usize, started_ns: u64) {
        let place = self.place(index, self.connections[index].issued);
        self.started_ns[place] = started_ns;
        let connection = &mut self.connections[index];
        if !connection.is_waiting() {
            connection.received_ns = connection.received_ns.max(started_ns);
            connection.answered_ns = connection.received_ns;
        }
        if let Some(streams) = &mut connection.streams {
            streams.issue(connection.issued, started_ns);
        }
        connection.issued += 1;
        self.in_flight += 1;
    }

    #[inline]
    pub fn has_unsent(&self, index: usize) -> bool {
        self.connections[index].has_unsent()
    }

    /// Whether a connection that needs a socket may open one now.
    pub fn may_connect(&mut self, index: usize) -> bool {
        self.backlog.as_mut().is_none_or(|backlog| backlog.may_connect(index))
    }

    /// Lends `send` the next unsent bytes, and moves on by as many as it returns. The result is
    /// whether that was all of them.
    #[inline]
    pub fn send_with(
        &mut self,
        index: usize,
        send: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> anyhow::Result<bool> {
        self.provide_outbox(index)?;
        let (bytes, whole) = self.connections[index].send_with(&mut self.protocol, send)?;
        self.totals.sent_bytes += bytes as u64;
        Ok(whole)
    }

    /// Before a socket's first bytes either way: those of a server that speaks first must be TLS too.
    #[inline]
    fn provide_outbox(&mut self, index: usize) -> anyhow::Result<()> {
        let (connection, tls) = (&mut self.connections[index], self.share.tls.as_ref());
        let is_batched =
            P::BATCHES && (self.options.cell.pipeline > 1 || connection.streams.is_some());
        if connection.outbox.is_none()
            && (tls.is_some() || is_batched || self.protocol.opening(0).is_some())
        {
            connection.outbox =
                Some(Box::new(Outbox::new(tls.map(|it| it.session()).transpose()?)));
        }
        Ok(())
    }

    /// For a loop that learns only later what its latest send came to.
    pub fn fell_short(&mut self, index: usize, result: io::Result<usize>) -> anyhow::Result<()> {
        let taken = match result {
            Err(error) if Connection::<P>::can_wait_after(&error) => 0,
            other => other.map_err(|error| anyhow!("cannot send: {error}"))?,
        };
        let left = self.connections[index].fell_short(taken) as u64;
        self.totals.sent_bytes = self.totals.sent_bytes.saturating_sub(left);
        Ok(())
    }

    /// Checks received bytes, and adds the replies that they complete to `received`.
    #[inline]
    pub fn check(
        &mut self,
        index: usize,
        bytes: &[u8],
        received: &mut Received,
    ) -> anyhow::Result<()> {
        self.provide_outbox(index)?;
        self.totals.received_bytes += bytes.len() as u64;
        self.connections[index].receive(&self.protocol, bytes, received)
    }

    /// The same for the end of the stream, or for an `error` in receiving.
    pub fn ended(
        &mut self,
        index: usize,
        error: Option<io::Error>,
        received: &mut Received,
    ) -> anyhow::Result<()> {
        self.connections[index].ended(&self.protocol, error, received)
    }

    /// Times the replies and issues their successors. If the socket is to be closed it returns the
    /// last bytes to send on it, and whatever is unanswered goes out again on the next one.
    #[inline]
    pub fn replied(&mut self, index: usize, received: Received, now_ns: u64) -> Option<Vec<u8>> {
        let connection = &mut self.connections[index];
        connection.received_ns = now_ns;
        let churns =
            self.options.cell.churn && received.replies > 0 && index < self.share.active.len();
        let last_bytes = (received.last || churns).then(|| connection.close_notify());
        if last_bytes.is_some() {
            connection.start_over(&self.protocol);
        }
        self.totals.retries += received.retries;
        if received.replies > 0 {
            connection.answered_ns = now_ns;
            let gap_ns = now_ns.saturating_sub(std::mem::replace(&mut self.replied_ns, now_ns));
            self.totals.longest_gap_ns = self.totals.longest_gap_ns.max(gap_ns);
        }
        self.in_flight -= received.replies;
        self.totals.lookups += received.lookups;
        self.totals.misses += received.misses;
        for sequence in connection.answered - received.replies..connection.answered {
            self.round_trips += 1;
            self.window.add_reply(now_ns);
            let answer = self.connections[index].streams.as_mut().and_then(|it| it.answers().pop());
            if self.phase.record {
                let in_order_ns = self.started_ns[self.place(index, sequence)];
                let started_ns = answer.map_or(in_order_ns, |answer| answer.started_ns);
                record(&mut self.latency, now_ns.saturating_sub(started_ns));
            }
            self.spinner.spin(self.phase.handicap_ns);
            if let Some(pacer) = &mut self.pacer {
                pacer.free(index, now_ns);
            } else if !self.phase.bursts && self.wants_more(now_ns) {
                self.issue(index, now_ns + self.phase.handicap_ns as u64);
            }
        }
        last_bytes
    }

    pub fn close_notify(&mut self, index: usize) -> Vec<u8> {
        self.connections[index].close_notify()
    }

    /// A connection that was opened during a phase is ready.
    pub fn connected(&mut self, index: usize, now_ns: u64) {
        self.totals.reconnections += u64::from(!self.options.cell.churn);
        if self.phase.record {
            let began_ns = self.connections[index].received_ns;
            record(&mut self.connect_latency, now_ns.saturating_sub(began_ns));
        }
    }

    #[inline]
    fn place(&self, index: usize, sequence: u64) -> usize {
        index * self.ring_size + (sequence as usize & (self.ring_size - 1))
    }

    pub fn find_silence(&self, now_ns: u64) -> anyhow::Result<()> {
        let timeout = self.options.timeout;
        let (timeout_ns, whole) = (timeout.as_nanos() as u64, timeout * REPLY_TIMEOUTS_MAX);
        for (index, it) in self.connections.iter().enumerate().filter(|it| it.1.is_waiting()) {
            let how = if it.received_ns + timeout_ns < now_ns {
                format!("no reply for {}", show_duration(timeout))
            } else if P::RECONNECTS && it.answered_ns + (whole.as_nanos() as u64) < now_ns {
                format!("a reply did not end within {}", show_duration(whole))
            } else {
                continue;
            };
            let seen = it.unfinished(&self.protocol).map(|it| message![", in ", it]);
            let remedy = "; if the server is only slow, raise --timeout";
            let problem = message![it.lost(how).to_string(), seen.unwrap_or_default(), remedy];
            return Err(self.blame(index, problem.into()));
        }
        Ok(())
    }

    pub fn first_reply(&self) -> Option<Sample> {
        self.connections.first()?.first_reply()
    }

    pub fn take_tallies(&mut self) -> Replies {
        let (mut all, connections) = (Replies::default(), self.connections.iter_mut());
        let tallies =
            connections.take_while(|_| self.phase.tallies).filter_map(|it| it.tally.take());
        tallies.for_each(|tally| all.merge(&tally.replies));
        all
    }

    pub fn was_greeted(&self) -> bool {
        self.connections.first().is_some_and(Connection::was_greeted)
    }

    pub fn never_served(&self) -> u64 {
        self.connections.iter().filter(|it| it.is_waiting() && !it.served).count() as u64
    }

    #[cold]
    pub fn blame(&self, index: usize, problem: anyhow::Error) -> anyhow::Error {
        reword(problem, |it| {
            message![format!("connection {}: ", self.connections[index].number), it]
        })
    }
}

#[inline]
fn record(histogram: &mut Histogram, ns: u64) {
    histogram.record(ns).expect("the histogram grows to fit");
}
