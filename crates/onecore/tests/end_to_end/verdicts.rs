//! The rules for verdicts, on made-up records.

use serde_json::json;

use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

#[track_caller]
fn is_worse(sweep: &Sweep, ratio: f64) {
    let row = sweep.row("new");
    assert!(row["verdict"] == "worse" && (number(&row["ratio"]) - ratio).abs() < 0.005, "{row}");
}

/// The doubt must reach the JSON, the answer and the gate alike.
#[track_caller]
fn is_withheld(sweep: &Sweep, doubt: &str, words: &str) {
    let row = sweep.row("new");
    assert_eq!((&row["verdict"], &row["doubts"]), (&json!("unclear"), &json!([doubt])));
    sweep.report("--section summary").says("No verdict on new").says(words);
    gate(sweep).exits(4).says(words);
}

#[test]
fn a_server_s_pauses_and_its_work_between_slices_all_count() {
    for placement in ["shared", "split"] {
        is_worse(
            &with_new(cell(placement), |it| it.scale(&["wall_ns", "server_cpu_ns"], 0..1, 5.0)),
            0.667,
        );
    }
    let deferred = with_new(cell("shared"), |it| it.trial["outside_cpu_ns"] = 40_000_000.into());
    is_worse(&deferred, 0.667);
    assert!((number(&deferred.row("new")["cpu_outside_slices"]) - 0.333).abs() < 0.005);
    is_worse(&with_new(cell("shared"), |it| it.trial["whole_cpu_ns"] = 160_000_000.into()), 0.5);
    deferred
        .report("--section summary")
        .says("new uses 50% more CPU than epoll.")
        .says("| 15.0 +50% |");
}

#[test]
fn a_slow_moment_of_the_host_s_is_taken_out_and_a_pause_beside_it_is_not() {
    let sweep = with_new(cell("shared"), |it| {
        it.scale(&["server_cpu_ns"], 0..1, 1.8);
        if it.restart % 2 == 0 {
            it.scale(&["wall_ns", "server_cpu_ns", "client_cpu_ns"], 4..5, 4.0);
        }
    });
    let row = sweep.row("new");
    assert!(row["verdict"] == "worse" && (number(&row["ratio"]) - 1.0 / 1.1).abs() < 0.02, "{row}");
}

#[test]
fn a_cost_that_is_still_moving_or_not_all_counted_gets_no_verdict() {
    let ageing = with_new(cell("shared"), |it| it.scale(&["server_cpu_ns"], 5..8, 2.6));
    is_withheld(&ageing, "drifting", "drifted while it was measured");
    let warming = with_new(cell("shared"), |it| {
        it.trial["warmup"] = json!({"wall_ns": 1, "unsettled": true})
    });
    is_withheld(&warming, "still-warming", "still moving");
    is_withheld(
        &with_new(cell("shared"), |it| it.trial["never_quiet"] = true.into()),
        "background-work",
        "never went quiet",
    );
}

#[test]
fn slowed_slices_and_not_the_busy_share_say_whom_the_client_limits() {
    let run = |factor, new_sensitivity, others| {
        synthetic(cell("split"), |it| {
            it.scale_cost(if it.is_new() { factor } else { 1.0 });
            it.scale(&["client_busy_ns"], 0..8, 1.98 * if it.is_new() { factor } else { 1.0 });
            it.slowed(if it.is_new() { new_sensitivity } else { others });
        })
    };
    let behind = run(2.7, 0.0, 1.0);
    is_worse(&behind, 0.37);
    assert_eq!(behind.row("new")["bound"], "at-most");
    gate(&behind).exits(1).says("% fewer round trips than epoll");
    let ahead = run(1.0 / 1.27, 1.0, 0.1);
    assert_eq!(ahead.row("new")["bound"], "at-least");
    ahead.report("--section summary").says("serves at least 26% more round trips than epoll.");
    ahead.report("").says("+27%*");
    assert!(run(0.8, 0.1, 0.1).row("new")["bound"].is_null());
    let both = run(0.8, 1.0, 1.0);
    assert_eq!(both.row("new")["verdict"], "client-bound");
    gate(&both).exits(4).says("the client hides the result");
}

#[test]
fn noise_alone_does_not_make_a_limit_of_a_client_that_mostly_waits() {
    let verdict = |client_busy: f64, sensitivities: [f64; 2]| {
        let sweep = synthetic(cell("split"), |it| {
            it.scale(&["client_busy_ns"], 0..8, 2.0 * client_busy);
            it.scale_cost(if it.is_new() { 1.1 } else { 1.0 });
            it.slowed(sensitivities[it.restart % 2]);
        });
        sweep.row("new")["verdict"].clone()
    };
    assert_eq!(verdict(0.3, [-1.0, 1.9]), "worse");
    assert_eq!(verdict(0.8, [-1.0, 1.9]), "client-bound");
    assert_eq!(verdict(0.3, [0.9, 1.1]), "client-bound");
}

