//! Separate runs: one server is up at a time, and is driven without a break.

use std::time::Duration;

use onecore_model::plan::Plan;
use onecore_model::record::{Profile, Sampling, Scheduled};

use super::{MS, RESTARTS_MIN, START_NS, whole_gaps};

pub fn warmup_for(duration: Duration) -> Duration {
    (duration / 3).min(Duration::from_secs(1))
}

/// The length of a separate run that takes `total` with its start, warm-up and slowed slice.
pub fn fit_run(total: Duration) -> Duration {
    let usable = total.saturating_sub(Duration::from_nanos(START_NS));
    let fitted = (usable * 2 / 3).max(usable.saturating_sub(Duration::from_millis(1200)));
    Duration::from_millis((fitted.as_millis() as u64).max(50))
}

/// Runs of a given number and length.
pub fn draft(plan: &Plan, it: &mut Scheduled, runs: u32, duration_ns: u64, warmup_ns: u64) {
    (it.sampling, it.restarts, it.warmup_ns) = (Sampling::SeparateRuns, runs, warmup_ns);
    it.slice_ns = whole_gaps(&it.cell, duration_ns, 1);
    // Two halves show whether someone else's server drifts.
    it.rounds = if plan.has_black_box() && !it.cell.is_paced() { 2 } else { 1 };
}

/// Runs that take `share_ns` in all, where each needs `setup_ns` before it begins.
pub fn fit(plan: &Plan, it: &mut Scheduled, profiles: &[Profile], share_ns: u64, setup_ns: u64) {
    let most = if plan.until_decided { 100 } else { 12 };
    let restarts = (share_ns / (1000 * MS + 2 * setup_ns)).clamp(RESTARTS_MIN, most);
    let mut duration =
        fit_run(Duration::from_nanos((share_ns / restarts).saturating_sub(setup_ns)));
    // Most timers divide a second.
    if profiles.iter().any(|it| it.follows_clock) && plan.warmup_ns.is_none() {
        duration = Duration::from_secs(duration.as_secs().max(1));
    }
    draft(
        plan,
        it,
        restarts as u32,
        duration.as_nanos() as u64,
        warmup_for(duration).as_nanos() as u64,
    );
}
