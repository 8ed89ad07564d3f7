//! The cells that answer a run's question: each workload once, in its most telling placement.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;

use super::row::Row;
use super::{Report, group_by};

/// A capacity is raised to a rate that was served, if that is higher by more than this factor, and was
/// higher in every restart.
const SERVED_ABOVE_MAX: f64 = 1.03;

/// Lower is better. A cell in which the server was the limit needs no correction at all, so it
/// outranks bursts.
fn rank(cell: &[&Row]) -> u8 {
    let is_limited = cell.iter().any(|row| row.client_bound);
    match cell[0].placement {
        _ if cell.iter().all(|row| row.paired_value.is_none()) => 5,
        Placement::Padded => 0,
        Placement::Split | Placement::SplitWide if !is_limited => 1,
        Placement::Burst => 2,
        Placement::Shared | Placement::Alone => 3,
        Placement::Split | Placement::SplitWide => 4,
    }
}

/// Each metric's rows, with the best cell of each workload.
fn tables(rows: &[Row]) -> Vec<Vec<&Row>> {
    let best = |rows| group_by(rows, |row| row.cell).into_iter().min_by_key(|cell| rank(cell));
    // A wider client is there to be compared with the usual one.
    let workload = |row: &Row| (row.cell.workload(), row.placement == Placement::SplitWide);
    let table = |rows| group_by(rows, workload).into_iter().filter_map(best).flatten().collect();
    group_by(rows, |row| row.ratio_metric).into_iter().map(table).collect()
}

impl Report {
    /// A table for each metric. The first is the summary's: one that has verdicts, and for a proxy
    /// that of CPU.
    pub(crate) fn answers(&self) -> Vec<Vec<&Row>> {
        let mut tables = tables(&self.rows);
        tables.sort_by_key(|rows| {
            let compared = rows.iter().filter(|row| self.is_contender(row) && !row.has_problem());
            let verdicts = compared.clone().filter(|row| row.has_verdict()).count();
            let is_cpu = rows[0].ratio_metric == Metric::ServerCpu;
            let undecided = (2 * verdicts < compared.count()).then_some(verdicts == 0);
            let is_padded = rows[0].placement == Placement::Padded;
            (!is_padded, undecided, is_cpu != self.run.plan.upstream().is_some())
        });
        tables
    }

    pub(crate) fn answer(&self) -> Vec<&Row> {
        self.answers().into_iter().next().unwrap_or_default()
    }
}

/// No core can do less than it was seen to do. The host may have been faster then, so the whole cell
/// is raised, and its ratios stay.
pub fn raise_capacities(rows: &mut [Row]) {
    let excess = |row: &Row| {
        let is_twin = |it: &&Row| it.cell == row.cell.workload() && it.server == row.server;
        let served =
            rows.iter().find(is_twin).filter(|it| it.ratio_metric == Metric::Throughput)?;
        let is_capacity = row.placement.is_capacity() && row.ratio_metric == Metric::Throughput;
        let capacity = row.paired_value.filter(|_| is_capacity)?;
        (served.speed.round_trips_per_second_min? > capacity)
            .then_some(served.paired_value? / capacity)
    };
    let cells = rows.chunk_by(|a, b| a.cell == b.cell);
    let factors = Vec::from_iter(cells.map(|it| it.iter().filter_map(excess).fold(1.0, f64::max)));
    for (cell, factor) in rows.chunk_by_mut(|a, b| a.cell == b.cell).zip(factors) {
        for row in cell.iter_mut().filter(|_| factor > SERVED_ABOVE_MAX) {
            row.paired_value = row.paired_value.map(|rate| rate * factor);
            row.paired_cpu_us = row.paired_cpu_us.map(|us| us / factor);
        }
    }
}
