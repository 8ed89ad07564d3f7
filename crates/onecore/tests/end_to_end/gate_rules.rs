//! Each rule of `--fail-if-worse`, on made-up records.

use onecore_model::stats::Decision;
use onecore_model::store::Records;
use onecore_report::Report;
use serde_json::{Value, json};

use crate::reports::rewrite;
use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

/// The columns of a soak's steps.
const PAUSE_US: usize = 2;
const KIB: usize = 3;
const DESCRIPTORS: usize = 4;

/// Like builds, soaked for so many seconds. `figures` gives the old and the new one's at each step.
fn soaked(seconds: u64, column: usize, figures: impl Fn(u64) -> [u64; 2]) -> Sweep {
    let sweep = with_new(cell("shared"), |_| {});
    edit(&sweep, |run| {
        for server in 0..2 {
            run["servers"][server]["soak"] = soak(seconds);
            for (at, step) in
                (0..).zip(run["servers"][server]["soak"]["steps"].as_array_mut().unwrap())
            {
                step[column] = figures(at)[server].into();
            }
        }
    });
    sweep
}

#[test]
fn the_limit_is_on_the_metric_s_own_change_and_the_line_is_the_same_everywhere() {
    let judged = |factor: f64, flags| {
        with_new(cell("shared"), |it| it.scale(&["server_cpu_ns"], 0..8, factor))
            .report(&format!("--fail-if-worse 10% {flags}"))
    };
    judged(1.09, "")
        .exits(0)
        .says("PASS: new uses 9.1% more CPU than epoll (+8.")
        .says("within the limit of 10%")
        .says("cpu µs a round trip 9.99 10.9 +9.1% +10% pass")
        .says("holds at 32 x 64 B, for a process's first 12 s of continuous traffic (48,000 requests)");
    let failed = judged(1.11, "")
        .exits(1)
        .says("FAIL: new uses 11.1% more CPU")
        .says("beyond the limit of 10%");
    let line = failed.stdout.lines().next().unwrap().trim_end_matches('.');
    let page = judged(1.11, "--format html").exits(1).says(&format!("<h1>{line}</h1>"));
    page.says("The load was")
        .says("limit 10%")
        .says("Find what the change spends its CPU on")
        .says("id=\"soak\"");
    judged(1.11, "--section summary").says(line);
    let json = judged(1.11, "--format json").json();
    assert_eq!(
        [&json["headline"], &json["gate"], &json["cells"][1]["gate"]],
        [line, "fail", "fail"]
    );
    let checks = json!({"cpu": "fail", "speed": "pass", "failures": "pass", "pauses": "pass", "memory": "pass", "idle": "pass", "replies": "pass"});
    assert_eq!([&json["checks"], &json["cells"][1]["checks"]], [&checks; 2]);
    assert!(json["cells"][0]["gate"].is_null());
    judged(1.11, "--skip-checks cpu").exits(0).says("Not checked: cpu");

    let rate = |placement, factor| {
        with_new(cell(placement), |it| it.scale_cost(factor))
            .report("--fail-if-worse 10% --skip-checks cpu")
    };
    rate("padded", 1.105).exits(0).says("9.5% fewer round trips");
    rate("padded", 1.12).exits(1);
    rate("burst", 1.05).exits(4).says("bursts can be off by 16%");
    rate("burst", 1.4).exits(1);
}

#[test]
fn a_server_that_has_become_slower_by_sleeping_fails_and_the_largest_harm_comes_first() {
    let sleeps = with_new(cell("shared"), |it| it.scale(&["wall_ns"], 0..8, 2.0));
    let row = sleeps.row("new");
    assert_eq!([&row["verdict"], &row["doubts"][0]], ["same", "slower"]);
    gate(&sleeps).exits(1).says("FAIL: new serves 50% fewer round trips");
    gate(&with_new(paced(), |it| it.scale(&["p50_ns"], 0..8, 2.0)))
        .exits(1)
        .says("100.1% higher median latency");
    let both = with_new(cell("shared"), |it| {
        it.scale_cost(1.25);
        it.scale(&["wall_ns"], 0..8, 10.0);
    });
    gate(&both)
        .exits(1)
        .says("FAIL: new serves 92% fewer round trips")
        .says("Also, new uses 25.1% more CPU");
}

