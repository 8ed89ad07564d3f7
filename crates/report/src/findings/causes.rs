//! Why the servers of the summary's table came out as they did.

use onecore_model::cell::Placement;
use onecore_model::stats::Verdict;

use super::Finding;
use super::comparison::{self, Advice};
use crate::analysis::Report;
use crate::analysis::figures::Time;

/// A server's time is put down to switching if that alone takes this much more of it.
const SWITCHES_SHARE_MIN: f64 = 0.05;

pub fn all(report: &Report) -> Vec<Finding<'_>> {
    let cell = report.typical_cell();
    let baseline =
        cell.iter().find(|row| row.verdict == Verdict::Baseline && report.gate.is_none());
    let Some((baseline, theirs)) = baseline.and_then(|row| Some((row, Time::shown(row)?))) else {
        return Vec::new();
    };
    let contenders = cell.iter().filter(|row| report.is_contender(row) && row.has_exact_interval());
    let batching = contenders.clone().filter(|row| {
        let calls = row.causes.syscalls_per_round_trip.zip(baseline.causes.syscalls_per_round_trip);
        row.call_ns_to_lead.is_some() && calls.is_some_and(|(own, theirs)| theirs - own > 1.0)
    });
    let mut batching = Vec::from_iter(batching);
    batching.sort_by(|a, b| b.ratio.unwrap_or(0.0).total_cmp(&a.ratio.unwrap_or(0.0)));
    batching.truncate(2);
    // A host with cheaper calls differs in much else, so the cost is only ever predicted upwards.
    let (behind, ahead): (Vec<_>, Vec<_>) = batching
        .into_iter()
        .partition(|row| row.call_ns_to_lead > Some(report.run.host.empty_syscall_ns));
    let ahead = ahead.into_iter().filter(|row| row.verdict == Verdict::Better);
    let ahead = Vec::from_iter(
        ahead.filter_map(|row| Some((row, Time::shown(row)?.saving_by_calls(theirs)?))),
    );
    let lead =
        (!ahead.is_empty() || !behind.is_empty()).then_some(Finding::CallCost { ahead, behind });
    let switching = contenders.filter(|row| row.verdict == Verdict::Worse).find_map(|row| {
        let own = Time::shown(row)?;
        let matters = own.switches - theirs.switches > SWITCHES_SHARE_MIN * own.total();
        matters.then_some(Finding::Switches { row, own, theirs })
    });
    // A baseline that batches already has nothing to say of what batching saves.
    let has_calls = baseline.causes.syscalls_per_round_trip.is_some_and(|it| it > 1.0);
    [has_calls.then_some(Finding::TimeOf(baseline, theirs)), lead, switching]
        .into_iter()
        .flatten()
        .collect()
}

/// Where plain io_uring is ahead at saturation, a reader must learn that it has another cost below it.
pub fn plain_ring(report: &Report) -> Option<Finding<'_>> {
    let choice = comparison::choice(&comparison::of(report, &report.answer()))?;
    let (at, plain) =
        choice.named.iter().enumerate().find(|(_, it)| report.is_plain_ring(it.server()))?;
    let is_advised = match choice.advice {
        Advice::Choose { .. } => at == 0,
        _ => plain.clearly(Verdict::Better) > 0,
    };
    let is_saturated =
        plain.rows[0].placement != Placement::Shared && !plain.rows[0].cell.is_paced();
    (is_advised && is_saturated).then_some(Finding::PlainRingKeepingUp)
}
