//! What one connection does next.
//!
//! Invariant: besides its receive it has one job in flight at most: a send, a read, a chain or a
//! shutdown. Meanwhile its output, its file buffer and its request are the kernel's, and what
//! arrives is only held. Past a limit the receive is cancelled, so a slow peer stalls itself.
//! A connection is dropped only with no job in flight, or after the ring.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::Instant;

use onecore_http::{Config, Date, Session, Status, Wants};
use onecore_sys::files::{self, Root};

use crate::files::{BufferPool, ChainOutcome, DATA_BYTES, Source, Transfer};
use crate::requests::Requests;
use crate::token::Kind;

const HELD_BYTES_MAX: usize = 64 << 10;

/// An output buffer larger than this is freed once it has been sent.
const KEPT_BYTES: usize = 8 << 10;

/// What all the connections of a loop use in turn.
pub struct Shared {
    pub requests: Requests,
    pub config: Config,
    pub root: Option<Arc<Root>>,
    pub buffers: BufferPool,
    /// Direct descriptors that no chain is using.
    pub file_slots: Vec<u32>,
    pub date: Date,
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
    /// Completions still to come for the job in flight.
    busy: u8,
    pub receiving: Receiving,
    lingering: bool,
    /// It closes as soon as no request is left.
    closing: bool,
    pub active_at: Instant,
}

impl Connection {
    pub fn new(slot: u32, now: Instant) -> Self {
        Self {
            slot,
            session: Session::default(),
            out: Vec::new(),
            sent: 0,
            transfer: None,
            busy: 0,
            receiving: Receiving::Unarmed,
            lingering: false,
            closing: false,
            active_at: now,
        }
    }

    #[inline]
    pub fn received(&mut self, bytes: &[u8], shared: &Shared) {
        // Adding to output that is partly sent would keep it from ever being emptied.
        if self.busy > 0 || self.sent > 0 || self.transfer.is_some() {
            return self.session.hold(bytes);
        }
        if !self.lingering && !self.session.is_within_head() {
            self.active_at = shared.now;
        }
        self.session.receive(bytes, &mut self.out, &shared.config, &shared.date);
    }

