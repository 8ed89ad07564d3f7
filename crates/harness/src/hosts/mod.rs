//! The machines of a sweep, and the calls that run servers and clients on them.
//!
//! Each machine has an agent. On the sweep's own a [`calls::Call`] is a function call; on another
//! it is one JSON line each way through the user's ssh, with no port of ours.

mod agent;
pub mod calls;
mod clocks;
mod disturbance;
mod fixtures;
mod link;
mod machine;
mod privacy;
mod serve;
mod served;
mod stalls;
pub mod survey;
mod testbed;
pub(crate) mod together;

pub use clocks::{Clocks, Watched};
pub(crate) use disturbance::Watch;
pub use fixtures::remove_leftovers;
pub use link::VERSION;
pub use machine::Machine;
pub use privacy::Privacy;
pub use serve::serve_agent;
pub(crate) use served::{Context, Failure, Halt, ServerProcess, unless_problems};
pub use testbed::Testbed;
