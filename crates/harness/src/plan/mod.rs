//! From a preset, a plan file and flags, each outranking the one before, to a [`Plan`].

mod cells;
mod choices;
mod entries;
mod file;
mod help;
mod presets;
mod requests;
mod servers;
mod service;

use std::path::{Path, PathBuf};
use std::time::Duration;

use onecore_model::cell::{ClientEngine, ClientWait, Placement};
use onecore_model::exit::usage;
use onecore_model::plan::{CONTROL, Entry, Method, Plan};
use onecore_model::units::DURATION_MAX;
use onecore_model::workload::{Fixture, own, recipe};
use onecore_model::{input, store};

pub use self::choices::{AUTO_WARMUP, Choices};
use self::choices::{Axes, EngineChoice};
pub use self::entries::set_command;
use self::file::PlanFile;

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
    let mut run = store::read_run(path)?;
    run.plan = crate::measure::privacy::kept(&run.salt).unwrap_or(run.plan);
    if run.format_version < 3 {
        run.plan.client_wait = Some(ClientWait::Sleep);
    }
    if flags.shapes_plan() {
        return Err(usage(
            "a stored plan is repeated as it is; leave out the flags that change it",
        ));
    }
    if !run.plan.is_whole() {
        return Err(usage(format!(
            "{} leaves out private parts of its servers' commands or of its requests; give the first run's flags again",
            path.display()
        )));
    }
    run.plan.servers.iter_mut().try_for_each(crate::external::config::read).map_err(usage)?;
    let choices = Choices { seed: Some(run.seed), ..flags.clone() };
    Ok(Request { plan: run.plan, choices, placements_fixed: true })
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
    let (mix, service) = (user.requests.mix().map_err(usage)?, &user.service);
    if mix.is_some() && (user.axes.traffic.is_some() || user.axes.sizes.is_some()) {
        return Err(usage(
            "--traffic and --sizes do not apply to your own requests; leave them out",
        ));
    }
    let has_length = user.budget.is_some() || user.runs.is_some() || user.duration.is_some();
    let is_gate = user.fail_if_worse.is_some();
    let until_decided = is_gate && !has_length;
    let name = user
        .preset
        .as_deref()
        .or(service.preset(mix.is_some(), is_gate))
        .unwrap_or("quick")
        .to_owned();
    let PlanFile { mut choices, grids: preset_grids } = presets::load(&name)?;
    // Our servers are no match for a user's own requests, or for a proxy.
    // A gate's error rate needs no control, which would take a third of the time.
    if !service.attach.is_empty() || (mix.is_some() && is_gate) {
        choices.servers = Some(Vec::new());
    } else if mix.is_some()
        || service.upstream.is_some()
        || (service.headroom && !user.server.is_empty())
    {
        choices.servers = Some(vec![CONTROL.into()]);
    }
    let upstream_traffic = service.upstream.as_ref().and_then(|it| it.traffic);
    choices.axes.traffic = choices.axes.traffic.or(upstream_traffic.map(|it| vec![it]));
    if name == "service" && !user.server.is_empty() && user.server.iter().all(Entry::can_be_padded)
    {
        choices.axes.placements = None;
    }
    let (offered, preset_axes) = (std::mem::take(&mut choices.server), choices.axes.clone());
    choices.overlay(&user);
    if until_decided {
        choices.budget = choices.budget.map(|it| it.max(GATE_CAP));
    }

    // A grid outranks its own file's top level, and nothing else.
    let layers = |grid: &Axes, own: bool| {
        let order = if own { [&file.choices.axes, grid] } else { [grid, &file.choices.axes] };
        let mut axes = preset_axes.clone();
        order.into_iter().chain([&flags.axes]).for_each(|layer| axes.overlay(layer));
        axes.traffic = mix.as_ref().map(|it| vec![own::traffic(it)]).or(axes.traffic);
        axes
    };
    let grids: Vec<_> = match (&file.grids[..], &preset_grids[..]) {
        ([], []) => vec![layers(&Axes::default(), true)],
        ([], grids) => grids.iter().map(|grid| layers(grid, false)).collect(),
        (grids, _) => grids.iter().map(|grid| layers(grid, true)).collect(),
    };
    let placements_named =
        user.axes.placements.is_some() || file.grids.iter().any(|it| it.placements.is_some());
    let mut cells = cells::of(&grids, &choices, Placement::Padded)?;
    let (mut servers, baseline) = servers::choose(&choices, &offered, &cells)?;
    if cells.iter().any(|cell| cell.placement == Placement::Padded)
        && let Some(Entry { name, .. }) = servers.iter().find(|it| !it.can_be_padded())
    {
        if placements_named {
            return Err(usage(format!(
                "server `{name}` cannot be padded; give it {{work}} or {{work_ns}} to burn on each message, in place of any --work or {{spare_cpu}}, or use --placements burst,split"
            )));
        }
        cells = cells::of(&grids, &choices, Placement::Burst)?;
    }
    let client_wait = match choices.client_wait.as_deref() {
        Some([only]) => only.fixed(),
        _ => None,
    };
    let all_are = |test: fn(Placement) -> bool| cells.iter().all(|cell| test(cell.placement));
    match client_wait.filter(|_| user.client_wait.is_some()) {
        Some(ClientWait::Poll) if all_are(|it| it == Placement::Shared) => {
            return Err(usage(
                "a client that shares the server's CPU must sleep; leave out --client-wait",
            ));
        }
        Some(ClientWait::Sleep) if all_are(Placement::is_capacity) => {
            return Err(usage(
                "with padding or in bursts the client always polls; add --placements split",
            ));
        }
        _ => {}
    }
    let too_few = |runs: &u64| *runs < onecore_model::stats::SAMPLES_MIN as u64;
    if choices.fail_if_worse.is_some() && choices.runs.as_ref().is_some_and(too_few) {
        return Err(usage("--fail-if-worse needs verdicts, and those need --runs 3 or more"));
    }
    if choices.allow_inconclusive && choices.fail_if_worse.is_none() && !choices.resume {
        return Err(usage("--allow-inconclusive goes with --fail-if-worse; add that"));
    }
    let recipe = recipe(&cells[0]);
    let disk_file_bytes = choices.disk_file_size.unwrap_or(1 << 30);
    if disk_file_bytes < *onecore_model::units::MESSAGE_BYTES.end() {
        return Err(usage("--disk-file-size must be 16MiB or more"));
    }
    // So that the plan can be repeated from any folder.
    let here = std::env::current_dir().ok().filter(|_| choices.remote.server_host.is_none());
    let anchored =
        |dir: &str| Some(here.as_ref()?.join(dir).components().as_path().to_str()?.to_owned());
    for entry in servers.iter_mut().filter(|it| !it.is_built_in() && it.attached.is_none()) {
        let dir = entry.dir.as_deref().unwrap_or_default();
        entry.dir = anchored(dir).filter(|_| !dir.starts_with('~')).or(entry.dir.take());
    }

    let ns = |time: Option<Duration>, default_ms| {
        time.unwrap_or(Duration::from_millis(default_ms)).as_nanos() as u64
    };
    let (timeout_ns, warmup) =
        (ns(choices.timeout, 2000), choices.warmup.filter(|&it| it != AUTO_WARMUP));
    let plan = Plan {
        preset: name,
        method: method(&choices, warmup, cells.len() * servers.len())?,
        servers,
        baseline,
        cells,
        timeout_ns,
        client_engine: (choices.client_engine == Some(EngineChoice::Uring))
            .then_some(ClientEngine::Uring),
        client_wait,
        warmup_ns: warmup.map(|it| it.as_nanos() as u64),
        start_timeout_ns: ns(choices.start_timeout, (5 * timeout_ns / 1_000_000).max(30_000)),
        until_decided: until_decided && choices.runs.is_none(),
        trace_attached: service.trace,
        no_check: choices.no_check,
        counters: choices.counters,
        mix,
        prepare: service.prepare.clone().unwrap_or_default(),
        prepare_dir: service.prepare.as_ref().and(anchored("")),
        slo_ns: ns(choices.slo, 1),
        arrivals: choices.arrivals.unwrap_or_default(),
        metric: choices.metric,
        server_cpus: choices.server_cpus.clone(),
        client_cpus: choices.client_cpus.clone(),
        client_threads: choices.client_threads,
        disk_file_bytes: if recipe.fixture == Some(Fixture::LargeFile) {
            disk_file_bytes
        } else {
            0
        },
        remote_server: choices.remote.server_host.is_some(),
        remote_clients: choices.remote.client_host.as_ref().map_or(0, |hosts| hosts.len() as u64),
    };
    let placements_fixed = placements_named || !service.attach.is_empty();
    Ok(Request { plan, choices, placements_fixed })
}

