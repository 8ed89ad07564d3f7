//! The tables of ratios and verdicts, one of each for every placement and metric.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::stats::{CONFIDENCE, Verdict, geometric_mean};

use super::Section;
use super::columns::{CORES, CPU, Column, FROM_DEVICE, MEMORY, P50, P99, RATE, tabulate};
use crate::analysis::Report;

use crate::analysis::metrics::spec;
use crate::analysis::row::Row;
use crate::render::summary;
use crate::render::table::{Heading, Table};
use crate::show::{self, number};

/// The placement's name, with the metric added where it is not that placement's usual one.
pub fn group_id(row: &Row) -> String {
    match (row.placement, row.ratio_metric) {
        (Placement::Shared, Metric::ServerCpu) | (_, Metric::Throughput) => {
            row.placement.to_string()
        }
        (placement, metric) => format!("{}-{}", placement, metric),
    }
}

pub fn group_title(row: &Row) -> String {
    let title = format!(
        "{} {} ({})",
        spec(row.ratio_metric).title,
        show::placement(row.placement),
        row.placement
    );
    show::capitalised(&title)
}

pub fn results(report: &Report, rows: &[&Row]) -> Section {
    let first = rows[0];
    let padding: Column<'_> = ("padding\nµs", |row| row.padding_us.map(|us| us.to_string()));
    let busy: Column<'_> = ("client\nbusy", |row| {
        row.speed
            .client_busy
            .map(|busy| show::percent(busy) + if row.client_bound { "!" } else { " " })
    });
    let client_cpu: Column<'_> =
        ("client\nµs/trip", |row| row.speed.client_cpu_us_per_round_trip.map(number));
    let bytes: Column<'_> = ("MiB/s", |row| {
        let rate = row.figure(Metric::Throughput).filter(|_| row.size_bytes >= 64 << 10)?;
        Some(show::mebibytes(rate * row.size_bytes as f64))
    });
    let (mut columns, caption) = match (first.placement, first.ratio_metric) {
        (_, Metric::Memory) => {
            (vec![MEMORY], "The most that the server's processes held in any trial.")
        }
        (Placement::Shared, _) => (
            vec![CPU, client_cpu, FROM_DEVICE],
            "Server and client take turns on one CPU. This is the server's cost at best-case batching, not a capacity, and says nothing on latency.",
        ),
        (Placement::Padded, _) => (
            vec![RATE, bytes, CPU, padding, busy],
            "Each server burnt the padding on each message, so that it was the limit and the client was not. That time is taken off. This says nothing on latency.",
        ),
        (Placement::Burst, _) => (
            vec![RATE, bytes, CPU],
            "The server is held while a request is queued on every connection, and timed until the last reply. This says nothing on latency.",
        ),
        (Placement::Alone, _) => (
            vec![("reads/s", RATE.1), CPU, P99, FROM_DEVICE],
            "A workload is reads in flight x their size.",
        ),
        (_, Metric::LatencyP50 | Metric::LatencyP99) => {
            (vec![P50, P99, CORES], "Latency beside the cores that the server burns.")
        }
        _ => (
            vec![RATE, bytes, CPU, busy],
            "The rates as served. `!` marks a server that the client held back, so its rate is the client's limit and not its own.",
        ),
    };
    let change_heading = format!("{}\nchange", first.ratio_metric);
    let interval_heading = format!("{}\ninterval", show::percent(CONFIDENCE));
    columns.extend::<[Column<'_>; 3]>([
        (&change_heading, |row| {
            let star = if row.bound.is_some() { "*" } else { "" };
            Some(show::change(meaningful(row)?.change?) + star)
        }),
        (&interval_heading, |row| {
            Some(show::span([meaningful(row)?.change_low?, row.change_high?].map(show::change)))
        }),
        ("verdict", |row| Some(row.verdict.to_string())),
    ]);
    let caption = format!("{caption} Changes are against {}.", report.baseline);
    Section::new(
        &group_id(first),
        &group_title(first),
        &caption.replace('`', ""),
        tabulate(rows.iter().copied(), &columns),
    )
}

fn meaningful(row: &Row) -> Option<&Row> {
    Some(row).filter(|row| !matches!(row.verdict, Verdict::Baseline | Verdict::ClientBound))
}

/// The summary's table, with the control.
pub fn glance(report: &Report, rows: &[&Row]) -> Section {
    let (id, title) = (group_id(rows[0]), summary::title(rows));
    let caption = summary::legend(report, rows).unwrap_or_default();
    Section::new(&format!("glance-{id}"), &title, &caption, summary::grid(report, rows, true))
        .detail()
}

pub fn tally(report: &Report, rows: &[&Row]) -> Section {
    const VERDICTS: [Verdict; 5] =
        [Verdict::Better, Verdict::Worse, Verdict::Same, Verdict::Unclear, Verdict::ClientBound];
    let line = |name: &str, rows: Vec<&&Row>| {
        let ratios: Vec<_> = rows
            .iter()
            .filter(|row| !row.has_problem())
            .filter_map(|row| Some(1.0 + meaningful(row)?.change?))
            .collect();
        let mean = geometric_mean(&ratios)
            .map_or("-".into(), |mean| format!("{:+.1}%", 100.0 * (mean - 1.0)));
        let counts = VERDICTS
            .map(|verdict| rows.iter().filter(|row| row.verdict == verdict).count().to_string());
        let (aside, trials) =
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.trials_set_aside, sum.1 + row.trials));
        [name.into(), mean]
            .into_iter()
            .chain(counts)
            .chain([format!("{aside} of {trials}")])
            .collect()
    };
    let of = |server: &str| line(server, rows.iter().filter(|row| row.server == server).collect());
    let mut lines: Vec<Vec<String>> =
        report.servers().filter(|it| *it != report.baseline).map(of).collect();
    let contenders: Vec<_> = report.contenders().collect();
    if contenders.len() > 1 {
        lines.push(line(
            "all but the control",
            rows.iter().filter(|row| contenders.contains(&row.server.as_str())).collect(),
        ));
    }
    let mean = format!("{}\ngeometric mean", rows[0].ratio_metric);
    let numbers = [mean]
        .into_iter()
        .chain(VERDICTS.map(|it| it.to_string()))
        .chain(["trials\nset aside".into()]);
    let table = Table {
        headings: [Heading::text("server")]
            .into_iter()
            .chain(numbers.map(|it| Heading::number(&it)))
            .collect(),
        rows: lines,
    };
    let title = format!("Verdicts counted: {}", group_title(rows[0]));
    Section::new(
        &format!("tally-{}", group_id(rows[0])),
        &title,
        "How many cells got each verdict.",
        table,
    )
    .detail()
}
