//! Measuring: `session` is a whole sweep, `trial` one restart in it, and `server` one process.

mod disturbance;
pub(crate) mod privacy;
mod progress;
mod resume;
pub(crate) mod server;
mod session;
mod trial;

pub use session::run;
