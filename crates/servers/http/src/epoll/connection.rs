//! One connection's turn: send what is unsent, then do what the session wants next.
//!
//! Invariant: we read only when nothing is unsent, so a slow peer stalls itself and nobody else.
//! A short read proves the socket drained, with the exceptions that `echo-epoll` explains.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;

use mio::event::Event;
use mio::net::TcpStream;
use onecore_http_proto::{Config, Date, INDEX, Relayed, Session, Status, Wants};
use onecore_linux::buffer::Buffer;
use onecore_linux::files::{self, Root, Storage};
use onecore_linux::net;
use onecore_server_common::{FileCopies, FileHints, Moment, Work};

use crate::epoll::pool::{Chunk, Job, Pool, Transfer};
use crate::epoll::upstream::Upstreams;

pub const READ_BYTES: usize = 64 << 10;

/// A turn's budget of reads, writes and files.
const STEPS_PER_TURN: usize = 16;

/// What all the connections of a loop use in turn.
pub struct Shared {
    pub config: Config,
    pub root: Option<Arc<Root>>,
    pub pool: Option<Pool>,
    pub storage: Storage,
    pub hints: FileHints,
    pub copies: FileCopies,
    pub upstreams: Option<Upstreams>,
    pub buffer: Buffer,
    /// Responses are built here, and move to their connection only if a write is short.
    pub out: Vec<u8>,
    pub date: Date,
    pub work: Work,
    pub now: Instant,
    pub reads: u64,
    pub writes: u64,
    pub other_calls: u64,
}

impl Shared {
    /// Whether a file must be seen to be cached before the loop itself reads it.
    fn must_probe(&self) -> bool {
        self.pool.is_some() && self.storage != Storage::Memory
    }
}

pub enum Turn {
    /// An edge, or the pool, will say when there is more to do.
    Waiting,
    /// The budget ran out, and no edge is promised.
    Unfinished,
    Closed,
}

pub struct Connection {
    stream: TcpStream,
    session: Session,
    unsent: Vec<u8>,
    sent: usize,
    transfer: Option<Transfer>,
    /// Its place among the upstreams, while it relays a request.
    pub upstream: Option<usize>,
    /// The pool has a job of ours, so the key must not be reused.
    pub pooled: bool,
    lingering: bool,
    /// The peer has reset the connection.
    is_reset: bool,
    readable: bool,
    reads_until_eagain: bool,
    /// When the first of its unread bytes was known to be there, and the last of those that it has read.
    noticed: Option<Moment>,
    read: Moment,
    /// When its present request had begun to arrive.
    arrived: Moment,
    pub listed: bool,
    pub active_at: Instant,
}

impl Connection {
    pub fn new(stream: TcpStream, session: Session, now: Instant) -> Self {
        Self {
            stream,
            session,
            unsent: Vec::new(),
            sent: 0,
            transfer: None,
            upstream: None,
            pooled: false,
            lingering: false,
            is_reset: false,
            readable: false,
            reads_until_eagain: false,
            noticed: None,
            read: Moment::default(),
            arrived: Moment::default(),
            listed: false,
            active_at: now,
        }
    }

    pub fn notice(&mut self, event: &Event, woken: Moment) {
        self.noticed = event.is_readable().then_some(woken);
        self.reads_until_eagain |=
            event.is_read_closed() || event.is_error() || event.is_priority();
        self.readable |= event.is_readable() || self.reads_until_eagain;
        self.is_reset |= event.is_error();
    }

    pub fn take_turn(&mut self, key: usize, shared: &mut Shared) -> Turn {
        for _ in 0..STEPS_PER_TURN {
            match self.step(key, shared) {
                Ok(None) => {}
                Ok(Some(turn)) => return turn,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Turn::Waiting,
                Err(_) => return Turn::Closed,
            }
        }
        Turn::Unfinished
    }

