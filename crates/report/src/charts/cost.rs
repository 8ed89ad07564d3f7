//! What a request costs one server: where the time goes, and how it falls as the server warms up.

use onecore_model::plan::{CONTROL, Metric};

use super::{
    Axis, Chart, Colour, Mark, Panel, Style, Topic, cell_title, draw, paired_figure, servers,
};
use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::show;

/// A chart of warm-ups draws this many starts of each server.
const STARTS_MAX: usize = 8;

/// Where each part of a bar ends, in µs: user time, kernel time that stays, and the whole.
fn ends(row: &Row, cell: &[Row]) -> Option<[f64; 3]> {
    let (user, all) = (row.causes.user_us_per_round_trip?, row.speed.cpu_us_per_round_trip?);
    let stays = row.service.io_uring_kernel_us.map_or(all, |kernel| all.min(user + kernel));
    let is_paired =
        row.ratio_metric == Metric::ServerCpu && row.service.io_uring_kernel_us.is_none();
    let scale = paired_figure(row, cell).filter(|_| is_paired).map_or(1.0, |it| it / all);
    Some([user, stays, all].map(|it| it * scale))
        .filter(|it| it[2].is_finite() && row.server != CONTROL && !row.has_problem())
}

/// In every cell that has a bound on what io_uring could save, or else in one.
pub fn user_and_kernel(report: &Report) -> Vec<Chart> {
    const PARTS: [(&str, Colour); 3] = [
        ("user time", Colour::USER),
        ("kernel time", Colour::KERNEL),
        ("kernel time that could be saved", Colour::SAVED),
    ];
    let panel = |cell: &[Row]| {
        let (rows, ends): (Vec<_>, Vec<_>) =
            cell.iter().filter_map(|row| Some((row, ends(row, cell)?))).unzip();
        let label = |(row, [.., all]): (&&Row, &[f64; 3])| match row.service.io_uring_saving_max {
            Some(share) => format!("≤ {}", show::percent_at_most(share)),
            None => show::number(*all),
        };
        let labels: Vec<_> = rows.iter().zip(&ends).map(label).collect();
        let mut marks = Vec::new();
        for ((y, &[user, stays, all]), label) in (0..).map(f64::from).zip(&ends).zip(&labels) {
            let parts = [(0.0, user), (user, stays), (stays, all)].into_iter().zip(PARTS);
            let parts = parts.filter(|((from, to), _)| from < to);
            marks.extend(parts.map(|(span, (_, colour))| Mark::bar(y, span, colour, 0.95)));
            marks.push(Mark::Caption((all, y), label.clone()));
        }
        let y = servers(&rows);
        let reach =
            draw::reach(&y, ends.iter().map(|it| it[2]).zip(labels.iter().map(String::as_str)));
        Panel {
            title: cell_title(&cell[0]),
            x: Axis::from_zero("CPU, µs per round trip", reach),
            y,
            marks,
        }
    };
    let legend = |count| {
        PARTS[..count].iter().map(|(name, it)| (name.to_string(), Style::area(*it))).collect()
    };

    let is_bounded = |cell: &&[Row]| cell.iter().any(|it| it.service.io_uring_saving_max.is_some());
    let bounded: Vec<_> = report.cells().filter(is_bounded).map(panel).collect();
    if !bounded.is_empty() {
        let caption = "The bar is as measured. The percentage is the most that its last part could be, at 99% confidence.";
        let chart =
            Chart::new(Topic::Cpu, "headroom", "What io_uring could save", caption, bounded);
        return vec![Chart { legend: legend(3), ..chart }];
    }
    let cell = Some(report.typical_cell()).filter(|it| !it.is_empty());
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
        title: cell_title(first),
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
