//! Where each server's time for a round trip goes.

use onecore_model::plan::CONTROL;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic, cell_title, draw, servers};
use crate::analysis::Report;
use crate::analysis::figures::Time;
use crate::analysis::parts::KERNEL_PARTS;
use crate::analysis::row::Row;
use crate::show;

/// In the order of [`Time::parts`].
const PARTS: [(&str, Colour); 4] = [
    ("entering the kernel", Colour::CALLS),
    ("switching threads", Colour::SWITCHES),
    ("its own code", Colour::USER),
    ("the kernel's work", Colour::KERNEL),
];

/// In the order of [`KERNEL_PARTS`].
const KERNEL_COLOURS: [Colour; 8] = [
    Colour::WORSE,
    Colour::SAVED,
    Colour::TCP[0],
    Colour::TCP[1],
    Colour::TCP[2],
    Colour::SWITCHES,
    Colour::CALLS,
    Colour::USER,
];

pub fn chart(report: &Report) -> Vec<Chart> {
    let cell = report.typical_cell().iter().filter(|row| row.server != CONTROL);
    let sampled =
        Vec::from_iter(cell.clone().filter_map(|row| Some((row, row.parts_us?.0.to_vec()))));
    if !sampled.is_empty() {
        let parts = KERNEL_PARTS.map(|(_, name)| name).into_iter().zip(KERNEL_COLOURS);
        let caption = "From the kernel's stacks, sampled in a further process of each server.";
        return stacked(sampled, &Vec::from_iter(parts), caption);
    }
    let counted = cell.filter_map(|row| Some((row, Time::shown(row)?.parts().to_vec())));
    let caption = "Calls and switches are counted, and priced at what an empty one costs here. Own code is sampled, and so is rough. --profile splits the kernel's work.";
    stacked(counted.collect(), &PARTS, caption)
}

fn stacked(bars: Vec<(&Row, Vec<f64>)>, parts: &[(&str, Colour)], caption: &str) -> Vec<Chart> {
    let (rows, times): (Vec<_>, Vec<_>) = bars.into_iter().unzip();
    let Some(first) = rows.first() else { return Vec::new() };
    let totals = times.iter().map(|time| time.iter().sum::<f64>());
    let labels = Vec::from_iter(totals.clone().map(show::number));
    let mut marks = Vec::new();
    for ((y, time), label) in (0..).map(f64::from).zip(&times).zip(&labels) {
        let mut end = 0.0;
        for (us, &(_, colour)) in time.iter().zip(parts) {
            marks.push(Mark::bar(y, (end, end + us), colour, 0.95));
            end += us;
        }
        marks.push(Mark::Caption((end, y), label.clone()));
    }
    let y = servers(&rows);
    let ends = totals.zip(labels.iter().map(String::as_str));
    let x = Axis::from_zero("CPU, µs per round trip", draw::reach(&y, ends));

    let panel = Panel { title: cell_title(first), x, y, marks };
    let legend =
        parts.iter().map(|&(name, colour)| (name.to_owned(), Style::area(colour))).collect();
    vec![Chart {
        legend,
        ..Chart::new(Topic::Time, "time", "Where the time goes", caption, vec![panel])
    }]
}