#[test]
fn a_tail_is_held_to_a_limit_of_its_own_and_to_an_objective_that_was_given() {
    let judged = |us: u64, has_own_slo: bool| {
        let sweep = synthetic(paced(), |it| it.latency_us(if it.is_new() { us } else { 200 }));
        edit(&sweep, |run| run["plan"]["has_own_slo"] = has_own_slo.into());
        gate(&sweep)
    };
    assert!(!judged(2000, false).exits(0).stdout.contains("slo"));
    judged(20_000, false).exits(1).says("times the p99 latency of epoll");
    judged(2000, true)
        .exits(1)
        .says("FAIL: new has a p99 of 2.0")
        .says("beyond the objective of 1.00 ms");
    judged(900, true).exits(0).says("slo p99 µs 201 901 +349% 1,000 pass");
}

#[test]
fn dropped_requests_fail_unless_the_baseline_drops_as_many() {
    let judged = |old: u64, new: u64| {
        gate(&synthetic(cell("shared"), |it| {
            it.trial["retries"] = if it.is_new() { new } else { old }.into()
        }))
    };
    judged(0, 80).exits(1).says("FAIL: new dropped 640 of its requests");
    judged(80, 90).exits(0);
    judged(0, 1).exits(4);
}

#[test]
fn pauses_fail_if_they_come_again_and_the_baseline_has_none_like_them() {
    let paused = |seconds, old_ms: u64, new_ms: u64, every: u64| {
        gate(&soaked(seconds, PAUSE_US, |at| {
            if at % every == 10 { [old_ms, new_ms].map(|ms| ms * 1000) } else { [900; 2] }
        }))
    };
    paused(12, 1, 200, 20).exits(1).says("FAIL: new stood still twice in 12 s, for up to 200 ms");
    paused(12, 1, 45, 20).exits(0);
    paused(12, 100, 200, 20).exits(0);
    paused(12, 1, 80, 999).exits(4).says("stood still once");
    paused(40, 1, 80, 999).exits(0);
    paused(40, 1, 1800, 999).exits(4);
    let beside_a_stall = soaked(12, PAUSE_US, |at| {
        [if at == 5 { 100_000 } else { 900 }, if at % 8 == 0 { 200_000 } else { 900 }]
    });
    gate(&beside_a_stall).exits(4);
}

#[test]
fn memory_fails_by_its_level_or_by_its_growth_but_not_by_a_collector_s_cycle() {
    let peak = |old_mib: u64, new_mib: u64, flags: &str| {
        let sweep = synthetic(cell("shared"), |it| {
            it.trial["usage"]["kernel"]["resident_bytes_peak"] =
                (if it.is_new() { new_mib } else { old_mib } << 20).into();
        });
        sweep.report(&format!("--fail-if-worse 5% {flags}"))
    };
    peak(100, 130, "")
        .exits(1)
        .says("FAIL: new holds 30% more memory")
        .says("limit of 25.0 MiB more");
    peak(100, 120, "").exits(0);
    peak(2, 9, "").exits(0);
    peak(100, 110, "--metric memory").exits(1).says("beyond the limit of 5%");

    gate(&soaked(12, KIB, |at| [1400, 1400 + 400 * at]))
        .exits(1)
        .says("FAIL: new grows by 410 bytes with each request");
    gate(&soaked(12, KIB, |at| [1400, 1400 + 20 * at])).exits(4);
    gate(&soaked(40, KIB, |at| [1400, 1400 + 20 * at])).exits(1);
    gate(&soaked(12, KIB, |at| [50_000 + 400 * at, 50_000 + 450 * at])).exits(0);
    gate(&soaked(12, KIB, |at| [50_000 + at % 5 * 2000, 50_000 + at % 7 * 2000])).exits(0);
    gate(&soaked(40, KIB, |at| [1400, 1400 + 2000 * at.min(20)]))
        .exits(1)
        .says("came to hold 40.4 MiB");
    gate(&soaked(12, DESCRIPTORS, |at| [40, 40 + at])).exits(1).says("leaks descriptors");
}

