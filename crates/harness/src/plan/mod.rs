//! From a preset, a plan file and flags, each outranking the one before, to a [`Plan`].

mod cells;
mod choices;
pub mod config;
mod entries;
mod file;
mod help;
pub(crate) mod kept;
mod presets;
mod remote;
mod requests;
pub(crate) mod runs;
mod servers;
mod service;
mod unused;

use std::path::{Path, PathBuf};
use std::time::Duration;

use onecore_model::cell::{Cell, ClientEngine, ClientWait, Placement, Traffic};
use onecore_model::exit::usage;
use onecore_model::plan::{CONTROL, Entry, Plan};
use onecore_model::stats::SAMPLES_MIN;
use onecore_model::units::MESSAGE_BYTES;
use onecore_model::workload::{Fixture, own, recipe};
use onecore_model::{input, store};

pub use self::choices::{AUTO_WARMUP, Choices};
use self::choices::{Axes, EngineChoice};
pub use self::entries::set_command;
use self::file::PlanFile;
pub use self::remote::Remote;

/// How long a gate with no budget may measure, unless its preset takes longer.
const GATE_CAP: Duration = Duration::from_secs(300);

/// Takes each field from `$over` if it is set there. Every field of the type must be named, so
/// that a new flag cannot be parsed and then forgotten; those after the `;` are left to the caller.
macro_rules! overlay {
    ($type:ident, $base:expr, $over:expr, { $($field:ident),* $(; $($other:ident),*)? }) => {
        let $type { $($field,)* $($($other,)*)? } = $over;
        $(if $field.is_some() { $base.$field.clone_from($field); })*
    };
}
use overlay;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(mut_args = help::shorten, after_help = help::SHORT, after_long_help = help::long())]
pub struct Args {
    /// A TOML file whose keys are these flags, or an earlier run's run.json; flags outrank it
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub choices: Choices,
}

/// A plan before it has met the host.
pub struct Request {
    pub plan: Plan,
    /// All the layers merged, for what is not part of the plan.
    pub choices: Choices,
    /// The user named the placements, so none may be swapped for another.
    pub placements_fixed: bool,
    pub warnings: Vec<String>,
}

impl Args {
    pub fn request(&self) -> anyhow::Result<Request> {
        let flags = &self.choices;
        if flags.resume && flags.out.is_none() && self.plan.is_none() {
            return Err(usage("--resume needs the run's folder; add --out DIR"));
        }
        match (&self.plan, &flags.out) {
            (Some(path), _) if path.extension().is_some_and(|it| it == "json") => {
                stored(path, flags)
            }
            (Some(path), _) => merge(read_file(path)?, flags),
            (None, Some(out)) if flags.resume && !flags.shapes_plan() => {
                stored(&out.join(store::RUN_FILE), flags)
            }
            (None, _) => merge(PlanFile::default(), flags),
        }
    }
}

fn stored(path: &Path, flags: &Choices) -> anyhow::Result<Request> {
    let run = store::read_run(path)?;
    let mut plan = kept::plan(&run.salt).unwrap_or_else(|| Plan::clone(&run.plan));
    if flags.shapes_plan() {
        return Err(usage(
            "a stored plan is repeated as it is; leave out the flags that change it",
        ));
    }
    if plan.is_partial {
        return Err(usage(format!(
            "{} leaves out private parts of its servers' commands or of its requests; give the first run's flags again",
            path.display()
        )));
    }
    plan.servers.iter_mut().try_for_each(config::read).map_err(usage)?;
    let choices = Choices { seed: Some(run.seed), ..flags.clone() };
    Ok(Request { plan, choices, placements_fixed: true, warnings: Vec::new() })
}

fn read_file(path: &Path) -> anyhow::Result<PlanFile> {
    let text = input::read_text(path, "--plan must name a TOML file").map_err(usage)?;
    let parsed = file::parse(&text, path.parent().unwrap_or(Path::new("")));
    match parsed.map_err(|problem| usage(format!("{}, {problem}", path.display())))? {
        file if file == PlanFile::default() => Err(usage(format!(
            "{} is an empty plan; write its keys, or leave out --plan",
            path.display()
        ))),
        file => Ok(file),
    }
}

