//! Starts, pins, watches and stops a server from its command line.

pub(crate) mod output;
pub(crate) mod paths;
pub(crate) mod problem;
pub(crate) mod processes;
pub(crate) mod program;
pub(crate) mod server;
pub(crate) mod tracer;
mod usage;

pub use paths::sibling;
pub use problem::{Problem, Refusal};
pub use program::{Launch, describe};
pub use server::{Server, run_to_end};
pub use usage::{CpuTime, Reading};
