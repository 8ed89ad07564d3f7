//! Tables with a line for each row, and the columns that several of them share.

use onecore_model::plan::Metric;
use onecore_model::units::grouped;

use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::render::table::{Heading, Table};
use crate::show::{self, number};

pub type Column<'a> = (&'a str, fn(&Row) -> Option<String>);

/// A row of the table for each of `rows`. A column that has no figure at all is left out.
pub fn tabulate<'a>(rows: impl IntoIterator<Item = &'a Row>, columns: &[Column<'_>]) -> Table {
    let rows: Vec<_> = rows.into_iter().collect();
    let mixed = rows.iter().any(|row| row.placement != rows[0].placement);
    let columns: Vec<_> =
        columns.iter().filter(|(_, value)| rows.iter().any(|row| value(row).is_some())).collect();
    let heading = |(text, _): &&Column<'_>| {
        if text.ends_with("verdict") { Heading::text(text) } else { Heading::number(text) }
    };
    let line = |row: &&Row| {
        let cell =
            if mixed { format!("{}, {}", row.cell, row.placement) } else { row.cell.to_string() };
        let values = columns.iter().map(|(_, value)| value(row).unwrap_or("-".into()));
        [cell, row.server.clone()].into_iter().chain(values).collect()
    };
    Table {
        headings: ["workload", "server"]
            .map(Heading::text)
            .into_iter()
            .chain(columns.iter().map(heading))
            .collect(),
        rows: rows.iter().map(line).collect(),
    }
}

pub fn measured(report: &Report, wanted: impl Fn(&Row) -> bool) -> impl Iterator<Item = &Row> {
    report.rows.iter().filter(move |row| row.speed.round_trips_per_second.is_some() && wanted(row))
}

pub const RATE: Column<'_> =
    ("round\ntrips/s", |row| row.figure(Metric::Throughput).map(|it| grouped(it.round() as u64)));
pub const CPU: Column<'_> = ("CPU µs\n/trip", |row| row.cpu_us().map(number));
pub const P50: Column<'_> = ("p50\nµs", |row| row.figure(Metric::LatencyP50).map(number));
pub const P99: Column<'_> = ("p99\nµs", |row| row.figure(Metric::LatencyP99).map(number));
pub const P99_9: Column<'_> = ("p99.9\nµs", |row| row.speed.p99_9_us.map(number));
pub const CORES: Column<'_> = ("server\ncores", |row| row.speed.server_cores.map(show::ratio));
pub const FROM_DEVICE: Column<'_> =
    ("from\ndevice", |row| row.causes.from_device.map(show::percent));
pub const MEMORY: Column<'_> = ("peak\nMiB", |row| row.figure(Metric::Memory).map(show::mebibytes));
