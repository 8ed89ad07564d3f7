//! Starts, pins, watches and stops a server from its command line.

mod config;
mod output;
mod problem;
mod processes;
mod program;
mod server;
mod supervisor;
mod usage;

pub use config::read_configs;
pub use problem::{Problem, Refusal};
pub use program::{Launch, describe, sibling};
pub use server::{Server, run_to_end};
pub use supervisor::supervise;
pub use usage::Reading;
