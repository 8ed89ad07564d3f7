//! Dividing the time among the cells. It is settled before measuring, and only the clock, or a gate
//! whose intervals allow for that, may cut it short.

mod allocate;
mod cpus;
mod draft;
pub mod layout;
mod restarts;
mod runs;
pub mod slices;
pub mod timing;

use std::time::Duration;

use onecore_model::cell::{Cell, Placement};
use onecore_model::record::{Sampling, Scheduled};

pub use self::allocate::{Pilot, allocate};
pub use self::draft::Drafter;
pub use self::restarts::{restart_groups, start_alike};

pub const MS: u64 = 1_000_000;

/// Restarts are the samples, and fewer give an interval too wide to use.
pub const RESTARTS_MIN: u64 = 6;

/// A guess at what it takes to start a server.
const START_NS: u64 = 15 * MS;

/// How long the schedule should take.
pub fn total(schedule: &[Scheduled]) -> Duration {
    let cost = |it: &Scheduled| Duration::from_nanos(it.restart_ns) * it.restarts;
    schedule.iter().map(cost).sum()
}

/// The round trips per connection that a slice goes on for, so that it is not mostly its own start
/// and end. A lead-in takes the start off it, and a burst is whole by itself.
pub fn round_trips_each(scheduled: &Scheduled) -> u64 {
    match scheduled {
        Scheduled { sampling: Sampling::SeparateRuns, .. } => 1,
        _ if scheduled.cell.placement == Placement::Burst => 1,
        Scheduled { lead_in_ns: 0, .. } => 6,
        _ => 2,
    }
}

/// At a fixed rate, rounds up to a whole number of the gaps between messages.
fn whole_gaps(cell: &Cell, ns: u64, messages_min: u64) -> u64 {
    let Some(rate) = cell.rate.map(u128::from) else { return ns };
    let messages = (u128::from(ns) * rate).div_ceil(1_000_000_000).max(messages_min.into());
    (messages * 1_000_000_000 / rate) as u64
}
