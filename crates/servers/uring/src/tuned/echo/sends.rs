//! Sends straight from the pool that may not wait: a message costs no copy and no completion, and
//! the pool is free again a turn later whatever the peers do. What such a send leaves over goes
//! to the connection's backlog.

use std::mem;

use onecore_linux::ring::{Buffers, Span};

use super::Echo;
use crate::options::Forward;
use crate::tuned::backlog::Chunk;
use crate::tuned::kernel::Kernel;

/// Empty backlogs kept for reuse, so that a busy server does not allocate.
const SPARE_BACKLOGS: usize = 64;

impl Echo {
    /// A send from the pool has completed.
    pub fn forwarded(&mut self, slot: u32, result: i32, kernel: &impl Kernel) {
        let may_not_pin = matches!(-result, libc::ENOMEM | libc::ENOBUFS);
        if may_not_pin && self.policy.forward == Forward::ZeroCopy {
            self.counts.zero_copy_refusals += 1;
        }
        let connection = self.mark_dirty(slot);
        let span = mem::take(&mut connection.in_flight);
        connection.broken |= result < 0 && -result != libc::EAGAIN && !may_not_pin;
        if let Some(own) = connection.own.take() {
            connection.is_own_in_flight = false;
            let sent = result.max(0) as usize;
            kernel.copy_own(own, sent, self.spill(slot, Span::default(), kernel));
            self.limit.unsent.add(own.len as usize - sent);
            return self.busy.release(own);
        }
        let rest = self.ledger.after(span, result.max(0) as u32);
        if !rest.is_empty() {
            self.spill(slot, rest, kernel).rotate_right(rest.len as usize);
        }
        self.ledger.release(span);
    }

    /// The kernel is done with the buffers of a zero-copy send.
    pub fn loan_ended(&mut self, loan: Buffers) {
        self.ledger.end_loan(loan);
    }

    /// A send from the backlog has completed.
    pub fn sent(&mut self, slot: u32, chunk: Chunk, result: i32) {
        let connection = self.mark_dirty(slot);
        connection.broken |= result <= 0;
        let backlog = connection.backlog.as_mut().expect("a backlog outlives its send");
        let freed = backlog.sent(chunk, result.max(0) as usize);
        self.limit.unsent.remove(freed);
    }

    /// The kernel holds back no completion, so the sends that skip theirs and have not completed
    /// went out whole.
    #[inline]
    pub fn settle(&mut self) {
        for slot in self.unsettled.drain(..) {
            let connection = &mut self.connections[slot as usize];
            self.ledger.release(mem::take(&mut connection.in_flight));
            if let Some(own) =
                connection.own.take_if(|_| mem::take(&mut connection.is_own_in_flight))
            {
                self.busy.release(own);
            }
            if !connection.is_at_rest() && !mem::replace(&mut connection.dirty, true) {
                self.dirty.push(slot);
            }
        }
    }

    /// Adds received bytes to those that the connection has to send.
    #[inline]
    pub(super) fn enqueue(&mut self, slot: u32, span: Span, kernel: &impl Kernel) {
        let connection = &mut self.connections[slot as usize];
        match self.ledger.join(connection.queued, span).filter(|_| connection.backlog.is_none()) {
            Some(joined) => connection.queued = joined,
            None => {
                self.spill(slot, span, kernel);
                self.ledger.release(span);
            }
        }
    }

    /// Moves what is queued to the backlog, then appends a copy of `span`.
    #[cold]
    pub(super) fn spill(&mut self, slot: u32, span: Span, kernel: &impl Kernel) -> &mut Vec<u8> {
        let connection = &mut self.connections[slot as usize];
        let queued = mem::take(&mut connection.queued);
        let backlog =
            connection.backlog.get_or_insert_with(|| self.spare_backlogs.pop().unwrap_or_default());
        kernel.copy(queued, &mut backlog.waiting);
        kernel.copy(span, &mut backlog.waiting);
        self.ledger.release(queued);
        self.limit.unsent.add((queued.len + span.len) as usize);
        self.counts.spills += 1;
        &mut backlog.waiting
    }

    /// Starts the connection's next send, unless one is in flight.
    #[inline]
    pub(super) fn keep_sending(&mut self, slot: u32, kernel: &mut impl Kernel) {
        let connection = &mut self.connections[slot as usize];
        if connection.broken {
            self.ledger.release(mem::take(&mut connection.queued));
        }
        if connection.is_sending() {
            return;
        }
        if let Some(own) = connection.own {
            connection.is_own_in_flight = true;
            self.unsettled.push(slot);
            self.counts.sends += 1;
            kernel.forward_own(slot, own);
        } else if !connection.queued.is_empty() {
            connection.in_flight = mem::take(&mut connection.queued);
            let mut loan = None;
            match self.policy.forward {
                Forward::SkipSuccess => self.unsettled.push(slot),
                Forward::Confirmed => {}
                Forward::ZeroCopy => {
                    loan = self.ledger.lend(connection.in_flight);
                    self.counts.zero_copy_refusals += u64::from(loan.is_none());
                }
            }
            self.counts.sends += 1;
            kernel.forward(slot, connection.in_flight, loan);
        } else if let Some(mut backlog) = connection.backlog.take() {
            if !connection.broken
                && let Some(chunk) = backlog.start_send()
            {
                self.counts.sends += 1;
                kernel.send(slot, chunk);
                connection.backlog = Some(backlog);
                return;
            }
            self.limit.unsent.remove(backlog.bytes());
            if self.spare_backlogs.len() < SPARE_BACKLOGS {
                backlog.clear();
                self.spare_backlogs.push(backlog);
            }
        }
    }
}
