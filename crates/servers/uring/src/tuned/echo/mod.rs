//! The tuned server's decisions, with no I/O: told of completions, it asks for requests.
//!
//! A completion is only noted. [`Echo::flush`] acts once the whole batch is known.
//!
//! Invariants, for each connection:
//! - At most one send is in flight, since two can interleave their bytes.
//! - Bytes go out in the order `in_flight`, then `queued` or the backlog; never both of those.
//! - It is closed only when no request on it is left.

mod busy;
mod receives;
mod sends;

use std::mem;

use onecore_linux::ring::{Ledger, Shape, Span};
use onecore_model::status::{Counter, Counters};

use self::busy::Busy;
use super::backlog::Backlog;
use super::kernel::{Kernel, Next, Own, ReceiveSize};
use super::limit::Limit;
use super::wait_queue::{Ticket, WaitQueue};
use crate::options::Forward;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub multishot: bool,
    /// Only with [`Forward::SkipSuccess`].
    pub tries_busy: bool,
    pub forward: Forward,
    pub unsent_bytes_max: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Receiving {
    /// The slot is not in use.
    #[default]
    Closed,
    Unarmed,
    Armed(ReceiveSize),
    /// In the wait queue.
    Waiting,
    /// It is busy: in that queue, with a receive that may not wait, or with a poll. It has nothing unsent.
    Busy,
    /// That receive has just found nothing.
    Empty,
    /// The peer will send no more.
    Ended,
}

#[derive(Default)]
struct Connection {
    receiving: Receiving,
    /// A send failed, so what is unsent can be dropped.
    broken: bool,
    /// It is on the list for the next flush.
    dirty: bool,
    /// Bytes in the pool that a send has, and those that are to follow.
    in_flight: Span,
    queued: Span,
    /// Bytes in a buffer for busy connections, which are its only unsent ones, and whether a send has them.
    own: Option<Own>,
    is_own_in_flight: bool,
    backlog: Option<Box<Backlog>>,
    ticket: Option<Ticket>,
    /// Above 0 while it is busy.
    credit: u8,
    was_polled: bool,
    last_bytes: u32,
}

pub struct Echo {
    policy: Policy,
    ledger: Ledger,
    /// By slot.
    connections: Vec<Connection>,
    dirty: Vec<u32>,
    /// Connections with a send in flight that completes only if it falls short.
    unsettled: Vec<u32>,
    #[allow(clippy::vec_box, reason = "the boxes move to and from connections")]
    spare_backlogs: Vec<Box<Backlog>>,
    limit: Limit,
    /// The last turn was for sending only. Two in a row could go on for as long as a flood does.
    sent_first: bool,
    wait_queue: WaitQueue,
    busy: Busy,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    receives: u64,
    sends: u64,
    empty_pools: u64,
    rearms: u64,
    spills: u64,
    zero_copy_refusals: u64,
}

impl Echo {
    pub fn new(shape: Shape, policy: Policy) -> Self {
        Self {
            policy,
            ledger: Ledger::new(shape),
            connections: Vec::new(),
            dirty: Vec::new(),
            unsettled: Vec::new(),
            spare_backlogs: Vec::new(),
            limit: Limit::new(policy.unsent_bytes_max),
            sent_first: false,
            wait_queue: WaitQueue::default(),
            busy: Busy::new(),
            counts: Counts::default(),
        }
    }

    pub fn opened(&mut self, slot: u32) {
        if slot as usize >= self.connections.len() {
            self.connections.resize_with(slot as usize + 1, Connection::default);
        }
        self.mark_dirty(slot).receiving = Receiving::Unarmed;
    }

    /// Asks for whatever the completions since the last flush call for.
    #[inline]
    pub fn flush(&mut self, kernel: &mut impl Kernel) -> Next {
        if self.limit.update() {
            for slot in 0..self.connections.len() as u32 {
                self.mark_dirty(slot);
            }
        }
        while let Some(buffer) = self.ledger.offer() {
            kernel.offer(buffer);
        }
        let sends_before = self.counts.sends;
        let mut dirty = mem::take(&mut self.dirty);
        for slot in dirty.drain(..) {
            self.connections[slot as usize].dirty = false;
            self.keep_sending(slot, kernel);
            self.keep_receiving(slot, kernel);
        }
        self.dirty = dirty;

        // Sends that hold half of the pool get a call of their own. That frees their buffers before
        // the next receives, which would otherwise end with `ENOBUFS`.
        self.sent_first =
            self.ledger.is_low() && self.counts.sends > sends_before && !self.sent_first;
        if self.sent_first {
            self.wait_queue.note_low_pool();
            return Next::SendFirst;
        }
        if self.arm_waiting(kernel) {
            return Next::WaitersFirst;
        }
        self.try_busy(kernel);
        // A send that succeeds may wake nobody, so do not sleep on one that something waits for.
        let at_rest = |&slot: &u32| self.connections[slot as usize].is_at_rest();
        let is_idle = self.wait_queue.is_empty() && self.busy.is_idle() && self.dirty.is_empty();
        if is_idle && self.unsettled.iter().all(at_rest) { Next::Sleep } else { Next::ComeBack }
    }

    /// The connections that have a receive armed.
    pub fn receiving(&self) -> impl Iterator<Item = u32> {
        let is_armed = |it: &Connection| matches!(it.receiving, Receiving::Armed(_));
        (0..).zip(&self.connections).filter_map(move |(slot, it)| is_armed(it).then_some(slot))
    }

    #[inline]
    fn mark_dirty(&mut self, slot: u32) -> &mut Connection {
        let connection = &mut self.connections[slot as usize];
        if !mem::replace(&mut connection.dirty, true) {
            self.dirty.push(slot);
        }
        connection
    }

    pub fn counters(&self) -> Counters {
        Counters::of([
            (Counter::Receives, self.counts.receives),
            (Counter::Sends, self.counts.sends),
            (Counter::EmptyPools, self.counts.empty_pools),
            (Counter::Rearms, self.counts.rearms),
            (Counter::Spills, self.counts.spills),
            (Counter::ZeroCopyRefusals, self.counts.zero_copy_refusals),
        ])
        .and([self.limit.unsent.counter()])
    }

    /// Whether nothing is held for anyone.
    #[cfg(test)]
    pub fn is_clear(&self) -> bool {
        self.ledger.is_clear()
            && self.limit.unsent.bytes() == 0
            && self.wait_queue.is_empty()
            && self.busy.is_idle()
    }
}

impl Connection {
    #[inline]
    fn is_sending(&self) -> bool {
        !self.in_flight.is_empty()
            || self.is_own_in_flight
            || self.backlog.as_ref().is_some_and(|it| it.in_flight())
    }

    /// Whether the end of its current send would leave nothing to do.
    #[inline]
    fn is_at_rest(&self) -> bool {
        matches!(self.receiving, Receiving::Armed(_) | Receiving::Waiting)
            && self.credit == 0
            && self.queued.is_empty()
            && self.backlog.is_none()
    }
}
