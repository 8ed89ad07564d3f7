//! The page: one file with no script and no network. The first screen holds the answer, the main
//! charts and their limits follow, and all else is folded away.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::record::Scheduled;

use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::charts::{self, Chart, Topic};
use crate::findings::{ANSWER, Findings, Role};
use crate::render::sections::{self, Section};
use crate::render::table::{Heading, Table, escape_html as escape};
use crate::render::{flame, repeat, summary};
use crate::show::shortened;

const STYLE: &str = include_str!("page.css");

const WORDS: [&str; 5] = [
    "A round trip is one request and its reply. A workload such as 32 x 64 B is 32 connections with messages of 64 bytes.",
    "A cell is one workload in one placement: end to end on separate CPUs (split); the same with a known time burnt on each message and taken off again (padded); taking turns on one core (shared); or held while requests queue up, and then timed (burst).",
    "A slice is some milliseconds of traffic to one server. The servers take turns in slices, so that a change in the host's speed meets them all.",
    "A restart starts every server anew. Each gives one trial of each server, and one sample of their ratio.",
    "Percentages come from those paired ratios. The baseline's figure is its median, and every other is that figure changed by its percentage.",
];

pub fn page(report: &Report) -> anyhow::Result<String> {
    let run = &report.run;
    let charts = charts::all(report);
    let on = |topic| {
        charts.iter().filter(|it| it.topic == topic).map(figure).collect::<anyhow::Result<String>>()
    };
    let findings = Findings::of(report);
    let said = |roles: &[Role]| bullets(&findings.sentences(roles));
    // A problem may be long, and the first screen of a phone is small.
    let lead =
        Vec::from_iter(findings.sentences(&[Role::Lead]).iter().map(|it| shortened(it, 200)));
    let checks = report.gate.as_ref().map(|_| sections::checks(report));
    let shown = [
        (
            "The checks",
            checks.map_or(String::new(), |it| paragraph("quiet", &it.caption) + &it.table.html()),
        ),
        ("Why", on(Topic::Time)? + &said(&[Role::Cause])),
        ("The profile", flame::graphs(report)),
        ("Pauses and memory", on(Topic::Soak)?),
        ("What it comes to", said(&[Role::Conclusion])),
        ("Workload by workload", on(Topic::Map)?),
        ("The rates as served", served(report)),
        ("CPU", on(Topic::Cpu)?),
        ("Latency", on(Topic::Latency)?),
        ("Memory", on(Topic::Memory)?),
        ("Warm-up", on(Topic::Warmup)?),
        (
            "What limits the claim",
            paragraph("quiet", WORDS[1]) + &said(&[Role::Withheld, Role::Warning, Role::Limit]),
        ),
    ];
    let folds = [
        ("The answer in full", said(ANSWER)),
        ("How it was measured", bullets(&WORDS) + &said(&[Role::Treatment])),
        ("Every trial", on(Topic::Trials)?),
        ("The causes", on(Topic::Causes)?),
        ("More charts", on(Topic::Other)?),
        ("The full tables", sections::all(report).iter().map(section).collect()),
        ("The host", host_facts(report).html()),
        ("Repeat it", commands(report)),
    ];
    let heading = |title: &str, html: &str| {
        format!("<section>\n<h2>{}</h2>\n{html}</section>\n", escape(title))
    };
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title} · onecore</title>
<style>{STYLE}</style>
</head>
<body>
<header>
<div>
<h1>{title}</h1>
{lead}</div>
{overview}</header>
<p class="quiet">Measured on {host}.</p>
<main>
{shown}</main>
<h2>The details</h2>
{folds}<p class="quiet">onecore {version}, preset {preset}, {started}. Made from the raw records beside it, <a href="run.json">run.json</a> and <a href="{trials}">{trials}</a>; <code>onecore report DIR --svg FOLDER</code> writes the charts as files.</p>
</body>
</html>"#,
        title = escape(&findings.headline()),
        lead = paragraph("lead", &lead.join(" ")),
        overview = on(Topic::Overview)?,
        host = escape(&run.host.headline()),
        shown = filled(&shown, heading),
        folds = filled(&folds, folded),
        trials = report.trials_file,
        version = escape(&run.onecore_version),
        preset = escape(&run.plan.preset),
        started = escape(&run.started),
    ))
}

