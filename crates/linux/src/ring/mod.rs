//! What io_uring loops share: set-up, feature probe, buffer pool and socket table. No runtime.

mod counts;
mod ledger;
mod pool;
mod probe;
mod queue;
mod reads;
mod refusal;
mod room;
mod sockets;

pub use counts::RingCounts;
pub use ledger::{Buffers, Ledger, Shape, Span};
pub use pool::Pool;
pub use probe::{Feature, Support};
pub use queue::{Completion, Ring, Setup, TaskRun, Wait, cannot_cancel};
pub use reads::{Reads, Registered};
pub use refusal::refusal;
pub use room::RoomWait;
pub use sockets::Sockets;

/// Bits of an entry's `ioprio` field for sends and receives, which the io-uring crate keeps private.
pub mod net_flags {
    pub const POLL_FIRST: u16 = 1;
    pub const MULTISHOT: u16 = 2;
    pub const FIXED_BUFFER: u16 = 4;
    pub const BUNDLE: u16 = 16;
}