    /// Does one thing. Returns how the turn ends, if it does.
    fn step(&mut self, key: usize, shared: &mut Shared) -> io::Result<Option<Turn>> {
        shared.out.clear();
        if self.pooled {
            return Ok(Some(Turn::Waiting));
        }
        if !self.unsent.is_empty() {
            self.sent += self.write(&self.unsent[self.sent..], &mut shared.writes)?;
            self.active_at = shared.now;
            if self.sent == self.unsent.len() {
                self.sent = 0;
                self.session.flushed();
                let spent = std::mem::take(&mut self.unsent);
                if let Some(pool) = &mut shared.pool {
                    pool.recycle(spent);
                }
            }
            return Ok(None);
        }
        if let Some(transfer) = self.transfer.take() {
            return self.continue_file(transfer, key, shared).map(|()| None);
        }
        if self.session.is_relaying() || self.upstream.is_some() {
            if self.is_reset {
                return Ok(Some(Turn::Closed));
            } else if self.relay(key, shared) {
                return self.send_out(shared).map(|()| None);
            } else if !self.session.wants_body() {
                return Ok(Some(Turn::Waiting));
            }
        }
        match self.session.wants() {
            Wants::File(request) => {
                if let Some(copy) = shared.copies.get(&request.path, self.arrived) {
                    let length = self.session.answer_file(
                        Ok(copy.len() as u64),
                        &mut shared.out,
                        &shared.date,
                    );
                    shared.out.extend_from_slice(&copy[..length as usize]);
                    return self.send_out(shared).map(|()| None);
                }
                let root = shared.root.as_ref().expect("files need a root");
                let opened = match shared.storage {
                    // There is no asking whether a file is cached.
                    Storage::Overlay if shared.pool.is_some() => Err(ErrorKind::WouldBlock.into()),
                    _ => root.find(&request.path, INDEX, shared.pool.is_some()),
                };
                match (&mut shared.pool, opened) {
                    (Some(pool), Err(error)) if error.kind() == ErrorKind::WouldBlock => {
                        pool.submit(
                            key,
                            Job::Open { path: request.path.clone(), head_only: request.head_only },
                        );
                        self.pooled = true;
                    }
                    (_, opened) => self.start_file(opened, shared)?,
                }
            }
            Wants::Close { linger: false } => return Ok(Some(Turn::Closed)),
            Wants::Close { linger: true } if !self.lingering => {
                shared.other_calls += 1;
                self.stream.shutdown(Shutdown::Write)?;
                self.lingering = true;
            }
            Wants::Input if self.session.unexamined_bytes() > 0 => {
                self.arrived = self.read;
                self.session.receive(&[], &mut shared.out, &shared.config, &shared.date);
            }
            _ if !self.readable => return Ok(Some(Turn::Waiting)),
            _ => {
                shared.reads += 1;
                self.readable = false;
                let noticed = self.noticed.take();
                let bytes = match shared.buffer.receive(&self.stream, READ_BYTES) {
                    Err(error)
                        if self.reads_until_eagain
                            && net::stopped_at_urgent_mark(&self.stream, &error) =>
                    {
                        self.readable = true;
                        return Ok(None);
                    }
                    other => other?,
                };
                if bytes.is_empty() {
                    return Ok(Some(Turn::Closed));
                }
                self.readable = bytes.len() == READ_BYTES || self.reads_until_eagain;
                if !self.lingering && !self.session.is_within_head() {
                    self.active_at = shared.now;
                }
                self.session.receive(bytes, &mut shared.out, &shared.config, &shared.date);
                self.read = shared.copies.arrival();
                // The event vouches only for the first request, and with any output this is a later one.
                self.arrived = noticed.filter(|_| shared.out.is_empty()).unwrap_or(self.read);
            }
        }
        shared.work.charge(self.session.take_requests());
        self.send_out(shared).map(|()| None)
    }

