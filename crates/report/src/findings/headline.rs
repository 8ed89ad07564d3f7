//! What heads a report, with no more in it than the verdicts bear out.

use onecore_model::plan::CONTROL;
use onecore_model::stats::Verdict;

use super::comparison::{Comparison, by_interest, named, unclear_beside};
use super::{Finding, gate, limits, service, trends};
use crate::analysis::Report;
use crate::analysis::doubt::Doubt;
use crate::analysis::row::Row;

/// Servers that may be further apart than this are not called close.
const CLOSE_WITHIN: f64 = 0.15;

pub fn headline(report: &Report) -> Finding<'_> {
    let all = by_interest(report);
    gate::decision(report)
        .or_else(|| failure(report))
        .or_else(|| stall(report))
        .or_else(|| service::headline(report))
        .or_else(|| trends::client_sleep(report).next())
        .or_else(|| all.iter().find_map(|it| overall(it, &all)))
        .unwrap_or_else(|| undecided(report, &all))
}

/// The one or two findings that a reader needs next.
pub fn lead(report: &Report) -> Vec<Finding<'_>> {
    let all = by_interest(report);
    let first = all.iter().find(|it| it.verdicts() > 0);
    let second = first
        .and_then(|first| all.iter().find(|it| it.is_mostly_decided() && !it.is_beside(first)));
    let is_failure = |it: &Finding<'_>| matches!(it, Finding::Problem { rows, .. } if rows[0].verdict == Verdict::Invalid);

    let mut found = Vec::from_iter(limits::warnings(report).into_iter().find(is_failure));
    found.extend(service::all(report).into_iter().take(1));
    found.extend(first.map(|it| Finding::Meaning(it.rows[0].placement)));
    found.extend(second.map(|it| Finding::Changes(vec![it.clone()])));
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

/// `leading` comes first, and the others of its table follow.
fn overall<'a>(leading: &Comparison<'a>, all: &[Comparison<'a>]) -> Option<Finding<'a>> {
    let named = named(all, leading);
    let slower = leading.rows.iter().filter(|row| row.doubts.contains(&Doubt::Slower));
    if 2 * slower.count() > leading.rows.len() {
        Some(Finding::Slower(leading.clone()))
    } else if named.is_empty() {
        leading
            .change_max()
            .filter(|it| *it <= CLOSE_WITHIN)
            .map(|it| Finding::Close(leading.clone(), it))
    } else {
        let unclear = unclear_beside(all, &named);
        Some(Finding::Overall(named, unclear))
    }
}

fn undecided<'a>(report: &'a Report, all: &[Comparison<'a>]) -> Finding<'a> {
    let rows = report.compared();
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
