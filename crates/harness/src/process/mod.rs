//! Starts, pins, watches and stops a server from its command line.

mod attach;
pub(crate) mod folder;
mod listening;
pub(crate) mod output;
pub(crate) mod paths;
mod port;
pub(crate) mod problem;
pub(crate) mod processes;
pub(crate) mod program;
pub mod sampler;
pub(crate) mod server;
pub mod supervisor;
pub(crate) mod tracer;
mod usage;

pub use paths::sibling;
pub use problem::{Problem, Refusal};
pub use program::{Described, Launch, describe};
pub use server::{Server, run_to_end};
pub use usage::{CpuTime, Reading};
