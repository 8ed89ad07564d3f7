//! `onecore sweep`, through whatever befalls it.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use onecore_linux::child::{self, Confinement, Group, Signal};
use onecore_linux::process::{self, Stat};
use serde_json::Value;

use crate::support::*;

pub const SMALL: &str = "--connections 4 --sizes 64 --timeout 30s";
pub const ONE_CELL: &str =
    "--connections 4 --sizes 77 --placements shared --runs 3 --duration 30ms --warmup 10ms";

pub struct Sweep {
    _root: tempfile::TempDir,
    pub out: PathBuf,
}

impl Sweep {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { out: root.path().join("run"), _root: root }
    }

    pub fn line(&self, flags: &str) -> String {
        format!("onecore sweep --out {} {flags}", quoted(&self.out))
    }

    pub fn run(&self, flags: &str) -> Ran {
        run(&self.line(flags))
    }

    pub fn report(&self, flags: &str) -> Ran {
        run(&format!("onecore report {} {flags}", quoted(&self.out)))
    }

    pub fn cells(&self) -> Vec<Value> {
        self.report("--format json").exits(0).json()["cells"].as_array().unwrap().clone()
    }

    pub fn row(&self, server: &str) -> Value {
        self.cells().into_iter().find(|row| row["server"] == server).unwrap()
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.join(name)).unwrap_or_default()
    }

    pub fn trials(&self) -> Vec<Value> {
        self.file("trials.jsonl")
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }
}

#[test]
fn a_small_sweep_measures_every_server_in_both_placements() {
    let sweep = Sweep::new();
    let ran =
        sweep.run(&format!("{SMALL} --budget 3s")).exits(0).says("Estimate: about").says("left;");
    assert!(ran.stdout.lines().skip(1).all(|line| line.chars().count() <= 100), "{}", ran.stdout);
    let headline = sweep.report("--format json").json()["headline"].take();
    assert_eq!(ran.stdout.lines().next().unwrap().strip_suffix('.'), headline.as_str());
    assert_eq!(ran.stdout, sweep.report("--section summary --format table").stdout);
    assert_eq!(sweep.run("--resume --verbose").stdout, sweep.report("").stdout);
    assert_eq!(
        sweep.file("report.html").trim_end(),
        sweep.report("--format html").stdout.trim_end()
    );

    let cells = sweep.cells();
    assert_eq!(cells.len(), 5 * cpus().len().min(2));
    for row in cells.iter().filter(|row| can_run(row["server"].as_str().unwrap())) {
        let (shared, split) = (row["placement"] == "shared", row["placement"] == "split");
        assert_eq!(shared, cpus().len() == 1);
        assert!(
            number(&row["trials"]) >= 6.0 && number(&row["round_trips_per_second"]) > 0.0,
            "{row}"
        );
        assert!(
            number(&row["cpu_us_per_round_trip"]) > 0.0 && number(&row["ratio"]) > 0.0,
            "{row}"
        );
        assert_eq!(row["ratio_metric"], if shared { "server_cpu" } else { "throughput" });
        assert_eq!(row["p50_us"].is_null(), !split);
        assert_eq!(
            [&row["client_engine"], &row["client_wait"]],
            ["epoll", if shared { "sleep" } else { "poll" }]
        );
        assert!(row["cycles_per_round_trip"].is_null(), "counters are opened only when asked for");
        assert_eq!(row["verdict"] == "baseline", row["server"] == "epoll");
    }
    assert!((1.99..4.1).contains(&number(&sweep.row("epoll")["syscalls_per_round_trip"])));
    sweep.run(SMALL).exits(2).says("already holds a run");
}

#[test]
fn separate_runs_rotate_their_order() {
    let sweep = Sweep::new();
    sweep.run(&format!("{ONE_CELL} --servers threads,epoll,control")).exits(0);
    let initials: String =
        sweep.trials().iter().map(|it| &it["server"].as_str().unwrap()[..1]).collect();
    assert_eq!(initials, "tecectcte");
}

#[test]
fn a_dry_run_prints_the_plan_and_writes_nothing() {
    let sweep = Sweep::new();
    sweep
        .run("--dry-run --preset full")
        .exits(0)
        .says("9 separate runs of 3s")
        .says("server on CPU");
    sweep.run("--dry-run --runs 1 --duration 2ms").exits(0).says("1 separate run of 2ms");
    sweep.run("--dry-run --workers 1000").exits(0).says("can run none of the cells");
    assert!(!sweep.out.exists());
}

