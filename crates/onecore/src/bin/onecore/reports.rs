//! The subcommands that end in a report: `sweep`, `report` and `compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use onecore_harness::session::{self, Analysis, Finished};
use onecore_model::exit::{self, note};
use onecore_model::plan::{Check, Metric};
use onecore_model::stats::{Decision, Verdict};
use onecore_model::store::{Records, replace_file};
use onecore_model::units;
use onecore_report::{Format, Report, Row, wants_longer_soak};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  onecore report DIR --format csv > cells.csv
  onecore report DIR --section summary
  onecore report DIR --metric latency_p50
  onecore report DIR --svg charts")]
pub struct ReportArgs {
    /// The run's folder
    dir: PathBuf,
    /// [default: table; markdown for the summary]
    #[arg(long)]
    format: Option<Format>,
    /// Print one part alone, such as summary; an unknown name lists the parts
    #[arg(long, value_name = "NAME")]
    section: Option<String>,
    /// Give ratios to another of the run's servers
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// Judge by another metric; a shared core has only server_cpu and memory
    #[arg(long, value_name = "NAME")]
    metric: Option<Metric>,
    /// Judge the run: exit with 1 if a server is worse than the baseline by more than this, and with 4 if that cannot be told
    #[arg(long, value_name = "PERCENT", value_parser = units::percent)]
    fail_if_worse: Option<f64>,
    /// Exit with 0 where --fail-if-worse cannot tell
    #[arg(long, requires = "fail_if_worse")]
    allow_inconclusive: bool,
    /// Checks that --fail-if-worse leaves out [default: those that the run left out]
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', requires = "fail_if_worse")]
    skip_checks: Option<Vec<Check>>,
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
    #[arg(long, default_value = "table")]
    format: Format,
}

fn read(folder: &Path) -> anyhow::Result<Records> {
    let records = Records::read(folder)?;
    records.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    Ok(records)
}

pub fn sweep(args: &onecore_harness::plan::Args) -> anyhow::Result<()> {
    let request = args.request()?;
    let verbose = request.choices.verbose;
    let analysis = Analysis {
        wants_longer_soak,
        is_settled: |records| Report::new(records).is_gate_settled(),
        to_profile: |records, is_asked| Report::new(records).to_profile(is_asked),
    };
    let Some(Finished { folder, quotations }) = session::run(request, analysis)? else {
        return Ok(());
    };
    let (mut records, page) = (read(&folder)?, folder.join("report.html"));
    let saved = replace_file(&page, Report::new(&records).render(Format::Html)?.as_bytes());
    quotations.restore(&mut records);
    let report = Report::new(&records);
    // A closed pipe must not hide a regression from the exit code.
    let printed = exit::print(if verbose {
        report.render(Format::Table)?
    } else {
        report.render_section("summary", Format::Table)?
    });
    saved?;
    for (server, reply) in quotations.replies.iter().filter(|_| report.replies_differ()) {
        note(format_args!("A reply of {server}: {reply}"));
    }
    note(format_args!("\nThe page with charts: {}", page.display()));
    if !verbose {
        note(format_args!(
            "The full tables: onecore report {}",
            shell_words::quote(&folder.to_string_lossy())
        ));
    }

    let problem = "no server could be measured; the notes above say why";
    if report.rows.iter().all(|it| it.verdict == Verdict::Unsupported) {
        return Err(exit::unsupported(problem));
    }
    pass_gate(&report)?;
    ensure!(!report.rows.iter().all(Row::has_problem), problem);
    ensure!(report.has_headroom_answer(), "--headroom has no answer; the notes above say why");
    printed
}

fn pass_gate(report: &Report) -> anyhow::Result<()> {
    match report.gate() {
        Some(Decision::Fail) => bail!("the gate failed"),
        Some(Decision::Inconclusive) if report.run.allow_inconclusive => {
            note("warning: the gate could not decide")
        }
        Some(Decision::Inconclusive) => {
            bail!(exit::Failure::Inconclusive(
                "the gate could not decide; --allow-inconclusive lets such a run pass".into()
            ))
        }
        Some(Decision::Pass) | None => {}
    }
    Ok(())
}

pub fn report(args: &ReportArgs) -> anyhow::Result<()> {
    let mut records = read(&args.dir)?;
    if let Some(metric) = args.metric {
        records.run.plan.judge_by(metric);
    }
    records.run.skipped_checks = args.skip_checks.clone().unwrap_or(records.run.skipped_checks);
    records.run.fail_if_worse = args.fail_if_worse.or(records.run.fail_if_worse);
    records.run.allow_inconclusive = args.allow_inconclusive;
    let plan = &records.run.plan;
    if let Some(metric) =
        args.metric.filter(|&it| plan.cells.iter().all(|cell| plan.metric_of(cell) != it))
    {
        return Err(exit::usage(format!(
            "this run's placements say nothing of {}; measure with --placements split",
            metric
        )));
    }
    let is_summary = args.section.as_deref() == Some("summary");
    let format = args.format.unwrap_or(if is_summary { Format::Markdown } else { Format::Table });
    let baseline = args.baseline.as_ref().unwrap_or(&plan.baseline);
    let names: Vec<_> = plan.ranked().map(|entry| entry.name.as_str()).collect();
    if !names.contains(&baseline.as_str()) {
        return Err(exit::usage(format!(
            "this run has no server `{baseline}`; choose from {}",
            names.join(", ")
        )));
    }
    let report = Report::against(&records, baseline);
    let printed = match (&args.svg, &args.section) {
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
        (None, Some(section)) => exit::print(report.render_section(section, format)?),
        (None, None) if args.fail_if_worse.is_some() && args.format.is_none() => {
            exit::print(report.render_section("summary", format)?)
        }
        (None, None) => exit::print(report.render(format)?),
    };
    if args.fail_if_worse.is_some() { pass_gate(&report).and(printed) } else { printed }
}

pub fn compare(args: &CompareArgs) -> anyhow::Result<()> {
    let named = |folder: &PathBuf| Ok((folder.display().to_string(), read(folder)?));
    let runs = args.dirs.iter().map(named).collect::<anyhow::Result<Vec<_>>>()?;
    exit::print(onecore_report::compare(&runs, args.format)?)
}
