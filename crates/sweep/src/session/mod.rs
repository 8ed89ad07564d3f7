//! A whole sweep: check the servers, run the pilot, then work through the schedule.

mod prepare;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use onecore_contract::exit::{self, note, unsupported};
use onecore_contract::plan::{Entry, Plan};
use onecore_contract::record::{self, FORMAT_VERSION, Outcome, Run, Scheduled, Trial};
use onecore_contract::store::Writer;
use onecore_launch::Refusal;

use crate::agent::{Request, VERSION};
use crate::plan::{self, Choices};
use crate::privacy::Privacy;
use crate::progress::{self, Progress};
use crate::schedule;
use crate::testbed::Testbed;
use crate::trial::Restart;

struct Session {
    testbed: Testbed,
    /// With the private parts that the stored plan lacks.
    plan: Plan,
    run: Run,
    writer: Writer,
    privacy: Privacy,
    /// By server: why it does not start at all.
    refusals: Vec<Option<Refusal>>,
}

/// Runs a sweep and returns its folder, or nothing for a dry run.
pub fn run(request: plan::Request) -> anyhow::Result<Option<PathBuf>> {
    let began = Instant::now();
    let plan::Request { mut plan, choices, placements_fixed } = request;
    onecore_sys::interrupt::catch()?;
    let mut testbed = Testbed::open(&choices.remote)?;
    let remarks = testbed.layout().adapt(&mut plan, placements_fixed)?;
    let draft = schedule::draft(&plan, testbed.layout());
    let mut privacy = Privacy::of_this_machine();
    privacy.hide_plan(&plan, &choices.remote, testbed.ip);
    let run = describe(&mut testbed, &plan, &choices, &privacy)?;

    let outline =
        [vec![progress::outline(&run, &draft, choices.dry_run)], remarks].concat().join("\n");
    if choices.dry_run {
        return exit::print(outline).map(|()| None);
    }
    if let Some(reasons) = draft.iter().map(|it| it.skipped.as_ref()).collect::<Option<Vec<_>>>() {
        let first = reasons.first().map_or("the plan has none", |it| it.as_str());
        return Err(unsupported(format!("this host can run none of the cells: {first}")));
    }
    let folder = choices.out.clone().unwrap_or_else(new_folder);
    let (writer, run, done) = if choices.resume {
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
    testbed.server.call::<()>(Request::Scratch(scratch, plan.disk_file_bytes))?;
    let refusals = vec![None; plan.servers.len()];
    let mut session = Session { testbed, plan, run, writer, privacy, refusals };
    let finished = session.prepare(draft, began).and_then(|()| session.measure(&done));
    if finished.is_err() {
        let folder = shell_words::quote(&folder.to_string_lossy()).into_owned();
        note(format_args!("The finished trials are kept; to go on, add: --resume --out {folder}"));
    }
    finished.map(|()| Some(folder))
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
        let found: Result<record::Server, String> =
            testbed.server.call(Request::Describe(entry.clone()))?;
        // It gets its invalid rows like any other server that does not start.
        servers.push(found.unwrap_or_else(|problem| {
            note(format_args!("warning: {}: {problem}", entry.name));
            record::Server { name: entry.name.clone(), ..record::Server::default() }
        }));
    }
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    Ok(Run {
        format_version: FORMAT_VERSION,
        onecore_version: VERSION.into(),
        started: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        command: privacy.arguments(arguments),
        seed: choices.seed.unwrap_or_else(|| fastrand::u32(..)),
        plan: privacy.plan(plan),
        host: testbed.server_host.clone(),
        client_hosts: testbed.client_hosts.clone(),
        servers,
        schedule: Vec::new(),
    })
}

