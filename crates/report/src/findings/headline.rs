//! What heads a report, with no more in it than the verdicts bear out.

use onecore_model::plan::CONTROL;
use onecore_model::stats::Verdict;

use super::comparison::{self, Comparison};
use super::{Finding, gate, limits, service, trends};
use crate::analysis::Report;
use crate::analysis::doubt::Doubt;
use crate::analysis::row::Row;

/// Servers that may be further apart than this are not called close.
const CLOSE_WITHIN: f64 = 0.15;

pub fn headline(report: &Report) -> Finding<'_> {
    let all = comparison::of(report, &report.answer());
    gate::decision(report)
        .or_else(|| failure(report))
        .or_else(|| stall(report))
        .or_else(|| service::headline(report))
        .or_else(|| trends::client_sleep(report).next())
        .or_else(|| overall(&all))
        .unwrap_or_else(|| undecided(report, &all))
}

/// The one or two findings that a reader needs next.
pub fn lead(report: &Report) -> Vec<Finding<'_>> {
    if report.gate.is_some() {
        return [Finding::Request].into_iter().chain(gate::next_step(report)).collect();
    }
    let answers = report.answers();
    let first = answers
        .first()
        .and_then(|rows| rows.iter().find(|row| report.is_contender(row) && row.has_verdict()));
    let is_failure = |it: &Finding<'_>| matches!(it, Finding::Problem { rows, .. } if rows[0].verdict == Verdict::Invalid);

    let mut found = Vec::from_iter(limits::warnings(report).into_iter().find(is_failure));
    found.extend(service::all(report).into_iter().take(1));
    found.extend(super::causes::plain_ring(report));
    found.extend(first.map(|row| Finding::Meaning(row.placement)));
    found.extend(comparison::changes(report, answers.get(1..).unwrap_or_default()));
    if first.is_none() {
        found.extend(limits::withheld(report).into_iter().rev().chain(limits::warnings(report)));
        found.extend(report.rows.first().map(|it| Finding::Meaning(it.placement)));
    }
    found.truncate(2);
    found
}

/// A server that fails everywhere outranks any figure.
fn failure(report: &Report) -> Option<Finding<'_>> {
    let fails = |server: &&str| {
        let mut rows = report.rows.iter().filter(|row| row.server == *server);
        rows.clone().all(Row::has_problem) && rows.any(|row| row.verdict == Verdict::Invalid)
    };
    let failed: Vec<_> = report.servers().filter(|it| *it != CONTROL).filter(fails).collect();
    (!failed.is_empty()).then_some(Finding::Failed(failed))
}

/// A server's other figures are then those of the stall.
fn stall(report: &Report) -> Option<Finding<'_>> {
    // A comparison also has the doubts of its baseline, so that is looked at first.
    let stalled = report.rows.iter().filter(|it| it.doubts.contains(&Doubt::Stalls));
    stalled.min_by_key(|it| it.verdict != Verdict::Baseline).map(Finding::Stalled)
}

fn overall<'a>(all: &[Comparison<'a>]) -> Option<Finding<'a>> {
    // It would otherwise be advised for its CPU.
    let is_slower = |it: &&Comparison<'_>| {
        2 * it.rows.iter().filter(|row| row.doubts.contains(&Doubt::Slower)).count() > it.rows.len()
    };
    let first = all.first()?;
    if let Some(slower) = all.iter().filter(|it| it.is_own).chain([first]).find(is_slower) {
        return Some(Finding::Slower(slower.clone()));
    }
    comparison::choice(all).map(Finding::Choice).or_else(|| {
        let most = first.reaches().try_fold(0.0, |most, it| Some(it?.max(most)))?;
        (most <= CLOSE_WITHIN).then(|| Finding::Close(first.clone(), most))
    })
}

fn undecided<'a>(report: &'a Report, all: &[Comparison<'a>]) -> Finding<'a> {
    let mut rows = report.answer();
    rows.retain(|row| report.is_compared(row));
    if rows.is_empty() {
        cost(report).unwrap_or(Finding::NothingCompared)
    } else if 2 * super::with_verdict(&rows, Verdict::ClientBound).len() > rows.len() {
        Finding::AllClientBound
    } else {
        Finding::Undecided(
            Some(all[0].server()).filter(|first| all.iter().all(|it| it.server() == *first)),
        )
    }
}

fn cost(report: &Report) -> Option<Finding<'_>> {
    let rows = report.rows.iter().filter(|it| it.verdict == Verdict::Baseline && !it.is_withheld());
    let costs = rows.filter_map(|it| it.speed.cpu_us_per_round_trip);
    Some(Finding::Cost([costs.clone().reduce(f64::min)?, costs.reduce(f64::max)?]))
}