#[test]
fn one_busy_core_of_four_does_not_show_that_the_client_waits() {
    let mut cell = cell("split");
    cell["workers"] = 4.into();
    let sweep = synthetic(cell, |it| {
        it.scale(&["client_busy_ns"], 0..8, 0.6);
        it.slowed([-1.0, 1.9][it.restart % 2]);
    });
    assert_eq!(sweep.row("new")["verdict"], "client-bound");
}

#[test]
fn disturbed_trials_do_not_show_that_the_client_is_the_limit() {
    let sweep = synthetic(cell("split"), |it| {
        it.slowed(1.0);
        it.trial["set_aside"] = "steal time".into();
    });
    is_withheld(&sweep, "disturbed", "too few trials were undisturbed");
}

#[test]
fn a_control_that_differs_flags_the_cell_and_widens_its_noise() {
    let run = |new| {
        synthetic(cell("shared"), |it| match it.server {
            "control" => it.scale_cost([0.953, 0.976][it.restart % 2]),
            "new" => it.scale_cost(new),
            _ => {}
        })
    };
    let near = run(0.965);
    assert_eq!(near.row("control")["verdict"], "better");
    assert_eq!(
        (&near.row("new")["verdict"], &near.row("new")["doubts"]),
        (&json!("unclear"), &json!(["control-differs"]))
    );
    near.report("--section answer").says("the control differed");
    gate(&near).says("the control differed");
    assert_eq!(run(0.8).row("new")["verdict"], "better");
}

#[test]
fn falling_behind_a_rate_earns_no_verdict_and_fails_the_gate() {
    let sweep = synthetic(paced(), |it| {
        it.scale(&["server_cpu_ns"], 0..8, if it.is_new() { 0.5 } else { 1.0 });
        it.latency_us(if it.is_new() { 50 } else { 100 });
        it.trial["pacing"] = json!({"offered": 9, "unsent": 0, "late": 0, "saturated": it.is_new(), "generator_late": false});
    });
    let row = sweep.row("new");
    assert_eq!(
        [&row["verdict"], &row["p99_verdict"], &row["doubts"][0]],
        ["unclear", "unclear", "saturated"]
    );
    gate(&sweep).exits(1).says("fell behind");
}

#[test]
fn nothing_is_claimed_of_the_tail_where_the_control_disagrees() {
    let sweep = synthetic(paced(), |it| {
        it.latency_us(if it.server == "control" {
            500
        } else if it.is_new() {
            60_000
        } else {
            3000
        });
        it.trial["pacing"] = json!({"offered": 9, "unsent": 0, "late": 0, "saturated": false, "generator_late": false});
    });
    assert_eq!(sweep.row("new")["p99_verdict"], "unclear");
    let answer = sweep.report("--section answer").says("unknown, since the control disagrees");
    assert!(!answer.stdout.contains("none of those"));
}

#[test]
fn reads_from_the_page_cache_earn_no_verdict_on_the_disk() {
    let cold = json!({"placement": "shared", "traffic": "cold-file", "connections": 32, "size_bytes": 1000});
    let run = |read_bytes: u64| {
        synthetic(cold.clone(), |it| {
            it.scale_cost(if it.is_new() { 2.0 } else { 1.0 });
            it.trial["usage"]["kernel"]["device_read_bytes"] = read_bytes.into();
        })
    };
    is_withheld(&run(1_000_000), "page-cache", "from the page cache");
    is_worse(&run(8_000_000), 0.5);
}

#[test]
fn a_stored_run_can_be_judged_by_another_metric() {
    let sweep = with_new(paced(), |it| it.scale(&["p50_ns"], 0..8, 1.25));
    assert_eq!(sweep.row("new")["verdict"], "same");
    let row = sweep.report("--metric latency_p50 --format json").json()["cells"][1].take();
    assert_eq!([&row["verdict"], &row["ratio_metric"]], ["worse", "latency_p50"]);
    with_new(cell("shared"), |_| {})
        .report("--metric latency_p50")
        .exits(2)
        .says("--placements split");
}

#[test]
fn a_trial_with_no_cpu_prints_no_infinity() {
    let sweep = synthetic(cell("shared"), |it| {
        it.scale(&["server_cpu_ns"], 0..8, if it.is_new() { 1.0 } else { 0.0 });
        it.trial["usage"]["own"]["syscalls"] = if it.is_new() { 80 } else { 16_000 }.into();
    });
    for flags in ["", "--section summary", "--format markdown", "--format html"] {
        let text = sweep.report(flags).exits(0).stdout;
        assert!(!text.contains("inf%") && !text.contains("NaN"), "{text}");
    }
}