    /// A completion of the job in flight.
    #[inline]
    pub fn completed(&mut self, kind: Kind, result: i32, now: Instant) {
        (self.busy, self.active_at) = (self.busy - 1, now);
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
                self.out.shrink_to(KEPT_BYTES);
            }
            (Kind::Stream, Some(transfer)) => {
                transfer.ready(&mut self.out, result as usize);
                if let Source::Stream(_, unread) = &mut transfer.source {
                    unread.start += result as u64;
                }
            }
            (_, Some(Transfer { source: Source::Chain { outcome, .. }, .. })) => match kind {
                Kind::Open => outcome.opened = result,
                Kind::Read => outcome.read = result,
                Kind::ReadEnd => outcome.read_at_end = result,
                Kind::CloseFile => outcome.closed = result,
                _ => {}
            },
            _ => {}
        }
    }

    pub fn time_out(&mut self, shared: &mut Shared) {
        if self.busy == 0 && self.transfer.is_none() && self.session.wants() == Wants::Input {
            self.session.time_out(&mut self.out, &shared.date);
            self.active_at = shared.now;
        } else {
            self.closing = true;
            [Kind::Send, Kind::Read]
                .into_iter()
                .for_each(|kind| shared.requests.cancel(kind, self.slot));
        }
    }

    /// Starts the next job, and arms or cancels the receive. Returns false once it has closed.
    #[inline]
    pub fn advance(&mut self, shared: &mut Shared) -> bool {
        while self.busy == 0 && self.step(shared) {}
        let wanted = !self.closing && self.session.unexamined_bytes() < HELD_BYTES_MAX;
        match self.receiving {
            Receiving::Armed if !wanted => shared.requests.cancel(Kind::Receive, self.slot),
            Receiving::Unarmed if wanted => {
                self.receiving = Receiving::Armed;
                shared.requests.receive(self.slot);
            }
            Receiving::Unarmed | Receiving::Ended if self.closing && self.busy == 0 => {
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
        if let Some(transfer) = self.transfer.take() {
            self.continue_file(transfer, shared);
            return true;
        }
        if self.closing {
            return false;
        }
        if !self.out.is_empty() {
            // SAFETY: nothing touches `out` while `busy` is above zero.
            unsafe { shared.requests.send(self.slot, &self.out[self.sent..]) };
            self.busy = 1;
            return false;
        }
        match self.session.wants() {
            Wants::File(_) => self.start_file(shared),
            Wants::Input if self.session.unexamined_bytes() > 0 => {
                self.session.receive(&[], &mut self.out, &shared.config, &shared.date);
            }
            Wants::Close { linger: false } => self.closing = true,
            _ if self.receiving == Receiving::Ended => self.closing = true,
            Wants::Close { linger: true } if !self.lingering => {
                shared.requests.shut_down(self.slot);
                (self.lingering, self.busy) = (true, 1);
            }
            Wants::Close { .. } | Wants::Input => return false,
        }
        true
    }

    fn start_file(&mut self, shared: &mut Shared) {
        let (Wants::File(request), Some(root)) = (self.session.wants(), &shared.root) else {
            return;
        };
        let Ok(buffer) = shared.buffers.take() else {
            self.session.answer_file(Err(Status::UNAVAILABLE), &mut self.out, &shared.date);
            return;
        };
        let source = match shared.file_slots.pop_if(|_| !request.head_only) {
            Some(file_slot) => {
                // SAFETY: the root outlives the ring. Nothing touches the request or the buffer
                // while `busy` is above zero, and moving them leaves their bytes in place.
                unsafe {
                    shared.requests.fetch(self.slot, root, &request.path, file_slot, &buffer)
                };
                (self.busy, shared.chains) = (5, shared.chains + 1);
                Source::Chain { file_slot, outcome: ChainOutcome::default() }
            }
            None => self.look_up(shared),
        };
        self.transfer = Some(Transfer { buffer, unsent: 0..0, source });
    }

    /// Opens the wanted file with ordinary calls, and puts the response's head in the output.
    fn look_up(&mut self, shared: &mut Shared) -> Source {
        let (Wants::File(request), Some(root)) = (self.session.wants(), &shared.root) else {
            return Source::Exhausted;
        };
        let opened =
            root.open(&request.path).and_then(|it| files::make_blocking(&it.0).map(|()| it));
        shared.lookups += 1;
        shared.other_calls += if opened.is_ok() { 4 } else { 1 };
        let length = opened.as_ref().map(|(_, length)| *length).map_err(Status::of);
        let length = self.session.answer_file(length, &mut self.out, &shared.date);
        opened.map_or(Source::Exhausted, |(file, _)| Source::Stream(file, 0..length))
    }

    fn continue_file(&mut self, mut transfer: Transfer, shared: &mut Shared) {
        match &transfer.source {
            &Source::Chain { file_slot, outcome } => {
                if outcome.opened >= 0 && outcome.closed < 0 {
                    shared.requests.close_file(file_slot);
                }
                shared.file_slots.push(file_slot);
                transfer.source = Source::Exhausted;
                if let Some(length) = outcome.whole_length() {
                    self.session.answer_file(Ok(length as u64), &mut self.out, &shared.date);
                    transfer.ready(&mut self.out, length);
                } else if io::Error::from_raw_os_error(-outcome.opened).kind()
                    == io::ErrorKind::NotFound
                {
                    self.session.answer_file(Err(Status::NOT_FOUND), &mut self.out, &shared.date);
                } else {
                    transfer.source = self.look_up(shared);
                }
            }
            _ if !self.closing && !transfer.unsent.is_empty() => {
                let unsent = transfer.buffer.memory.slice(transfer.unsent.clone());
                // SAFETY: nothing touches the transfer while `busy` is above zero.
                unsafe { shared.requests.send(self.slot, unsent) };
                self.busy = 1;
            }
            Source::Stream(file, unread) if !self.closing && !unread.is_empty() => {
                let bytes = (unread.end - unread.start).min(DATA_BYTES as u64) as usize;
                // SAFETY: nothing touches the transfer while `busy` is above zero.
                unsafe {
                    shared.requests.read_chunk(
                        self.slot,
                        file,
                        unread.start,
                        bytes,
                        &transfer.buffer,
                    )
                };
                self.busy = 1;
            }
            _ => return shared.buffers.give_back(transfer.buffer),
        }
        self.transfer = Some(transfer);
    }
}
