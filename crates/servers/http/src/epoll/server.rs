//! The loop. It is the echo server's, with a clock for idle connections and a pool for files.

use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::net::{TcpListener, TcpStream};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use onecore_http_proto::{Config, Date, Service, Session};
use onecore_linux::buffer::Buffer;
use onecore_linux::files::{Root, Storage};
use onecore_linux::net::ACCEPT_RETRY_DELAY;
use onecore_model::status::{Counter, Counters};
use onecore_server_common::{Control, EventLoop, IdleClock, Work, Worker};
use slab::Slab;

use crate::epoll::Files;
use crate::epoll::connection::{Connection, READ_BYTES, Shared, Turn};
use crate::epoll::pool::Pool;
use crate::epoll::upstream::{UPSTREAM, Upstreams};

const LISTENER: Token = Token(usize::MAX);
const CONTROL: Token = Token(usize::MAX - 1);
const POOL: Token = Token(usize::MAX - 2);
const ACCEPTS_PER_TURN: usize = 256;

pub struct Server {
    poll: Poll,
    listener: TcpListener,
    control: Control,
    connections: Slab<Connection>,
    shared: Shared,
    service: Arc<Service>,
    /// Connections that need a turn although no edge will come.
    unfinished: Vec<usize>,
    accept_at: Option<Instant>,
    idle: IdleClock,
    accepted: u64,
    waits: u64,
}

impl Server {
    pub fn new(
        worker: Worker,
        config: Config,
        root: Option<Arc<Root>>,
        service: Arc<Service>,
        files: Files,
        idle: Duration,
        work: Work,
    ) -> io::Result<Self> {
        worker.listener.set_nonblocking(true)?;
        let (mut listener, poll) = (TcpListener::from_std(worker.listener), Poll::new()?);
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        poll.registry().register(
            &mut SourceFd(&worker.control.as_fd().as_raw_fd()),
            CONTROL,
            Interest::READABLE,
        )?;
        let registry = poll.registry();
        let upstreams = service
            .proxy
            .as_ref()
            .map(|it| registry.try_clone().map(|copy| Upstreams::new(it.upstream, copy)))
            .transpose()?;
        let pooled = root.as_ref().filter(|_| files == Files::Pool);
        let shared = Shared {
            pool: pooled
                .map(|root| Pool::new(root, Waker::new(poll.registry(), POOL)?))
                .transpose()?,
            storage: root.as_deref().map_or(Ok(Storage::Device), Root::storage)?,
            hints: Default::default(),
            copies: Default::default(),
            upstreams,
            config,
            root,
            buffer: Buffer::new(READ_BYTES)?,
            out: Vec::new(),
            date: Date::at(0),
            work,
            now: Instant::now(),
            reads: 0,
            writes: 0,
            other_calls: 0,
        };
        Ok(Self {
            poll,
            listener,
            control: worker.control,
            connections: Slab::new(),
            shared,
            unfinished: Vec::new(),
            accept_at: None,
            idle: IdleClock::new(idle),
            accepted: 0,
            waits: 0,
            service,
        })
    }
}

impl EventLoop for Server {
    fn run(mut self) -> anyhow::Result<Counters> {
        let (mut events, mut resumed) = (Events::with_capacity(1024), Vec::new());
        loop {
            self.waits += 1;
            match self.poll.poll(&mut events, self.timeout()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            self.shared.now = Instant::now();
            self.shared.date.set(SystemTime::now());
            let woken = self.shared.copies.arrival();
            mem::swap(&mut resumed, &mut self.unfinished);
            let mut pool_rang = false;
            for event in &events {
                match event.token() {
                    LISTENER => self.accept_at = Some(self.shared.now),
                    POOL => pool_rang = true,
                    CONTROL if self.control.answer(|| self.counters()).is_break() => {
                        return Ok(self.counters());
                    }
                    CONTROL => {}
                    Token(token) if token & UPSTREAM != 0 => {
                        if let Some(key) =
                            self.shared.upstreams.as_mut().and_then(|it| it.notice(event))
                        {
                            self.serve(key);
                        }
                    }
                    // An event of its upstream's may have closed it.
                    Token(key) => {
                        if let Some(connection) = self.connections.get_mut(key) {
                            connection.notice(event, woken);
                            self.serve(key);
                        }
                    }
                }
            }
            // Whatever else can close a connection comes after the events, which name keys.
            for key in resumed.drain(..) {
                self.connections[key].listed = false;
                self.serve(key);
            }
            if pool_rang {
                self.take_chunks();
            }
            if let Some(cutoff) = self.idle.cutoff(self.shared.now) {
                self.time_out(cutoff);
            }
            if self.accept_at.is_some_and(|at| at <= self.shared.now) {
                self.accept();
            }
        }
    }
}

impl Server {
    fn timeout(&self) -> Option<Duration> {
        let unfinished = (!self.unfinished.is_empty()).then_some(Duration::ZERO);
        let accept = self.accept_at.map(|at| at.saturating_duration_since(self.shared.now));
        [unfinished, accept, (!self.connections.is_empty()).then(|| self.idle.period())]
            .into_iter()
            .flatten()
            .min()
    }

