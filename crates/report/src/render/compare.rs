//! Lines up the matching cells of several runs.
//!
//! A ratio was measured against a baseline in the same minutes, so ratios carry over between
//! runs far better than rates do.

use std::collections::HashMap;

use anyhow::bail;
use onecore_model::difference::differences;
use onecore_model::exit::usage;
use onecore_model::record::Run;
use onecore_model::store::Records;
use serde_json::json;

use crate::analysis::Report;
use crate::analysis::metrics::spec;
use crate::analysis::row::Row;
use crate::render::formats::Format;
use crate::render::sections::{Section, group_title};
use crate::render::summary;
use crate::render::table::{self, Heading, Table, markdown_list, terminal_list};
use crate::show;

const CAVEAT: &str = "Compare the percentages. Absolute figures from separate runs are weaker evidence: one machine can change speed severalfold between runs, and no interval covers that.";

/// `runs` are at most 26, each with the name to call it by. The first is the reference.
pub fn compare(runs: &[(String, Records)], format: Format) -> anyhow::Result<String> {
    let baseline = &runs[0].1.run.plan.baseline;
    let lacks = |records: &Records| !records.run.plan.servers.iter().any(|it| it.name == *baseline);
    if let Some((name, _)) = runs.iter().find(|(_, records)| lacks(records)) {
        bail!(
            "{name} did not measure the baseline `{baseline}`; only runs with a server in common can be compared, and the first run's baseline must be one"
        );
    }
    let reports: Vec<_> =
        runs.iter().map(|(_, records)| Report::against(records, baseline)).collect();
    let key = |row: &Row| (row.cell.as_planned(), row.server.clone(), row.ratio_metric);
    let indexes: Vec<HashMap<_, _>> =
        reports.iter().map(|it| it.rows.iter().map(|row| (key(row), row)).collect()).collect();
    let line_up = |row: &Row| -> Vec<Option<&Row>> {
        indexes.iter().map(|index| index.get(&key(row)).copied()).collect()
    };
    let groups: Vec<Vec<_>> = (reports[0].groups().into_iter())
        .map(|rows| {
            rows.into_iter().map(line_up).filter(|line| line.iter().flatten().count() > 1).collect()
        })
        .filter(|lines: &Vec<_>| !lines.is_empty())
        .collect();
    if groups.is_empty() {
        bail!(
            "these runs have no cell in common; repeat one with `onecore sweep --plan DIR/run.json`"
        );
    }

    let mut notes: Vec<_> = runs
        .iter()
        .enumerate()
        .map(|(at, (name, it))| {
            format!(
                "{} is {name}: {}, started {}.",
                letter(at),
                it.run.host.headline(),
                it.run.started
            )
        })
        .collect();
    for (at, report) in reports.iter().enumerate() {
        let matched = groups.iter().flatten().filter(|line| line[at].is_some()).count();
        notes.extend((matched < report.rows.len()).then(|| {
            format!(
                "{} rows of {} have no match and are left out.",
                report.rows.len() - matched,
                letter(at)
            )
        }));
    }
    notes.push(CAVEAT.into());
    let differing = what_differs(&reports);
    let mut sections: Vec<_> = groups.iter().map(|lines| side_by_side(lines, baseline)).collect();
    match differing.rows.is_empty() {
        true => notes.push("Hosts, plans and binaries are alike.".into()),
        false => sections.insert(
            0,
            Section::new(
                "differences",
                "What differs",
                "Between the hosts, plans and binaries.",
                differing.clone(),
            ),
        ),
    }

    let cells =
        || groups.iter().flatten().flat_map(|line| flat(line, runs)).collect::<serde_json::Value>();
    Ok(match format {
        Format::Table => [terminal_list(&notes)]
            .into_iter()
            .chain(sections.iter().map(Section::terminal))
            .collect::<Vec<_>>()
            .join("\n\n"),
        Format::Markdown => [markdown_list(&notes)]
            .into_iter()
            .chain(sections.iter().map(Section::markdown))
            .collect::<Vec<_>>()
            .join("\n\n"),
        Format::Csv => table::csv(&cells())?,
        Format::Json => {
            let differences: Vec<_> = differing
                .rows
                .iter()
                .map(|row| json!({"what": row[0], "values": row[1..]}))
                .collect();
            serde_json::to_string_pretty(
                &json!({"notes": notes, "baseline": baseline, "differences": differences, "cells": cells()}),
            )?
        }
        Format::Html => {
            return Err(usage("compare has no HTML form; use table, markdown, csv or json"));
        }
    })
}