#[test]
fn an_interrupted_sweep_leaves_no_server_and_can_be_resumed() {
    for (signal, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)]
    {
        let sweep = Sweep::new();
        // The shell stays as the server's parent, so the server is the sweep's grandchild.
        let wrapped = entry("wrapped", &format!("sh -c \"{}; true\"", faulty("none")));
        let mut line = command(&sweep.line(&format!(
            "{SMALL} --placements shared --budget 8s --warmup 10ms --servers epoll {wrapped}"
        )));
        line.stdout(Stdio::null()).stderr(Stdio::null());
        let mut running = Group::spawn(line, Confinement::default()).unwrap();
        let mut family = Vec::new();
        eventually("trials are stored and servers are up", || {
            family = process::family(running.leader.id());
            !sweep.trials().is_empty() && family.len() >= 4
        });
        child::signal(running.leader.id(), signal).unwrap();
        assert_eq!(running.leader.wait().unwrap().code(), code);
        eventually("every server is gone", || {
            family.iter().all(|(pid, _)| Stat::read(*pid).is_none_or(|it| it.state == 'Z'))
        });

        let kept = sweep.file("trials.jsonl");
        sweep.report("").exits(0).says("This run is unfinished");
        fs::write(sweep.out.join("trials.jsonl"), format!("{kept}{{\"cell\":{{\"pla")).unwrap();
        sweep.run("--resume").exits(0).says("is torn");
        assert!(sweep.file("trials.jsonl").starts_with(&kept));
        let run: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
        assert_eq!(sweep.trials().len() as f64, 2.0 * number(&run["schedule"][0]["restarts"]));
        assert_eq!(sweep.report("--format json").json()["finished"], true);
    }
}

#[test]
fn resuming_with_another_plan_host_or_binary_is_refused() {
    let (sweep, flags) = (Sweep::new(), format!("{ONE_CELL} --servers epoll"));
    sweep.run(&flags).exits(0);
    sweep.run(&format!("--resume {flags}")).exits(0);
    assert_eq!(sweep.trials().len(), 3);
    sweep
        .run(&format!("--resume {}", flags.replace("77", "78")))
        .exits(2)
        .says("cells[0].size_bytes was 77 and is now 78");
    let stored: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
    for (pointer, named) in [
        ("/host/kernel", "the host's kernel was other"),
        ("/servers/0/digest", "the binary of epoll was other"),
    ] {
        let mut changed = stored.clone();
        *changed.pointer_mut(pointer).unwrap() = "other".into();
        fs::write(sweep.out.join("run.json"), changed.to_string()).unwrap();
        sweep.run("--resume").exits(2).says(named);
    }
}

#[test]
fn a_folder_that_cannot_be_written_or_fills_up_loses_nothing() {
    run("onecore sweep --out /proc/onecore").exits(1).says("choose another folder with --out");

    let sweep = Sweep::new();
    let line = sweep
        .line(&format!("{SMALL} --placements shared --servers epoll --runs 60 --duration 5ms"));
    let limited = format!(
        "sh -c 'ulimit -f 24; exec \"$0\" \"$@\"' {}",
        line.replacen("onecore", &quoted(&binary("onecore")), 1)
    );
    run(&limited).exits(1).says("the earlier trials are whole");
    assert!(!sweep.trials().is_empty() && sweep.file("trials.jsonl").ends_with('\n'));
    sweep.run("--resume").exits(0);
    assert_eq!(sweep.trials().len(), 60);
}

#[test]
fn denied_io_uring_leaves_the_others_measured() {
    let sweep = Sweep::new();
    with_io_uring_denied(|| sweep.run(ONE_CELL))
        .exits(0)
        .says("uring and uring-tuned are unsupported")
        .says("EPERM");
    let row = sweep.row("uring-tuned");
    assert!(
        row["verdict"] == "unsupported"
            && row["round_trips_per_second"].is_null()
            && row["ratio"].is_null()
    );
    assert!(number(&sweep.row("threads")["ratio"]) > 0.0);
}

#[test]
fn broken_servers_get_their_rows_and_the_others_go_on() {
    let sweep = Sweep::new();
    let faults = [
        ("crashes", "in its study, connection"),
        ("hangs", "no reply for 2s"),
        ("never-listens", "raise --start-timeout"),
        ("half-close", "fails `onecore check`, in half-close"),
    ];
    let names = faults.iter().map(|it| it.0).chain(["floods-stderr"]);
    let entries: Vec<_> = names.map(|fault| entry(fault, &faulty(fault))).collect();
    sweep
        .run(&format!(
            "{ONE_CELL} --start-timeout 8s --servers epoll {} --server missing='./nowhere {{port}}'",
            entries.join(" ")
)).exits(0).says("cannot bear 77 bytes");
    for (server, problem) in faults.into_iter().chain([("missing", "was not found")]) {
        let row = sweep.row(server);
        assert!(
            row["verdict"] == "invalid" && row["problem"].as_str().unwrap().contains(problem),
            "{row}"
        );
    }
    assert!(number(&sweep.row("floods-stderr")["ratio"]) > 0.0);
    sweep.run("--resume --fail-if-worse 5%").exits(1).says("FAIL: crashes is invalid");
}

