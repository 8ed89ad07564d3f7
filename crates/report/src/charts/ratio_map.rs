//! The map of connections by size, coloured by the change against the baseline. Only a confident verdict earns a colour.

use onecore_model::cell::Cell;
use onecore_model::stats::Verdict;
use onecore_model::units::{grouped, show_size};

use super::{Axis, Chart, Colour, Mark, Panel, Point, Topic};
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};
use crate::render::summary;

pub fn charts(report: &Report) -> Vec<Chart> {
    let contenders: Vec<_> = report.contenders().collect();
    let chart = |rows: Vec<&Row>| {
        let (first, title) = (rows[0], summary::title(&rows).replace(" in µs", ""));
        let rows: Vec<_> =
            rows.into_iter().filter(|row| contenders.contains(&row.server.as_str())).collect();
        let is_telling = 3 * rows.iter().filter(|row| row.has_verdict()).count() >= rows.len();
        let caption = format!(
            "The change against {}, at 99% confidence: blue is better and orange worse. {}",
            report.baseline,
            summary::marks(rows.iter().copied()).join(" ")
        );
        let maps = group_by(rows, |row| {
            (row.server.clone(), Cell { connections: 0, size_bytes: 0, ..row.cell })
        });
        Chart::new(
            if is_telling { Topic::Map } else { Topic::Other },
            &format!("map-{}-{}", first.placement, first.ratio_metric),
            &title,
            caption.trim_end(),
            maps.iter().filter(|rows| rows.len() > 1).map(|rows| map(rows)).collect(),
        )
    };
    report.groups().into_iter().filter(|_| contenders.len() <= 8).map(chart).collect()
}

/// A row's change, on the colour of its verdict.
pub fn tile(row: &Row, (x, y): Point) -> impl Iterator<Item = Mark> {
    let (from, to) = ((x - 0.48, y - 0.45), (x + 0.48, y + 0.45));
    let depth = 0.15 + 0.55 * (row.ratio.unwrap_or(1.0).ln().abs() / 2f64.ln()).min(1.0);
    let area = |colour, opacity| Some(Mark::Area { from, to, colour, opacity });
    let ground = match row.verdict {
        Verdict::Better => area(Colour::BETTER, depth),
        Verdict::Worse => area(Colour::WORSE, depth),
        Verdict::Same => area(Colour::INK, 0.12),
        Verdict::ClientBound => Some(Mark::Hatch(from, to)),
        _ => None,
    };
    let label = if row.verdict == Verdict::Unsupported { "n/a".into() } else { summary::mark(row) };
    ground.into_iter().chain([Mark::Label((x, y), label)])
}

fn map(rows: &[&Row]) -> Panel {
    let values = |of: fn(&Row) -> u64| -> Vec<u64> {
        rows.iter()
            .map(|row| of(row))
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    let (connections, sizes) = (values(|row| row.connections), values(|row| row.size_bytes));
    let place = |values: &[u64], value| values.partition_point(|it| *it < value) as f64;
    let mut marks = Vec::new();
    for row in rows {
        let (x, y) = (place(&connections, row.connections), place(&sizes, row.size_bytes));
        marks.extend(tile(row, (x, y)));
    }
    Panel {
        title: [vec![rows[0].server.clone()], rows[0].cell.traits()].concat().join(", "),
        x: Axis::places(
            crate::show::connections(&rows[0].cell),
            connections.into_iter().map(grouped),
        ),
        y: Axis::rows(
            "size",
            sizes.into_iter().map(|it| if it > 0 { show_size(it) } else { "any".into() }),
        ),
        marks,
    }
}
