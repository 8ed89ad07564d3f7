//! What crosses a process or a file: exit codes, status lines, workloads, records and units.

mod counter;
mod difference;
pub mod exit;
pub mod host;
pub mod input;
pub mod latency;
mod migrate;
pub mod mix;
pub mod plan;
pub mod private;
pub mod record;
pub mod status;
pub mod store;
pub mod units;
pub mod workload;

/// For `skip_serializing_if`: records leave out what is at its default.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
