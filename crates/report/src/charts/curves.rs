//! Charts with a line for each server: figures along each axis that varies, and percentiles.

use onecore_model::cell::{Cell, Placement};
use onecore_model::latency::quantile_us;
use onecore_model::plan::Metric;
use onecore_model::record::Sampling;
use onecore_model::stats::{Estimate, Verdict};
use onecore_model::units::show_size;
use onecore_model::workload::axes;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic};
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};
use crate::show;

/// Something to plot for a row.
struct Figure {
    id: &'static str,
    title: &'static str,
    unit: &'static str,
    of: fn(&Row) -> Option<Estimate>,
}

/// With the interval of its change against the baseline, if the row is judged by it.
fn figure(row: &Row, metric: Metric) -> Option<Estimate> {
    let value = row.figure(metric)?;
    let end = |change: Option<f64>| Some(value * (1.0 + change?) / (1.0 + row.change?));
    let interval = end(row.change_low).zip(end(row.change_high));
    Some(Estimate { value, interval: interval.filter(|_| metric == row.ratio_metric) })
}

/// In percent.
fn change(row: &Row) -> Option<Estimate> {
    let value = 100.0 * row.change.filter(|_| row.verdict != Verdict::ClientBound)?;
    let ends = row.change_low.zip(row.change_high);
    Some(Estimate { value, interval: ends.map(|(low, high)| (100.0 * low, 100.0 * high)) })
}

fn at_fixed_rate(row: &Row, figure: Option<f64>) -> Option<Estimate> {
    row.cell.rate.and(figure).map(|value| Estimate { value, interval: None })
}

const FIGURES: [Figure; 6] = [
    Figure { id: "ratio", title: "Change against the baseline", unit: "%", of: change },
    Figure {
        id: "throughput",
        title: "Throughput",
        unit: "round trips a second",
        of: |row| {
            figure(row, Metric::Throughput)
                .filter(|_| row.placement != Placement::Shared && !row.cell.is_paced())
        },
    },
    Figure {
        id: "cpu",
        title: "Server CPU per round trip",
        unit: "µs per round trip",
        of: |row| figure(row, Metric::ServerCpu),
    },
    Figure {
        id: "p50",
        title: "Median latency",
        unit: "p50, µs",
        of: |row| at_fixed_rate(row, row.figure(Metric::LatencyP50)),
    },
    Figure {
        id: "p99",
        title: "p99 latency",
        unit: "p99, µs",
        of: |row| at_fixed_rate(row, row.figure(Metric::LatencyP99)),
    },
    Figure {
        id: "p99.9",
        title: "p99.9 latency",
        unit: "p99.9, µs",
        of: |row| at_fixed_rate(row, row.speed.p99_9_us),
    },
];

/// The rows with figures, unless there are too many servers for lines.
fn drawable(report: &Report) -> impl Iterator<Item = &Row> {
    let few = report.servers().count() <= Style::DISTINCT;
    report.rows.iter().filter(move |row| few && !row.has_problem())
}

fn legend(report: &Report) -> Vec<(String, Style)> {
    let drawn = |server: &&str| drawable(report).any(|row| row.server == *server);
    report
        .servers()
        .filter(drawn)
        .map(|server| (server.into(), Style::of(report, server)))
        .collect()
}

pub fn along_axes(report: &Report) -> Vec<Chart> {
    let (mut charts, mut shown) = (Vec::new(), Vec::new());
    let has_batches = report.rows.iter().any(|row| !row.placement.is_end_to_end());
    for axis in &axes::ALL {
        let mut groups = group_by(drawable(report), |row| (axis.without)(row.cell));
        groups.sort_by_key(|rows| rows[0].placement.is_end_to_end());
        for figure in &FIGURES {
            // A server that waits for its client spends more on each message.
            let is_fair = |rows: &&Vec<&Row>| {
                figure.id != "cpu"
                    || !has_batches
                    || !rows[0].placement.is_end_to_end()
                    || rows[0].ratio_metric == Metric::ServerCpu
            };
            let (drawn, panels): (Vec<_>, Vec<_>) = groups
                .iter()
                .filter(is_fair)
                .filter_map(|rows| Some((rows, curve(report, rows, axis, figure)?)))
                .unzip();
            let mut caption = match figure.id {
                "ratio" | "throughput" | "cpu" => {
                    format!("Bars are 99% intervals of the change against {}.", report.baseline)
                }
                _ => "Timed from when each message was due. A control, which is a second copy of the baseline, shows the noise.".into(),
            };
            if drawn.iter().copied().flatten().any(|row| is_hollow(row)) {
                caption += " Hollow marks show the client's limit, not the server's.";
            }
            // The map covers connections and sizes, and one axis is enough for each other figure.
            let is_mapped = [axes::CONNECTIONS.key, axes::SIZE.key].contains(&axis.key);
            let topic = match figure.id {
                id if panels.is_empty() || shown.contains(&id) => Topic::Other,
                "ratio" if !is_mapped => Topic::Map,
                "cpu" => Topic::Cpu,
                "p50" | "p99" => Topic::Latency,
                _ => Topic::Other,
            };
            shown.extend((topic != Topic::Other).then_some(figure.id));
            let id = format!("{}-by-{}", figure.id, axis.key);
            let title =
                format!("{} by {}", figure.title, axis.title.split(',').next().unwrap_or_default());
            let chart = Chart::new(topic, &id, &title, &caption, panels);
            charts.push(Chart { legend: legend(report), ..chart });
        }
    }
    charts
}

