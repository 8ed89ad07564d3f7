//! `--rewind-buffers`: two buffers take turns, and each is filled from its start every time.
//!
//! Only as much memory is touched as two turns need, which keeps it in the cache. It rests on
//! behaviour that no manual promises, so it is off unless asked for.

use onecore_ring::Ledger;

use super::kernel::Kernel;

/// One at a time, which bounds what a turn can touch.
pub fn offer(ledger: &mut Ledger, kernel: &mut impl Kernel) {
    if !ledger.has_offers()
        && let Some(buffer) = ledger.offer()
    {
        kernel.offer(buffer);
    }
}

/// After a large batch, refilling the same buffer saves more than an extra call costs.
pub fn is_low(ledger: &Ledger) -> bool {
    ledger.holds_bulk()
}

pub fn withdraw(ledger: &mut Ledger, kernel: &mut impl Kernel) {
    kernel.withdraw(ledger.rewind());
}