#[test]
fn cpu_spent_in_child_processes_and_their_threads_is_counted() {
    let sweep = Sweep::new();
    let wrapped = entry("wrapped", &format!("sh -c \"{}; true\"", faulty("expensive")));
    sweep.run(&format!("{ONE_CELL} --timeout 30s --servers epoll {wrapped}")).exits(0);
    let row = sweep.row("wrapped");
    assert!(
        number(&row["cpu_us_per_round_trip"]) >= 150.0 && row["syscalls_per_round_trip"].is_null(),
        "{row}"
    );
}

#[test]
fn a_loop_that_still_runs_after_its_last_reply_is_charged_no_more_than_its_core() {
    if !can_run("uring") || !host_has("two CPUs", cpus().len() > 1) {
        return;
    }
    let sweep = Sweep::new();
    let cell = "--placements split --connections 256 --sizes 64 --work 8us --servers uring";
    sweep.run(&format!("{cell} --budget 2s --timeout 30s --no-check")).exits(0);
    assert!(sweep.trials().len() >= 6);
    for trial in sweep.trials() {
        let fits = |it: &Value| number(&it["server_cpu_ns"]) <= number(&it["wall_ns"]);
        assert!(trial["slices"].as_array().unwrap().iter().all(fits), "{trial}");
    }
}

#[test]
fn a_polling_server_is_frozen_in_the_slices_of_others() {
    let sweep = Sweep::new();
    let line = sweep.line(&format!(
        "{SMALL} --placements shared --budget 3s --servers epoll --server spin='echo-epoll --spin'"
    ));
    let mut line = command(&line);
    line.stdout(Stdio::null()).stderr(Stdio::null());
    let running = Group::spawn(line, Confinement::default()).unwrap();
    let family = || process::family(running.leader.id());
    eventually("the spinner is seen frozen", || family().iter().any(|(_, stat)| stat.state == 'T'));
}

#[test]
fn one_allowed_cpu_gives_the_shared_placement_and_says_so() {
    let (sweep, last) = (Sweep::new(), *cpus().last().unwrap());
    let ran = std::thread::scope(|scope| {
        let confined = || {
            onecore_linux::cpu::pin(&[last])
                .map(|()| sweep.run(&format!("{SMALL} --servers epoll --runs 1 --duration 20ms")))
        };
        scope.spawn(confined).join().unwrap().unwrap()
    });
    ran.exits(0).says(&format!("shared: server on CPU {last}")).says("No split placement");
    assert_eq!(sweep.cells().len(), 1);
}

