//! The short answer: one table, its legend, and the findings.

use onecore_model::cell::{ClientEngine, Placement};
use onecore_model::plan::CONTROL;
use onecore_model::stats::Verdict;
use onecore_model::units::counted;

use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::findings::{Findings, Role};
use crate::render::table::{
    Heading, Table, escape_markdown, markdown_list, printable, terminal_list, wrap,
};
use crate::show;
use crate::show::used;

/// It stands where a percentage would be one of the client's.
const CLIENT_BOUND: &str = "(client)";

/// With more servers than this, and fewer cells, the servers go down the page.
const COLUMNS_MAX: usize = 5;

pub fn terminal(report: &Report) -> String {
    let paragraph = |text: &str| wrap(text, "", "");
    // The answer stays one line however long it is, so that `head -n 1` gets all of it.
    let findings = Findings::of(report);
    let answer = printable(&findings.headline());
    let table = |(title, table): (String, Table), legend: Option<String>| {
        Vec::from_iter([paragraph(&title), table.terminal()].into_iter().chain(legend)).join("\n")
    };
    format!("{answer}.\n{}", blocks(report, &findings, paragraph, table, terminal_list))
}

pub fn markdown(report: &Report) -> String {
    let table = |(title, table): (String, Table), legend: Option<String>| {
        let title = format!("**{}**", escape_markdown(&title));
        Vec::from_iter([title, table.markdown()].into_iter().chain(legend)).join("\n\n")
    };
    let findings = Findings::of(report);
    let answer = escape_markdown(&findings.headline());
    format!("**{answer}.**\n\n{}", blocks(report, &findings, escape_markdown, table, markdown_list))
}

fn blocks(
    report: &Report,
    findings: &Findings<'_>,
    paragraph: impl Fn(&str) -> String,
    table: impl Fn((String, Table), Option<String>) -> String,
    bullets: fn(&[String]) -> String,
) -> String {
    let mut host = format!("Host: {}", report.run.host.headline());
    if let others @ 1.. = report.run.client_hosts.len() {
        host += &format!(". Load came over the network, from {}.", counted(others, "other host"));
    }
    let (mut blocks, rows) = (vec![paragraph(&host)], report.answer());
    let checks = super::sections::checks(report);
    if !checks.table.rows.is_empty() {
        blocks.push(table((checks.title, checks.table), None));
    }
    if !rows.is_empty() && (report.gate.is_none() || report.has_grid()) {
        let legend = legend(report, &rows).map(|text| paragraph(&text));
        blocks.push(table((title(&rows), grid(report, &rows, false)), legend));
    }
    let mut remarks = findings.sentences(&[Role::Cause]);
    remarks.extend(findings.sentences(&[
        Role::Aside,
        Role::Conclusion,
        Role::Withheld,
        Role::Warning,
    ]));
    let answer = findings.headline() + ".";
    remarks.retain(|it| !answer.ends_with(it));
    blocks.extend((!remarks.is_empty()).then(|| bullets(&remarks)));
    blocks.join("\n\n")
}

pub fn title(rows: &[&Row]) -> String {
    let spec = rows[0].spec();
    let mut waits = rows.iter().filter_map(|row| row.client_wait);
    let wait = waits.next().filter(|&first| waits.all(|it| it == first));
    let heading = match (rows[0].placement, wait) {
        _ if is_mixed(rows) => spec.heading.into(),
        (Placement::Alone, _) => spec.heading.into(),
        (Placement::Padded, _) => {
            let paddings = rows.iter().filter_map(|row| row.padding_us);
            let ends = [paddings.clone().fold(f64::MAX, f64::min), paddings.fold(0.0, f64::max)];
            let padding = match ends {
                [_, 0.0] => "no padding needed".into(),
                _ => {
                    format!("{} µs of padding taken off", show::span(ends.map(|us| us.to_string())))
                }
            };
            format!("{} on one core, with {padding}", spec.heading)
        }
        (Placement::Burst, _) => {
            format!("Capacity: {} on one core, in bursts", show::uncapitalised(spec.heading))
        }
        (Placement::Split, Some(wait)) => {
            format!(
                "End to end: {}, with a {}ing client on other CPUs",
                show::uncapitalised(spec.heading),
                wait
            )
        }
        (placement, _) => format!("{}, {}", spec.heading, show::placement(placement)),
    };
    format!("{heading}; {} is better", if spec.higher_is_better { "more" } else { "less" })
}

fn is_mixed(rows: &[&Row]) -> bool {
    rows.iter().any(|row| row.placement != rows[0].placement)
}

/// A cell's name in a table of `rows`.
pub fn label(cell: &Row, rows: &[&Row]) -> String {
    let suffix = if is_mixed(rows) { show::placement_suffix(cell.placement) } else { "" };
    format!("{}{suffix}", cell.cell)
}

