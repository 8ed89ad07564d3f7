//! What a request costs one server: where the time goes, and how it falls as the server warms up.

use onecore_model::cell::Cell;
use onecore_model::plan::CONTROL;
use onecore_model::units::grouped;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic, cell_title, draw};
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};
use crate::show;

/// A chart of warm-ups draws this many starts of each server.
const STARTS_MAX: usize = 8;

/// Where each part of a bar ends, in µs: user time, kernel time that stays, and the whole.
fn ends(row: &Row) -> Option<[f64; 3]> {
    let (own, all) = (row.speed.cpu_us_per_round_trip?, row.cpu_us()?);
    let user = row.causes.user_us_per_round_trip? * all / own;
    let saved = row.service.io_uring_saving_high.unwrap_or(0.0).max(0.0) * all;
    Some([user.min(all - saved), all - saved, all])
        .filter(|it| it[2].is_finite() && row.server != CONTROL && !row.has_problem())
}

/// In every cell that says what io_uring would likely save, or else in one.
pub fn user_and_kernel(report: &Report) -> Vec<Chart> {
    const PARTS: [(&str, Colour); 3] = [
        ("its own code", Colour::USER),
        ("the kernel", Colour::KERNEL),
        ("likely saved", Colour::SAVED),
    ];
    let panel = |title: String, bars: Vec<(String, &Row)>| {
        let bars = Vec::from_iter(bars.into_iter().filter_map(|(name, row)| {
            let ends = ends(row)?;
            Some((name, ends, show::likely_saving(row).unwrap_or(show::number(ends[2]))))
        }));
        let mut marks = Vec::new();
        for (y, (_, [user, stays, all], label)) in (0..).map(f64::from).zip(&bars) {
            let parts = [(0.0, *user), (*user, *stays), (*stays, *all)].into_iter().zip(PARTS);
            let parts = parts.filter(|((from, to), _)| from < to);
            marks.extend(parts.map(|(span, (_, colour))| Mark::bar(y, span, colour, 0.95)));
            marks.push(Mark::Caption((*all, y), label.clone()));
        }
        let y = Axis::rows("", bars.iter().map(|it| it.0.clone()));
        let reach = draw::reach(&y, bars.iter().map(|it| (it.1[2], it.2.as_str())));
        Panel { title, x: Axis::from_zero("CPU, µs per round trip", reach), y, marks }
    };
    let legend = |count| {
        PARTS[..count].iter().map(|(name, it)| (name.to_string(), Style::area(*it))).collect()
    };
    let told = report.rows.iter().filter(|row| row.service.io_uring_saving_high.is_some());
    let of_server = |rows: Vec<&Row>| {
        let is_one_workload =
            rows.iter().all(|row| unpaced(row.cell).workload() == unpaced(rows[0].cell).workload());
        let name = |row: &Row| match row.cell.rate {
            _ if !is_one_workload => row.cell.to_string(),
            Some(rate) => format!("{}/s", grouped(rate)),
            None => "saturated".into(),
        };
        panel(rows[0].server.clone(), rows.iter().map(|row| (name(row), *row)).collect())
    };
    let panels =
        Vec::from_iter(group_by(told, |row| row.server.clone()).into_iter().map(of_server));
    if !panels.is_empty() {
        let caption = "The bars are as measured, with the share that a port would likely save.";
        let chart = Chart::new(Topic::Cpu, "headroom", "What io_uring would save", caption, panels);
        return vec![Chart { legend: legend(3), ..chart }];
    }
    // The chart of where the time goes says more.
    let cell =
        Some(report.typical_cell()).filter(|rows| rows.iter().any(|it| it.time_us.is_none()));
    let panel = |cell: &[Row]| {
        panel(cell_title(&cell[0]), cell.iter().map(|row| (row.server.clone(), row)).collect())
    };
    let caption = "The kernel samples the split, so only the sum is exact.";
    let topic = if report.has_grid() { Topic::Causes } else { Topic::Cpu };
    let chart = Chart::new(
        topic,
        "user-and-kernel",
        "Where the CPU time goes",
        caption,
        cell.map(panel).into_iter().collect(),
    );
    vec![Chart { legend: legend(2), ..chart }]
}

fn unpaced(cell: Cell) -> Cell {
    Cell { rate: None, load_percent: None, ..cell }
}

/// In the cell that most starts began with.
pub fn warmup(report: &Report) -> Vec<Chart> {
    let is_ranked = |server: &str| server != CONTROL && report.servers().any(|it| it == server);
    let in_cell = |cell| report.warmups.iter().filter(move |it| it.1 == cell && is_ranked(&it.0));
    let Some(first) = report.cells().map(|rows| &rows[0]).max_by_key(|it| in_cell(it.cell).count())
    else {
        return Vec::new();
    };
    let (mut marks, mut legend, mut points) = (Vec::new(), Vec::new(), Vec::new());
    for server in report.servers().take(Style::DISTINCT) {
        let style = Style::of(report, server);
        let starts = in_cell(first.cell).filter(|it| it.0 == server).take(STARTS_MAX);
        legend.extend(starts.clone().next().map(|_| (server.to_owned(), style)));
        for (.., warmup) in starts {
            let costs = &warmup.cpu_ns_per_round_trip;
            let step = warmup.wall_ns as f64 / 1e9 / costs.len() as f64;
            let point = |(at, ns): (usize, &u64)| ((at as f64 + 0.5) * step, *ns as f64 / 1e3);
            let line: Vec<_> = costs.iter().enumerate().map(point).collect();
            points.extend(line.clone());
            marks.push(Mark::Trace(line, style.colour));
        }
    }
    let (seconds, costs): (Vec<_>, Vec<_>) = points.into_iter().unzip();
    let panel = Panel {
        title: format!("{}, at full speed", unpaced(first.cell)),
        x: Axis::linear("seconds of traffic", 0.0, seconds.into_iter().fold(0.0, f64::max)),
        y: Axis::amounts("CPU, µs per round trip", &costs),
        marks,
    };
    let caption = "One line for each start of a server, before any measuring.";
    vec![Chart {
        legend,
        ..Chart::new(Topic::Warmup, "warm-up", "Cost while warming up", caption, vec![panel])
    }]
}
