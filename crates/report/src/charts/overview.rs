//! The chart on the first screen: a bar for each server, in one cell.

use onecore_model::plan::{CONTROL, Metric};
use onecore_model::stats::Verdict;
use onecore_model::units::{grouped, show_size};

use super::{Axis, Chart, Colour, Mark, Panel, Topic, draw, servers};
use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::render::summary;
use crate::show;

/// More would not fit the first screen of a phone.
const BARS_MAX: usize = 7;

fn is_lower_bound(row: &Row) -> bool {
    row.client_bound && row.ratio_metric == Metric::Throughput
}

fn is_doubtful(row: &Row) -> bool {
    row.client_bound || row.is_withheld()
}

fn label(row: &Row) -> String {
    let shown = row.shown().filter(|_| !row.has_problem());
    let Some(shown) = shown else { return summary::mark(row) };
    let shown = if is_lower_bound(row) { format!("≥ {shown}") } else { shown };
    match row.verdict {
        Verdict::Baseline => shown,
        _ => format!("{shown} {}", summary::mark(row)),
    }
}

pub fn chart(report: &Report) -> Vec<Chart> {
    let cell = report.typical_cell();
    let Some(first) = cell.first() else { return Vec::new() };
    let spec = first.spec();
    let mut rows: Vec<_> = cell.iter().filter(|row| row.server != CONTROL).collect();
    let count = rows.len();
    if count > BARS_MAX {
        let distance =
            |row: &Row| row.ratio.filter(|_| row.has_verdict()).map_or(0.0, |it| it.ln().abs());
        rows.sort_by(|a, b| distance(b).total_cmp(&distance(a)));
        rows.sort_by_key(|row| row.verdict != Verdict::Baseline);
        rows.truncate(BARS_MAX);
    }
    let bars: Vec<_> = rows
        .iter()
        .map(|row| (row.paired_value.filter(|_| !row.has_problem()).unwrap_or(0.0), label(row)))
        .collect();

    let mut marks = Vec::new();
    for ((y, row), (end, label)) in (0..).map(f64::from).zip(&rows).zip(&bars) {
        let colour = match row.verdict {
            Verdict::Better => Colour::BETTER,
            Verdict::Worse => Colour::WORSE,
            _ => Colour::KERNEL,
        };
        marks.push(Mark::bar(y, (0.0, *end), colour, if is_doubtful(row) { 0.45 } else { 0.95 }));
        marks.extend(is_lower_bound(row).then_some(Mark::Arrow((*end, y), colour)));
        marks.push(Mark::Caption((*end, y), label.clone()));
    }
    let y = servers(&rows);
    let reach = draw::reach(&y, bars.iter().map(|(end, label)| (*end, label.as_str())));
    let better = if spec.higher_is_better { "more is better" } else { "less is better" };
    let panel = Panel { title: workload(first), x: Axis::from_zero(better, reach), y, marks };

    let has = |test: fn(&Row) -> bool| rows.iter().any(|row| test(row));
    let hidden = format!("Of {count} servers, these differ most.");
    let caption = show::used([
        (
            has(|it| matches!(it.verdict, Verdict::Better | Verdict::Worse)),
            "Blue is better and orange worse.",
        ),
        (has(is_lower_bound), "An arrow is a lower bound: the client could go no faster."),
        (has(|it| is_doubtful(it) && !is_lower_bound(it)), "A pale bar is in doubt."),
        (count > BARS_MAX, &hidden),
    ]);
    let caption = [caption, summary::marks(rows.iter().copied())].concat().join(" ");
    vec![Chart::new(Topic::Overview, "overview", spec.heading, &caption, vec![panel])]
}

/// In full words, since it is the first that a reader meets.
fn workload(row: &Row) -> String {
    let connections = match row.connections {
        1 => show::connections(&row.cell).replacen('s', "", 1),
        _ => show::connections(&row.cell).into(),
    };
    let mut parts = vec![format!("{} {connections}", grouped(row.connections))];
    parts.extend((row.size_bytes > 0).then(|| show_size(row.size_bytes)));
    parts.extend(row.cell.traits());
    parts.join(", ") + show::placement_suffix(row.placement)
}
