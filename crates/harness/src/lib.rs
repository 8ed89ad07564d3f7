//! Plans a sweep, runs its servers and clients, and writes the records. It links no server: each is
//! a command.
//!
//! `plan` merges presets, files and flags, and `schedule` fits the result to the hosts and the
//! budget. `measure` works through that schedule by calls to `hosts`, where `process` starts the
//! servers. `external` holds what only a server that is not ours needs.

pub mod check;
pub mod external;
pub mod hosts;
pub mod measure;
pub mod plan;
pub mod process;
mod schedule;
