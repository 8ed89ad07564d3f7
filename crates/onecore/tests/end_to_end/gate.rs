//! `--fail-if-worse`.

use serde_json::Value;

use crate::reports::rewrite;
use crate::support::*;
use crate::sweep::{ONE_CELL, Sweep};
use crate::synthetic::*;

#[test]
fn the_limit_is_on_the_metric_s_own_change_and_the_line_is_the_same_everywhere() {
    let judged = |factor: f64, flags| {
        with_new(cell("shared"), |it| it.scale(&["server_cpu_ns"], 0..8, factor))
            .report(&format!("--fail-if-worse 10% {flags}"))
    };
    judged(1.09, "")
        .exits(0)
        .says("PASS: new uses 9.1% more CPU than epoll (+8.")
        .says("within the limit of 10%");
    let failed = judged(1.11, "")
        .exits(1)
        .says("FAIL: new uses 11.1% more CPU")
        .says("beyond the limit of 10%");
    let line = failed.stdout.lines().next().unwrap().trim_end_matches('.');
    judged(1.11, "--format html").exits(1).says(&format!("<h1>{line}</h1>"));
    judged(1.11, "--section summary").says(line);
    let json = judged(1.11, "--format json").json();
    assert_eq!(
        [&json["headline"], &json["gate"], &json["cells"][1]["gate"]],
        [line, "fail", "fail"]
    );
    assert!(json["cells"][0]["gate"].is_null());

    let rate =
        |factor| with_new(cell("burst"), |it| it.scale_cost(factor)).report("--fail-if-worse 10%");
    rate(1.105).exits(0).says("9.5% fewer round trips");
    rate(1.12).exits(1);
}

#[test]
fn a_server_that_dies_with_exit_code_3_fails_and_the_gate_holds_across_resume() {
    let (sweep, server) = (Sweep::new(), entry("new", "sh -c 'exit 3' {port}"));
    sweep.run(&format!("{ONE_CELL} --servers epoll {server} --fail-if-worse 5%")).exits(1);
    assert_eq!(sweep.row("new")["verdict"], "invalid");
    sweep.run("--resume").exits(1).says("FAIL: new is invalid");
}

#[test]
fn a_server_that_has_become_slower_by_sleeping_fails() {
    let sleeps = with_new(cell("shared"), |it| it.scale(&["wall_ns"], 0..8, 2.0));
    let row = sleeps.row("new");
    assert_eq!([&row["verdict"], &row["doubts"][0]], ["same", "slower"]);
    gate(&sleeps).exits(1).says("FAIL: new serves 50% fewer round trips");
    gate(&with_new(paced(), |it| it.scale(&["p50_ns"], 0..8, 2.0)))
        .exits(1)
        .says("100.1% higher median latency");
}

#[test]
fn what_cannot_be_told_never_passes_and_names_one_budget() {
    let noisy = with_new(cell("shared"), |it| it.scale_cost([0.9, 1.3][it.restart % 2]));
    let ran =
        gate(&noisy).exits(4).says("INCONCLUSIVE: new uses").says("either side of the limit of 5%");
    let budget =
        ran.stdout.split("--budget ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    assert_eq!(
        ran.says("too noisy to call; --budget").stdout.matches(&format!(" {budget} would")).count(),
        2
    );
    noisy.report("--fail-if-worse 5% --allow-inconclusive").exits(0).says("INCONCLUSIVE");

    let (sweep, server) = (Sweep::new(), entry("new", &with_profile("none 0")));
    let flags =
        format!("{ONE_CELL} --work 1us --no-check --servers epoll {server} --fail-if-worse 5%");
    sweep.run(&flags).exits(4).says("INCONCLUSIVE: new is unsupported").says("pass {work}");
    sweep.run("--resume --allow-inconclusive").exits(0);
    Sweep::new()
        .run(&format!("{ONE_CELL} --servers epoll --fail-if-worse 5%"))
        .exits(4)
        .says("nothing to judge");
}

#[test]
fn a_busy_machine_does_not_let_an_expensive_server_through() {
    let busy = synthetic(cell("shared"), |it| {
        it.scale_cost(if it.is_new() { 5.0 } else { 1.0 });
        it.trial["set_aside"] = "other work on its CPUs".into();
    });
    gate(&busy).exits(1).says("400.3% more CPU");
}

#[test]
fn a_run_that_looked_as_it_went_has_wider_intervals() {
    let sweep = with_new(cell("shared"), |it| it.scale_cost([0.98, 1.02][it.restart % 2]));
    let width =
        || number(&sweep.row("new")["change_high"]) - number(&sweep.row("new")["change_low"]);
    let fixed = width();
    rewrite(&sweep, r#""preset":"#, r#""until_decided":true,"preset":"#);
    assert!((1.5..1.8).contains(&(width() / fixed)), "{} {fixed}", width());
}

#[test]
fn with_no_budget_it_stops_once_it_has_decided() {
    let sweep = Sweep::new();
    let servers = "--servers epoll --server 'new=echo-epoll --work 200us' --no-check";
    let flags = format!(
        "{servers} --connections 4 --sizes 64 --placements shared --timeout 30s --fail-if-worse 10%"
    );
    sweep.run(&flags).exits(1).says("5 min at most").says("FAIL: new uses");
    let trials = sweep.trials().len();
    assert!(trials < 200 && sweep.report("--format json").json()["finished"] == Value::Bool(true));
    sweep.run("--resume").exits(1);
    assert_eq!(sweep.trials().len(), trials);
}
