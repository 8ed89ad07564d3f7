//! Separate runs: one server is up at a time, and is driven without a break.

use std::time::Duration;

use onecore_model::plan::Plan;
use onecore_model::record::{Behaviour, Sampling, Scheduled};

use super::{MS, RESTARTS_MIN, whole_gaps};
use crate::plan::runs::{fit_run, warmup_for};

/// Runs of a given number and length.
pub fn draft(
    behaviours: &[Behaviour],
    it: &mut Scheduled,
    runs: u32,
    duration_ns: u64,
    warmup_ns: u64,
) {
    (it.sampling, it.restarts, it.warmup_ns) = (Sampling::SeparateRuns, runs, warmup_ns);
    it.slice_ns = whole_gaps(&it.cell, duration_ns, 1);
    // Two halves show whether someone else's server drifts.
    it.rounds = if !behaviours.is_empty() && !it.cell.is_paced() { 2 } else { 1 };
}

/// Runs that take `share_ns` in all, where each needs `setup_ns` before it begins.
pub fn fit(
    plan: &Plan,
    it: &mut Scheduled,
    behaviours: &[Behaviour],
    share_ns: u64,
    setup_ns: u64,
) {
    let most = if plan.until_decided { 100 } else { 12 };
    let restarts = (share_ns / (1000 * MS + 2 * setup_ns)).clamp(RESTARTS_MIN, most);
    let mut duration =
        fit_run(Duration::from_nanos((share_ns / restarts).saturating_sub(setup_ns)));
    // Whole periods hold as many pauses wherever they begin. Most timers divide a second.
    if behaviours.iter().any(|it| it.follows_clock) && plan.warmup_ns.is_none() {
        let period_ns = behaviours.iter().map(|it| it.period_ns).fold(1000 * MS, u64::max);
        duration =
            Duration::from_nanos((duration.as_nanos() as u64 / period_ns).max(1) * period_ns);
    }
    draft(
        behaviours,
        it,
        restarts as u32,
        duration.as_nanos() as u64,
        warmup_for(duration).as_nanos() as u64,
    );
}
