//! What all servers share: flags, listener, pinning, signals and status lines. No I/O loop.

mod control;
mod idle;
mod listener;
mod owed;
mod work;
mod workers;

use std::time::Duration;

pub use control::Control;
pub use idle::IdleClock;
pub use owed::Owed;
pub use work::{Work, WorkArgs};
pub use workers::{EventLoop, ServerArgs, Worker, run};

/// How long to leave the listener alone after running out of descriptors or memory. The error
/// repeats for as long as the shortage lasts, so trying again at once would spin.
pub const ACCEPT_REST: Duration = Duration::from_millis(50);
