//! Failures outside the trials, and what a run leaves behind when it is cut short.

use std::fs;
use std::process::Stdio;

use onecore_linux::child::{self, Confinement, Group, Signal};
use serde_json::Value;

use crate::support::*;
use crate::sweep::{ONE_CELL, Sweep};

const CELL: &str =
    "--connections 4 --sizes 64 --placements shared --timeout 30s --no-check --servers epoll";

fn problem(sweep: &Sweep) -> String {
    let row = sweep.row("new");
    assert_eq!(row["verdict"], "invalid", "{row}");
    row["problem"].as_str().unwrap().into()
}

#[test]
fn a_crash_that_only_the_study_meets_fails_the_gate() {
    let (sweep, server) = (Sweep::new(), entry("new", &with_behaviour("aborts-by-clock 1500")));
    sweep
        .run(&format!("{CELL} {server} --runs 3 --duration 20ms --warmup 10ms --fail-if-worse 5%"))
        .exits(1);
    let problem = problem(&sweep);
    assert!(problem.starts_with("in its study, ") && problem.contains("SIGABRT"), "{problem}");
    sweep.run("--resume").exits(1).says("in its study");
}

#[test]
fn a_failure_in_the_pilot_is_kept() {
    let (sweep, server) = (Sweep::new(), entry("new", &faulty("crashes")));
    sweep.run(&format!("{CELL} --sizes 77 {server} --budget 1s --warmup 10ms")).exits(0);
    let rows = sweep.cells();
    let problems: Vec<_> =
        rows.iter().filter(|it| it["server"] == "new").map(|it| it["problem"].as_str()).collect();
    assert!(
        matches!(problems[..], [None, Some(it)] if it.starts_with("in the pilot, ")),
        "{problems:?}"
    );
}

#[test]
fn the_studied_process_is_measured_again_at_the_end() {
    let (sweep, server) = (Sweep::new(), entry("new", &with_behaviour("ages-by-clock 4000")));
    sweep.run(&format!("{CELL} {server} --budget 8s --warmup 300ms")).exits(0);
    let run: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
    let aged = &run["servers"][1]["aged"];
    assert!(number(&aged["age_ns"]) > 4e9 && number(&aged["cost_ratio"]) > 2.0, "{aged}");
    assert!(sweep.row("new")["doubts"].as_array().unwrap().contains(&"drifting".into()));
}

#[test]
fn children_that_nobody_waits_for_leave_no_cpu_figure() {
    let sweep = Sweep::new();
    let servers =
        [entry("new", &with_behaviour("forks 1")), entry("waits", &with_behaviour("forks 0"))]
            .join(" ");
    sweep
        .run(&format!("{CELL} {servers} --runs 1 --duration 200ms --warmup 10ms"))
        .exits(0)
        .says("not ignore SIGCHLD");
    assert!(sweep.row("new")["cpu_us_per_round_trip"].is_null());
    assert!(number(&sweep.row("waits")["cpu_us_per_round_trip"]) > 0.0);
}

#[test]
fn a_hang_up_removes_the_scratch_files_and_resuming_removes_those_of_a_kill() {
    for (signal, code) in [(Signal::HUP, Some(130)), (Signal::KILL, None)] {
        let sweep = Sweep::new();
        let mut line =
            command(&sweep.line(&format!("{CELL} --traffic file --runs 10 --duration 100ms")));
        line.stdout(Stdio::null()).stderr(Stdio::null());
        let mut running = Group::spawn(line, Confinement::default()).unwrap();
        eventually("a trial is stored", || !sweep.trials().is_empty());
        child::signal(running.leader.id(), signal).unwrap();
        assert_eq!(running.leader.wait().unwrap().code(), code);
        if code.is_none() {
            sweep.run("--resume").exits(0);
        }
        assert!(fs::read_dir(&sweep.out).unwrap().all(|it| it.unwrap().path().is_file()));
    }
}

#[test]
fn a_plan_that_is_empty_or_too_large_is_refused_before_anything_is_read() {
    let folder = tempfile::tempdir().unwrap();
    fs::File::create(folder.path().join("big")).unwrap().set_len(16 << 20).unwrap();
    let table = "[[request]]\nrequest = 'POST /'\n";
    let with_body = format!("{table}body = '@big'\n");
    let cases = [
        (String::new(), "is an empty plan"),
        ("# nothing\n".into(), "is an empty plan"),
        (with_body.repeat(1000), "limited to 100 requests"),
        (with_body.repeat(100), "64 MiB in all"),
        (format!("body = '@big'\n{}", table.repeat(100)), "64 MiB in all"),
    ];
    for (plan, problem) in cases {
        let path = folder.path().join("plan.toml");
        fs::write(&path, plan).unwrap();
        let onecore = quoted(&binary("onecore"));
        run(&format!(
            "sh -c 'ulimit -v 2000000; exec \"$0\" sweep --dry-run --plan \"$1\"' {onecore} {}",
            quoted(&path)
        ))
        .exits(2)
        .says(problem);
    }
}

#[test]
fn the_page_s_command_repeats_a_run_whose_server_has_a_relative_path() {
    let sweep = Sweep::new();
    let home = sweep.out.parent().unwrap();
    std::os::unix::fs::symlink(binary("echo-epoll"), home.join("a")).unwrap();
    let server = "--servers none --no-check --server a='./a --listen 127.0.0.1:{port}'";
    let mut first = command(&sweep.line(&format!("{ONE_CELL} --timeout 30s {server}")));
    first.current_dir(home);
    Ran::of(first).exits(0);
    let page = sweep.file("report.html");
    let printed =
        page.lines().find(|it| it.starts_with("onecore sweep")).unwrap().trim_end_matches("</pre>");
    let mut again = command(printed);
    again.current_dir(&sweep.out);
    let measured = Ran::of(again).exits(0).says("Server CPU per round trip");
    assert!(!measured.stdout.contains("invalid"), "{measured:?}");
}
