//! The subcommands that end in a report: `sweep`, `report` and `compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use onecore_contract::exit::{self, note};
use onecore_contract::store::{Records, replace_file};
use onecore_report::{Format, Report, Row};

const FORMATS: [(&str, Format); 5] = [
    ("table", Format::Table),
    ("markdown", Format::Markdown),
    ("csv", Format::Csv),
    ("json", Format::Json),
    ("html", Format::Html),
];

fn format(known: &'static [(&str, Format)]) -> impl TypedValueParser<Value = Format> {
    let find =
        move |name: String| known.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("unknown");
    PossibleValuesParser::new(known.iter().map(|it| it.0)).try_map(find)
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  onecore report DIR --format csv > cells.csv
  onecore report DIR --format markdown --section glance-shared
  onecore report DIR --svg charts")]
pub struct ReportArgs {
    /// The run's folder
    dir: PathBuf,
    #[arg(long, default_value = "table", value_parser = format(&FORMATS))]
    format: Format,
    /// Print one part alone; an unknown name lists the parts
    #[arg(long, value_name = "NAME")]
    section: Option<String>,
    /// Give ratios to another of the run's servers
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// Write each chart into this folder as an SVG file, and print their paths
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["format", "section"])]
    svg: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  onecore compare results/old-kernel results/new-kernel")]
pub struct CompareArgs {
    /// Two to six runs' folders; the first is the reference
    #[arg(value_name = "DIR", num_args = 2..=6, required = true)]
    dirs: Vec<PathBuf>,
    #[arg(long, default_value = "table", value_parser = format(&FORMATS[..4]))]
    format: Format,
}

fn read(folder: &Path) -> anyhow::Result<Records> {
    let records = Records::read(folder)?;
    records.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    Ok(records)
}

pub fn sweep(args: &onecore_sweep::plan::Args) -> anyhow::Result<()> {
    let request = args.request()?;
    let margin = request.choices.fail_if_worse;
    let Some(folder) = onecore_sweep::run(request)? else { return Ok(()) };
    let report = Report::new(&read(&folder)?);
    let page = folder.join("report.html");
    let saved = replace_file(&page, report.render(Format::Html)?.as_bytes());
    // A closed pipe must not hide a regression from the exit code.
    let printed = exit::print(report.render(Format::Table)?);
    saved?;
    note(format_args!("\nThe page with charts: {}", page.display()));

    if report.rows.iter().all(Row::is_void) {
        let unsupported = report.regressions(0.0).next().is_none();
        let problem = "no server could be measured; the notes above say why";
        return Err(if unsupported {
            exit::unsupported(problem)
        } else {
            anyhow::anyhow!(problem)
        });
    }
    let line = |row: &Row| {
        let ratio = row.ratio.map(|ratio| format!(", {ratio:.2}x")).unwrap_or_default();
        format!(
            "\n  {} at {} {}: {}{ratio}",
            row.server,
            row.cell,
            row.placement.name(),
            row.verdict.name()
        )
    };
    let failures: String =
        margin.into_iter().flat_map(|margin| report.regressions(margin)).map(line).collect();
    if margin.is_some() && !report.has_verdict() {
        note(
            "warning: no cell got a verdict, so --fail-if-worse had nothing to judge; see the notes",
        );
    }
    if !failures.is_empty() {
        bail!("these fail --fail-if-worse against {}:{failures}", report.baseline);
    }
    printed
}

pub fn report(args: &ReportArgs) -> anyhow::Result<()> {
    let records = read(&args.dir)?;
    let plan = &records.run.plan;
    let baseline = args.baseline.as_ref().unwrap_or(&plan.baseline);
    let names: Vec<_> = plan.servers.iter().map(|entry| entry.name.as_str()).collect();
    if !names.contains(&baseline.as_str()) {
        return Err(exit::usage(format!(
            "this run has no server `{baseline}`; choose from {}",
            names.join(", ")
        )));
    }
    let report = Report::against(&records, baseline);
    match (&args.svg, &args.section) {
        (Some(folder), _) => {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
            let mut paths = Vec::new();
            for (name, svg) in onecore_report::svg_files(&report)? {
                replace_file(&folder.join(&name), svg.as_bytes())?;
                paths.push(folder.join(name).display().to_string());
            }
            exit::print(paths.join("\n"))
        }
        (None, Some(section)) => exit::print(report.render_section(section, args.format)?),
        (None, None) => exit::print(report.render(args.format)?),
    }
}

pub fn compare(args: &CompareArgs) -> anyhow::Result<()> {
    let named = |folder: &PathBuf| Ok((folder.display().to_string(), read(folder)?));
    let runs = args.dirs.iter().map(named).collect::<anyhow::Result<Vec<_>>>()?;
    exit::print(onecore_report::compare(&runs, args.format)?)
}
