//! The tuned server's decisions, with no I/O: told of completions, it asks for requests.
//!
//! Bytes are *forwarded* straight from the pool by a send that may not wait, so the pool is free
//! again a turn later whatever the peers do. What such a send leaves over is copied to the
//! connection's backlog and sent from there, and a connection with a large backlog stops
//! receiving. A slow peer therefore stalls itself and nobody else.
//!
//! Where the kernel allows it, the pool is two buffers that are *rewound* each turn: one is sent
//! from while the other fills from its start. Only as much memory is touched as two turns need.
//!
//! Invariants, for each connection:
//! - At most one send is in flight, since two can interleave their bytes.
//! - Bytes go out in the order `flying`, then `queued` or the backlog; never both of those.
//! - It is closed only when no request on it is left.

use std::mem;

use onecore_ring::{Buffers, Ledger, Shape, Span};
use onecore_serve::Owed;

use super::backlog::Backlog;
use super::kernel::{Kernel, Next, Portion, Received};
use super::line::{Line, Ticket};
use crate::options::Forward;

/// A connection stops receiving while its backlog is this large.
pub const PAUSE_BYTES: usize = 16 << 10;

/// Empty backlogs kept for reuse, so that a busy server does not allocate.
const SPARE_BACKLOGS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub multishot: bool,
    pub forward: Forward,
    pub rewind: bool,
    pub owed_bytes_max: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Receiving {
    /// The slot is not in use.
    #[default]
    Closed,
    Unarmed,
    Armed(Portion),
    /// Waiting in line for the pool.
    Parked,
    /// The peer will send no more.
    Ended,
}

#[derive(Default)]
struct Connection {
    receiving: Receiving,
    /// A send failed, so what is owed can be dropped.
    broken: bool,
    /// It is on the list for the next flush.
    dirty: bool,
    flying: Span,
    queued: Span,
    backlog: Option<Box<Backlog>>,
    ticket: Option<Ticket>,
}

pub struct Echo {
    policy: Policy,
    ledger: Ledger,
    /// By slot.
    connections: Vec<Connection>,
    dirty: Vec<u32>,
    /// Connections with a silent send in flight.
    unsettled: Vec<u32>,
    line: Line,
    #[allow(clippy::vec_box, reason = "the boxes move to and from connections")]
    spare_backlogs: Vec<Box<Backlog>>,
    owed: Owed,
    frugal: bool,
    /// The last turn was for sending only. Two in a row could go on for as long as a flood does.
    sent_first: bool,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    receives: u64,
    sends: u64,
    empty_pools: u64,
    rearms: u64,
    spills: u64,
    zero_copy_refusals: u64,
}

/// Completions. Each only takes note; [`Echo::flush`] acts once the whole batch is known.
impl Echo {
    pub fn new(shape: Shape, policy: Policy) -> Self {
        Self {
            policy,
            ledger: Ledger::new(shape),
            connections: Vec::new(),
            dirty: Vec::new(),
            unsettled: Vec::new(),
            line: Line::default(),
            spare_backlogs: Vec::new(),
            owed: Owed::default(),
            frugal: false,
            sent_first: false,
            tally: Tally::default(),
        }
    }

    pub fn opened(&mut self, slot: u32) {
        if slot as usize >= self.connections.len() {
            self.connections.resize_with(slot as usize + 1, Connection::default);
        }
        self.touch(slot).receiving = Receiving::Unarmed;
    }

    #[inline]
    pub fn received(&mut self, slot: u32, received: Received, kernel: &impl Kernel) {
        if let Some(mut buffer) = received.buffer {
            let mut left = received.result.max(0) as u32;
            self.tally.receives += 1;
            loop {
                let span = self.ledger.take(&mut buffer, left, received.kernel_keeps_buffer);
                self.enqueue(slot, span, kernel);
                left -= span.len;
                if left == 0 {
                    break;
                }
            }
        }
        if received.still_armed {
            return;
        }
        let receiving = match -received.result {
            ..0 | libc::ECANCELED => Receiving::Unarmed,
            libc::ENOBUFS => {
                self.tally.empty_pools += 1;
                let ticket = &mut self.connections[slot as usize].ticket;
                *ticket = Some(self.line.join(slot, *ticket));
                Receiving::Parked
            }
            _ => Receiving::Ended,
        };
        self.tally.rearms += u64::from(receiving != Receiving::Ended);
        self.touch(slot).receiving = receiving;
    }

