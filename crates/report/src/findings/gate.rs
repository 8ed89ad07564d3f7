//! What the gate says: its decision, by the comparison that is furthest from passing.

use super::Finding;
use crate::analysis::Report;
use crate::analysis::comparisons::budget_seconds;
use crate::analysis::gate::{Decision, Reason};
use crate::analysis::judge::effort_to_clear;
use crate::analysis::row::Row;

/// How many comparisons that did not pass are spelt out after the first.
const OTHERS_MAX: usize = 5;

/// The worst first.
fn judged(report: &Report) -> Vec<(&Row, Reason)> {
    let mut all: Vec<_> =
        report.rows.iter().filter_map(|row| Some((row, row.gate_reason?))).collect();
    let loss = |reason| match reason {
        Reason::Within(it) | Reason::Beyond(it) | Reason::Noisy(Some(it)) => it.value(),
        _ => f64::MAX,
    };
    all.sort_by(|a, b| b.0.gate.cmp(&a.0.gate).then(loss(b.1).total_cmp(&loss(a.1))));
    all
}

pub fn decision(report: &Report) -> Option<Finding<'_>> {
    Some(Finding::Gate(report.gate()?, judged(report).first().copied()))
}

pub fn others(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    let open = judged(report).into_iter().skip(1).filter(|it| it.1.decision() != Decision::Pass);
    open.take(OTHERS_MAX).map(|it| Finding::Gate(it.1.decision(), Some(it)))
}

/// The one budget that is advised: enough for the gate where there is one, and otherwise for most of
/// the unclear comparisons.
pub fn settle_budget_seconds(report: &Report) -> Option<u64> {
    let for_gate = |row: &Row| {
        let Reason::Noisy(Some(loss)) = row.gate_reason? else { return None };
        budget_seconds(
            &report.run,
            effort_to_clear(loss.ratio, loss.threshold(report.run.fail_if_worse?))?,
        )
    };
    let mut budgets: Vec<_> = report
        .answers()
        .concat()
        .iter()
        .filter(|row| report.is_compared(row))
        .filter_map(|row| row.settle_budget_seconds)
        .collect();
    budgets.sort_unstable();
    report.rows.iter().filter_map(for_gate).max().or(budgets.get(budgets.len() / 2).copied())
}
