//! The tables of ratios and verdicts, one of each for every placement and metric.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::stats::{CONFIDENCE, Verdict, geometric_mean};

use super::Section;
use super::columns::{CORES, CPU, Column, FROM_DEVICE, P50, P99, RATE, tabulate};
use crate::analysis::Report;
use crate::analysis::judge::Bound;
use crate::analysis::metrics::spec;
use crate::analysis::row::Row;
use crate::render::table::{Heading, Table};
use crate::show::{self, number};

/// The placement's name, with the metric added where it is not that placement's usual one.
pub fn group_id(row: &Row) -> String {
    match (row.placement, row.ratio_metric) {
        (Placement::Shared, _) | (_, Metric::Throughput) => row.placement.to_string(),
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
    let range: Column<'_> = ("range", |row| {
        let (low, high) =
            row.speed.round_trips_per_second_min.zip(row.speed.round_trips_per_second_max)?;
        Some(format!("{}-{}", show::compact(low), show::compact(high)))
    });
    let busy: Column<'_> = ("client\nbusy", |row| {
        row.speed
            .client_busy
            .map(|busy| show::percent(busy) + if row.client_bound { "!" } else { " " })
    });
    let client_cpu: Column<'_> =
        ("client\nµs/trip", |row| row.speed.client_cpu_us_per_round_trip.map(number));
    let bytes: Column<'_> = ("MiB/s", |row| row.speed.bytes_per_second.map(show::mebibytes));
    let bulky = rows.iter().any(|row| row.size_bytes >= 64 << 10);
    let (mut columns, caption) = match (first.placement, first.ratio_metric) {
        (Placement::Shared, _) => (
            vec![CPU, client_cpu, FROM_DEVICE],
            "Server and client take turns on one CPU. This is the server's cost at best-case batching, not a capacity, and says nothing on latency.",
        ),
        (Placement::Burst, _) => (
            vec![RATE, if bulky { bytes } else { range }, CPU],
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
            vec![RATE, if bulky { bytes } else { range }, CPU, busy],
            "Medians over the restarts. `!` marks a server that the client held back; its ratio, or one to it, is a bound (≥, ≤) or has no verdict.",
        ),
    };
    let ratio_heading = format!("{}\nratio", first.ratio_metric);
    let interval_heading = format!("{}\ninterval", show::percent(CONFIDENCE));
    columns.extend::<[Column<'_>; 3]>([
        (&ratio_heading, bounded),
        (&interval_heading, |row| row.ratio_low.zip(row.ratio_high).map(show::interval)),
        ("verdict", |row| Some(row.verdict.to_string())),
    ]);
    let caption = format!("{caption} Ratios are to {}, and above 1 is better.", report.baseline);
    Section::new(
        &group_id(first),
        &group_title(first),
        &caption.replace('`', ""),
        tabulate(rows.iter().copied(), &columns),
    )
}

fn bounded(row: &Row) -> Option<String> {
    let sign = match row.bound {
        Some(Bound::AtLeast) => "≥",
        Some(Bound::AtMost) => "≤",
        None => "",
    };
    Some(format!("{sign}{}", show::ratio(row.ratio?)))
}

/// A ratio with a mark for its verdict.
pub fn marked(row: &Row) -> String {
    let Some(ratio) = bounded(row).filter(|_| !row.has_problem()) else {
        return row.verdict.to_string();
    };
    match row.verdict {
        Verdict::Same => ratio + " =",
        Verdict::Unclear => ratio + " ?",
        Verdict::ClientBound => format!("({ratio})"),
        _ => ratio,
    }
}

pub const MARKS: &str = "A bare ratio is a confident difference, = is the same within 3%, ? is unclear, ≥ and ≤ mean that the client limited one side, and brackets mean client-bound.";

/// Cells down and servers across, or the other way round if the servers are more.
pub fn glance(report: &Report, rows: &[&Row]) -> Section {
    let (first, cells) = (rows[0], rows.chunk_by(|a, b| a.cell == b.cell));
    let spec = spec(first.ratio_metric);
    let name = |server: &str| {
        if server == report.baseline { format!("{server}, {}", spec.unit) } else { server.into() }
    };
    let value = |row: &&Row| {
        if row.verdict == Verdict::Baseline {
            spec.shown(row).unwrap_or("-".into())
        } else {
            marked(row)
        }
    };
    let mut grid: Vec<Vec<String>> = vec![
        [first.ratio_metric.to_string().to_owned()]
            .into_iter()
            .chain(report.servers().map(name))
            .collect(),
    ];
    grid.extend(cells.map(|cell| {
        [cell[0].cell.to_string()].into_iter().chain(cell.iter().map(value)).collect()
    }));
    if grid[0].len() > grid.len().max(8) {
        grid = (0..grid[0].len())
            .map(|at| grid.iter().map(|line| line[at].clone()).collect())
            .collect();
    }
    let headings = grid
        .remove(0)
        .into_iter()
        .enumerate()
        .map(|(at, text)| Heading { text, numeric: at > 0 })
        .collect();
    let caption = format!("Ratios to {}; above 1 is better. {MARKS}", report.baseline);
    let title = format!("At a glance: {}", group_title(first));
    Section::new(
        &format!("glance-{}", group_id(first)),
        &title,
        &caption,
        Table { headings, rows: grid },
    )
    .detail()
}

pub fn tally(report: &Report, rows: &[&Row]) -> Section {
    const VERDICTS: [Verdict; 5] =
        [Verdict::Better, Verdict::Worse, Verdict::Same, Verdict::Unclear, Verdict::ClientBound];
    let line = |name: &str, rows: Vec<&&Row>| {
        let ratios: Vec<_> =
            rows.iter().filter(|row| !row.has_problem()).filter_map(|row| row.ratio).collect();
        let mean = geometric_mean(&ratios).map_or("-".into(), |mean| format!("{mean:.3}"));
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