    fn serve(&mut self, key: usize) {
        let connection = &mut self.connections[key];
        if connection.listed {
            return;
        }
        match connection.take_turn(key, &mut self.shared) {
            Turn::Waiting => {}
            Turn::Unfinished => {
                connection.listed = true;
                self.unfinished.push(key);
            }
            Turn::Closed => self.close(key),
        }
    }

    fn close(&mut self, key: usize) {
        let connection = self.connections.remove(key);
        if connection.listed {
            self.unfinished.retain(|&listed| listed != key);
        }
        if let Some((upstreams, index)) = self.shared.upstreams.as_mut().zip(connection.upstream) {
            upstreams.close(index);
        }
        self.shared.other_calls += 1;
    }

    fn take_chunks(&mut self) {
        for (key, chunk) in self.shared.pool.as_ref().map(Pool::finished).unwrap_or_default() {
            match self.connections[key].resume(chunk, &mut self.shared) {
                Ok(()) => self.serve(key),
                Err(_) => self.close(key),
            }
        }
    }

    fn time_out(&mut self, cutoff: Instant) {
        let overdue = self.connections.iter().filter(|(_, it)| it.active_at < cutoff && !it.pooled);
        for key in overdue.map(|(key, _)| key).collect::<Vec<_>>() {
            // A socket gives no edge until a third of its buffer is free, so a slow reader's
            // progress shows only in a write.
            if self.connections[key].is_sending() {
                self.serve(key);
            }
            let overdue =
                self.connections.get_mut(key).filter(|it| it.active_at < cutoff && !it.pooled);
            match overdue.map(|it| it.time_out(&self.shared)) {
                Some(true) => self.serve(key),
                Some(false) => self.close(key),
                None => {}
            }
        }
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            self.shared.other_calls += 1;
            match self.listener.accept().and_then(|(stream, _)| self.admit(stream)) {
                Ok(()) => self.accepted += 1,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.accept_at = (error.kind() != ErrorKind::WouldBlock)
                        .then(|| self.shared.now + ACCEPT_RETRY_DELAY);
                    return;
                }
            }
        }
    }

    fn admit(&mut self, mut stream: TcpStream) -> io::Result<()> {
        let entry = self.connections.vacant_entry();
        self.shared.other_calls += 1;
        self.poll.registry().register(
            &mut stream,
            Token(entry.key()),
            Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY,
        )?;
        let session = Session::new(self.service.clone());
        entry.insert(Connection::new(stream, session, self.shared.now));
        Ok(())
    }

    /// The calls of a pool's threads and their locks are not counted, so then there is no total.
    fn counters(&self) -> Counters {
        let Shared { reads, writes, other_calls, .. } = self.shared;
        let other_calls = other_calls + self.shared.upstreams.as_ref().map_or(0, |it| it.calls);
        let syscalls = self
            .shared
            .pool
            .is_none()
            .then_some((Counter::Syscalls, reads + writes + other_calls + self.waits));
        Counters::of([
            (Counter::Accepted, self.accepted),
            (Counter::Receives, reads),
            (Counter::Sends, writes),
            (Counter::Wakeups, self.waits),
        ])
        .and(syscalls)
    }
}
