//! Gives buffers back to the kernel, and keeps large messages from emptying the pool.
//!
//! When the sends that are about to go hold half of the pool, they get a call of their own. That
//! frees their buffers before the next receives, which would otherwise end with `ENOBUFS`.

use onecore_ring::Ledger;

use super::kernel::Kernel;
use super::rewind;

pub struct Refill {
    rewinds: bool,
    /// The last turn was for sending only. Two in a row could go on for as long as a flood does.
    sent_first: bool,
}

impl Refill {
    pub fn new(rewinds: bool) -> Self {
        Self { rewinds, sent_first: false }
    }

    #[inline]
    pub fn offer(&self, ledger: &mut Ledger, kernel: &mut impl Kernel) {
        if self.rewinds {
            return rewind::offer(ledger, kernel);
        }
        while let Some(buffer) = ledger.offer() {
            kernel.offer(buffer);
        }
    }

    /// Whether the coming turn should only send.
    #[inline]
    pub fn sends_first(&mut self, ledger: &Ledger, has_sends: bool) -> bool {
        let is_low = if self.rewinds { rewind::is_low(ledger) } else { ledger.is_low() };
        self.sent_first = is_low && has_sends && !self.sent_first;
        self.sent_first
    }

    /// Every completion has been seen.
    #[inline]
    pub fn settle(&self, ledger: &mut Ledger, kernel: &mut impl Kernel) {
        if self.rewinds {
            rewind::withdraw(ledger, kernel);
        }
    }
}
