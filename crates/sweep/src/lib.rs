//! Plans trials, drives the load and writes records. It links no server: each is a command.
//!
//! `plan` merges presets, files and flags. `layout` and `schedule` fit the plan to the host and
//! the budget. `session` works through the schedule, and `trial` measures one restart of it.

mod cpus;
mod disturbance;
mod layout;
pub mod plan;
mod privacy;
mod progress;
mod resume;
mod schedule;
mod session;
mod trial;

pub use onecore_testbed::{host, serve_agent};
pub use session::run;
