//! What the gate says: its decision, by the check that is furthest from passing.

use onecore_model::stats::Decision;

use super::Finding;
use crate::analysis::Report;
use crate::analysis::comparisons::budget_seconds;
use crate::analysis::gate::outcome::{Obstacle, Outcome, Seen};
use crate::analysis::judge::effort_to_clear;

/// How many outcomes that did not pass are spelt out after the first.
const OTHERS_MAX: usize = 4;

pub fn decision(report: &Report) -> Option<Finding<'_>> {
    report.gate.as_ref().map(|gate| Finding::Gate(gate.decision, gate.outcomes.first()))
}

/// The other faults, what a pass has covered, and what to do.
pub fn others(report: &Report) -> Vec<Finding<'_>> {
    let Some((gate, first)) = report.gate.as_ref().and_then(|it| Some((it, it.outcomes.first()?)))
    else {
        return Vec::new();
    };
    let obstacle = |it: &Outcome| {
        if let Seen::Unknown(obstacle) = it.seen {
            Some((it.server.clone(), obstacle))
        } else {
            None
        }
    };
    let mut alike = Vec::from_iter(
        gate.outcomes
            .iter()
            .filter(|it| it.decision == first.decision && it.decision != Decision::Pass),
    );
    alike.dedup_by(|a, b| obstacle(a).is_some() && obstacle(a) == obstacle(b));
    let mut found =
        Vec::from_iter(alike.into_iter().skip(1).take(OTHERS_MAX).map(Finding::AlsoInGate));
    found.extend((gate.decision == Decision::Pass).then_some(Finding::GateCovers));
    found
}

/// The line of a check that could not be made names the remedy itself.
pub fn next_step(report: &Report) -> Option<Finding<'_>> {
    let gate = report.gate.as_ref()?;
    let is_told = |it: &&Outcome| {
        it.decision == gate.decision
            && !matches!(it.seen, Seen::Unknown(Obstacle::Doubted(_) | Obstacle::ClientBound))
    };
    gate.outcomes.first().filter(is_told).map(Finding::NextStep)
}

/// The one budget that is advised: enough for the gate where there is one, and otherwise for most of
/// the unclear comparisons.
pub fn settle_budget_seconds(report: &Report) -> Option<u64> {
    if let Some(gate) = &report.gate {
        let effort = |it: &Outcome| match (it.decision, it.seen) {
            (Decision::Inconclusive, Seen::Change(loss)) => {
                effort_to_clear(loss.ratio, loss.threshold())
            }
            _ => None,
        };
        return budget_seconds(
            &report.run,
            gate.outcomes.iter().filter_map(effort).reduce(f64::max)?,
        );
    }
    let answers = report.answers().concat();
    let compared = answers.iter().filter(|row| report.is_compared(row));
    let mut budgets = Vec::from_iter(compared.filter_map(|row| row.settle_budget_seconds));
    budgets.sort_unstable();
    budgets.get(budgets.len() / 2).copied()
}