#[test]
fn a_polling_client_is_the_limit_when_it_is_busy_or_the_server_waits_for_it() {
    let verdict = |connections: u64, client_busy: f64, server_busy: f64| {
        let cell = json!({"placement": "split", "connections": connections, "size_bytes": 64});
        let sweep = synthetic(cell, |it| {
            it.scale(&["client_busy_ns"], 0..8, 2.0 * client_busy);
            it.scale(&["server_cpu_ns"], 0..8, server_busy);
        });
        crate::reports::rewrite(&sweep, r#""restarts":8"#, r#""restarts":8,"client_wait":"poll""#);
        sweep.row("new")["verdict"].clone()
    };
    assert_eq!([verdict(32, 0.8, 1.0), verdict(1, 0.1, 0.3), verdict(32, 0.5, 0.6)], ["same"; 3]);
    assert_eq!([verdict(32, 0.95, 1.0), verdict(1, 0.5, 0.6)], ["client-bound"; 2]);
}

#[test]
fn a_reply_that_waits_for_a_delayed_acknowledgement_is_the_finding() {
    let sweep = with_new(cell("shared"), |it| it.scale(&["wall_ns"], 0..8, 125.0));
    sweep
        .report("--section summary")
        .says("new stalls, and serves 800 round trips a second")
        .says("TCP_NODELAY");
    gate(&sweep).exits(1);

    let crowded_out = with_new(cell("shared"), |it| {
        it.scale(&["wall_ns"], 0..8, 125.0);
        it.scale(&["server_cpu_ns"], 0..8, 40.0);
        it.trial["set_aside"] = "other work on its CPUs".into();
    });
    assert_eq!(crowded_out.row("new")["doubts"], json!(["disturbed"]));
}

#[test]
fn a_cost_that_changes_with_age_gets_no_verdict_and_a_verdict_says_what_life_it_covers() {
    let aged = |cost_ratio: f64| {
        let sweep = with_new(cell("shared"), |_| {});
        let aged = json!({"age_ns": 41_000_000_000u64, "cost_ratio": cost_ratio});
        edit(&sweep, |run| run["servers"][1]["aged"] = aged);
        sweep
    };
    is_withheld(&aged(5.0), "drifting", "with its age");
    assert_eq!(aged(1.1).row("new")["verdict"], "same");
    aged(1.1).report("--section summary").says("covers the first 41.0 s");
}

#[test]
fn work_in_the_background_counts_in_the_charts_and_against_a_capacity() {
    let deferring = |placement| {
        with_new(cell(placement), |it| it.trial["whole_cpu_ns"] = 4_000_000_000u64.into())
    };
    is_worse(&deferring("burst"), 0.02);
    let page = deferring("shared").report("--format html").stdout;
    let trials = page.split("id=\"trials\"").nth(1).unwrap().split("</figure>").next().unwrap();
    assert!(trials.contains("\n300\n"), "500 µs need an axis that reaches past 300: {trials}");
}

#[test]
fn the_noise_is_the_control_s_interval() {
    let sweep = synthetic(cell("shared"), |it| {
        it.scale_cost(if it.server == "control" { [0.9, 1.1][it.restart % 2] } else { 1.0 })
    });
    sweep.report("--section notes").says("reaches up to 30.6%");
}

#[test]
fn the_split_into_user_and_system_time_needs_enough_ticks_and_has_an_interval() {
    let row = |ticks: u64| {
        let sweep = with_new(cell("shared"), |it| {
            it.trial["usage"]["kernel"] = json!({"user_ns": 0, "system_ns": ticks * 4_000_000})
        });
        crate::reports::rewrite(&sweep, r#""host":{"#, r#""host":{"tick_ns":4000000,"#);
        sweep.row("new")
    };
    assert!(row(1)["system_us_per_round_trip"].is_null());
    assert!((9.2..9.3).contains(&number(&row(10)["system_us_per_round_trip_low"])));
}

#[test]
fn background_work_in_a_few_trials_leaves_the_kernel_s_part_of_a_typical_one_as_it_is() {
    let sweep = with_new(cell("shared"), |it| {
        let compiling_ns = if it.restart < 2 { 400_000_000 } else { 0 };
        it.trial["outside_cpu_ns"] = compiling_ns.into();
        it.trial["usage"]["kernel"] =
            json!({"user_ns": 20_000_000 + compiling_ns, "system_ns": 60_000_000});
    });
    let row = sweep.row("new");
    assert!((number(&row["system_us_per_round_trip"]) - 7.5).abs() < 0.05, "{row}");
}
