//! The sentences for a user's own service: what a change costs, what a proxy adds, and headroom.

use onecore_contract::plan::{CONTROL, Metric};
use onecore_stats::Verdict;
use onecore_workload::floor;

use crate::analysis::{Report, group_by};
use crate::row::Row;
use crate::show::{self, list, number};

const ASSUMPTIONS: &str = "The bound assumes that the server's own code costs the same afterwards, and that its kernel time falls to that of our best io_uring loop for like messages, with no files or other calls left.";

/// Each server's rows that have figures.
fn measured(report: &Report) -> Vec<Vec<&Row>> {
    let measured = report
        .rows
        .iter()
        .filter(|row| row.server != CONTROL && row.speed.cpu_us_per_round_trip.is_some());
    group_by(measured.filter(|row| !row.is_void()), |row| row.server.clone())
}

/// The row that io_uring could save the most, and that share.
fn most_to_save<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<(&'a Row, f64)> {
    let bounded = rows.into_iter().filter_map(|row| Some((row, row.service.io_uring_saving_max?)));
    bounded.max_by(|a, b| a.1.total_cmp(&b.1))
}

pub fn headline(report: &Report) -> Option<String> {
    let servers =
        Some(measured(report)).filter(|it| report.run.plan.has_headroom() && !it.is_empty())?;
    let bounds: Option<Vec<_>> =
        servers.iter().map(|it| most_to_save(it.iter().copied())).collect();
    let Some(most) = bounds.and_then(|it| it.into_iter().map(|it| it.1).reduce(f64::max)) else {
        return Some("This run cannot say what io_uring could save".into());
    };
    let most = show::percent_at_most(most);
    Some(match &servers[..] {
        [only] => format!(
            "io_uring could save {} at most {most} of its CPU",
            report.phrase(&only[0].server)
        ),
        _ => format!("io_uring could save these servers at most {most} of their CPU"),
    })
}

pub fn brief_headroom(report: &Report) -> Option<String> {
    let servers = Some(measured(report)).filter(|_| report.run.plan.has_headroom())?;
    let is_bounded = |rows: &&Vec<&Row>| most_to_save(rows.iter().copied()).is_some();
    if let Some(unbounded) = servers.iter().find(|rows| !is_bounded(rows)) {
        return Some(headroom(report, unbounded));
    }
    let (row, _) = most_to_save(servers.concat())?;
    let (cpu_us, kernel_us) =
        (row.speed.cpu_us_per_round_trip?, row.causes.system_us_per_round_trip?);
    Some(format!(
        "{} spends {} of its {} µs a request in the kernel, and io_uring would still need {}; the bound is the difference, plus its possible error.",
        row.server,
        show::percent(kernel_us / cpu_us),
        number(cpu_us),
        show::percent(row.service.io_uring_kernel_us? / cpu_us)
    ))
}

/// What the first three proxies add in the first cell that shows it.
pub fn brief_latency(report: &Report) -> Option<String> {
    let added = |row: &Row| {
        let is_told = row.server != CONTROL && row.service.added_latency_us_low? > 0.0;
        Some(format!(
            "{} adds {} µs",
            row.server,
            number(row.service.added_latency_us.filter(|_| is_told)?)
        ))
    };
    let mut cells =
        report.cells().map(|rows| Vec::from_iter(rows.iter().filter_map(added).take(3)));
    let parts = cells.find(|parts| !parts.is_empty())?;
    Some(format!("To the backend's own latency, {}.", list(parts)))
}

pub fn sentences(report: &Report) -> Vec<String> {
    let (plan, servers) = (&report.run.plan, measured(report));
    let mut sentences = Vec::new();
    if plan.upstream().is_some() {
        sentences.extend(servers.iter().filter_map(|rows| proxy(rows)));
    } else if plan.mix.is_some() {
        sentences.extend(servers.iter().filter_map(|rows| difference(report, rows)));
    }
    if plan.has_headroom() {
        sentences.extend(servers.iter().map(|rows| headroom(report, rows)));
        sentences.extend(
            report
                .rows
                .iter()
                .any(|it| it.service.io_uring_saving_max.is_some())
                .then(|| ASSUMPTIONS.into()),
        );
    }
    sentences
}

fn place(row: &Row) -> String {
    format!("at {} {}", row.cell, show::placement(row.placement))
}

/// In microseconds, which carry over to a service that does more than this request.
fn difference(report: &Report, rows: &[&Row]) -> Option<String> {
    let differs = |row: &&&Row| {
        row.ratio_metric == Metric::ServerCpu
            && matches!(row.verdict, Verdict::Better | Verdict::Worse)
    };
    let part = |row: &&Row| {
        let us = row.service.cpu_us_over_baseline?;
        Some(format!(
            "{} µs {} at {}",
            number(us.abs()),
            if us > 0.0 { "more" } else { "less" },
            row.cell
        ))
    };
    let parts: Vec<_> = rows.iter().filter(differs).filter_map(part).collect();
    (!parts.is_empty()).then(|| {
        format!(
            "For each request, {}'s CPU against {}'s is {}.",
            rows[0].server,
            report.baseline,
            list(parts)
        )
    })
}

fn proxy(rows: &[&Row]) -> Option<String> {
    let part = |row: &&Row| {
        let latency = match (row.service.added_latency_us, row.service.added_latency_us_low) {
            (Some(us), Some(low)) if low > 0.0 => format!(" and {} µs of latency", number(us)),
            (Some(_), _) => " and no latency that could be told from noise".into(),
            (None, _) => String::new(),
        };
        Some(format!(
            "{} µs of CPU{latency} {}",
            number(row.speed.cpu_us_per_round_trip?),
            place(row)
        ))
    };
    let sound = rows.iter().filter(|row| !row.doubts.iter().any(|it| it.withholds()));
    let parts: Vec<_> = sound.filter_map(part).collect();
    (!parts.is_empty()).then(|| format!("{} adds {}.", rows[0].server, parts.join("; and ")))
}

/// Of the cell with the most to save.
fn headroom(report: &Report, rows: &[&Row]) -> String {
    let name = &rows[0].server;
    let figures = most_to_save(rows.iter().copied()).and_then(|(row, most)| {
        Some((
            most,
            row.speed.cpu_us_per_round_trip?,
            row.causes.system_us_per_round_trip?,
            row.cell,
        ))
    });
    let Some((most, cpu_us, kernel_us, cell)) = figures else {
        let doubts =
            rows.iter().filter(|row| floor::applies(&row.cell)).flat_map(|row| &row.doubts);
        let reason = match doubts.into_iter().find(|it| it.withholds()) {
            Some(doubt) => doubt.explanation(),
            None if report.references.iter().any(Row::is_void) => "our io_uring loop did not run",
            None => {
                "it needs three undisturbed restarts, and at a fixed rate a server that is under 60% busy"
            }
        };
        return format!("No bound on what io_uring could save {name}: {reason}.");
    };
    let bounded = rows.iter().filter(|row| row.service.io_uring_saving_max.is_some());
    let place = match rows.len() {
        1 => "here".into(),
        _ => format!("at {cell}, which is the most in {}", show::cells(bounded.count())),
    };
    let interface =
        report.run.servers.iter().find(|it| it.name == *name).and_then(|it| it.interface.as_ref());
    let interface = interface.map_or("/proc does not show which interface it uses".into(), |it| {
        format!("It now uses {it}")
    });
    format!(
        "{name}: {} µs a request, {} of them in the kernel; io_uring could save at most {} {place}. {interface}.",
        number(cpu_us),
        number(kernel_us),
        show::percent_at_most(most)
    )
}