#[test]
fn idle_cpu_fails_where_the_baseline_sleeps() {
    let judged = |old: f64, new: f64| {
        let sweep = with_new(cell("shared"), |_| {});
        edit(&sweep, |run| {
            (0..2).for_each(|at| run["servers"][at]["soak"]["idle_cores"] = [old, new][at].into())
        });
        gate(&sweep)
    };
    judged(0.0, 0.07).exits(1).says("FAIL: new uses 7% of a CPU with no traffic");
    judged(0.0, 0.04).exits(0);
    judged(1.0, 1.0).exits(0);
}

#[test]
fn builds_whose_replies_differ_are_not_compared_unless_the_user_vouches_for_both() {
    let judged = |replies: Value, expect_body: Value| {
        let sweep = with_new(cell("shared"), |it| it.scale_cost(0.1));
        edit(&sweep, |run| {
            let request = json!({"weight": 1, "method": "GET", "target": "/a", "headers": [], "body": null, "expect_status": "2xx", "expect_body": expect_body});
            run["plan"]["mix"] = json!({"http": [request], "keys": 1});
            run["servers"][0]["soak"]["replies"] = json!({"200": {"256": 50_000}});
            run["servers"][1]["soak"]["replies"] = replies;
        });
        gate(&sweep)
    };
    let short = json!({"200": {"24": 50_000}});
    judged(short.clone(), json!("any"))
        .exits(4)
        .says("INCONCLUSIVE: the replies of new differ")
        .says("about 24 bytes against 256");
    judged(short, json!({"contains": "a"})).exits(0);
    judged(json!({"204": {"256": 50_000}}), json!("any")).exits(4).says("their statuses differ");
    judged(json!({"200": {"24": 1000, "256": 49_000}}), json!("any"))
        .exits(4)
        .says("some are of another length");
    judged(json!({"200": {"320": 50_000}}), json!("any")).exits(0);
    let finds_nothing = synthetic(cell("shared"), |it| {
        (it.trial["lookups"], it.trial["misses"]) =
            (100.into(), if it.is_new() { 100 } else { 0 }.into())
    });
    gate(&finds_nothing).exits(4).says("one finds keys that the other does not");
}

#[test]
fn a_check_that_could_not_be_made_is_not_passed() {
    let sweep = with_new(cell("shared"), |_| {});
    edit(&sweep, |run| run["servers"] = json!([]));
    gate(&sweep)
        .exits(4)
        .says("so pauses, memory and idle cannot be checked")
        .says("add --skip-checks pauses,memory,idle");
    sweep.report("--fail-if-worse 5% --skip-checks pauses,memory,idle").exits(0);
    gate(&soaked(5, KIB, |_| [1400; 2])).exits(4);
}

#[test]
fn a_cost_that_changes_with_age_excuses_no_build_that_is_twice_as_bad() {
    let judged = |factor| {
        let sweep = with_new(cell("shared"), |it| it.scale_cost(factor));
        edit(&sweep, |run| run["servers"][1]["aged"] = json!({"age_ns": 1, "cost_ratio": 0.7}));
        gate(&sweep)
    };
    judged(1.3).exits(4).says("drifted");
    judged(3.0).exits(1);
}

#[test]
fn a_latency_that_the_client_hides_is_not_excused_by_throughput_elsewhere() {
    let sweep = synthetic(cell("split"), |it| {
        it.scale(&["client_busy_ns"], 0..8, 1.98);
        it.latency_us(100);
    });
    join(&sweep, &with_new(cell("shared"), |_| {}));
    gate(&sweep).exits(0);
    sweep.report("--fail-if-worse 5% --metric latency_p50").exits(4).says("the client hides");
}