fn merge(file: PlanFile, flags: &Choices) -> anyhow::Result<Request> {
    if [&file.choices, flags].iter().any(|it| it.budget.is_some() && it.duration.is_some()) {
        return Err(usage("`budget` and `duration` both set the length of the run; keep one"));
    }
    let mut user = file.choices.clone();
    user.overlay(flags);
    let mix = user.requests.mix().map_err(usage)?;
    if mix.is_some() && (user.axes.traffic.is_some() || user.axes.sizes.is_some()) {
        return Err(usage(
            "--traffic and --sizes do not apply to your own requests; leave them out",
        ));
    }
    let job = user.service.preset(mix.is_some(), user.fail_if_worse.is_some());
    let name = user.preset.as_deref().or(job).unwrap_or("quick");
    let preset = preset_for(name, &user, mix.is_some())?;
    let grids = grids(&preset, &file, flags, mix.as_ref().map(own::traffic));
    let mut choices = preset.choices;
    let offered = std::mem::take(&mut choices.server);
    choices.overlay(&user);
    let has_length = user.budget.is_some() || user.runs.is_some() || user.duration.is_some();
    let until_decided = user.fail_if_worse.is_some() && !has_length && choices.runs.is_none();
    if until_decided {
        choices.budget = choices.budget.map(|it| it.max(GATE_CAP));
    }
    let placements_named =
        user.axes.placements.is_some() || file.grids.iter().any(|it| it.placements.is_some());
    let usual = cells::of(&grids, &choices, |cell| cell.placement)?;
    let (servers, baseline) = servers::choose(&choices, &offered, &usual)?;
    let cells = cells::placed(&grids, &choices, &servers, placements_named)?;
    refuse_contradictions(&user, &choices, &cells)?;
    let plan = Plan {
        preset: name.into(),
        until_decided,
        mix,
        ..assemble(&choices, servers, baseline, cells)?
    };
    let placements_fixed = placements_named || !user.service.attach.is_empty();
    Ok(Request { warnings: unused::warnings(&user, &plan)?, plan, choices, placements_fixed })
}

/// A preset, as the user's job changes it.
fn preset_for(name: &str, user: &Choices, has_mix: bool) -> anyhow::Result<PlanFile> {
    let (mut preset, service) = (presets::load(name)?, &user.service);
    let choices = &mut preset.choices;
    // Our servers are no match for a user's own requests, or for a proxy.
    // A gate's error rate needs no control, which would take a third of the time.
    if !service.attach.is_empty() || (has_mix && user.fail_if_worse.is_some()) {
        choices.servers = Some(Vec::new());
    } else if has_mix || service.upstream.is_some() || (service.headroom && !user.server.is_empty())
    {
        choices.servers = Some(vec![CONTROL.into()]);
    }
    let upstream_traffic = service.upstream.as_ref().and_then(|it| it.traffic);
    choices.axes.traffic = choices.axes.traffic.take().or(upstream_traffic.map(|it| vec![it]));
    if name == "service" && !user.server.is_empty() && user.server.iter().all(Entry::can_be_padded)
    {
        choices.axes.placements = None;
    }
    Ok(preset)
}

/// A grid outranks its own file's top level, and nothing else. `own` is the traffic of the user's requests.
fn grids(preset: &PlanFile, file: &PlanFile, flags: &Choices, own: Option<Traffic>) -> Vec<Axes> {
    let layers = |order: [&Axes; 2]| {
        let mut axes = preset.choices.axes.clone();
        order.into_iter().chain([&flags.axes]).for_each(|layer| axes.overlay(layer));
        Axes { traffic: own.map(|it| vec![it]).or(axes.traffic), ..axes }
    };
    let top = &file.choices.axes;
    match (&file.grids[..], &preset.grids[..]) {
        ([], []) => vec![layers([top, &Axes::default()])],
        ([], grids) => grids.iter().map(|grid| layers([grid, top])).collect(),
        (grids, _) => grids.iter().map(|grid| layers([top, grid])).collect(),
    }
}

fn only_wait(choices: &Choices) -> Option<ClientWait> {
    choices.client_wait.as_deref().filter(|it| it.len() == 1)?[0].fixed()
}

