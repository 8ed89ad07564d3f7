//! Charts with a row for each server, which stay readable however many there are.

use onecore_model::cell::Placement;
use onecore_model::record::Slice;
use onecore_model::stats::Verdict;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic, cell_title, servers};
use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::show;

/// Each server's gain or loss, where the servers are too many or the cells too few for lines.
pub fn ratios(report: &Report) -> Vec<Chart> {
    let wanted = report.servers().count() > Style::DISTINCT
        || report.groups().iter().all(|rows| rows.len() <= 2 * report.servers().count());
    let panel = |cell: &[Row]| {
        let rows: Vec<_> = cell
            .iter()
            .filter(|row| {
                let is_meaningless =
                    matches!(row.verdict, Verdict::Baseline | Verdict::ClientBound);
                row.ratio.is_some() && !is_meaningless && !row.has_problem()
            })
            .collect();
        let mut marks = Vec::from_iter(
            rows.first().map(|_| Mark::Stroke((0.0, -0.5), (0.0, rows.len() as f64), Colour::INK)),
        );
        let mut xs = Vec::new();
        for (y, row) in (0..).map(f64::from).zip(&rows) {
            let (style, change) =
                (Style::of(report, &row.server), 100.0 * row.change.unwrap_or(0.0));
            let [low, high] =
                [row.change_low, row.change_high].map(|it| it.map_or(change, |it| 100.0 * it));
            xs.extend([low.max(change - 30.0), high.min(change + 30.0)]);
            marks.push(Mark::Line(vec![(low, y), (high, y)], style.colour));
            let hollow = !matches!(row.verdict, Verdict::Better | Verdict::Worse);
            marks.push(Mark::Dot { at: (change, y), style, hollow, small: false });
        }
        let x = Axis::changes(&format!("change in {}, %", cell[0].spec().title), &xs);
        Panel { title: cell_title(&cell[0]), x, y: servers(&rows), marks }
    };
    let caption = "Bars are 99% intervals. Only filled marks are confident differences. A control is a second copy of the baseline.";
    let title = format!("Gain or loss against {}", report.baseline);
    let panels = report.cells().filter(|_| wanted).map(panel).collect();
    let topic = if report.contenders().next().is_some() { Topic::Map } else { Topic::Other };
    vec![Chart::new(topic, "gains", &title, caption, panels)]
}

pub fn trials(report: &Report) -> Vec<Chart> {
    let panel = |cell: &[Row]| {
        let rows: Vec<_> = cell.iter().filter(|row| !row.dots.is_empty()).collect();
        let (unit, figure): (_, fn(&Slice) -> f64) =
            match cell[0].placement == Placement::Shared || cell[0].cell.is_paced() {
                true => ("server CPU, µs per round trip", Slice::server_cpu_us),
                false => ("round trips a second", Slice::per_second),
            };
        let (mut marks, mut xs) = (Vec::new(), Vec::new());
        for (y, row) in (0..).map(f64::from).zip(&rows) {
            let style = Style::of(report, &row.server);
            for (at, (total, counts)) in
                row.dots.iter().enumerate().filter(|(_, it)| figure(&it.0).is_finite())
            {
                let spread = 0.6 * ((at as f64 + 0.5) / row.dots.len() as f64 - 0.5);
                marks.push(Mark::Dot {
                    at: (figure(total), y + spread),
                    style,
                    hollow: !counts,
                    small: true,
                });
                xs.push(figure(total));
            }
        }
        Panel { title: cell_title(&cell[0]), x: Axis::amounts(unit, &xs), y: servers(&rows), marks }
    };
    let caption = "One mark for each restart of a server, earliest at the top of its row. Two clusters mean that the host changed speed. Hollow marks were set aside.";
    // One chart for each 16 cells, so that no trial goes unseen.
    let cells: Vec<_> = report.cells().collect();
    let part = |(at, cells): (usize, &[&[Row]])| {
        let (id, title) = if at == 0 {
            ("trials".into(), "Every trial")
        } else {
            (format!("trials-{}", at + 1), "Every trial, continued")
        };
        Chart::new(
            Topic::Trials,
            &id,
            title,
            caption,
            cells.iter().map(|cell| panel(cell)).collect(),
        )
    };
    cells.chunks(super::PANELS_MAX).enumerate().map(part).collect()
}

fn bars(
    report: &Report,
    cell: &[Row],
    title: String,
    unit: &str,
    figure: fn(&Row) -> Option<f64>,
) -> Panel {
    let (rows, values): (Vec<_>, Vec<_>) =
        cell.iter().filter_map(|row| Some((row, figure(row)?))).unzip();
    let x = Axis::linear(unit, 0.0, 1.25 * values.iter().copied().fold(0.0, f64::max));
    let mut marks = Vec::new();
    for ((y, row), &value) in (0..).map(f64::from).zip(&rows).zip(&values) {
        let colour = Style::of(report, &row.server).colour;
        marks.push(Mark::bar(y, (0.0, value), colour, 0.9));
        marks.push(Mark::Caption((value, y), show::number(value)));
    }
    Panel { title, x, y: servers(&rows), marks }
}

pub fn causes(report: &Report) -> Vec<Chart> {
    let cell = report.typical_cell();
    let Some(first) = cell.first() else { return Vec::new() };
    let panel = |title: &str, unit, figure| bars(report, cell, title.into(), unit, figure);
    let panels = vec![
        panel("System calls", "calls per round trip", |row| row.causes.syscalls_per_round_trip),
        panel("Context switches", "switches per round trip", |row| {
            row.causes.context_switches_per_round_trip
        }),
        panel("Batch size", "messages per wake-up", |row| row.causes.messages_per_wakeup),
        panel("Server CPU", "µs per round trip", Row::cpu_us),
    ];
    let caption = format!(
        "At {} {}. Only built-in servers count their calls and wake-ups.",
        first.cell,
        show::placement(first.placement)
    );
    vec![Chart::new(Topic::Causes, "why", "Why it came out so", &caption, panels)]
}

/// For the largest crowd that was measured.
pub fn memory(report: &Report) -> Vec<Chart> {
    let measured =
        |cell: &&[Row]| cell.iter().any(|row| row.causes.user_bytes_per_connection.is_some());
    let largest =
        report.cells().filter(measured).max_by_key(|cell| cell[0].cell.open_connections());
    let Some(cell) = largest.filter(|cell| cell[0].cell.open_connections() >= 2000) else {
        return Vec::new();
    };
    let panel =
        |title: &str, figure| bars(report, cell, title.into(), "bytes per connection", figure);
    let panels = vec![
        panel("In the server", |row| row.causes.user_bytes_per_connection),
        panel("In the kernel", |row| row.causes.kernel_bytes_per_connection),
    ];
    let caption = format!("At {}. On loopback the kernel's share covers both ends.", cell[0].cell);
    vec![Chart::new(Topic::Memory, "memory", "Memory per connection", &caption, panels)]
}
