//! What a server can carry within the latency objective, from its cells at fixed rates.

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::CONTROL;
use serde::Serialize;

use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

#[derive(Clone, Debug, Serialize)]
pub struct Capacity {
    pub server: String,
    pub workload: String,
    /// The highest offered rate that was carried with p99 under the objective.
    pub highest_rate_within_slo: Option<u64>,
    /// Nothing higher was tried that the client could offer, or a higher rate is in dispute, so
    /// the true figure may be higher.
    pub lower_bound: bool,
    pub p99_us: Option<f64>,
    /// At that rate. It is the CPU per message in microseconds, read another way.
    pub cores_per_million_per_second: Option<f64>,
    /// At some rate the baseline and its control fell on different sides of the objective, and
    /// nothing is claimed of that rate.
    pub control_disagrees: bool,
}

pub fn capacities(report: &Report) -> Vec<Capacity> {
    let slo_us = report.run.plan.slo_ns as f64 / 1e3;
    let unpaced = |row: &Row| Cell { rate: None, load_percent: None, ..row.cell };
    let paced =
        report.rows.iter().filter(|row| row.cell.is_paced() && row.placement != Placement::Shared);
    let within = |row: &&&Row| {
        row.speed.saturated == Some(false) && row.speed.p99_us.is_some_and(|p99| p99 <= slo_us)
    };
    let disputed = |row: &Row| {
        let side = |name: &str| {
            report.row(row.cell, name).filter(|it| !it.has_problem()).map(|it| within(&&it))
        };
        side(CONTROL).zip(side(&report.run.plan.baseline)).is_some_and(|(a, b)| a != b)
    };
    let capacity = |rows: Vec<&Row>| {
        let offered =
            rows.iter().filter(|row| !row.client_bound && !row.has_problem() && !disputed(row));
        let best = offered.clone().filter(within).max_by_key(|row| row.cell.rate);
        Capacity {
            server: rows[0].server.clone(),
            workload: unpaced(rows[0]).to_string(),
            highest_rate_within_slo: best.and_then(|row| row.cell.rate),
            lower_bound: best.is_some_and(|best| {
                let is_higher = |row: &&&Row| row.cell.rate > best.cell.rate;
                !offered.clone().any(|row| is_higher(&row))
                    || rows.iter().filter(is_higher).any(|row| disputed(row))
            }),
            control_disagrees: rows.iter().any(|row| disputed(row)),
            p99_us: best.and_then(|row| row.speed.p99_us),
            cores_per_million_per_second: best.and_then(|row| row.speed.cpu_us_per_round_trip),
        }
    };
    group_by(paced, |row| (unpaced(row), row.server.clone())).into_iter().map(capacity).collect()
}
