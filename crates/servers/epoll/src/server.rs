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
use onecore_linux::net::ACCEPT_RETRY_DELAY;
use onecore_model::status::{Counter, Counters};
use onecore_server_common::{Control, EventLoop, Worker};
use slab::Slab;

use crate::connection::{Connection, Shared, Turn};
use crate::reply::Replies;

const LISTENER: Token = Token(usize::MAX);
const CONTROL: Token = Token(usize::MAX - 1);
const EVENTS_PER_WAIT: usize = 1024;
const ACCEPTS_PER_TURN: usize = 256;

pub struct Server<R> {
    poll: Poll,
    listener: TcpListener,
    control: Control,
    connections: Slab<Connection>,
    shared: Shared,
    /// Connections whose budget ran out.
    unfinished: Vec<usize>,
    replies: R,
    /// When to call `accept` again without waiting for an edge.
    accept_at: Option<Instant>,
    spin: bool,
    accepted: u64,
    waits: u64,
    /// Calls to accept, register and close.
    other_calls: u64,
}

impl<R> Server<R> {
    pub fn new(worker: Worker, shared: Shared, replies: R, spin: bool) -> io::Result<Self> {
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
            shared,
            unfinished: Vec::new(),
            replies,
            accept_at: None,
            spin,
            accepted: 0,
            waits: 0,
            other_calls: 0,
        })
    }
}

impl<R: Replies> EventLoop for Server<R> {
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
            while let Some(key) = self.replies.next_due() {
                self.serve(key);
            }
            if self.accept_at.is_some_and(|at| at <= Instant::now()) {
                self.accept();
            }
        }
    }
}

impl<R: Replies> Server<R> {
    fn timeout(&self) -> Option<Duration> {
        if self.spin || !self.unfinished.is_empty() {
            return Some(Duration::ZERO);
        }
        self.accept_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn serve(&mut self, key: usize) {
        let connection = &mut self.connections[key];
        match connection.take_turn(key, &mut self.shared, &mut self.replies) {
            Turn::Waiting => {}
            Turn::Unfinished => {
                connection.listed = true;
                self.unfinished.push(key);
            }

            Turn::Closed => {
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
        let Shared { reads, writes, ref all_unsent, .. } = self.shared;
        Counters::of([
            (Counter::Accepted, self.accepted),
            (Counter::Receives, reads),
            (Counter::Sends, writes),
            (Counter::Wakeups, self.waits),
            (Counter::Syscalls, reads + writes + self.waits + self.other_calls),
        ])
        .and([all_unsent.counter()])
    }
}