/// The parts that have anything in them.
fn filled(parts: &[(&str, String)], wrap: impl Fn(&str, &str) -> String) -> String {
    parts.iter().filter(|it| !it.1.is_empty()).map(|(title, html)| wrap(title, html)).collect()
}

/// The end-to-end tables that a capacity stands in for.
fn served(report: &Report) -> String {
    let table = |rows: &Vec<&Row>| {
        let caption =
            summary::title(rows) + ". " + &summary::legend(report, rows).unwrap_or_default();
        paragraph("quiet", &caption) + &summary::grid(report, rows, false).html()
    };
    let has_capacity = report.answer().iter().any(|row| row.placement.is_capacity());
    let is_served = |rows: &&Vec<&Row>| rows[0].table() == (Placement::Split, Metric::Throughput);
    report.groups().iter().filter(|rows| has_capacity && is_served(rows)).map(table).collect()
}

fn commands(report: &Report) -> String {
    let run = &report.run;
    let cell = |it: &Scheduled| {
        let summary = format!("{}, {}", it.cell, it.cell.placement);
        folded(&summary, &format!("<pre>{}</pre>", escape(&repeat::by_hand(run, it))))
    };
    let by_hand: String = run.schedule.iter().filter(|it| it.skipped.is_none()).map(cell).collect();
    format!(
        "<pre>{}</pre>\n{}",
        escape(&repeat::whole_run(run)),
        folded("Any one cell by hand", &by_hand)
    )
}

fn paragraph(class: &str, text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("<p class=\"{class}\">{}</p>\n", escape(text))
    }
}

fn bullets(items: &[impl AsRef<str>]) -> String {
    let items: String =
        items.iter().map(|it| format!("<li>{}</li>\n", escape(it.as_ref()))).collect();
    if items.is_empty() { items } else { format!("<ul>\n{items}</ul>\n") }
}

fn folded(summary: &str, html: &str) -> String {
    format!("<details><summary>{}</summary>\n{html}</details>\n", escape(summary))
}

fn section(section: &Section) -> String {
    let body = paragraph("quiet", &section.caption) + &section.table.html();
    if section.detail {
        folded(&section.title, &body)
    } else {
        format!("<h3>{}</h3>\n{body}\n", escape(&section.title))
    }
}

fn figure(chart: &Chart) -> anyhow::Result<String> {
    let key = |(name, style): &(String, charts::Style)| {
        format!("<span>{}{}</span>", style.swatch(), escape(name))
    };
    Ok(format!(
        "<figure id=\"{}\">\n<figcaption><h3>{}</h3>{}<p class=\"legend\">{}</p></figcaption>\n<div class=\"panels\">\n{}</div>\n</figure>\n",
        escape(&chart.id),
        escape(&chart.title),
        paragraph("quiet", &chart.caption),
        chart.legend.iter().map(key).collect::<String>(),
        chart.panels.iter().map(charts::Panel::svg).collect::<anyhow::Result<String>>()?,
    ))
}

fn host_facts(report: &Report) -> Table {
    let blank = onecore_model::host::Host::default();
    let facts = onecore_model::difference::differences(&report.run.host, &blank).into_iter();
    let has_ring = |it: &onecore_model::record::Server| {
        let model =
            it.settings.get("model").or(it.settings.get("backend")).and_then(|it| it.as_str());
        model.or(it.interface.as_deref()).is_some_and(|it| it.contains("uring"))
    };
    let is_about_io_uring = report.run.servers.iter().any(has_ring);
    let facts = facts.filter(|it| is_about_io_uring || !it.path.starts_with("io_uring"));
    Table {
        headings: ["fact", "value"].map(Heading::text).into(),
        rows: facts.map(|it| vec![it.path, it.left]).collect(),
    }
}
