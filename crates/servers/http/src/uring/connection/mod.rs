//! What one connection does next.
//!
//! Invariant: besides its receive it has one job in flight at most: a send, a poll, a read, a chain or
//! a shutdown. Meanwhile the job owns its output or its file buffer, and what arrives is only held.
//! Past a limit the receive is cancelled, so a slow peer stalls itself.
#![allow(unsafe_code)]

mod file;
mod relay;

use std::sync::Arc;
use std::time::Instant;

use onecore_http_proto::{Config, Date, Session, Wants};
use onecore_linux::files::{Root, Storage};
use onecore_linux::ring::RoomWait;
use onecore_server_common::{FileCopies, FileHints, Moment, Work};

use crate::uring::HELD_BYTES_MAX;
use crate::uring::files::{BufferPool, Source, Transfer};
use crate::uring::job::{Job, Lent};
use crate::uring::requests::Requests;
use crate::uring::sendfile::{Pipes, ReadAhead, Sendfile};
use crate::uring::token::Kind;
use crate::uring::upstream::Upstreams;

/// An output buffer larger than this is freed once it has been sent.
const KEPT_BYTES: usize = 8 << 10;

/// What all the connections of a loop use in turn.
pub struct Shared {
    pub requests: Requests,
    pub config: Config,
    pub root: Option<Arc<Root>>,
    pub storage: Storage,
    pub hints: FileHints,
    pub copies: FileCopies,
    /// Every request that has been received had arrived by then.
    pub woken: Moment,

    pub upstreams: Upstreams,
    pub buffers: BufferPool,
    pub pipes: Pipes,
    /// Direct descriptors that no chain is using.
    pub file_slots: Vec<u32>,
    pub date: Date,
    pub work: Work,
    pub now: Instant,
    pub chains: u64,
    /// Files looked up by ordinary calls, and those calls.
    pub lookups: u64,
    pub other_calls: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receiving {
    Unarmed,
    Armed,
    /// The peer will send no more.
    Ended,
}

pub struct Connection {
    slot: u32,
    session: Session,
    out: Vec<u8>,
    sent: usize,
    transfer: Option<Transfer>,
    /// The output may still hold its head.
    sendfile: Option<Sendfile>,
    /// Its place among the upstreams, while it relays a request.
    upstream: Option<u32>,
    /// Its wait for room was cancelled in order to send again, since it made no progress for too long.
    on_last_try: bool,
    /// The last send found the socket full.
    is_full: bool,
    room_wait: RoomWait,
    job: Job,
    pub receiving: Receiving,
    lingering: bool,
    /// It closes as soon as no request is left.
    pub closing: bool,
    pub active_at: Instant,
}

impl Connection {
    pub fn new(slot: u32, session: Session, now: Instant) -> Self {
        Self {
            slot,
            session,
            out: Vec::new(),
            sent: 0,
            transfer: None,
            sendfile: None,
            upstream: None,
            on_last_try: false,
            is_full: false,
            room_wait: RoomWait::default(),
            job: Job::default(),
            receiving: Receiving::Unarmed,
            lingering: false,
            closing: false,
            active_at: now,
        }
    }

    /// Adding to output that is partly sent would keep it from ever being emptied.
    #[inline]
    fn takes_output(&self) -> bool {
        !self.job.is_running()
            && self.sent == 0
            && self.transfer.is_none()
            && self.sendfile.is_none()
            && self.out.len() < HELD_BYTES_MAX
    }

    #[inline]
    pub fn received(&mut self, bytes: &[u8], shared: &mut Shared) {
        if !self.takes_output() {
            return self.session.hold(bytes);
        }
        if !self.lingering && !self.session.is_within_head() {
            self.active_at = shared.now;
        }
        self.serve(bytes, shared);
    }

    #[inline]
    fn serve(&mut self, bytes: &[u8], shared: &mut Shared) {
        self.session.receive(bytes, &mut self.out, &shared.config, &shared.date);
        shared.work.charge(self.session.take_requests());
    }

