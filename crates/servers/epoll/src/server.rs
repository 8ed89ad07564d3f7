//! The loop: wait for edges, give each connection a turn, and come back to unfinished ones.
//!
//! An edge is reported once. Whenever we stop before the kernel says `EAGAIN`, for fairness or
//! for want of descriptors, remembering to come back is our job.
//!
//! mio is a thin layer, and a comment names the system call behind each use of it.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use onecore_linux::buffer::Buffer;
use onecore_linux::net::ACCEPT_RETRY_DELAY;
use onecore_model::status::{Counter, Counters};
use onecore_server_common::{Control, EventLoop, UnsentBytes, Work, Worker};
use slab::Slab;

use crate::connection::{BUFFER_BYTES, Connection, Totals, Turn};

const LISTENER: Token = Token(usize::MAX);
const CONTROL: Token = Token(usize::MAX - 1);
const EVENTS_PER_WAIT: usize = 1024;
const ACCEPTS_PER_TURN: usize = 256;

/// What a connection's turn is. Each variant is compiled into a loop of its own, so the plain one
/// pays nothing for the others.
pub trait Variant {
    #[inline]
    fn echo(
        &mut self,
        _key: usize,
        connection: &mut Connection,
        buffer: &mut Buffer,
        totals: &mut Totals,
    ) -> io::Result<Turn> {
        connection.echo(buffer, totals)
    }

    /// The next connection that wants another turn before the loop waits.
    #[inline]
    fn next_due(&mut self) -> Option<usize> {
        None
    }
}

pub struct Plain;

impl Variant for Plain {}

pub struct Server<V> {
    poll: Poll,
    listener: TcpListener,
    control: Control,
    connections: Slab<Connection>,
    /// All the connections use it in turn.
    buffer: Buffer,
    totals: Totals,
    /// Connections whose budget ran out.
    unfinished: Vec<usize>,
    variant: V,
    /// When to call `accept` again without waiting for an edge.
    accept_at: Option<Instant>,
    spin: bool,
    accepted: u64,
    waits: u64,
    /// Calls to accept, register and close.
    other_calls: u64,
}

impl<V> Server<V> {
    pub fn new(worker: Worker, work: Work, variant: V, spin: bool) -> io::Result<Self> {
        let Worker { listener, control, .. } = worker;
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        // epoll_create1(EPOLL_CLOEXEC).
        let poll = Poll::new()?;
        // epoll_ctl(EPOLL_CTL_ADD) with EPOLLIN | EPOLLRDHUP | EPOLLET. The token is the event's data.
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let signals = control.as_fd().as_raw_fd();
        poll.registry().register(&mut SourceFd(&signals), CONTROL, Interest::READABLE)?;
        Ok(Self {
            poll,
            listener,
            control,
            connections: Slab::new(),
            buffer: Buffer::new(BUFFER_BYTES)?,
            totals: Totals { work, unsent: UnsentBytes::default(), reads: 0, writes: 0 },
            unfinished: Vec::new(),
            variant,
            accept_at: None,
            spin,
            accepted: 0,
            waits: 0,
            other_calls: 0,
        })
    }
}

impl<V: Variant> EventLoop for Server<V> {
    fn run(mut self) -> anyhow::Result<Counters> {
        let mut events = Events::with_capacity(EVENTS_PER_WAIT);
        let mut resumed = Vec::new();
        loop {
            self.waits += 1;
            // epoll_wait(2), with a timeout of -1 for `None`.
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            mem::swap(&mut resumed, &mut self.unfinished);
            for event in &events {
                match event.token() {
                    LISTENER => self.accept(),
                    CONTROL => {
                        if self.control.answer(|| self.counters()).is_break() {
                            return Ok(self.counters());
                        }
                    }
                    Token(key) => {
                        let connection = &mut self.connections[key];
                        connection.notice(event);
                        if !connection.listed {
                            self.serve(key);
                        }
                    }
                }
            }
            for key in resumed.drain(..) {
                self.connections[key].listed = false;
                self.serve(key);
            }
            while let Some(key) = self.variant.next_due() {
                self.serve(key);
            }
            if self.accept_at.is_some_and(|at| at <= Instant::now()) {
                self.accept();
            }
        }
    }
}

impl<V: Variant> Server<V> {
    fn timeout(&self) -> Option<Duration> {
        if self.spin || !self.unfinished.is_empty() {
            return Some(Duration::ZERO);
        }
        self.accept_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn serve(&mut self, key: usize) {
        let connection = &mut self.connections[key];
        match self.variant.echo(key, connection, &mut self.buffer, &mut self.totals) {
            Ok(Turn::Waiting) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(Turn::Unfinished) => {
                connection.listed = true;
                self.unfinished.push(key);
            }
            Ok(Turn::Closed) | Err(_) => {
                connection.drop_unsent(&mut self.totals);
                // close(2), which also takes the socket out of the epoll set.
                self.connections.remove(key);
                self.other_calls += 1;
            }
        }
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            self.other_calls += 1;
            // accept4(SOCK_NONBLOCK | SOCK_CLOEXEC).
            match self.listener.accept().and_then(|(stream, _)| self.admit(stream)) {
                Ok(()) => self.accepted += 1,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let out_of_resources = error.kind() != ErrorKind::WouldBlock;
                    self.accept_at = out_of_resources.then(|| Instant::now() + ACCEPT_RETRY_DELAY);
                    return;
                }
            }
        }
        self.accept_at = Some(Instant::now());
    }

    /// Registers for everything once. Being writable makes an edge only after a short write,
    /// so it costs nothing meanwhile and no later `epoll_ctl` is needed.
    fn admit(&mut self, mut stream: TcpStream) -> io::Result<()> {
        let entry = self.connections.vacant_entry();
        // epoll_ctl(EPOLL_CTL_ADD) with EPOLLIN | EPOLLRDHUP | EPOLLOUT | EPOLLPRI | EPOLLET.
        let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
        self.other_calls += 1;
        self.poll.registry().register(&mut stream, Token(entry.key()), interest)?;
        entry.insert(Connection::new(stream));
        Ok(())
    }

    fn counters(&self) -> Counters {
        let Totals { reads, writes, ref unsent, .. } = self.totals;
        Counters::of([
            (Counter::Accepted, self.accepted),
            (Counter::Receives, reads),
            (Counter::Sends, writes),
            (Counter::Wakeups, self.waits),
            (Counter::Syscalls, reads + writes + self.waits + self.other_calls),
        ])
        .and([unsent.counter()])
    }
}
