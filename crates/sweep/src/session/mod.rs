//! A whole sweep: check the servers, run the pilot, then work through the schedule.

mod measure;
mod pilot;
mod prepare;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onecore_contract::exit::{self, note, unsupported, usage};
use onecore_contract::plan::{Method, Plan};
use onecore_contract::record::{self, FORMAT_VERSION, Run, Scheduled};
use onecore_contract::store::Writer;
use onecore_contract::units::DURATION_MAX;
use onecore_contract::workload::ClientEngine;
use onecore_launch::Refusal;
use onecore_testbed::calls::{Describe, Redact, Scratch};
use onecore_testbed::{Privacy, Testbed, VERSION};
use onecore_workload::recipe;

use crate::layout::Layout;
use crate::plan::{self, Choices};
use crate::progress::{self, show_time};
use crate::schedule::Drafter;
use crate::{privacy, schedule};

struct Session {
    testbed: Testbed,
    /// With the private parts that the stored plan lacks.
    plan: Plan,
    run: Run,
    writer: Writer,
    privacy: Privacy,
    /// By server: why it does not start at all.
    refusals: Vec<Option<Refusal>>,
    began: Instant,
    /// The length of the run as it was last announced.
    estimate: Duration,
}

/// Runs a sweep and returns its folder, or nothing for a dry run.
pub fn run(request: plan::Request) -> anyhow::Result<Option<PathBuf>> {
    let began = Instant::now();
    let plan::Request { mut plan, choices, placements_fixed } = request;
    onecore_sys::interrupt::catch()?;
    let mut testbed = Testbed::open(&choices.remote, plan.start_timeout())?;
    let remarks = Layout::of(&testbed).adapt(&mut plan, placements_fixed)?;
    let privacy = privacy::of(&plan, &choices.remote, testbed.ip);
    let run = describe(&mut testbed, &plan, &choices, &privacy)?;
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
    let (writer, mut run, done) = if choices.resume {
        let (writer, records) = Writer::resume(&folder)?;
        records.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        crate::resume::check(&records.run, &run, choices.seed.is_some())?;
        note(format_args!("Resuming after {} trials", records.trials.len()));
        (writer, records.run, records.trials)
    } else {
        let writer = Writer::create(&folder, &run)?;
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
    run.fail_if_worse = choices.fail_if_worse.or(run.fail_if_worse);
    writer.save(&run)?;
    let refusals = vec![None; plan.servers.len()];
    let mut session = Session { testbed, plan, run, writer, privacy, refusals, began, estimate };
    let finished = session.prepare(draft).and_then(|()| session.measure(&done));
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
        .filter(|it| !it.separate && it.slice_ns >= 1_000_000_000)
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
        let mut server = found.unwrap_or_else(|problem| {
            note(format_args!("warning: {}: {problem}", entry.name));
            record::Server { name: entry.name.clone(), ..record::Server::default() }
        });
        server.files =
            server.files.into_iter().map(|(name, digest)| (privacy.path(&name), digest)).collect();
        servers.push(server);
    }
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    Ok(Run {
        format_version: FORMAT_VERSION,
        onecore_version: VERSION.into(),
        started: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        command: privacy::arguments(privacy, arguments),
        seed: choices.seed.unwrap_or_else(|| fastrand::u32(..)),
        plan: privacy::plan(privacy, plan),
        host: testbed.server_host.clone(),
        client_hosts: testbed.client_hosts.clone(),
        servers,
        schedule: Vec::new(),
        fail_if_worse: None,
        scratch_filesystem: None,
    })
}

impl Session {
    /// Hides what is private on the server's machine, and then on this one.
    fn redact(&mut self, texts: Vec<String>) -> anyhow::Result<Vec<String>> {
        let texts = self.testbed.server.call(Redact { texts })?;
        Ok(texts.iter().map(|text| self.privacy.text(text)).collect())
    }
}
