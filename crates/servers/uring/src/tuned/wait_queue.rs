//! The queue of connections that found the pool empty, which keeps a flood from starving a ping.
//!
//! A connection keeps its ticket until it has received something. Arming on an empty pool fails at
//! once, so each turn arms only about as many as received in the last. Those get the pool to
//! themselves: receives that ran beside them would find it empty, join the queue, and keep it from
//! ever clearing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU64;

pub type Ticket = NonZeroU64;

#[derive(Default)]
pub struct WaitQueue {
    waiting: BinaryHeap<Reverse<(Ticket, u32)>>,
    tickets_issued: u64,
    quota: usize,
    /// Since the last admission: connections that received bytes, whether they took much of the
    /// pool, and whether any went without.
    served: usize,
    ran_low: bool,
    ran_empty: bool,
    alone: bool,
}

pub struct Admission {
    pub count: usize,
    /// The receives that are not from the queue should wait a turn.
    pub alone: bool,
}

impl WaitQueue {
    /// Adds `slot`, at the place that `ticket` holds for it or else at the end.
    pub fn join(&mut self, slot: u32, ticket: Option<Ticket>) -> Ticket {
        self.ran_empty = true;
        let ticket = ticket.unwrap_or(Ticket::MIN.saturating_add(self.tickets_issued));
        self.tickets_issued += 1;
        self.waiting.push(Reverse((ticket, slot)));
        ticket
    }

    #[inline]
    pub fn count_served(&mut self) {
        self.served += 1;
    }

    pub fn note_low_pool(&mut self) {
        self.ran_low = true;
    }

    /// How many waiting connections to arm now. Other receives wait only while the queue shrinks,
    /// so a flood cannot hold them up.
    #[inline]
    pub fn admit(&mut self) -> Admission {
        let quota = match (self.ran_empty, self.ran_low) {
            (true, _) => self.served,
            (false, true) => self.quota,
            (false, false) => self.quota * 2,
        };
        self.quota = quota.clamp(1, 256);
        let rejoined = self.alone && self.ran_empty;
        self.alone = !self.is_empty() && !rejoined;
        (self.served, self.ran_low, self.ran_empty) = (0, false, false);
        Admission { count: self.quota.min(self.waiting.len()), alone: self.alone }
    }

    pub fn pop(&mut self) -> Option<u32> {
        self.waiting.pop().map(|Reverse((_, slot))| slot)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
