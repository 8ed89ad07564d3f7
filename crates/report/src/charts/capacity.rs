//! The capacity table as a chart: workloads down, servers across.

use super::ratio_map::tile;
use super::{Axis, Chart, Mark, Panel, Topic};
use crate::analysis::Report;
use crate::render::summary;
use crate::show;

/// More would not fit the first screen of a phone.
const CONTENDERS_MAX: usize = 3;
const CELLS_MAX: usize = 10;

pub fn chart(report: &Report) -> Vec<Chart> {
    let answer = report.answer();
    let cells: Vec<_> = answer.chunk_by(|a, b| a.cell == b.cell).collect();
    if !answer.iter().any(|row| row.placement.is_capacity()) {
        return Vec::new();
    }
    let contenders: Vec<_> = report.contenders().collect();
    if !(2..=CELLS_MAX).contains(&cells.len()) || !(1..=CONTENDERS_MAX).contains(&contenders.len())
    {
        return Vec::new();
    }
    let (mut marks, mut shown) = (Vec::new(), Vec::new());
    for (y, rows) in (0..).map(f64::from).zip(&cells) {
        let find = |server: &str| rows.iter().copied().find(|row| row.server == server);
        let figure = find(&report.baseline).and_then(|row| row.shown());
        marks.push(Mark::Label((-0.9, y), figure.unwrap_or("-".into())));
        for (x, row) in (0..).map(f64::from).zip(contenders.iter().filter_map(|it| find(it))) {
            marks.extend(tile(row, (x, y)));
            shown.push(row);
        }
    }
    // The baseline's figures need a narrower column than the changes.
    let mut x = Axis::places("", contenders.iter().map(|it| show::shortened(it, 11)));
    x.ticks.insert(0, (-0.9, show::shortened(&report.baseline, 7)));
    x.range.start = -1.3;
    let y = Axis::rows("", cells.iter().map(|rows| summary::label(rows[0], &answer)));
    let panel = Panel { title: format!("Change against {}", report.baseline), x, y, marks };
    let title = summary::title(&shown);
    let caption =
        format!("Blue is better and orange worse. {}", summary::marks(shown.into_iter()).join(" "));
    vec![Chart::new(Topic::Overview, "capacity", &title, caption.trim_end(), vec![panel])]
}
