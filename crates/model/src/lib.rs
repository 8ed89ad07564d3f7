//! The data that onecore works on: cells, workloads, units, records and statistics. Nothing here
//! touches a socket, a clock or another process.

pub mod cell;
pub mod change;
pub mod commands;
mod counter;
pub mod difference;
pub mod exit;
pub mod host;
pub mod input;
pub mod latency;
mod migrate;
pub mod mix;
pub mod plan;
pub mod private;
pub mod record;
mod slice;
pub mod soak;
pub mod stacks;
pub mod stats;
pub mod status;
pub mod store;
pub mod stored;
pub mod trace;
pub mod units;
pub mod workload;

/// For `skip_serializing_if`: records leave out what is at its default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