#[test]
fn the_latency_that_a_shared_core_lacks_is_left_to_the_same_rate_end_to_end() {
    let judged = |rate: u64, new_us: u64| {
        let shared =
            json!({"placement": "shared", "connections": 32, "size_bytes": 64, "rate": rate});
        let sweep = synthetic(shared, |it| {
            it.trial["latency"].take();
            it.scale(&["p50_ns"], 0..8, 0.0);
        });
        join(&sweep, &with_new(paced(), |it| it.scale(&["p50_ns"], 0..8, new_us as f64 / 100.0)));
        gate(&sweep)
    };
    judged(5000, 100).exits(0);
    judged(5000, 200).exits(1).says("higher median latency");
    judged(4000, 100).exits(4);
}

#[test]
fn a_baseline_that_is_invalid_gets_the_blame() {
    let sweep = synthetic(cell("shared"), |it| {
        if it.server == "epoll" {
            (it.trial["outcome"], it.trial["problems"]) = ("invalid".into(), json!(["it died"]));
        }
    });
    let ran = gate(&sweep).exits(4).says("INCONCLUSIVE: the baseline did not run, so new cannot be judged; epoll is invalid: it died");
    assert!(!ran.stdout.contains("FAIL"), "{ran:?}");
}

#[test]
fn what_cannot_be_told_never_passes_and_names_one_budget() {
    let noisy = with_new(cell("shared"), |it| it.scale_cost([0.9, 1.3][it.restart % 2]));
    let ran =
        gate(&noisy).exits(4).says("INCONCLUSIVE: new uses").says("either side of the limit of 5%");
    assert_eq!(ran.says("would probably settle it").stdout.matches("--budget").count(), 1);
    noisy.report("--fail-if-worse 5% --allow-inconclusive").exits(0).says("INCONCLUSIVE");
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
fn a_trial_whose_cpu_clock_stood_still_counts_on_no_machine() {
    let busy = synthetic(cell("shared"), |it| {
        it.scale(&["server_cpu_ns"], 0..8, if it.is_new() { 1.5 } else { 1.0 });
        it.trial["set_aside"] = "other work on its CPUs".into();
        if it.is_new() && it.restart == 3 {
            it.scale(&["server_cpu_ns"], 0..8, 1e-4);
            it.trial["set_aside"] = "a CPU clock that stood still".into();
        }
    });
    gate(&busy).exits(1).says("% more CPU");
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

/// The share of simulated gates that pass, each looking after every restart. `change` scales a slice
/// of the new build by a restart's noise.
fn passes(cell: Value, change: fn(&mut onecore_model::record::Slice, f64)) -> f64 {
    const GATES: usize = 200;
    let sweep = synthetic_of(&["epoll", "new"], cell, |it| it.latency_us(100));
    edit(&sweep, |run| {
        (run["plan"]["until_decided"], run["fail_if_worse"]) = (true.into(), 0.1.into())
    });
    let (mut rng, mut records) = (fastrand::Rng::with_seed(5), Records::read(&sweep.out).unwrap());
    let pair = records.trials[..2].to_vec();
    let mut passes = || {
        records.trials.clear();
        for restart in 0..16 {
            let noise = (0.05 * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0)).exp();
            let mut pair = pair.clone();
            pair.iter_mut().for_each(|it| it.restart = restart);
            pair[1].slices.iter_mut().for_each(|it| change(it, noise));
            records.trials.extend(pair);
            if let Some(report) =
                (restart % 2 == 1).then(|| Report::new(&records)).filter(Report::is_gate_settled)
            {
                return report.gate() == Some(Decision::Pass);
            }
        }
        false
    };
    (0..GATES).filter(|_| passes()).count() as f64 / GATES as f64
}

#[test]
fn a_change_just_beyond_the_limit_hardly_ever_passes() {
    fn scale(ns: &mut u64, factor: f64) {
        *ns = (*ns as f64 * factor) as u64;
    }
    assert!(passes(cell("shared"), |it, noise| scale(&mut it.wall_ns, noise / 0.899)) < 0.01);
    assert!(passes(paced(), |it, noise| scale(&mut it.p50_ns, noise * 1.101)) < 0.01);
    assert!(passes(cell("shared"), |it, noise| scale(&mut it.wall_ns, noise)) > 0.9);
}
