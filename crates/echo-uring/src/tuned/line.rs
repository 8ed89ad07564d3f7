//! The waiting line of connections that found the pool empty.
//!
//! A connection keeps its ticket until it has received something, so one that floods cannot keep
//! getting in ahead of one that pings. Arming on an empty pool fails at once, so each turn lets
//! in only about as many as the last turn could feed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU64;

pub type Ticket = NonZeroU64;

#[derive(Default)]
pub struct Line {
    waiting: BinaryHeap<Reverse<(Ticket, u32)>>,
    tickets_issued: u64,
    quota: usize,
    /// Since the last admission: connections that received bytes, and whether any went without.
    fed: usize,
    ran_dry: bool,
}

impl Line {
    /// Adds `slot`, at the place that `ticket` holds for it or else at the end.
    pub fn join(&mut self, slot: u32, ticket: Option<Ticket>) -> Ticket {
        self.ran_dry = true;
        let ticket = ticket.unwrap_or(Ticket::MIN.saturating_add(self.tickets_issued));
        self.tickets_issued += 1;
        self.waiting.push(Reverse((ticket, slot)));
        ticket
    }

    #[inline]
    pub fn count_fed(&mut self) {
        self.fed += 1;
    }

    /// How many to let in now.
    #[inline]
    pub fn admit(&mut self) -> usize {
        let quota = if self.ran_dry { self.fed } else { self.quota * 2 };
        self.quota = quota.clamp(1, 256);
        (self.fed, self.ran_dry) = (0, false);
        self.quota.min(self.waiting.len())
    }

    pub fn pop(&mut self) -> Option<u32> {
        self.waiting.pop().map(|Reverse((_, slot))| slot)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