    /// Does one thing with the upstream, and returns whether there was anything to do.
    #[inline]
    fn relay(&mut self, key: usize, shared: &mut Shared) -> bool {
        let Shared { upstreams: Some(upstreams), buffer, out, date, .. } = shared else {
            return false;
        };
        let next = match self.upstream {
            None => upstreams.take(key).map(Some),
            Some(index) if !self.session.is_relaying() => upstreams.settle(index, Relayed::Close),
            Some(index) => {
                let upstream = &mut upstreams.all[index];
                if upstream.send(&mut self.session) {
                    (shared.writes, self.active_at) = (shared.writes + 1, shared.now);
                    return true;
                } else if !std::mem::take(&mut upstream.readable) {
                    return false;
                }
                shared.reads += 1;
                let relayed = match buffer.receive(&upstream.stream, READ_BYTES) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        upstream.readable = upstream.reads_until_eagain
                            && net::stopped_at_urgent_mark(&upstream.stream, &error);
                        return true;
                    }
                    Ok(bytes @ [_, ..]) => {
                        upstream.readable =
                            bytes.len() == READ_BYTES || upstream.reads_until_eagain;
                        self.session.upstream_said(bytes, out, date)
                    }
                    ended => self.session.upstream_ended(ended.is_ok(), upstream.reused, out, date),
                };
                self.active_at = shared.now;
                upstreams.settle(index, relayed)
            }
        };
        self.upstream = next.unwrap_or_else(|_| {
            self.session.upstream_ended(false, false, out, date);
            None
        });
        true
    }

    fn write(&self, bytes: &[u8], writes: &mut u64) -> io::Result<usize> {
        *writes += 1;
        net::send(&self.stream, bytes, self.transfer.is_some())
    }

    fn send_out(&mut self, shared: &mut Shared) -> io::Result<()> {
        if shared.out.is_empty() {
            return Ok(());
        }
        self.active_at = shared.now;
        let sent = match self.write(&shared.out, &mut shared.writes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        match shared.out.len() - sent {
            0 => self.session.flushed(),
            // A large echo is not copied again.
            left if left > READ_BYTES * 4 => {
                (self.unsent, self.sent) = (std::mem::take(&mut shared.out), sent)
            }
            _ => self.unsent.extend_from_slice(&shared.out[sent..]),
        }
        Ok(())
    }

    fn start_file(
        &mut self,
        opened: io::Result<(std::fs::File, u64)>,
        shared: &mut Shared,
    ) -> io::Result<()> {
        shared.other_calls += if opened.is_ok() { 3 } else { 1 };
        let length = opened.as_ref().map(|(_, length)| *length).map_err(Status::of);
        let is_cold = match (self.session.wants(), &opened) {
            (Wants::File(request), Ok((file, length)))
                if shared.must_probe()
                    && !request.head_only
                    && (FileHints::COPY_BYTES_MAX + 1..=FileHints::SENDFILE_BYTES)
                        .contains(length) =>
            {
                !shared.hints.note(&request.path, *length).is_cached(
                    file,
                    shared.now,
                    &mut shared.other_calls,
                )
            }
            _ => false,
        };
        let path = match (self.session.wants(), length) {
            (Wants::File(request), Ok(..=FileHints::COPY_BYTES_MAX)) => Some(request.path.clone()),
            _ => None,
        };
        let length = self.session.answer_file(length, &mut shared.out, &shared.date);
        let Some((file, _)) = opened.ok().filter(|_| length > 0) else { return Ok(()) };
        let mut transfer = Transfer { file, offset: 0, length, is_cold };
        if let Some(path) = path {
            shared.other_calls += 1;
            let start = shared.out.len();
            match shared.must_probe() {
                true => transfer.read_if_cached(&mut shared.out),
                false => transfer.read(length, &mut shared.out)?,
            }
            if !transfer.is_cold {
                shared.copies.put(&path, &shared.out[start..]);
            }
        }
        self.transfer = transfer.unless_finished();
        Ok(())
    }

    fn continue_file(
        &mut self,
        mut transfer: Transfer,
        key: usize,
        shared: &mut Shared,
    ) -> io::Result<()> {
        let most = FileHints::SENDFILE_BYTES.min(transfer.length - transfer.offset) as usize;
        transfer.is_cold = transfer.is_cold
            || shared.must_probe()
                && transfer.length > FileHints::SENDFILE_BYTES
                && !files::is_cached(
                    &transfer.file,
                    transfer.offset..transfer.offset + most as u64,
                );
        if let Some(pool) = shared.pool.as_mut().filter(|_| transfer.is_cold) {
            pool.submit(key, Job::Continue(transfer));
            self.pooled = true;
            return Ok(());
        }
        shared.writes += 1;
        let sent = files::send(&self.stream, &transfer.file, &mut transfer.offset, most);
        self.transfer = transfer.unless_finished();
        // The file has shrunk, and only closing can tell the peer that the length was wrong.
        if sent? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.active_at = shared.now;
        Ok(())
    }

    /// Takes what the pool has read. An error ends the connection.
    pub fn resume(&mut self, chunk: io::Result<Chunk>, shared: &mut Shared) -> io::Result<()> {
        (self.pooled, self.active_at) = (false, shared.now);
        shared.out.clear();
        if matches!(self.session.wants(), Wants::File(_)) {
            let length = chunk.as_ref().map(|chunk| chunk.length).map_err(Status::of);
            self.session.answer_file(length, &mut shared.out, &shared.date);
            if chunk.is_err() {
                return self.send_out(shared);
            }
        }
        let Chunk { bytes, start, rest, .. } = chunk?;
        (self.unsent, self.sent, self.transfer) = (bytes, start - shared.out.len(), rest);
        self.unsent[self.sent..start].copy_from_slice(&shared.out);
        Ok(())
    }

    pub fn is_sending(&self) -> bool {
        !self.unsent.is_empty() || self.transfer.is_some()
    }

    /// Returns whether there is still something to do, such as saying why we close.
    pub fn time_out(&mut self, shared: &Shared) -> bool {
        let listening = !self.is_sending() && self.session.wants() == Wants::Input;
        if listening {
            self.session.time_out(&mut self.unsent, &shared.date);
            self.active_at = shared.now;
        }
        listening
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.session.is_cut_short() {
            // It fails only if the peer has gone already.
            let _ = net::reset_on_close(&self.stream);
        }
    }
}
