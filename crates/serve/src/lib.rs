//! What all servers share: flags, listener, pinning, signals and status lines. No I/O loop.

mod control;
mod idle;
mod listener;
mod unsent;
mod work;
mod workers;

pub use control::Control;
pub use idle::IdleClock;
pub use onecore_sys::net::ACCEPT_REST;
pub use unsent::{UnsentBytes, UnsentBytes as Owed};
pub use work::{Work, WorkArgs};
pub use workers::{EventLoop, ServerArgs, Worker, run};