#[test]
fn a_plan_file_gives_a_server_its_folder_and_environment_and_the_records_keep_neither_secret() {
    let sweep = Sweep::new();
    let home = sweep.out.parent().unwrap();
    fs::create_dir(home.join("sub")).unwrap();
    fs::write(
        home.join("sub/start"),
        format!("test \"$SECRET\" = hunter2 && exec {}", faulty("none").replace("{port}", "$PORT")),
    )
    .unwrap();
    let plan = format!(
        "\u{feff}servers = ['epoll']\r\n[[server]]\r\nname = 'mine'\r\ncommand = 'sh start'\r\ndir = 'sub'\r\n\
         env = {{ SECRET = 'hunter2', PORT = '{{port}}' }}\r\n[[server]]\r\nname = 'blab'\r\ncommand = \"{}\"\r\nenv.SECRET = 'hunter2'\r\n",
        faulty("tells-secrets")
    );
    fs::write(home.join("plan.toml"), plan).unwrap();
    let mut line = command(
        &sweep
            .line(&format!("{ONE_CELL} --timeout 30s --plan {}", quoted(&home.join("plan.toml")))),
    );
    line.env("HOME", home);
    Ran::of(line).exits(0).says(r#"Ok("***")]"#);
    assert!(number(&sweep.row("mine")["ratio"]) > 0.0);
    let stored = ["run.json", "trials.jsonl", "report.html"].map(|name| sweep.file(name)).concat();
    assert!(!stored.contains("hunter2") && !stored.contains(home.to_str().unwrap()));
}

#[test]
fn shares_of_capacity_become_the_same_rates_for_every_server() {
    let sweep = Sweep::new();
    sweep
        .run(&format!(
            "{SMALL} --preset load --rates 5%,10% --servers epoll,threads --runs 1 --duration 100ms"
        ))
        .exits(0);
    let rates: Vec<_> =
        sweep.cells().iter().map(|row| number(&row["offered_per_second"])).collect();
    assert!(
        rates[0] == rates[1] && rates[2] == rates[3] && (rates[2] / rates[0] - 2.0).abs() < 0.1,
        "{rates:?}"
    );
}

#[test]
fn the_client_s_engine_and_wait_are_recorded_and_a_denial_of_io_uring_is_said() {
    if !host_has("two CPUs", cpus().len() > 1) {
        return;
    }
    let flags =
        format!("{SMALL} --placements split --servers epoll,threads --runs 1 --duration 20ms");
    let (sweep, engine) = (Sweep::new(), usable_engine("uring"));
    sweep
        .run(&format!("{flags} --client-engine {engine} --client-wait sleep"))
        .exits(0)
        .says("a sleeping client");
    assert!(
        sweep
            .cells()
            .iter()
            .all(|row| row["client_engine"] == engine && row["client_wait"] == "sleep")
    );
    assert!(sweep.file("report.html").contains("--wait sleep"));

    with_io_uring_denied(|| Sweep::new().run(&format!("{flags} --client-engine uring")))
        .exits(3)
        .says("--client-engine epoll");
}

#[test]
fn fixed_rates_and_churn_are_paired_in_slices_with_their_own_figures() {
    for flags in ["--rates 2000", "--churn"] {
        let sweep = Sweep::new();
        sweep.run(&format!("{SMALL} {flags} --servers epoll,threads --budget 2s")).exits(0);
        let run: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
        assert!(run["schedule"].as_array().unwrap().iter().all(|it| it["separate"] == false));
        for trial in sweep.trials().iter().filter(|it| it["cell"]["placement"] == "split") {
            assert!(
                trial["slices"].as_array().unwrap().iter().all(|it| number(&it["p50_ns"]) > 0.0)
            );
            assert!(
                trial["latency"].is_string() && trial["pacing"].is_null() == (flags == "--churn"),
                "{trial}"
            );
        }
    }
}

#[test]
fn a_run_shorter_than_the_gap_between_messages_keeps_the_rate() {
    let sweep = Sweep::new();
    sweep
        .run(&format!(
            "{SMALL} --placements shared --servers epoll --rates 1 --runs 1 --duration 50ms"
        ))
        .exits(0);
    assert!((0.2..=1.0).contains(&number(&sweep.row("epoll")["round_trips_per_second"])));
}

#[test]
fn a_long_run_at_a_fixed_rate_is_watched_for_stalls_and_loses_no_latency() {
    if !host_has(
        "two CPUs and schedstat",
        cpus().len() > 1 && fs::exists("/proc/self/schedstat").unwrap(),
    ) {
        return;
    }
    let sweep = Sweep::new();
    sweep.run(&format!("{SMALL} --placements split --servers epoll --rates 1000 --runs 1 --duration 500ms --no-check")).exits(0);
    let trial = &sweep.trials()[0];
    let samples = |text: &Value| {
        text.as_str().map_or(0, |it| onecore_model::latency::decode(it).unwrap().len())
    };
    assert!(number(&trial["stalls"]["watched_ns"]) >= 500e6, "{trial}");
    assert_eq!(
        trial["slices"][0]["round_trips"],
        samples(&trial["latency"]) + samples(&trial["stalls"]["latency"])
    );
}

#[test]
fn a_login_script_s_output_is_passed_over_and_a_silent_host_has_a_deadline() {
    if !host_has("two CPUs", cpus().len() > 1) {
        return;
    }
    // These stand in for ssh, and run the agent on this machine.
    let through = |script: &str| {
        let ssh = shell_words::quote(&format!("sh -c {}", shell_words::quote(script))).into_owned();
        let flags = "--servers epoll --runs 1 --duration 20ms --server-host there --server-address 127.0.0.1";
        format!("{SMALL} {flags} --ssh {ssh}")
    };
    let agent = format!(
        "printf 'caf\\351\\n\\033]0;title\\007'; exec {} agent",
        quoted(&binary("onecore"))
    );
    let sweep = Sweep::new();
    sweep.run(&through(&agent)).exits(0);
    assert!(number(&sweep.row("epoll")["cpu_us_per_round_trip"]) > 0.0);
    let run: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
    let cpus = &run["schedule"][0]["cpus"];
    assert!(!cpus["client"].as_array().unwrap().contains(&cpus["server"][0]), "one kernel: {cpus}");
    Sweep::new()
        .run(&format!("{} --start-timeout 1s", through("exec sleep 600")))
        .exits(1)
        .says("did not answer within 1s");
}
