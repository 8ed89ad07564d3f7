//! Multishot receives into the shared pool: a message costs no request, and an idle connection
//! no buffer. A connection with a large backlog stops receiving, so a slow peer stalls itself.

use onecore_linux::ring::Span;

use super::{Connection, Echo, Receiving};
use crate::tuned::kernel::{Kernel, ReceiveSize, Received};

impl Echo {
    #[inline]
    pub fn received(&mut self, slot: u32, received: Received, kernel: &impl Kernel) {
        if let Some(mut buffer) = received.buffer {
            let mut left = received.result.max(0) as u32;
            self.counts.receives += 1;
            let connection = &mut self.connections[slot as usize];
            if self.policy.tries_busy && connection.credit == 0 && self.busy.admits() {
                connection.credit = 1;
            }
            loop {
                let span = self.ledger.take(&mut buffer, left, received.kernel_keeps_buffer);
                let connection = self.mark_dirty(slot);
                connection.ticket = None;
                if connection.queued.is_empty() {
                    self.wait_queue.count_served();
                }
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
            // A single-shot receive that the kernel gave to a worker thread can meet a signal there.
            ..0 | libc::ECANCELED | libc::EINTR => Receiving::Unarmed,
            libc::ENOBUFS => {
                self.counts.empty_pools += 1;
                let ticket = &mut self.connections[slot as usize].ticket;
                *ticket = Some(self.wait_queue.join(slot, *ticket));
                Receiving::Waiting
            }
            _ => Receiving::Ended,
        };
        self.counts.rearms += u64::from(receiving != Receiving::Ended);
        self.mark_dirty(slot).receiving = receiving;
    }

    /// The bytes of a small receive, whose completion goes to [`Echo::received`] next.
    #[cold]
    pub fn received_small(&mut self, slot: u32, bytes: &[u8], kernel: &impl Kernel) {
        if !bytes.is_empty() {
            self.counts.receives += 1;
            self.limit.unsent.add(bytes.len());
            self.spill(slot, Span::default(), kernel).extend_from_slice(bytes);
        }
    }

    /// Arms or cancels the receive, or closes a connection that has finished.
    #[inline]
    pub(super) fn keep_receiving(&mut self, slot: u32, kernel: &mut impl Kernel) {
        let (connection, size) = (&mut self.connections[slot as usize], self.limit.receive_size());
        let paused = connection.backlog.as_ref().is_some_and(|it| self.limit.pauses(it.bytes()));
        match connection.receiving {
            Receiving::Armed(armed) => {
                let takes_too_much = armed == ReceiveSize::Any
                    && (size == ReceiveSize::Small || paused && self.policy.multishot);
                let turns_busy = armed == ReceiveSize::Any && connection.credit > 0;
                if takes_too_much || turns_busy || connection.broken {
                    kernel.cancel_receive(slot);
                }
            }
            Receiving::Empty if connection.credit > 0 => {
                connection.receiving = Receiving::Busy;
                kernel.await_readable(slot);
            }
            // It joins the queue once all has been sent. The end of a send brings it here again.
            Receiving::Unarmed
                if connection.credit > 0 && !connection.broken && size == ReceiveSize::Any =>
            {
                if !connection.is_sending() {
                    connection.receiving = Receiving::Busy;
                    self.busy.join(slot);
                }
            }
            // Its bytes would be overtaken if this send fell short.
            Receiving::Unarmed if connection.is_own_in_flight => {}
            Receiving::Unarmed | Receiving::Empty if !connection.broken => {
                if !paused {
                    connection.receiving = Receiving::Armed(size);
                    kernel.receive(slot, size);
                }
            }
            Receiving::Unarmed | Receiving::Empty | Receiving::Ended => {
                if !connection.is_sending() {
                    *connection = Connection::default();
                    kernel.close(slot);
                }
            }
            Receiving::Waiting | Receiving::Busy | Receiving::Closed => {}
        }
    }

    /// Arms some connections from the wait queue. Returns whether they should have the next turn
    /// to themselves.
    #[inline]
    pub(super) fn arm_waiting(&mut self, kernel: &mut impl Kernel) -> bool {
        let admission = self.wait_queue.admit();
        for _ in 0..admission.count {
            let Some(slot) = self.wait_queue.pop() else { break };
            self.connections[slot as usize].receiving = Receiving::Unarmed;
            self.keep_receiving(slot, kernel);
        }
        admission.alone
    }
}
