//! Findings on a user's own service: what a change costs, what a proxy adds, and headroom.

use onecore_model::plan::{CONTROL, Metric};
use onecore_model::stats::Verdict;
use onecore_model::workload::floor;

use super::Finding;
use crate::analysis::doubt::Doubt;
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

/// Why nothing can be said of what io_uring could save.
pub enum NoBound {
    Doubted(Doubt),
    NoFloor,
    TooFewRestarts,
}

/// Each server's rows that have figures.
fn measured(report: &Report) -> Vec<Vec<&Row>> {
    let has_figures = |row: &&Row| row.speed.cpu_us_per_round_trip.is_some() && !row.has_problem();
    group_by(report.rows.iter().filter(|row| row.server != CONTROL).filter(has_figures), |row| {
        row.server.clone()
    })
}

fn most_to_save<'a>(rows: &[&'a Row]) -> Option<(&'a Row, f64)> {
    let bounded = rows.iter().filter_map(|row| Some((*row, row.service.io_uring_saving_max?)));
    bounded.max_by(|a, b| a.1.total_cmp(&b.1))
}

pub fn headline(report: &Report) -> Option<Finding<'_>> {
    let servers =
        Some(measured(report)).filter(|it| report.run.plan.has_headroom() && !it.is_empty())?;
    let most = servers.iter().try_fold(0.0, |most, rows| Some(most_to_save(rows)?.1.max(most)));
    Some(Finding::HeadroomOverall(
        servers.iter().map(|rows| rows[0].server.as_str()).collect(),
        most,
    ))
}

pub fn all(report: &Report) -> Vec<Finding<'_>> {
    let (plan, servers, mut found) = (&report.run.plan, measured(report), Vec::new());
    if plan.has_headroom() {
        found.extend(servers.iter().map(|rows| headroom(report, rows)));
        found.extend(most_to_save(&servers.concat()).map(|_| Finding::HeadroomAssumptions));
    }
    for mut rows in servers {
        if plan.upstream().is_some() {
            rows.retain(|row| !row.is_withheld());
            found.extend((!rows.is_empty()).then_some(Finding::ProxyCost(rows)));
        } else if plan.mix.is_some() {
            rows.retain(|row| {
                row.ratio_metric == Metric::ServerCpu
                    && matches!(row.verdict, Verdict::Better | Verdict::Worse)
            });
            found.extend((!rows.is_empty()).then_some(Finding::CpuDifference(rows)));
        }
    }
    found
}

fn headroom<'a>(report: &Report, rows: &[&'a Row]) -> Finding<'a> {
    if let Some((row, _)) = most_to_save(rows) {
        return Finding::Headroom(
            row,
            rows.iter().filter(|it| it.service.io_uring_saving_max.is_some()).count(),
        );
    }
    let reason =
        match rows.iter().filter(|row| floor::applies(&row.cell)).find_map(|row| row.withheld_by())
        {
            Some(doubt) => NoBound::Doubted(doubt),
            None if report.references.iter().any(Row::has_problem) => NoBound::NoFloor,
            None => NoBound::TooFewRestarts,
        };
    Finding::NoHeadroom(&rows[0].server, reason)
}
