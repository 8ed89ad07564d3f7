//! Starts, pins, watches and stops a server from its command line.

mod output;
mod program;
mod server;
mod usage;

pub use program::{Launch, describe, sibling};
pub use server::{Refusal, Server, run_to_end};
pub use usage::Reading;
