//! The page: one file with no script and no network. The answer first, then the evidence.

use crate::analysis::Report;
use crate::charts::{self, Chart};
use crate::sections::{self, Section};
use crate::table::{Heading, Table, escape_html as escape};
use crate::{answer, notes, repeat};

const STYLE: &str = include_str!("page.css");

pub fn page(report: &Report) -> anyhow::Result<String> {
    let run = &report.run;
    let contenders: Vec<_> = report.contenders().collect();
    let others = if contenders.len() > 4 {
        format!("{} others", contenders.len())
    } else {
        crate::show::list(&contenders)
    };
    let title = escape(&if contenders.is_empty() {
        report.baseline.clone()
    } else {
        format!("{} against {others}", report.baseline)
    });
    let figures = charts::all(report).iter().map(figure).collect::<anyhow::Result<String>>()?;
    let tables: String = sections::all(report).iter().map(section).collect();
    let cell = |it: &onecore_contract::record::Scheduled| {
        let summary = format!("{}, {}", it.cell, it.cell.placement.name());
        folded(&summary, &format!("<pre>{}</pre>", escape(&repeat::by_hand(run, it))))
    };
    let by_hand: String = run.schedule.iter().filter(|it| it.skipped.is_none()).map(cell).collect();
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>onecore: {title}</title>
<style>{STYLE}</style>
</head>
<body>
<header>
<p class="quiet">onecore {version} · preset {preset} · {started}</p>
<h1>{title}</h1>
<p>{host}</p>
</header>
<section class="answer"><h2>The answer for this machine</h2>{answer}</section>
<section class="limits"><h2>What limits the claim</h2>{notes}</section>
<h2>The evidence</h2>
{figures}
<h2>The figures</h2>
{tables}{facts}
<h2>Repeat it</h2>
<pre>{whole_run}</pre>
{by_hand}
<p class="quiet">Made from run.json and trials.jsonl alone. For the charts as files, run <code>onecore report DIR --svg FOLDER</code>.</p>
</body>
</html>"#,
        version = escape(&run.onecore_version),
        preset = escape(&run.plan.preset),
        started = escape(&run.started),
        host = escape(&run.host.headline()),
        answer = bullets(&answer::sentences(report)),
        notes = bullets(&notes::notes(report)),
        facts = folded("The host", &host_facts(report).html()),
        whole_run = escape(&repeat::whole_run(run)),
        by_hand = folded("Any one cell by hand", &by_hand),
    ))
}

fn bullets(items: &[String]) -> String {
    format!(
        "<ul>\n{}</ul>",
        items.iter().map(|item| format!("<li>{}</li>\n", escape(item))).collect::<String>()
    )
}

fn folded(summary: &str, html: &str) -> String {
    format!("<details><summary>{}</summary>\n{html}</details>\n", escape(summary))
}

fn section(section: &Section) -> String {
    let body =
        format!("<p class=\"quiet\">{}</p>\n{}", escape(&section.caption), section.table.html());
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
        "<figure id=\"{}\">\n<figcaption><h3>{}</h3><p class=\"quiet\">{}</p><p class=\"legend\">{}</p></figcaption>\n<div class=\"panels\">\n{}</div>\n</figure>\n",
        escape(&chart.id),
        escape(&chart.title),
        escape(&chart.caption),
        chart.legend.iter().map(key).collect::<String>(),
        chart.panels.iter().map(charts::Panel::svg).collect::<anyhow::Result<String>>()?,
    ))
}

fn host_facts(report: &Report) -> Table {
    let blank = onecore_contract::host::Host::default();
    let facts = onecore_contract::record::differences(&report.run.host, &blank).into_iter();
    Table {
        headings: ["fact", "value"].map(Heading::text).into(),
        rows: facts.map(|it| vec![it.path, it.left]).collect(),
    }
}