/// Each figure with its change against the baseline.
pub fn grid(report: &Report, rows: &[&Row], with_control: bool) -> Table {
    let control =
        report.servers().filter(|it| with_control && *it == CONTROL && *it != report.baseline);
    let servers: Vec<_> =
        [report.baseline.as_str()].into_iter().chain(report.contenders()).chain(control).collect();
    let cells: Vec<_> = rows.chunk_by(|a, b| a.cell == b.cell).collect();
    let entry = |cell: &[&Row], server: &str| {
        cell.iter().find(|row| row.server == server).map(|row| entry(row))
    };
    let mut grid: Vec<Vec<_>> = cells
        .iter()
        .map(|cell| servers.iter().filter_map(|it| entry(cell, it)).collect())
        .collect();
    let mut across: Vec<_> = servers.iter().map(|it| it.to_string()).collect();
    let mut down: Vec<_> = cells.iter().map(|cell| label(cell[0], rows)).collect();
    let mut corner = match rows[0].size_bytes {
        0 => "workload".into(),
        _ => format!("{} x size", show::connections(&rows[0].cell)),
    };
    if servers.len() > COLUMNS_MAX.max(cells.len()) {
        grid = (0..servers.len())
            .map(|at| grid.iter().map(|line| line[at].clone()).collect())
            .collect();
        (across, down, corner) = (down, across, "server".into());
    }

    // Padding the changes lines the figures up.
    let width =
        |column: usize| grid.iter().map(|line| line[column].1.chars().count()).max().unwrap_or(0);
    let text = |(column, (figure, change)): (usize, &(String, String))| match width(column) {
        0 => figure.clone(),
        width => format!("{figure} {change:<width$}"),
    };
    let line = |(label, line): (String, &Vec<_>)| {
        [label].into_iter().chain(line.iter().enumerate().map(text)).collect()
    };
    Table {
        headings: [Heading::text(&corner)]
            .into_iter()
            .chain(across.iter().map(|it| Heading::number(it)))
            .collect(),
        rows: down.into_iter().zip(&grid).map(line).collect(),
    }
}

fn entry(row: &Row) -> (String, String) {
    match row.has_problem() {
        true => (mark(row), String::new()),
        false => (row.shown().unwrap_or("-".into()), mark(row)),
    }
}

/// The change against the baseline, marked with its verdict.
pub fn mark(row: &Row) -> String {
    let change = match (row.verdict, row.change) {
        (Verdict::ClientBound, _) => return CLIENT_BOUND.into(),
        (Verdict::Baseline, _) if row.client_bound => return CLIENT_BOUND.into(),
        (Verdict::Baseline, _) => return String::new(),
        (Verdict::Invalid | Verdict::Unsupported, _) => return row.verdict.to_string(),
        (_, None) => return "unpaired".into(),
        (_, Some(change)) => show::change(change),
    };
    match (row.verdict, row.change_low.zip(row.change_high)) {
        (Verdict::Same, _) => format!("{change} same"),

        (Verdict::Unclear, Some((low, high))) => {
            format!("{change} ±{}", show::percent_at_most((high - low) / 2.0))
        }
        (Verdict::Unclear, None) => format!("{change} ±?"),
        _ if row.bound.is_some() => format!("{change}*"),
        _ => change,
    }
}

/// What the marks of these rows mean.
pub fn marks<'a>(rows: impl Iterator<Item = &'a Row> + Clone) -> Vec<&'static str> {
    let has = |verdict| rows.clone().any(|row| row.verdict == verdict);
    let is_limited = rows.clone().any(|row| row.verdict == Verdict::Baseline && row.client_bound);
    let is_bound = rows.clone().any(|row| row.bound.is_some());
    used([
        (has(Verdict::Same), "same: within 3%."),
        (has(Verdict::Unclear), "±: no verdict."),
        (has(Verdict::ClientBound) || is_limited, "(client): the client was the limit."),
        (is_bound, "*: as served; the client held the faster one back, so the gap may be larger."),
    ])
}

pub fn legend(report: &Report, rows: &[&Row]) -> Option<String> {
    let rows = rows.iter().copied().filter(|row| row.server != CONTROL);
    let differs = rows.clone().any(|row| mark(row).contains('%'));
    let on_uring = report
        .cells()
        .filter(|rows| rows.iter().any(|it| it.client_engine == Some(ClientEngine::Uring)))
        .count();
    let changes = format!("%: the change against {}, at 99% confidence.", report.baseline);
    let engine = format!("The client ran on io_uring in {}.", show::cells(on_uring));
    let parts = [used([(differs, &changes)]), marks(rows), used([(on_uring > 0, &engine)])];
    Some(parts.concat().join(" ")).filter(|it| !it.is_empty())
}
