//! Where each server's time for a round trip goes.

use onecore_model::plan::CONTROL;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic, cell_title, draw, servers};
use crate::analysis::Report;
use crate::analysis::figures::Time;
use crate::show;

/// In the order of [`Time::parts`].
const PARTS: [(&str, Colour); 4] = [
    ("entering the kernel", Colour::CALLS),
    ("switching threads", Colour::SWITCHES),
    ("its own code", Colour::USER),
    ("the kernel's work", Colour::KERNEL),
];

pub fn chart(report: &Report) -> Vec<Chart> {
    let cell = report.typical_cell().iter().filter(|row| row.server != CONTROL);
    let (rows, times): (Vec<_>, Vec<_>) =
        cell.filter_map(|row| Some((row, Time::shown(row)?))).unzip();
    let Some(first) = rows.first() else { return Vec::new() };
    let labels = Vec::from_iter(times.iter().map(|it| show::number(it.total())));
    let mut marks = Vec::new();
    for ((y, time), label) in (0..).map(f64::from).zip(&times).zip(&labels) {
        let mut end = 0.0;
        for (us, (_, colour)) in time.parts().into_iter().zip(PARTS) {
            marks.push(Mark::bar(y, (end, end + us), colour, 0.95));
            end += us;
        }
        marks.push(Mark::Caption((end, y), label.clone()));
    }
    let y = servers(&rows);
    let ends = times.iter().map(|it| it.total()).zip(labels.iter().map(String::as_str));
    let x = Axis::from_zero("CPU, µs per round trip", draw::reach(&y, ends));
    let caption = "Calls and switches are counted, and priced at what an empty one costs here. Own code is sampled, and so is rough.";
    let panel = Panel { title: cell_title(first), x, y, marks };
    let legend = PARTS.map(|(name, colour)| (name.to_owned(), Style::area(colour))).into();
    vec![Chart {
        legend,
        ..Chart::new(Topic::Time, "time", "Where the time goes", caption, vec![panel])
    }]
}