impl Session {
    /// Goes through the cells once for each restart, so that an unfinished run has some of
    /// every cell, and a slow minute of the host's spoils no cell whole.
    fn measure(&mut self, done: &[Trial]) -> anyhow::Result<()> {
        let (schedule, servers) = (self.run.schedule.clone(), self.plan.servers.clone());
        let recorded: HashSet<_> =
            done.iter().map(|it| (it.cell, it.restart, it.server.as_str())).collect();
        let failed = |trial: &Trial| {
            (trial.outcome != Outcome::Valid).then(|| (trial.cell, trial.server.clone()))
        };
        // A server that has failed in a cell is not tried there again.
        let mut out: HashSet<_> = done.iter().filter_map(failed).collect();

        let mut steps: Vec<_> =
            schedule.iter().flat_map(|it| (0..it.restarts).map(move |n| (it, n))).collect();
        steps.sort_by_key(|(it, number)| u64::from(*number) * 1_000_000 / u64::from(it.restarts));
        let is_due = |out: &HashSet<_>, cell, number, entry: &Entry| {
            !out.contains(&(cell, entry.name.clone()))
                && !recorded.contains(&(cell, number, entry.name.as_str()))
        };
        steps.retain(|(it, number)| {
            servers.iter().any(|entry| is_due(&out, it.cell, *number, entry))
        });
        let mut progress =
            Progress::new(steps.iter().map(|(it, _)| Duration::from_nanos(it.restart_ns)).sum());

        for (scheduled, number) in steps {
            let cell = scheduled.cell;
            let groups: Vec<Vec<&Entry>> = if scheduled.separate {
                let rotated = servers.iter().cycle().skip(number as usize).take(servers.len());
                rotated
                    .filter(|entry| is_due(&out, cell, number, entry))
                    .map(|entry| vec![entry])
                    .collect()
            } else {
                vec![
                    servers
                        .iter()
                        .filter(|entry| !out.contains(&(cell, entry.name.clone())))
                        .collect(),
                ]
            };
            let what = format!(
                "{} {cell}, restart {} of {}",
                cell.placement.name(),
                number + 1,
                scheduled.restarts
            );
            for group in &groups {
                progress
                    .step(&what, Duration::from_nanos(scheduled.restart_ns / groups.len() as u64));
                let (mut trials, _) = self.restart(scheduled, number, group)?;
                for trial in trials.iter_mut().filter(|trial| !trial.problems.is_empty()) {
                    trial.problems = self.redact(std::mem::take(&mut trial.problems))?;
                }
                out.extend(trials.iter().filter_map(failed));
                self.writer.append(&trials)?;
            }
        }
        Ok(())
    }

    /// Servers that are known not to start get their trial without another try.
    fn restart(
        &mut self,
        scheduled: &Scheduled,
        number: u32,
        entries: &[&Entry],
    ) -> anyhow::Result<(Vec<Trial>, Duration)> {
        let (mut starters, mut refused) = (Vec::new(), Vec::new());
        for &entry in entries {
            let index = self.plan.servers.iter().position(|it| it.name == entry.name);
            match index.and_then(|index| self.refusals[index].as_ref()) {
                None => starters.push(entry),
                Some(refusal) => refused.push(Trial {
                    outcome: crate::trial::outcome_of(refusal),
                    problems: vec![refusal.problem.clone()],
                    ..Trial::new(scheduled.cell, number, &entry.name)
                }),
            }
        }
        let place =
            self.plan.cells.iter().position(|it| *it == scheduled.cell.as_planned()).unwrap_or(0);
        let seed = u64::from(self.run.seed) << 32 ^ (place as u64) << 16 ^ u64::from(number);
        let rng = fastrand::Rng::with_seed(seed);
        let restart =
            Restart { testbed: &mut self.testbed, plan: &self.plan, scheduled, number, rng };
        let (trials, in_rounds) = restart.run(&starters)?;
        Ok(([trials, refused].concat(), in_rounds))
    }

    /// Hides what is private on the server's machine, and then on this one.
    fn redact(&mut self, texts: Vec<String>) -> anyhow::Result<Vec<String>> {
        let texts: Vec<String> = self.testbed.server.call(Request::Redact(texts))?;
        Ok(texts.iter().map(|text| self.privacy.text(text)).collect())
    }
}