/// `series` is the number of cells times the number of servers.
fn method(choices: &Choices, warmup: Option<Duration>, series: usize) -> anyhow::Result<Method> {
    if let (Some(budget), None) = (choices.budget, choices.runs) {
        return Ok(Method::Slices { budget_ns: budget.as_nanos() as u64 });
    }
    let runs = choices.runs.unwrap_or(9) as u32;
    let trials = runs * series as u32;
    let fitted = choices.budget.map(|budget| crate::schedule::runs::fit_run(budget / trials));
    let duration = choices.duration.or(fitted).unwrap_or(Duration::from_secs(3));
    let warmup = warmup.unwrap_or(crate::schedule::runs::warmup_for(duration));
    if (duration + warmup) * trials > DURATION_MAX {
        let hours = ((duration + warmup) * trials).as_secs() / 3600;
        return Err(usage(format!(
            "the plan would take {hours} hours, over the limit of 24; lower --runs or --duration"
        )));
    }
    Ok(Method::Runs {
        runs,
        duration_ns: duration.as_nanos() as u64,
        warmup_ns: warmup.as_nanos() as u64,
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
mod tests {
    use onecore_model::cell::Cell;

    use super::*;

    fn request(file: &str, flags: &str) -> anyhow::Result<Request> {
        let read = |text| file::parse(text, Path::new("")).unwrap();
        merge(read(file), &read(flags).choices)
    }

    #[test]
    fn every_preset_makes_a_plan_and_is_listed() {
        for name in presets::names() {
            let plan = request("", &format!("preset = '{name}'")).unwrap().plan;
            assert!(!plan.cells.is_empty() && plan.servers.len() > 2, "{name}");
        }
        assert!(presets::listing().lines().all(|line| line.contains(" min  ")));
    }

    #[test]
    fn the_default_is_the_documented_grid() {
        let plan = request("", "").unwrap().plan;
        let names: Vec<_> = plan.servers.iter().map(|it| it.name.as_str()).collect();
        assert_eq!(names, ["threads", "epoll", "uring", "uring-tuned", "control"]);
        assert_eq!(
            (plan.cells.len(), plan.method),
            (16, Method::Slices { budget_ns: 115_000_000_000 })
        );
        let full = request("preset = 'full'", "").unwrap().plan.method;
        assert_eq!(
            full,
            Method::Runs { runs: 9, duration_ns: 3_000_000_000, warmup_ns: 1_000_000_000 }
        );
    }

    #[test]
    fn the_default_pads_only_where_every_server_can_be_padded() {
        let first = |file| request(file, "").unwrap().plan.cells[0].placement;
        let padded = [
            "",
            "traffic = 'plaintext'",
            "server = 'a=a {port} {work}'",
            "server = 'a=a {port} {work_ns}'\nrequest = '/'",
        ];
        assert_eq!(padded.map(first), [Placement::Padded; 4]);
        let others = [
            "server = 'a=a {port}'",
            "server = 'a=echo-epoll --work 1us'",
            "preset = 'features'\nserver = 'a=a {port}'",
        ];
        assert_eq!(others.map(first), [Placement::Burst; 3]);
    }

    #[test]
    fn flags_outrank_the_file_and_its_grids() {
        let file =
            "sizes = 1\nplacements = 'shared'\nbudget = 9\n[[grid]]\nconnections = 7\nsizes = 2";
        let plan = request(file, "connections = 3\nruns = 2").unwrap().plan;
        assert_eq!(plan.cells, [Cell::new(Placement::Shared, 3, 2)]);
        assert!(matches!(plan.method, Method::Runs { runs: 2, duration_ns: 3_000_000_000, .. }));
    }

    #[test]
    fn the_control_copies_the_baseline() {
        let plan = request("server = 'mine=srv {port}'", "baseline = 'mine'").unwrap().plan;
        assert_eq!(plan.servers.last().unwrap().command, ["srv", "{port}"]);
    }

    #[test]
    fn tables_make_a_mix_and_share_what_stands_above_them() {
        let file = "server = 'a=a {port}'\nheader = ['A: 1, 2', 'B: 1']\n[[request]]\nrequest = '/é'\nweight = 9\n\
            [[request]]\nrequest = 'put /{n}'\nbody = 'x'\nheader = 'b: 2'\nexpect-status = [201, 409]";
        let plan = request(file, "").unwrap().plan;
        let json = serde_json::to_value(&plan.mix).unwrap();
        let [first, second] = [0, 1].map(|at| &json["http"][at]);
        assert_eq!((&first["target"], &first["weight"]), (&"/%C3%A9".into(), &9.into()));
        assert_eq!([&second["method"], &second["expect_status"]], ["PUT", "201,409"]);
        assert_eq!([0, 1].map(|at| &second["headers"][at]["value"]), ["1, 2", "2"]);
        let names = Vec::from_iter(plan.servers.iter().map(|it| it.name.as_str()));
        assert_eq!(
            (names, plan.cells[0].to_string()),
            (vec!["a", "control"], "32 connections".into())
        );
    }

    #[test]
    fn a_job_that_cannot_work_is_refused_with_the_remedy() {
        let (mine, running) = ("server = 'a=a {port}'", "attach = 'a=127.0.0.1:1,pid=1'");
        let cases = [
            (mine, "send = 'a'", "needs one of --reply"),
            (mine, "send = 'a'\nreply = 'b'\nreply-bytes = 1", "needs one of --reply"),
            (mine, "request = '/'\nreply = 'b'", "keep to one kind"),
            (mine, "tls = true", "say what to send"),
            (mine, "request = '/'\nserver-name = 'a'", "add --tls"),
            (mine, "request = '/'\nsizes = 9", "do not apply"),
            (mine, "upstream = 'http'", "put {upstream_port}"),
            (mine, "headroom = true\nplacements = 'split'\nrates = 'max'", "fixed --rates"),
            ("server = 'a=a {port} {upstream_port}'", "", "add --upstream"),
            ("request = '/'", "", "no server to measure"),
            (running, "server = 'b=b {port}'", "attach both"),
            (running, "attach = 'b=127.0.0.1:2,pid=1'", "one pid"),
            (running, "placements = 'shared'", "--placements split"),
            (running, "placements = 'burst'", "means nothing for an attached server"),
            ("rates = 5000", "placements = 'burst,split'", "means nothing at a fixed rate"),
            ("client-wait = 'poll'", "placements = 'shared'", "must sleep"),
            ("client-wait = 'sleep'", "placements = 'burst'", "always polls"),
            (mine, "placements = 'padded'", "cannot be padded; give it {work}"),
        ];
        for (file, flags, remedy) in cases {
            let problem = request(file, flags).err().unwrap().to_string();
            assert!(problem.contains(remedy), "{problem}");
        }
    }

    #[test]
    fn absurd_plans_are_refused_against_a_stated_limit() {
        let many: Vec<_> = (1..=100).collect();
        let cases = [
            (format!("connections = {many:?}\nsizes = {many:?}"), "limit of 1,000"),
            ("runs = 1000\nduration = '1h'".into(), "limit of 24"),
        ];
        for (file, limit) in cases {
            assert!(request(&file, "").err().unwrap().to_string().contains(limit));
        }
    }
}
