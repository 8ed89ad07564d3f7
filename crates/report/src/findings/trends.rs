//! How the verdicts change along an axis, and why.

use std::collections::HashSet;

use onecore_model::cell::{Cell, ClientWait};
use onecore_model::plan::{CONTROL, Metric};
use onecore_model::stats::Verdict;
use onecore_model::workload::axes::{self, Axis};

use super::Finding;
use crate::analysis::capacity::{Capacity, capacities};
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

pub fn all(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    client_sleep(report).chain(work(report)).chain(sizes(report)).chain(highest_rates(report))
}

/// Each contender's rows along one axis with the others held, in rising order.
fn along(report: &Report, Axis { value, without, .. }: Axis) -> Vec<Vec<&Row>> {
    let told = |row: &&Row| {
        row.server != CONTROL && row.ratio_low.is_some() && row.verdict != Verdict::ClientBound
    };
    let mut series = group_by(report.answers().concat().into_iter().filter(told), |row| {
        (without(row.cell), row.server.clone())
    });
    series.iter_mut().for_each(|rows| rows.sort_by_key(|row| value(&row.cell)));
    series.retain(|rows| rows.len() > 2);
    series
}

/// At what cost per message a lead vanishes.
fn work(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    let leading =
        along(report, axes::WORK).into_iter().filter(|rows| rows[0].verdict == Verdict::Better);
    leading.filter_map(|rows| {
        let at = rows.iter().rposition(|row| row.verdict == Verdict::Better)?;
        Some(Finding::LeadWithWork { last: rows[at], next: rows.get(at + 1).copied() })
    })
}

/// Where the winner changes as messages grow.
fn sizes(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    along(report, axes::SIZE).into_iter().filter_map(|mut rows| {
        rows.retain(|row| row.verdict != Verdict::Unclear);
        let stretches: Vec<_> =
            rows.chunk_by(|a, b| a.verdict == b.verdict).map(Vec::from).collect();
        (stretches.len() > 1).then_some(Finding::SizeMatters(stretches))
    })
}

/// For each contender that leads under a client that sleeps, the cell in which that matters most.
/// Exact figures come before bounds.
pub fn client_sleep(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    let polling = |asleep: &Row| {
        let cell = Cell { client_wait: Some(ClientWait::Poll), ..asleep.cell };
        let has_shrunk = |it: &Row| {
            let is_rate = it.verdict == Verdict::Unclear && it.ratio_metric == Metric::Throughput;
            is_rate && it.ratio_high.zip(asleep.ratio_low).is_some_and(|(high, low)| high < low)
        };
        report.row(cell, &asleep.server).filter(|it| it.has_verdict() || has_shrunk(it))
    };
    let leading = report.rows.iter().filter(|row| {
        row.cell.client_wait == Some(ClientWait::Sleep)
            && row.verdict == Verdict::Better
            && row.server != CONTROL
    });
    let mut pairs: Vec<_> = leading.filter_map(|row| Some((row, polling(row)?))).collect();
    let gain = |(asleep, polling): &(&Row, &Row)| {
        asleep.ratio.unwrap_or(1.0) / polling.ratio.unwrap_or(1.0)
    };
    pairs.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
    pairs.sort_by_key(|(asleep, polling)| asleep.bound.or(polling.bound).is_some());
    let mut seen = HashSet::new();
    pairs.retain(|(row, _)| seen.insert(&row.server));
    pairs.into_iter().map(|(asleep, polling)| Finding::ClientSleep { asleep, polling })
}

fn highest_rates(report: &Report) -> Vec<Finding<'_>> {
    let mut all: Vec<Capacity> = capacities(report);
    // The rates of these are not meant to find the highest.
    all.retain(|it| {
        it.server != CONTROL && !report.run.plan.has_headroom() && report.gate.is_none()
    });
    all.chunk_by(|a, b| a.workload == b.workload)
        .map(|it| Finding::HighestRates(it.to_vec()))
        .collect()
}