    /// A completion of the job in flight.
    #[inline]
    pub fn completed(&mut self, kind: Kind, result: i32, now: Instant) {
        self.job.source().into_iter().for_each(|source| source.note(kind, result));
        if kind == Kind::NotOpened {
            return;
        }
        // SAFETY: the loop passes each completion to its own connection, once.
        match unsafe { self.job.completed() } {
            Lent::Nothing => {}
            Lent::Bytes(out) => {
                let added = std::mem::replace(&mut self.out, out);
                self.out.extend(added);
            }
            Lent::File(transfer) => self.transfer = Some(transfer),
            Lent::ReadAhead(ReadAhead { sendfile, .. }) => {
                let cached_to = sendfile.unsent.start + result.max(0) as u64;
                self.sendfile = Some(Sendfile { cached_to, ..sendfile });
            }
        }
        // Room to write is not yet progress.
        self.is_full = kind == Kind::Send && result == -libc::EAGAIN;
        if kind == Kind::Writable || self.is_full {
            return;
        }
        self.progressed(now);
        match (kind, &mut self.transfer) {
            // A read of nothing means that the file has shrunk, and only closing can say so.
            (Kind::Send | Kind::Stream, _) if result <= 0 => self.closing = true,
            (Kind::Send, Some(transfer)) => transfer.unsent.start += result as usize,
            (Kind::Send, None) if self.sent + (result as usize) < self.out.len() => {
                self.sent += result as usize
            }
            (Kind::Send, None) => {
                self.sent = 0;
                self.out.clear();
                self.out.shrink_to(if self.upstream.is_some() { usize::MAX } else { KEPT_BYTES });
                self.session.flushed();
            }
            (Kind::Stream, Some(transfer)) => {
                transfer.ready(&mut self.out, result as usize);
                if let Source::Stream(_, unread) = &mut transfer.source {
                    unread.start += result as u64;
                }
            }

            _ => {}
        }
    }

    #[inline]
    fn progressed(&mut self, now: Instant) {
        (self.active_at, self.on_last_try, self.room_wait) = (now, false, RoomWait::default());
    }

    /// A socket wakes nobody until a third of its buffer is free, so a slow reader's progress shows
    /// only in a fresh send. It gets one before it is closed.
    pub fn time_out(&mut self, shared: &mut Shared) {
        if self.takes_output() && self.session.wants() == Wants::Input {
            self.session.time_out(&mut self.out, &shared.date);
            self.active_at = shared.now;
        } else {
            self.closing |=
                !self.job.is_running() || std::mem::replace(&mut self.on_last_try, true);
            shared.requests.cancel(Kind::Writable, self.slot);
            if self.closing {
                shared.requests.cancel(Kind::Read, self.slot);
            }
        }
    }

    /// Starts the next job, and arms or cancels the receive. Returns false once it has closed.
    #[inline]
    pub fn advance(&mut self, shared: &mut Shared) -> bool {
        loop {
            let has_relayed =
                (self.upstream.is_some() || self.session.is_relaying()) && self.relay(shared);
            if !has_relayed && (self.job.is_running() || !self.step(shared)) {
                break;
            }
        }
        let wanted = !self.closing && self.session.unexamined_bytes() < HELD_BYTES_MAX;
        match self.receiving {
            Receiving::Armed if !wanted => shared.requests.cancel(Kind::Receive, self.slot),
            Receiving::Unarmed if wanted => {
                self.receiving = Receiving::Armed;
                shared.requests.receive(self.slot);
            }
            Receiving::Unarmed | Receiving::Ended if self.closing && !self.job.is_running() => {
                if self.session.is_cut_short() {
                    shared.requests.reset(self.slot);
                }
                shared.requests.sockets.close(&mut shared.requests.ring, self.slot);
                return false;
            }
            _ => {}
        }
        true
    }

    /// Does one thing, and returns whether there may be another.
    #[inline]
    fn step(&mut self, shared: &mut Shared) -> bool {
        if std::mem::take(&mut self.is_full) && !self.closing {
            shared.requests.await_room(&mut self.job, self.slot, &mut self.room_wait);
            return false;
        }
        if let Some(transfer) = self.transfer.take() {
            self.continue_file(transfer, shared);
            return true;
        }
        if self.closing {
            return false;
        }
        if let Some(sendfile) = self.sendfile.take() {
            self.send_part(sendfile, shared);
            return true;
        }
        if !self.out.is_empty() {
            let out = Lent::Bytes(std::mem::take(&mut self.out));
            shared.requests.send(&mut self.job, self.slot, out, self.sent);
            return false;
        }
        match self.session.wants() {
            _ if self.session.is_relaying() && !self.session.wants_body() => return false,
            Wants::File(_) => self.start_file(shared),
            Wants::Input if self.session.unexamined_bytes() > 0 => self.serve(&[], shared),
            Wants::Close { linger: false } => self.closing = true,
            _ if self.receiving == Receiving::Ended => self.closing = true,
            Wants::Close { linger: true } if !self.lingering => {
                shared.requests.shut_down(&mut self.job, self.slot);
                self.lingering = true;
            }
            Wants::Close { .. } | Wants::Input => return false,
        }
        true
    }
}