    /// A send from the pool has completed.
    pub fn forwarded(&mut self, slot: u32, result: i32, kernel: &impl Kernel) {
        let connection = self.touch(slot);
        let span = mem::take(&mut connection.flying);
        // The last two are how zero-copy says that it may pin no more memory.
        connection.broken |=
            result < 0 && !matches!(-result, libc::EAGAIN | libc::ENOMEM | libc::ENOBUFS);
        let rest = self.ledger.after(span, result.max(0) as u32);
        if !rest.is_empty() {
            let waiting = self.spill(slot, rest, kernel);
            waiting.rotate_right(rest.len as usize);
        }
        self.ledger.release(span);
    }

    pub fn loan_ended(&mut self, loan: Buffers) {
        self.ledger.end_loan(loan);
    }

    /// A send from the backlog has completed.
    pub fn sent(&mut self, slot: u32, result: i32) {
        let connection = self.touch(slot);
        connection.broken |= result <= 0;
        let backlog = connection.backlog.as_mut().expect("a backlog outlives its send");
        let freed = backlog.sent(result.max(0) as usize);
        self.owed.remove(freed);
    }

    /// The kernel holds back no completion, so the silent sends that have not complained went out
    /// whole, and we know of every byte in the pool.
    #[inline]
    pub fn settle(&mut self, kernel: &mut impl Kernel) {
        for slot in self.unsettled.drain(..) {
            let connection = &mut self.connections[slot as usize];
            self.ledger.release(mem::take(&mut connection.flying));
            if !connection.is_at_rest() && !mem::replace(&mut connection.dirty, true) {
                self.dirty.push(slot);
            }
        }
        if self.policy.rewind {
            kernel.withdraw(self.ledger.rewind());
        }
    }

    #[inline]
    fn enqueue(&mut self, slot: u32, span: Span, kernel: &impl Kernel) {
        let connection = self.touch(slot);
        connection.ticket = None;
        let (queued, backlogged) = (connection.queued, connection.backlog.is_some());
        if queued.is_empty() {
            self.line.count_fed();
        }
        match self.ledger.join(queued, span).filter(|_| !backlogged) {
            Some(joined) => self.connections[slot as usize].queued = joined,
            None => {
                self.spill(slot, span, kernel);
                self.ledger.release(span);
            }
        }
    }

    /// Moves what is queued to the backlog, then appends a copy of `span`.
    #[cold]
    fn spill(&mut self, slot: u32, span: Span, kernel: &impl Kernel) -> &mut [u8] {
        let connection = &mut self.connections[slot as usize];
        let queued = mem::take(&mut connection.queued);
        let backlog =
            connection.backlog.get_or_insert_with(|| self.spare_backlogs.pop().unwrap_or_default());
        kernel.copy(queued, &mut backlog.waiting);
        kernel.copy(span, &mut backlog.waiting);
        self.ledger.release(queued);
        self.owed.add((queued.len + span.len) as usize);
        self.tally.spills += 1;
        &mut backlog.waiting
    }

    #[inline]
    fn touch(&mut self, slot: u32) -> &mut Connection {
        let connection = &mut self.connections[slot as usize];
        if !mem::replace(&mut connection.dirty, true) {
            self.dirty.push(slot);
        }
        connection
    }
}

/// Requests.
impl Echo {
    /// Asks for whatever the completions since the last flush call for.
    #[inline]
    pub fn flush(&mut self, kernel: &mut impl Kernel) -> Next {
        self.mind_the_total();
        // Rewound buffers are offered one at a time, which bounds what a turn can touch.
        while !(self.policy.rewind && self.ledger.has_offers())
            && let Some(buffer) = self.ledger.offer()
        {
            kernel.offer(buffer);
        }
        let sends_before = self.tally.sends;
        let mut dirty = mem::take(&mut self.dirty);
        for slot in dirty.drain(..) {
            self.connections[slot as usize].dirty = false;
            self.keep_sending(slot, kernel);
            self.keep_receiving(slot, kernel);
        }
        self.dirty = dirty;

        // After a large batch, refilling the same buffer saves more than the extra call costs.
        let low = if self.policy.rewind { self.ledger.holds_bulk() } else { self.ledger.is_low() };
        self.sent_first = low && self.tally.sends > sends_before && !self.sent_first;
        if self.sent_first {
            self.line.note_low_pool();
            return Next::SendFirst;
        }
        let admission = self.line.admit();
        self.admit_parked(admission.count, kernel);
        if admission.alone {
            return Next::LineFirst;
        }
        // A silent send wakes nobody, so do not sleep on one that something else is waiting for.
        let at_rest = |&slot: &u32| self.connections[slot as usize].is_at_rest();
        if self.line.is_empty() && self.unsettled.iter().all(at_rest) {
            Next::Sleep
        } else {
            Next::ComeBack
        }
    }

