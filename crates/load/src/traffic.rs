//! One thread's requests and replies: what is due, whether it came back right, and how long it
//! took. It is told the time and does no I/O, so both loops run under the same rules.
//!
//! Invariant: `answered <= issued` and `sent.message <= issued`. A loop must read even while it
//! cannot send, or a message larger than the socket buffers would deadlock.

use onecore_contract::latency::{self, Histogram};
use onecore_contract::units::show_duration;
use onecore_sys::clock::Spinner;

use crate::options::{Options, Phase, Share};
use crate::pace::Pacer;
use crate::protocol::{MessageId, Protocol};

/// How far a connection's requests have been sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub message: u64,
    pub offset: usize,
}

struct Connection<P: Protocol> {
    /// Counted over the whole client, for payloads and for problems.
    number: u32,
    issued: u64,
    sent: Cursor,
    answered: u64,
    /// When it last received something, or began to wait.
    heard_ns: u64,
    served: bool,
    reader: P::Reader,
}

impl<P: Protocol> Connection<P> {
    fn is_waiting(&self) -> bool {
        self.answered < self.issued
    }
}

/// What some received bytes came to.
#[derive(Clone, Copy, Default)]
pub struct Heard {
    pub replies: u64,
    /// The server has said that it will close the connection.
    pub last: bool,
}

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
    round_trips_min: u64,
    in_flight: u64,
    pub pacer: Option<Pacer>,
}

