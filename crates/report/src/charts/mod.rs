//! The report's charts. A chart is plain data; `draw` alone knows the charting library.
//!
//! To add one, write a function from the report to charts and name it in [`all`]. A new axis of
//! the sweep needs only an entry in `curves::AXES`.

mod axis;
mod curves;
mod draw;
mod ranks;
mod ratio_map;
mod style;

use self::axis::Axis;
use self::style::Colour;
pub use self::style::Style;
use crate::analysis::Report;

/// A chart stops at this many panels, and says so; the tables hold every cell.
const PANELS_MAX: usize = 16;

pub struct Chart {
    /// The name of its SVG file, and its anchor on the page.
    pub id: String,
    pub title: String,
    pub caption: String,
    pub legend: Vec<(String, Style)>,
    pub panels: Vec<Panel>,
}

/// Small enough to be read on a phone without scaling down.
pub struct Panel {
    title: String,
    x: Axis,
    y: Axis,
    marks: Vec<Mark>,
}

type Point = (f64, f64);

enum Mark {
    Line(Vec<Point>, Colour),
    /// An interval, or with `Colour::INK` a line of reference.
    Stroke(Point, Point, Colour),
    Dot {
        at: Point,
        style: Style,
        hollow: bool,
        small: bool,
    },
    Area {
        from: Point,
        to: Point,
        colour: Colour,
        opacity: f64,
    },
    Hatch(Point, Point),
    Label(Point, String),
    /// Text just right of a point.
    Caption(Point, String),
}

pub fn all(report: &Report) -> Vec<Chart> {
    let makers: [fn(&Report) -> Vec<Chart>; 7] = [
        ratio_map::charts,
        ranks::ratios,
        curves::along_axes,
        curves::percentiles,
        ranks::trials,
        ranks::memory,
        ranks::causes,
    ];
    let mut charts: Vec<_> = makers.iter().flat_map(|make| make(report)).collect();
    for chart in &mut charts {
        chart.panels.retain(|panel| !panel.marks.is_empty());
        share_scales(&mut chart.panels, |panel| &mut panel.x);
        share_scales(&mut chart.panels, |panel| &mut panel.y);
        if chart.panels.len() > PANELS_MAX {
            chart.caption += &format!(
                " Only the first {PANELS_MAX} of {} panels are shown.",
                chart.panels.len()
            );
            chart.panels.truncate(PANELS_MAX);
        }
    }
    charts.retain(|chart| !chart.panels.is_empty());
    charts
}

/// Panels side by side invite comparison, so those that show the same thing get the same scale.
fn share_scales(panels: &mut [Panel], axis: fn(&mut Panel) -> &mut Axis) {
    let all: Vec<_> = panels.iter_mut().map(|panel| axis(panel).clone()).collect();
    panels.iter_mut().for_each(|panel| axis(panel).widen_to(&all));
}

/// Each chart as a file name and a stand-alone SVG.
pub fn svg_files(report: &Report) -> anyhow::Result<Vec<(String, String)>> {
    let host = report.run.host.headline();
    all(report).iter().map(|chart| Ok((format!("{}.svg", chart.id), chart.svg(&host)?))).collect()
}
