//! A whole sweep: check the servers, run the pilot, then work through the schedule.

mod failures;
mod padding;
mod pilot;
mod prepare;
mod restarts;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onecore_model::cell::ClientEngine;
use onecore_model::exit::{self, note, unsupported, usage};
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{self, FORMAT_VERSION, Run, Sampling, Scheduled};
use onecore_model::store::{Records, Writer};
use onecore_model::units::DURATION_MAX;
use onecore_model::workload::recipe;

use crate::external::ageing::Studied;
use crate::hosts::calls::{Describe, Scratch};
use crate::hosts::{Privacy, Testbed, VERSION};
use crate::measure::privacy;
use crate::measure::progress::{self, show_time};
use crate::plan::{self, Choices};
use crate::schedule;
use crate::schedule::Drafter;
use crate::schedule::layout::Layout;

struct Session {
    testbed: Testbed,
    /// With the private parts that the stored plan lacks.
    plan: Plan,
    run: Run,
    writer: Writer,
    privacy: Privacy,
    /// By server: the process that was studied, while it is kept.
    studied: Vec<Option<Studied>>,
    /// The servers whose failure the terminal has shown.
    shown: HashSet<String>,
    began: Instant,
    /// The length of the run as it was last announced.
    estimate: Duration,
}

/// Runs a sweep and returns its folder, or nothing for a dry run. `is_decided` tells a gate's run
/// when to end.
pub fn run(
    request: plan::Request,
    is_decided: fn(&Records) -> bool,
) -> anyhow::Result<Option<PathBuf>> {
    let began = Instant::now();
    let plan::Request { mut plan, choices, placements_fixed } = request;
    onecore_linux::interrupt::catch()?;
    let mut testbed = Testbed::open(&choices.remote, plan.start_timeout())?;
    let remarks = Layout::of(&testbed).adapt(&mut plan, placements_fixed)?;
    let privacy = privacy::of(&plan, &choices.remote, testbed.ip);
    let mut run = describe(&mut testbed, &plan, &choices, &privacy)?;
    let (layout, servers) = (Layout::of(&testbed), &run.servers);
    let draft = Drafter { plan: &plan, layout, servers, spent: Duration::ZERO }.draft(&plan.cells);
    refuse_too_long(&plan, &draft)?;
    let estimate = progress::estimate(&plan, &draft, prepare::likely_time(&plan, servers, &draft));

    let outline = [vec![progress::outline(&run, &draft, estimate, choices.dry_run)], remarks]
        .concat()
        .join("\n");
    if choices.dry_run {
        return exit::print(outline).map(|()| None);
    }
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
    let folder = choices.out.clone().unwrap_or_else(new_folder);
    let described = run.servers.clone();
    run.servers.iter_mut().for_each(|server| server.files.clear());
    let (writer, mut run, done) = if choices.resume {
        let (writer, records) = Writer::resume(&folder)?;
        records.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        let parts = privacy::parts(&plan, &described, &records.run.salt);
        crate::measure::resume::check(&records.run, &run, &parts, choices.seed.is_some())?;
        crate::hosts::remove_leftovers(&folder)?;
        note(format_args!("Resuming after {} trials", records.trials.len()));
        (writer, records.run, records.trials)
    } else {
        run.digests =
            privacy::parts(&plan, &described, &run.salt).into_iter().map(|it| it.digests).collect();
        let writer = Writer::create(&folder, &run)?;
        if let Err(error) = privacy::keep(&plan, &run.salt) {
            note(format_args!(
                "warning: cannot keep the plan in your state folder: {error}; --resume will need these flags again"
            ));
        }
        note(outline);
        (writer, run, Vec::new())
    };
    note(format_args!("Records: {}", folder.display()));

    let scratch =
        choices.scratch.unwrap_or(if plan.remote_server { ".".into() } else { folder.clone() });
    let filesystem =
        testbed.server.call(Scratch { folder: scratch, disk_file_bytes: plan.disk_file_bytes })?;
    run.scratch_filesystem =
        filesystem.filter(|_| plan.cells.iter().any(|it| recipe(it).fixture.is_some()));
    run.allow_inconclusive |= choices.allow_inconclusive;
    run.fail_if_worse = choices.fail_if_worse.or(run.fail_if_worse);
    writer.save(&run)?;
    let (studied, shown) = (plan.servers.iter().map(|_| None).collect(), HashSet::new());
    let mut session =
        Session { testbed, plan, run, writer, privacy, studied, shown, began, estimate };
    let finished = session
        .prepare(draft)
        .and_then(|()| session.measure(&done, || Ok(is_decided(&Records::read(&folder)?))));
    if finished.is_err() {
        let folder = shell_words::quote(&folder.to_string_lossy()).into_owned();
        note(format_args!("The finished trials are kept; to go on, add: --resume --out {folder}"));
    }
    finished.map(|()| Some(folder))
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

fn describe(
    testbed: &mut Testbed,
    plan: &Plan,
    choices: &Choices,
    privacy: &Privacy,
) -> anyhow::Result<Run> {
    let mut servers = Vec::new();
    for entry in &plan.servers {
        let found = testbed.server.call(Describe { entry: entry.clone() })?;
        // It gets its invalid rows like any other server that does not start.
        servers.push(found.unwrap_or_else(|problem| {
            note(format_args!("warning: {}: {problem}", entry.name));
            record::Server { name: entry.name.clone(), ..record::Server::default() }
        }));
    }
    // A command may begin with environment values, which are stored nowhere.
    let shows_commands = choices.record_commands && plan.servers.iter().all(|it| it.env.is_empty());
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    Ok(Run {
        format_version: FORMAT_VERSION,
        onecore_version: VERSION.into(),
        started: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        command: privacy::arguments(
            privacy,
            arguments.filter(|_| shows_commands || !plan.has_private_text()),
        ),
        seed: choices.seed.unwrap_or_else(|| fastrand::u32(..)),
        plan: privacy::plan(privacy, plan, choices.record_commands),
        host: testbed.server_host.clone(),
        client_hosts: testbed.client_hosts.clone(),
        servers,
        schedule: Vec::new(),
        fail_if_worse: None,
        allow_inconclusive: false,
        wall_ns: 0,
        scratch_filesystem: None,
        salt: format!("{:032x}", fastrand::u128(..)),
        digests: Default::default(),
    })
}
