//! Dividing the time among the cells. It is settled before measuring and never revised, so no
//! result can decide when to stop.

mod allocate;
mod draft;
mod lives;

use std::time::Duration;

use onecore_contract::record::Scheduled;
use onecore_contract::workload::Placement;

pub use self::allocate::{Pilot, allocate};
pub use self::draft::{Drafter, fit_run, warmup_for};
pub use self::lives::{lives, study_time, warm_time};

pub const MS: u64 = 1_000_000;

/// Restarts are the samples, and fewer give an interval too wide to use.
const RESTARTS_MIN: u64 = 6;

/// How long the schedule should take.
pub fn total(schedule: &[Scheduled]) -> Duration {
    let cost = |it: &Scheduled| Duration::from_nanos(it.restart_ns) * it.restarts;
    schedule.iter().map(cost).sum()
}

/// The round trips per connection that a slice goes on for, so that it is not mostly its own start
/// and end. A lead-in takes the start off it, and a burst is whole by itself.
pub fn round_trips_each(scheduled: &Scheduled) -> u64 {
    match scheduled {
        Scheduled { separate: true, .. } => 1,
        _ if scheduled.cell.placement == Placement::Burst => 1,
        Scheduled { lead_in_ns: 0, .. } => 6,
        _ => 2,
    }
}