fn refuse_contradictions(user: &Choices, choices: &Choices, cells: &[Cell]) -> anyhow::Result<()> {
    let all_are = |test: fn(Placement) -> bool| cells.iter().all(|cell| test(cell.placement));
    let (is_gate, wait) = (choices.fail_if_worse.is_some(), only_wait(user));
    let contradictions = [
        (
            wait == Some(ClientWait::Poll) && all_are(|it| it == Placement::Shared),
            "a client that shares the server's CPU must sleep; leave out --client-wait",
        ),
        (
            wait == Some(ClientWait::Sleep) && all_are(Placement::is_capacity),
            "with padding or in bursts the client always polls; add --placements split",
        ),
        (
            is_gate && choices.runs.is_some_and(|runs| runs < SAMPLES_MIN as u64),
            "--fail-if-worse needs verdicts, and those need --runs 3 or more",
        ),
        (
            choices.allow_inconclusive && !is_gate && !choices.resume,
            "--allow-inconclusive goes with --fail-if-worse; add that",
        ),
        (
            choices.disk_file_size.is_some_and(|bytes| bytes < *MESSAGE_BYTES.end()),
            "--disk-file-size must be 16MiB or more",
        ),
    ];
    contradictions.into_iter().find(|it| it.0).map_or(Ok(()), |it| Err(usage(it.1)))
}

/// All of a plan that follows from the merged choices alone.
fn assemble(
    choices: &Choices,
    mut servers: Vec<Entry>,
    baseline: String,
    cells: Vec<Cell>,
) -> anyhow::Result<Plan> {
    // So that the plan can be repeated from any folder.
    let here = std::env::current_dir().ok().filter(|_| choices.remote.server_host.is_none());
    let anchored =
        |dir: &str| Some(here.as_ref()?.join(dir).components().as_path().to_str()?.to_owned());
    for entry in servers.iter_mut().filter(|it| it.mentions("{port}") || it.chooses_its_port()) {
        let dir = entry.dir.as_deref().unwrap_or_default();
        entry.dir = anchored(dir).filter(|_| !dir.starts_with('~')).or(entry.dir.take());
    }
    let ns = |time: Option<Duration>, default_ms| {
        time.unwrap_or(Duration::from_millis(default_ms)).as_nanos() as u64
    };
    let (timeout_ns, warmup) =
        (ns(choices.timeout, 2000), choices.warmup.filter(|&it| it != AUTO_WARMUP));
    let (service, reads_disk) =
        (&choices.service, recipe(&cells[0]).fixture == Some(Fixture::LargeFile));
    Ok(Plan {
        preset: String::new(),
        method: runs::method(choices, warmup, cells.len() * servers.len())?,
        servers,
        baseline,
        cells,
        timeout_ns,
        client_engine: (choices.client_engine == Some(EngineChoice::Uring))
            .then_some(ClientEngine::Uring),
        client_wait: only_wait(choices),
        warmup_ns: warmup.map(|it| it.as_nanos() as u64),
        start_timeout_ns: ns(choices.start_timeout, (5 * timeout_ns / 1_000_000).max(30_000)),
        until_decided: false,

        no_check: choices.no_check,
        counters: choices.counters,
        mix: None,
        prepare: service.prepare.clone().unwrap_or_default(),
        prepare_dir: service.prepare.as_ref().and(anchored("")),
        slo_ns: ns(choices.slo, 1),
        has_own_slo: choices.slo.is_some(),
        port: choices.port,
        is_partial: false,
        arrivals: choices.arrivals.unwrap_or_default(),
        metric: choices.metric,
        server_cpus: choices.server_cpus.clone(),
        client_cpus: choices.client_cpus.clone(),
        client_threads: choices.client_threads,
        disk_file_bytes: if reads_disk { choices.disk_file_size.unwrap_or(1 << 30) } else { 0 },
        remote_server: choices.remote.server_host.is_some(),
        remote_clients: choices.remote.client_host.as_ref().map_or(0, |hosts| hosts.len() as u64),
    })
}

#[cfg(test)]
pub fn from_flags(flags: &str) -> Plan {
    use clap::{Args as _, FromArgMatches};
    let words = shell_words::split(&format!("sweep {flags}")).unwrap();
    let matches = Args::augment_args(clap::Command::new("sweep")).get_matches_from(words);
    Args::from_arg_matches(&matches).unwrap().request().unwrap().plan
}

#[cfg(test)]
mod tests;
