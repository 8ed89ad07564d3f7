//! The numbers for `{seq}`. Each client takes a block of them that follows from the time, so a
//! resumed run does not repeat any. All have 16 digits and are exact in JavaScript.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

/// The numbers in a block.
pub const BLOCK: u64 = 10_000_000_000;
const FIRST: u64 = 1_000_000_000_000_000;
/// At eight a second they last for 27 hours, and a run may take 24.
const BLOCKS: u64 = 800_000;

pub fn next_block() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64 / 125;
    LAST.fetch_max(now, Relaxed);
    FIRST + LAST.fetch_add(1, Relaxed) % BLOCKS * BLOCK
}