fn letter(at: usize) -> char {
    char::from(b'A' + at as u8)
}

/// How a later run's ratio stands to the first's. Only intervals that do not meet are a change.
fn change(first: Option<&Row>, later: &Row) -> Option<&'static str> {
    let interval = |row: &Row| row.estimate().filter(|_| row.has_exact_interval())?.interval;
    let (before, after) = interval(first?).zip(interval(later))?;
    Some(if after.0 > before.1 {
        "rose"
    } else if after.1 < before.0 {
        "fell"
    } else {
        "overlaps"
    })
}

fn flat(line: &[Option<&Row>], runs: &[(String, Records)]) -> Vec<serde_json::Value> {
    let entry = |(at, row): (usize, &Option<&Row>)| {
        let change = change(line[0], (*row)?).filter(|_| at > 0);
        let mut entry = json!({"run": runs[at].0, "ratio_change": change});
        entry.as_object_mut()?.append(json!(row).as_object_mut()?);
        Some(entry)
    };
    line.iter().enumerate().filter_map(entry).collect()
}

fn side_by_side(lines: &[Vec<Option<&Row>>], baseline: &str) -> Section {
    let reference = |line: &[Option<&Row>]| line[0].expect("lines come from the first run").clone();
    let first = reference(&lines[0]);
    let spec = spec(first.ratio_metric);
    let letters = (0..lines[0].len()).map(letter);
    let mut headings = Vec::from(["workload", "server"].map(Heading::text));
    headings.extend(
        letters.clone().map(|it| Heading::number(&format!("{it}\n{}", first.ratio_metric))),
    );
    headings.extend(letters.clone().skip(1).map(|it| Heading::text(&format!("{it}\nagainst A"))));
    headings.extend(letters.map(|it| Heading::number(&format!("{it}\n{}", spec.label))));
    let row = |line: &Vec<Option<&Row>>| {
        let first = reference(line);
        let ratios = line.iter().map(|row| row.map(summary::mark));
        let changes = line[1..].iter().map(|row| change(line[0], (*row)?).map(Into::into));
        let figures = ratios.chain(changes).chain(line.iter().map(|row| (*row)?.shown()));
        let figures = figures.map(|figure| figure.unwrap_or("-".into()));
        [first.cell.as_planned().to_string(), first.server].into_iter().chain(figures).collect()
    };
    let caption = format!(
        "The change against {baseline} within each run. A server's standing rose or fell only if the two intervals do not overlap. {}",
        summary::marks(lines.iter().flatten().flatten().copied()).join(" ")
    );
    Section::new(
        "cells",
        &group_title(&first),
        &caption,
        Table { headings, rows: lines.iter().map(row).collect() },
    )
}

fn what_differs(reports: &[Report]) -> Table {
    let facts = |run: &Run| {
        let mut plan = json!(run.plan);
        let labels: Vec<_> =
            run.plan.cells.iter().map(|it| format!("{it} {}", it.placement)).collect();
        plan["cells"] =
            json!(if labels.len() > 3 { show::cells(labels.len()) } else { labels.join("; ") });
        plan["servers"] = run
            .plan
            .servers
            .iter()
            .map(|it| (it.name.clone(), shell_words::join(&it.command)))
            .collect();
        let binaries: serde_json::Value =
            run.servers.iter().map(|it| (it.name.clone(), it.digest.clone())).collect();
        let features: serde_json::Value = run
            .servers
            .iter()
            .map(|it| (it.name.clone(), it.settings.get("features").cloned()))
            .collect();
        json!({"host": run.host, "client_hosts": run.client_hosts, "plan": plan, "onecore": run.onecore_version, "binary": binaries, "features": features})
    };
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (at, report) in reports.iter().enumerate().skip(1) {
        for found in differences(&facts(&reports[0].run), &facts(&report.run)) {
            let place = rows.iter().position(|row| row[0] == found.path).unwrap_or_else(|| {
                rows.push([vec![found.path], vec![found.left; reports.len()]].concat());
                rows.len() - 1
            });
            rows[place][at + 1] = found.right;
        }
    }
    let letters = (0..reports.len()).map(|at| Heading::text(&letter(at).to_string()));
    Table { headings: [Heading::text("what")].into_iter().chain(letters).collect(), rows }
}
