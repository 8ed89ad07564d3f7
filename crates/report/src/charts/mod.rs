//! The report's charts. A chart is plain data; `draw` alone knows the charting library.
//!
//! To add one, write a function from the report to charts and name it in [`all`]. A new axis of
//! the sweep needs only an entry in `onecore_model::workload::axes`.

mod axis;
mod capacity;
mod cost;
mod curves;
mod draw;
mod gate;
mod overview;
mod ranks;
mod ratio_map;
mod style;
mod time;

use self::axis::Axis;
use self::style::Colour;
pub use self::style::Style;
use crate::analysis::Report;

use crate::analysis::row::Row;

/// A chart stops at this many panels, and says so; the tables hold every cell.
const PANELS_MAX: usize = 16;

/// Where a chart stands on the page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Overview,
    Soak,
    Time,
    Map,
    Cpu,
    Latency,
    Memory,
    Warmup,
    Trials,
    Causes,
    Other,
}

pub struct Chart {
    pub topic: Topic,
    /// The name of its SVG file, and its anchor on the page.
    pub id: String,
    pub title: String,
    pub caption: String,
    pub legend: Vec<(String, Style)>,
    pub panels: Vec<Panel>,
}

impl Chart {
    fn new(topic: Topic, id: &str, title: &str, caption: &str, panels: Vec<Panel>) -> Self {
        Self {
            topic,
            id: id.into(),
            title: title.into(),
            caption: caption.into(),
            legend: Vec::new(),
            panels,
        }
    }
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
    /// Points right, to say that the true figure lies further on.
    Arrow(Point, Colour),
    /// One of many lines.
    Trace(Vec<Point>, Colour),
    Label(Point, String),
    /// Text just right of a point.
    Caption(Point, String),
}

impl Mark {
    /// The part of a horizontal bar between two values, in the row at `y`.
    fn bar(y: f64, (from, to): (f64, f64), colour: Colour, opacity: f64) -> Self {
        Self::Area { from: (from, y - 0.33), to: (to, y + 0.33), colour, opacity }
    }
}

/// A row for each server.
fn servers(rows: &[&Row]) -> Axis {
    Axis::rows("", rows.iter().map(|row| row.server.clone()))
}

/// A panel's title.
fn cell_title(row: &Row) -> String {
    format!("{}{}", row.cell, crate::show::placement_suffix(row.placement))
}

pub fn all(report: &Report) -> Vec<Chart> {
    let makers: [fn(&Report) -> Vec<Chart>; 14] = [
        gate::limit,
        gate::soak,
        capacity::chart,
        overview::chart,
        time::chart,
        ratio_map::charts,
        ranks::ratios,
        curves::along_axes,
        curves::percentiles,
        cost::user_and_kernel,
        cost::warmup,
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
    let first = ["gate", "headroom", "capacity"]
        .iter()
        .find_map(|id| charts.iter().position(|it| it.id == *id));
    if let Some(at) = first {
        charts
            .iter_mut()
            .filter(|it| it.topic == Topic::Overview)
            .for_each(|it| it.topic = Topic::Other);
        charts[at].topic = Topic::Overview;
        // It would only say the same again.
        let is_repeat = |it: &&mut Chart| {
            (it.id.starts_with("map-") || (it.id == "gains" && report.gate.is_some()))
                && it.topic == Topic::Map
        };
        let has_table = charts[at].id != "headroom";
        charts
            .iter_mut()
            .filter(|it| has_table && is_repeat(it))
            .for_each(|it| it.topic = Topic::Other);
    }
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
