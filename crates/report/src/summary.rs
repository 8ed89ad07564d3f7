//! The short answer: a table for each metric, a legend, and the findings.

use onecore_contract::plan::CONTROL;
use onecore_contract::units::counted;
use onecore_contract::workload::{ClientEngine, Placement};
use onecore_stats::Verdict;

use crate::analysis::Report;
use crate::metrics::spec;
use crate::row::Row;
use crate::table::{Heading, Table, escape_markdown, markdown_list, terminal_list, wrap};
use crate::{answer, notes, show};

/// With more servers than this, and fewer cells, the servers go down the page.
const COLUMNS_MAX: usize = 5;

pub fn terminal(report: &Report) -> String {
    let paragraph = |text: &str| wrap(text, "", "");
    let table =
        |(title, table): (String, Table)| format!("{}\n{}", paragraph(&title), table.terminal());
    blocks(report, paragraph, table, terminal_list)
}

pub fn markdown(report: &Report) -> String {
    let table = |(title, table): (String, Table)| {
        format!("**{}**\n\n{}", escape_markdown(&title), table.markdown())
    };
    blocks(report, escape_markdown, table, markdown_list)
}

fn blocks(
    report: &Report,
    paragraph: impl Fn(&str) -> String,
    table: impl Fn((String, Table)) -> String,
    bullets: fn(&[String]) -> String,
) -> String {
    let mut blocks = vec![paragraph(&report.run.host.headline())];
    let others = report.run.client_hosts.len();
    blocks.extend((others > 0).then(|| {
        paragraph(&format!("Load came over the network, from {}.", counted(others, "other host")))
    }));
    blocks.extend(report.groups().iter().map(|rows| table((title(rows), grid(report, rows)))));
    blocks.extend(legend(report).map(|text| paragraph(&text)));
    blocks.push(bullets(&[answer::findings(report), notes::warnings(report)].concat()));
    blocks.join("\n\n")
}

fn title(rows: &[&Row]) -> String {
    let (first, spec) = (rows[0], spec(rows[0].ratio_metric));
    let heading = match first.placement {
        Placement::Alone => {
            spec.heading.replace("Round trips", "Reads").replace("round trip", "read")
        }
        placement => format!("{}, {}", spec.heading, show::placement(placement)),
    };
    format!("{heading}; {} is better", if spec.higher_is_better { "more" } else { "less" })
}

fn grid(report: &Report, rows: &[&Row]) -> Table {
    let servers: Vec<_> =
        [report.baseline.as_str()].into_iter().chain(report.contenders()).collect();
    let cells: Vec<_> = rows.chunk_by(|a, b| a.cell == b.cell).collect();
    let entry = |cell: &[&Row], server: &str| {
        cell.iter().find(|row| row.server == server).map(|row| entry(row))
    };
    let mut grid: Vec<Vec<_>> = cells
        .iter()
        .map(|cell| servers.iter().filter_map(|it| entry(cell, it)).collect())
        .collect();
    let mut across: Vec<_> = servers.iter().map(|it| it.to_string()).collect();
    let mut down: Vec<_> = cells.iter().map(|cell| cell[0].cell.to_string()).collect();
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
        width => format!("{figure} {change:>width$}"),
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

/// The figure, and its change against the baseline or a mark in place of that.
fn entry(row: &Row) -> (String, String) {
    let spec = spec(row.ratio_metric);
    let figure = spec.shown(row).unwrap_or("-".into());
    let change =
        || row.ratio.map(|it| format!("{:+.0}%", 100.0 * spec.change(it))).unwrap_or_default();
    let mark = match row.verdict {
        Verdict::Invalid | Verdict::Unsupported => {
            return (row.verdict.name().into(), String::new());
        }
        Verdict::Baseline => String::new(),
        Verdict::Same => "same".into(),
        Verdict::Unclear => "?".into(),
        Verdict::ClientBound => "client".into(),
        Verdict::Better | Verdict::Worse => change() + if row.bound.is_some() { "*" } else { "" },
    };
    (figure, mark)
}

/// It explains only the marks that are used.
fn legend(report: &Report) -> Option<String> {
    let rows = || report.rows.iter().filter(|row| row.server != CONTROL);
    let has = |verdict| rows().any(|row| row.verdict == verdict);
    let on_uring = report
        .cells()
        .filter(|rows| rows.iter().any(|it| it.client_engine == Some(ClientEngine::Uring)))
        .count();
    let changes = format!(
        "Each % is the change against {}, from paired trials, at 99% confidence.",
        report.baseline
    );
    let engine = format!("The client ran on io_uring in {}.", show::cells(on_uring));
    let parts = [
        (has(Verdict::Better) || has(Verdict::Worse), changes.as_str()),
        (
            rows().any(|row| row.bound.is_some()),
            "*: at least that much, since the client held the faster one back.",
        ),
        (has(Verdict::Same), "same: within 3%."),
        (has(Verdict::Unclear), "?: no verdict."),
        (has(Verdict::ClientBound), "client: no verdict, since the client was the limit."),
        (on_uring > 0, &engine),
    ];
    let parts: Vec<_> = parts.into_iter().filter_map(|(used, text)| used.then_some(text)).collect();
    (!parts.is_empty()).then(|| parts.join(" "))
}
