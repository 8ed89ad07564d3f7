//! A whole sweep: meet the servers, run the pilot, then work through the schedule.

mod describe;
mod failures;
mod meet;
mod padding;
mod pilot;
mod privacy;
mod progress;
mod rates;
mod restarts;
mod resume;
mod stacks;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onecore_client::Sample;
use onecore_model::cell::ClientEngine;
use onecore_model::exit::{self, note, unsupported, usage};
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{Run, Sampling, Scheduled, Trial};
use onecore_model::store::{Records, Writer};
use onecore_model::units::DURATION_MAX;
use onecore_model::workload::recipe;

pub use self::failures::Quotations;
use self::progress::show_time;
use crate::external::ageing::Studied;
use crate::hosts::calls::Scratch;
use crate::hosts::{Privacy, Testbed};
use crate::plan::{self, Choices, kept};
use crate::process::Described;
use crate::schedule::{self, Drafter};

/// What a sweep asks of the report, which alone knows a gate's rules.
#[derive(Clone, Copy)]
pub struct Analysis {
    pub wants_longer_soak: fn(&Run) -> bool,
    pub is_settled: fn(&Records) -> bool,
    /// It is also told whether the user has asked for a profile.
    pub to_profile: fn(&Records, bool) -> Option<Subjects>,
}

/// A cell, and the names of some servers.
pub type Subjects = (Scheduled, Vec<String>);

pub struct Finished {
    pub folder: PathBuf,
    pub quotations: Quotations,
}

struct Sweep {
    testbed: Testbed,
    /// With the private parts that the stored plan lacks.
    plan: Plan,
    run: Run,
    writer: Writer,
    analysis: Analysis,
    privacy: Privacy,
    quotations: Quotations,
    baseline_reply: Option<Sample>,
    /// By server: the process that was studied, while it is kept.
    studied: Vec<Option<Studied>>,
    studied_in: Scheduled,
    began: Instant,
    /// The length of the run as it was last announced.
    estimate: Duration,
}

/// Runs a sweep. A dry run comes to nothing.
pub fn run(request: plan::Request, analysis: Analysis) -> anyhow::Result<Option<Finished>> {
    let began = Instant::now();
    let plan::Request { mut plan, choices, placements_fixed, warnings } = request;
    warnings.iter().for_each(note);
    onecore_linux::interrupt::catch()?;
    let mut testbed = Testbed::open(&choices.remote, plan.start_timeout())?;
    let remarks = testbed.layout().adapt(&mut plan, placements_fixed)?;
    let privacy = privacy::of(&plan, &choices.remote, testbed.ip);
    let (run, described) = describe::describe(&mut testbed, &plan, &choices, &privacy)?;
    let (layout, servers) = (testbed.layout(), &run.servers);
    let draft = Drafter { plan: &plan, layout, servers, spent: Duration::ZERO }.draft(&plan.cells);
    refuse_too_long(&plan, &draft)?;
    let estimate = progress::estimate(&run, &draft);
    let outline = [vec![progress::outline(&run, &draft, estimate, choices.dry_run)], remarks]
        .concat()
        .join("\n");
    if choices.dry_run {
        return exit::print(outline).map(|()| None);
    }
    refuse_unsupported(&mut testbed, &plan, &draft)?;

    let is_profiled = (choices.profile || choices.no_profile).then_some(choices.profile);
    let folder = choices.out.clone().unwrap_or_else(new_folder);
    let (writer, mut run, done) = open(&folder, run, &plan, &described, &choices)?;
    if !choices.resume {
        note(outline);
    }
    note(format_args!("Records: {}", folder.display()));
    let scratch =
        choices.scratch.unwrap_or(if plan.remote_server { ".".into() } else { folder.clone() });
    let filesystem =
        testbed.server.call(Scratch { folder: scratch, disk_file_bytes: plan.disk_file_bytes })?;
    run.scratch_filesystem =
        filesystem.filter(|_| plan.cells.iter().any(|it| recipe(it).fixture.is_some()));
    writer.save(&run)?;

    let (studied, (quotations, baseline_reply, studied_in)) =
        (plan.servers.iter().map(|_| None).collect(), Default::default());
    let mut sweep = Sweep {
        testbed,
        plan,
        run,
        writer,
        analysis,
        privacy,
        quotations,
        baseline_reply,
        studied,
        studied_in,
        began,
        estimate,
    };
    let finished = sweep
        .prepare(draft)
        .and_then(|()| sweep.measure(&done, &folder))
        .and_then(|()| sweep.sample_stacks(&folder, is_profiled));
    if finished.is_err() {
        let folder = shell_words::quote(&folder.to_string_lossy()).into_owned();
        note(format_args!("The finished trials are kept; to go on, add: --resume --out {folder}"));
    }
    finished.map(|()| Some(Finished { folder, quotations: sweep.quotations }))
}