fn is_hollow(row: &Row) -> bool {
    row.client_bound || row.verdict == Verdict::ClientBound
}

fn curve(report: &Report, rows: &[&Row], axis: &axes::Axis, figure: &Figure) -> Option<Panel> {
    let mut points: Vec<_> = rows
        .iter()
        .filter_map(|row| Some(((axis.value)(&row.cell), *row, (figure.of)(row)?)))
        .collect();
    points.sort_by_key(|(x, ..)| *x);
    let mut xs: Vec<_> = points.iter().map(|(x, ..)| *x).collect();
    xs.dedup();
    if xs.len() < axis.values_min {
        return None;
    }
    // One wild interval is cut off at the edge rather than flatten everything else.
    let reach = |it: &Estimate| {
        it.interval.map_or([it.value; 2], |(low, high)| {
            let most = if figure.id == "ratio" { 30.0 } else { 0.3 * it.value };
            [low.max(it.value - most), high.min(it.value + most)]
        })
    };
    let ys: Vec<_> = points.iter().flat_map(|(.., estimate)| reach(estimate)).collect();
    let first = rows[0];
    let (y, mut marks) = match figure.id {
        "ratio" => (
            Axis::changes(&format!("change in {}, %", first.spec().title), &ys),
            vec![Mark::Stroke((-0.5, 0.0), (xs.len() as f64, 0.0), Colour::INK)],
        ),
        _ => (Axis::amounts(figure.unit, &ys), Vec::new()),
    };
    let count = report.servers().count() as f64;
    for (index, server) in report.servers().enumerate() {
        let (style, mut line) = (Style::of(report, server), Vec::new());
        for (x, row, estimate) in points.iter().filter(|(_, row, _)| row.server == server) {
            let x = xs.partition_point(|it| it < x) as f64
                + 0.36 * ((index as f64 + 0.5) / count - 0.5);
            let hollow = is_hollow(row);
            marks.extend(
                estimate
                    .interval
                    .map(|(low, high)| Mark::Stroke((x, low), (x, high), style.colour)),
            );
            marks.push(Mark::Dot { at: (x, estimate.value), style, hollow, small: false });
            line.push((x, estimate.value));
        }
        marks.insert(0, Mark::Line(line, style.colour));
    }
    let held =
        Cell { rate: first.cell.rate.filter(|_| axis.key != "load"), ..(axis.without)(first.cell) };
    let grid = match (held.connections, held.size_bytes) {
        (0, 0) => "own requests".into(),
        (0, size) => show_size(size),
        (connections, 0) => format!("{connections} {}", show::connections(&first.cell)),
        (connections, size) => format!("{connections} x {}", show_size(size)),
    };
    Some(Panel {
        title: [vec![grid], held.traits()].concat().join(", ")
            + show::placement_suffix(first.placement),
        x: Axis::places(
            if axis.key == "connections" { show::connections(&first.cell) } else { axis.title },
            xs.into_iter().map(axis.label),
        ),
        y,
        marks,
    })
}

/// For cells that were run for their latency; in slices the tails mean little.
pub fn percentiles(report: &Report) -> Vec<Chart> {
    const QUANTILES: [(f64, &str); 6] =
        [(0.1, "10"), (0.5, "50"), (0.9, "90"), (0.99, "99"), (0.999, "99.9"), (0.9999, "99.99")];
    let separate = |row: &&Row| {
        report.run.schedule.iter().any(|it| {
            it.cell == row.cell && (it.sampling == Sampling::SeparateRuns || it.long_run_ns > 0)
        })
    };
    let wanted = drawable(report)
        .filter(|row| row.latency.is_some())
        .filter(|row| separate(row) || report.run.plan.metric.is_some());
    let panel = |rows: Vec<&Row>| {
        let (mut marks, mut ys) = (Vec::new(), Vec::new());
        for row in &rows {
            let style = Style::of(report, &row.server);
            let values = QUANTILES
                .iter()
                .map_while(|(quantile, _)| quantile_us(row.latency.as_ref()?, *quantile));
            let line: Vec<_> = values.enumerate().map(|(at, us)| (at as f64, us)).collect();
            ys.extend(line.iter().map(|(_, us)| us));
            marks.extend(line.iter().map(|&at| Mark::Dot {
                at,
                style,
                hollow: row.client_bound,
                small: false,
            }));
            marks.insert(0, Mark::Line(line, style.colour));
        }
        let x = Axis::places("percentile", QUANTILES.map(|(_, name)| name.into()));
        Panel { title: rows[0].cell.to_string(), x, y: Axis::amounts("latency, µs", &ys), marks }
    };
    vec![Chart {
        topic: Topic::Other,
        id: "percentiles".into(),
        title: "Latency by percentile".into(),
        caption: "From the merged histograms of all trials. A line ends where the samples run out. Hollow marks are client-bound.".into(),
        legend: legend(report),
        panels: group_by(wanted, |row| row.cell).into_iter().map(panel).collect(),
    }]
}
