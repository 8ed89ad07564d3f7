//! `--fail-if-worse`.

use crate::support::*;
use crate::sweep::{ONE_CELL, Sweep};
use crate::synthetic::*;

#[test]
fn a_server_that_dies_with_exit_code_3_fails_and_the_gate_holds_across_resume() {
    let (sweep, server) = (Sweep::new(), entry("new", "sh -c 'exit 3' {port}"));
    sweep.run(&format!("{ONE_CELL} --servers epoll {server} --fail-if-worse 5%")).exits(1);
    assert_eq!(sweep.row("new")["verdict"], "invalid");
    sweep.run("--resume").exits(1).says("new at 4 x 77 B shared: invalid");
}

#[test]
fn a_server_that_has_become_slower_by_sleeping_fails() {
    let sleeps = with_new(cell("shared"), |it| it.scale(&["wall_ns"], 0..8, 2.0));
    let row = sleeps.row("new");
    assert_eq!([&row["verdict"], &row["doubts"][0]], ["same", "slower"]);
    assert_eq!(gate(&sleeps).failures, ["new at 32 x 64 B shared: worse, 0.50x by throughput"]);
    let answers_late = with_new(paced(), |it| it.scale(&["p50_ns"], 0..8, 2.0));
    assert!(gate(&answers_late).failures[0].ends_with("0.50x by median latency"));
}

#[test]
fn what_cannot_be_told_is_a_warning_with_a_budget_and_what_passes_is_silent() {
    let noisy = with_new(cell("shared"), |it| it.scale_cost([0.9, 1.7][it.restart % 2]));
    let (row, found) = (noisy.row("new"), gate(&noisy));
    assert!(row["verdict"] == "unclear" && number(&row["settle_budget_seconds"]) > 6.0, "{row}");
    assert!(
        found.failures.is_empty() && found.warnings[0].contains("s would probably settle it"),
        "{found:?}"
    );
    noisy.report("--section summary").says("would probably settle it");

    let found = gate(&with_new(cell("shared"), |it| it.scale_cost(1.02)));
    assert!(found.failures.is_empty() && found.warnings.is_empty(), "{found:?}");
}

#[test]
fn the_sweep_prints_the_gate_s_warnings() {
    let (sweep, server) = (Sweep::new(), entry("new", &with_profile("none 0")));
    let flags =
        format!("{ONE_CELL} --work 1us --no-check --servers epoll {server} --fail-if-worse 5%");
    sweep
        .run(&flags)
        .exits(0)
        .says("--fail-if-worse cannot vouch for these: new at")
        .says("pass {work}");
}

#[test]
fn the_summary_and_the_gate_advise_one_budget() {
    let noisy = with_new(cell("shared"), |it| it.scale_cost([0.9, 1.3][it.restart % 2]));
    crate::reports::rewrite(&noisy, r#""seed":"#, r#""fail_if_worse":0.05,"seed":"#);
    let warning = gate(&noisy).warnings.remove(0);
    noisy.report("--section summary").says(&warning[warning.find("--budget").unwrap()..]);
}