/// Begins `run` in the folder, or takes up the one that is there, with its finished trials.
fn open(
    folder: &Path,
    mut run: Run,
    plan: &Plan,
    described: &[Described],
    choices: &Choices,
) -> anyhow::Result<(Writer, Run, Vec<Trial>)> {
    if !choices.resume {
        let parts = privacy::parts(plan, described, &run.salt);
        run.digests = parts.iter().map(|it| it.digests.clone()).collect();
        let writer = Writer::create(folder, &run)?;
        if let Err(error) =
            kept::keep(plan, &Vec::from_iter(parts.iter().map(|it| it.name.as_str())), &run.salt)
        {
            note(format_args!(
                "warning: cannot keep the plan in your state folder: {error}; --resume will need these flags again"
            ));
        }
        return Ok((writer, run, Vec::new()));
    }
    let (writer, Records { run: mut stored, trials, warnings, .. }) = Writer::resume(folder)?;
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    resume::check(
        &stored,
        &run,
        &privacy::parts(plan, described, &stored.salt),
        choices.seed.is_some(),
    )?;
    crate::hosts::remove_leftovers(folder)?;
    note(format_args!("Resuming after {} trials", trials.len()));
    stored.allow_inconclusive |= run.allow_inconclusive;
    stored.fail_if_worse = run.fail_if_worse.or(stored.fail_if_worse);
    stored.skipped_checks = choices.skip_checks.clone().unwrap_or(stored.skipped_checks);
    Ok((writer, stored, trials))
}

fn refuse_unsupported(
    testbed: &mut Testbed,
    plan: &Plan,
    draft: &[Scheduled],
) -> anyhow::Result<()> {
    if let Some(reasons) = draft.iter().map(|it| it.skipped.as_ref()).collect::<Option<Vec<_>>>() {
        let first = reasons.first().map_or("the plan has none", |it| it.as_str());
        return Err(unsupported(format!("this host can run none of the cells: {first}")));
    }
    if plan.client_engine == Some(ClientEngine::Uring)
        && let Some(problem) = testbed.uring_client_problem()?
    {
        return Err(unsupported(format!(
            "the io_uring client cannot run: {problem}; or use --client-engine epoll"
        )));
    }
    Ok(())
}

fn refuse_too_long(plan: &Plan, draft: &[Scheduled]) -> anyhow::Result<()> {
    let least = schedule::total(draft);
    let slowest = draft
        .iter()
        .filter(|it| it.sampling == Sampling::Slices && it.slice_ns >= 1_000_000_000)
        .filter_map(|it| it.cell.rate)
        .min();
    match (plan.method, slowest) {
        _ if least > DURATION_MAX => Err(usage(format!(
            "the plan would take {} hours, over the limit of 24; use fewer cells, or less in flight",
            least.as_secs() / 3600
        ))),
        (Method::Slices { budget_ns }, Some(rate))
            if least > 2 * Duration::from_nanos(budget_ns) =>
        {
            Err(usage(format!(
                "at {rate} a second this plan needs {}; raise --budget or --rates, or use --runs with --duration",
                show_time(least)
            )))
        }
        _ => Ok(()),
    }
}

fn new_folder() -> PathBuf {
    let name = jiff::Timestamp::now().strftime("run-%Y%m%d-%H%M%S").to_string();
    let names = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name}-{n}") });
    names.map(|name| Path::new("results").join(name)).find(|it| !it.exists()).unwrap_or_default()
}
