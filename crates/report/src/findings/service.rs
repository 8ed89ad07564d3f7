//! Findings on a user's own service: what a change costs, what a proxy adds, and headroom.

use onecore_model::plan::{CONTROL, Metric};
use onecore_model::record::Server;
use onecore_model::stats::Verdict;

use super::Finding;
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

/// Needless system calls, each with a well-known remedy.
#[derive(Clone, Copy)]
pub enum Remedy {
    SeveralWrites,
    SwitchedDescriptors,
    Wakeups,
    EmptyReads,
    NoNodelay,
}

/// Whatever happens less often than this in a request is not worth a remedy.
const WORTH_A_REMEDY: f64 = 0.5;

/// Each server's rows that have figures.
fn measured(report: &Report) -> Vec<Vec<&Row>> {
    let has_figures = |row: &&Row| row.speed.cpu_us_per_round_trip.is_some() && !row.has_problem();
    group_by(report.rows.iter().filter(|row| row.server != CONTROL).filter(has_figures), |row| {
        row.server.clone()
    })
}

pub fn headline(report: &Report) -> Option<Finding<'_>> {
    let rows = Some(measured(report).concat())
        .filter(|it| report.run.plan.has_headroom() && !it.is_empty())?;
    let saving = |row: &Row| {
        row.service.io_uring_saving_high.or(row.service.io_uring_saving_max).unwrap_or(f64::MIN)
    };
    let most = rows.into_iter().max_by(|a, b| saving(a).total_cmp(&saving(b)));
    Some(Finding::HeadroomOverall(most.filter(|_| report.has_headroom_answer())))
}

pub fn all(report: &Report) -> Vec<Finding<'_>> {
    let (plan, servers, mut found) = (&report.run.plan, measured(report), Vec::new());
    if plan.has_headroom() {
        for rows in &servers {
            found.extend(rows.iter().filter_map(|row| match row.service.no_bound {
                Some(reason) => Some(Finding::NoHeadroom(row, reason)),
                None => row.service.io_uring_saving_max.map(|_| Finding::Headroom(row)),
            }));
            found.extend(report.run.server(&rows[0].server).map(calls).unwrap_or_default());
        }
        found.extend(report.has_headroom_answer().then_some(Finding::HeadroomAssumptions));
    }
    for mut rows in servers {
        if plan.upstream().is_some() {
            rows.retain(|row| !row.is_withheld());
            found.extend((!rows.is_empty()).then_some(Finding::ProxyCost(rows)));
        } else if plan.mix.is_some() && report.gate.is_none() {
            rows.retain(|row| {
                row.ratio_metric == Metric::ServerCpu
                    && matches!(row.verdict, Verdict::Better | Verdict::Worse)
            });
            found.extend((!rows.is_empty()).then_some(Finding::CpuDifference(rows)));
        }
    }
    let misses = report.rows.iter().filter_map(|row| row.miss_share);
    let ends = misses.clone().reduce(f64::min).zip(misses.reduce(f64::max));
    found.extend(ends.map(|it| Finding::Misses(it.into())));
    found
}

fn calls(server: &Server) -> Vec<Finding<'_>> {
    let trace = match &server.trace {
        Some(Ok(trace)) => trace,
        Some(Err(reason)) => return vec![Finding::NoCalls(&server.name, *reason)],
        None => return Vec::new(),
    };
    let counts = [
        (Remedy::SeveralWrites, trace.socket_writes.saturating_sub(trace.requests)),
        (Remedy::SwitchedDescriptors, trace.socket_changes),
        (Remedy::Wakeups, trace.wakeups),
        (Remedy::EmptyReads, trace.empty_reads),
        (Remedy::NoNodelay, if trace.sets_nodelay == Some(false) { trace.requests } else { 0 }),
    ];
    let worth = counts
        .into_iter()
        .map(|(remedy, count)| (remedy, trace.each(count)))
        .filter(|it| it.1 >= WORTH_A_REMEDY);
    [Finding::Calls(server, trace)]
        .into_iter()
        .chain(worth.map(|(it, each)| Finding::Remedy(&server.name, it, each)))
        .collect()
}