    /// Turns frugal when too much is owed, and generous again at half of that.
    #[inline]
    fn mind_the_total(&mut self) {
        let limit = self.policy.owed_bytes_max / if self.frugal { 2 } else { 1 };
        let was_frugal = mem::replace(&mut self.frugal, self.owed.bytes() > limit);
        if self.frugal && !was_frugal {
            for slot in 0..self.connections.len() as u32 {
                self.touch(slot);
            }
        }
    }

    #[inline]
    fn keep_sending(&mut self, slot: u32, kernel: &mut impl Kernel) {
        let connection = &mut self.connections[slot as usize];
        if connection.broken {
            self.ledger.release(mem::take(&mut connection.queued));
        }
        if connection.is_sending() {
            return;
        }
        if !connection.queued.is_empty() {
            connection.flying = mem::take(&mut connection.queued);
            let mut loan = None;
            match self.policy.forward {
                Forward::Silent => self.unsettled.push(slot),
                Forward::Confirmed => {}
                Forward::ZeroCopy => {
                    loan = self.ledger.lend(connection.flying);
                    self.tally.zero_copy_refusals += u64::from(loan.is_none());
                }
            }
            self.tally.sends += 1;
            kernel.forward(slot, connection.flying, loan);
        } else if let Some(mut backlog) = connection.backlog.take() {
            if !connection.broken
                && let Some(bytes) = backlog.start_send()
            {
                self.tally.sends += 1;
                kernel.send(slot, bytes);
                connection.backlog = Some(backlog);
                return;
            }
            self.owed.remove(backlog.bytes());
            if self.spare_backlogs.len() < SPARE_BACKLOGS {
                backlog.clear();
                self.spare_backlogs.push(backlog);
            }
        }
    }

    #[inline]
    fn keep_receiving(&mut self, slot: u32, kernel: &mut impl Kernel) {
        let connection = &mut self.connections[slot as usize];
        let portion = if self.frugal { Portion::Frugal } else { Portion::Whatever };
        let pause_bytes = if self.frugal { 1 } else { PAUSE_BYTES };
        let paused = connection.backlog.as_ref().is_some_and(|it| it.bytes() >= pause_bytes);
        match connection.receiving {
            Receiving::Armed(armed) => {
                let greedy =
                    armed == Portion::Whatever && (self.frugal || paused && self.policy.multishot);
                if greedy || connection.broken {
                    kernel.cancel_receive(slot);
                }
            }
            Receiving::Unarmed if !connection.broken => {
                if !paused {
                    connection.receiving = Receiving::Armed(portion);
                    kernel.receive(slot, portion);
                }
            }
            Receiving::Unarmed | Receiving::Ended => {
                if !connection.is_sending() {
                    *connection = Connection::default();
                    kernel.close(slot);
                }
            }
            Receiving::Parked | Receiving::Closed => {}
        }
    }

    #[inline]
    fn admit_parked(&mut self, count: usize, kernel: &mut impl Kernel) {
        for _ in 0..count {
            let Some(slot) = self.line.pop() else { break };
            self.connections[slot as usize].receiving = Receiving::Unarmed;
            self.keep_receiving(slot, kernel);
        }
    }

    pub fn counters(&self) -> [(&'static str, u64); 7] {
        [
            ("receives", self.tally.receives),
            ("sends", self.tally.sends),
            ("empty_pools", self.tally.empty_pools),
            ("rearms", self.tally.rearms),
            ("spills", self.tally.spills),
            ("zero_copy_refusals", self.tally.zero_copy_refusals),
            self.owed.counter(),
        ]
    }

    /// Whether nothing is held for anyone.
    #[cfg(test)]
    pub fn is_clear(&self) -> bool {
        self.ledger.is_clear() && self.owed.bytes() == 0 && self.line.is_empty()
    }
}

impl Connection {
    #[inline]
    fn is_sending(&self) -> bool {
        !self.flying.is_empty() || self.backlog.as_ref().is_some_and(|it| it.in_flight())
    }

    /// Whether the end of its current send would leave nothing to do.
    #[inline]
    fn is_at_rest(&self) -> bool {
        matches!(self.receiving, Receiving::Armed(_) | Receiving::Parked)
            && self.queued.is_empty()
            && self.backlog.is_none()
    }
}