impl<P: Protocol> Traffic<P> {
    pub fn new(options: Options, share: Share, protocol: P) -> Self {
        let connection = |number| Connection {
            number,
            issued: 0,
            sent: Cursor::default(),
            answered: 0,
            heard_ns: 0,
            served: false,
            reader: P::Reader::default(),
        };
        let connections: Vec<_> =
            share.active.clone().chain(share.idle.clone()).map(connection).collect();
        let ring_size = (options.pipeline as usize).next_power_of_two();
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
            round_trips_min: 0,
            in_flight: 0,
            pacer: None,
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn number(&self, index: usize) -> u32 {
        self.connections[index].number
    }

    /// Starts a phase. Returns the connections that are to [`Traffic::issue`] a message at once,
    /// each as often as the pipeline is deep.
    pub fn begin(&mut self, phase: Phase, now_ns: u64) -> impl Iterator<Item = usize> + use<P> {
        let (active, duration_ns) = (self.share.active.len(), phase.duration.as_nanos() as u64);
        (self.phase, self.deadline_ns, self.round_trips) = (phase, now_ns + duration_ns, 0);
        self.round_trips_min = phase.round_trips_each * active as u64;
        let (count, depth) = match phase.greet {
            true => (self.connections.len(), 1),
            false => (active, self.options.pipeline),
        };
        let mut slots = (0..depth).flat_map(move |_| 0..count);
        // A short phase at a low rate reaches only a few connections, so each takes up where the
        // last left off.
        let earlier = self.pacer.take();
        self.pacer = phase.rate.map(|mut rate| {
            rate.per_second *= active as f64 / self.options.connections as f64;
            let mut pacer =
                Pacer::new(rate, self.share.stagger, self.rng.u64(..), now_ns, duration_ns);
            let first = earlier.and_then(|it| it.next_free()).unwrap_or(0);
            slots.by_ref().for_each(|index| pacer.free((first + index) % count, now_ns));
            pacer
        });
        slots
    }

    /// Issues the next message of a fixed rate if it is due, and returns its connection.
    #[inline]
    pub fn issue_due(&mut self, now_ns: u64) -> Option<usize> {
        let (index, due_ns) = self.pacer.as_mut()?.take_due(now_ns)?;
        if !self.connections[index].is_waiting() {
            self.connections[index].heard_ns = now_ns;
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
            connection.heard_ns = connection.heard_ns.max(started_ns);
        }
        connection.issued += 1;
        self.in_flight += 1;
    }

    #[inline]
    pub fn has_unsent(&self, index: usize) -> bool {
        self.connections[index].sent.message < self.connections[index].issued
    }

    /// Lends `send` the rest of the next unsent message, and moves on by as many bytes as it
    /// returns. The result is whether that was all of it.
    #[inline]
    pub fn send_with(
        &mut self,
        index: usize,
        send: impl FnOnce(&[u8]) -> std::io::Result<usize>,
    ) -> Result<bool, String> {
        let Connection { number, sent, .. } = &mut self.connections[index];
        let id = MessageId { connection: *number, sequence: sent.message };
        let (result, size) =
            self.protocol.with_request(id, |bytes| (send(&bytes[sent.offset..]), bytes.len()));
        match result {
            Ok(bytes) => sent.offset += bytes,
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(format!("cannot send message {}: {error}", id.sequence)),
        }
        let whole = sent.offset == size;
        if whole {
            *sent = Cursor { message: sent.message + 1, offset: 0 };
        }
        Ok(whole)
    }

    /// For a loop that learns only later that a send fell short.
    #[inline]
    pub fn cursor(&mut self, index: usize) -> &mut Cursor {
        &mut self.connections[index].sent
    }

    /// Checks received bytes, and adds the replies that they complete to `heard`.
    #[inline]
    pub fn check(
        &mut self,
        index: usize,
        mut bytes: &[u8],
        heard: &mut Heard,
    ) -> Result<(), String> {
        let connection = &mut self.connections[index];
        connection.served = true;
        while !bytes.is_empty() {
            if !connection.is_waiting() {
                return Err(surplus(bytes.len(), connection.answered));
            }
            let id = MessageId { connection: connection.number, sequence: connection.answered };
            let checked = self.protocol.check(&mut connection.reader, id, bytes)?;
            bytes = &bytes[checked.used..];
            connection.answered += u64::from(checked.whole);
            heard.replies += u64::from(checked.whole);
            heard.last |= checked.last;
        }
        Ok(())
    }

    /// Times the replies and issues their successors. Returns whether the socket is to be closed,
    /// in which case whatever is unanswered goes out again on the next one.
    #[inline]
    pub fn replied(&mut self, index: usize, heard: Heard, now_ns: u64) -> bool {
        let connection = &mut self.connections[index];
        connection.heard_ns = now_ns;
        let churns = self.options.churn && heard.replies > 0 && index < self.share.active.len();
        if heard.last || churns {
            connection.sent = Cursor { message: connection.answered, offset: 0 };
        }
        self.in_flight -= heard.replies;
        for sequence in connection.answered - heard.replies..connection.answered {
            self.round_trips += 1;
            if self.phase.record {
                let started_ns = self.started_ns[self.place(index, sequence)];
                record(&mut self.latency, now_ns.saturating_sub(started_ns));
            }
            self.spinner.spin(self.phase.handicap_ns);
            if let Some(pacer) = &mut self.pacer {
                pacer.free(index, now_ns);
            } else if now_ns < self.deadline_ns
                || self.round_trips + self.in_flight < self.round_trips_min
            {
                self.issue(index, now_ns + self.phase.handicap_ns as u64);
            }
        }
        heard.last || churns
    }

    /// A connection that was opened during a phase is ready.
    pub fn connected(&mut self, index: usize, now_ns: u64) {
        if self.phase.record {
            let began_ns = self.connections[index].heard_ns;
            record(&mut self.connect_latency, now_ns.saturating_sub(began_ns));
        }
    }

    #[inline]
    fn place(&self, index: usize, sequence: u64) -> usize {
        index * self.ring_size + (sequence as usize & (self.ring_size - 1))
    }

    pub fn find_silence(&self, now_ns: u64) -> Result<(), String> {
        let timeout = self.options.timeout;
        let silent = |it: &Connection<P>| {
            it.is_waiting() && it.heard_ns + (timeout.as_nanos() as u64) < now_ns
        };
        let Some(index) = self.connections.iter().position(silent) else { return Ok(()) };
        let problem = self.lost(index, format_args!("no reply for {}", show_duration(timeout)));
        Err(self.blame(index, problem + "; if the server is only slow, raise --timeout"))
    }

    pub fn never_served(&self) -> u64 {
        self.connections.iter().filter(|it| it.is_waiting() && !it.served).count() as u64
    }

    #[cold]
    pub fn lost(&self, index: usize, how: impl std::fmt::Display) -> String {
        format!("{how} after {} whole replies", self.connections[index].answered)
    }

    #[cold]
    pub fn blame(&self, index: usize, problem: String) -> String {
        format!("connection {}: {problem}", self.connections[index].number)
    }
}

#[cold]
fn surplus(bytes: usize, answered: u64) -> String {
    format!("{bytes} bytes too many, at offset 0 after the end of {answered} whole replies")
}

#[inline]
fn record(histogram: &mut Histogram, ns: u64) {
    histogram.record(ns).expect("the histogram grows to fit");
}
