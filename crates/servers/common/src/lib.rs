//! What all servers share: flags, listener, pinning, signals and status lines. No I/O loop.

mod control;
mod copies;
mod hints;
mod idle;
mod listener;
mod unsent;
mod work;
mod workers;

pub use control::Control;
pub use copies::{FileCopies, Moment};
pub use hints::{FileHint, FileHints};
pub use idle::IdleClock;
pub use unsent::UnsentBytes;
pub use work::{Work, WorkArgs};
pub use workers::{EventLoop, ServerArgs, Worker, run};

/// How many connections to its upstream a proxy's loop keeps when no request needs them.
pub const UPSTREAM_IDLE_MAX: usize = 4096;
