//! Servers with planted behaviour: each is recognised, and none of its work goes uncounted.
//! `results/calibrate.sh habits` shows that the ratios come out right.

use serde_json::Value;

use crate::support::*;
use crate::sweep::Sweep;

const CELL: &str = "--sizes 64 --placements shared --timeout 30s --no-check --servers none";

/// The sweep, and its `run.json`.
fn measured(behaviour: &str, flags: &str) -> (Sweep, Value) {
    let sweep = Sweep::new();
    sweep.run(&format!("{CELL} {flags} {}", entry("it", &with_behaviour(behaviour)))).exits(0);
    let run = serde_json::from_str(&sweep.file("run.json")).unwrap();
    (sweep, run)
}

#[test]
fn an_outside_server_is_warmed_and_one_process_serves_several_cells() {
    let (sweep, _) = measured("slow-start 3000", "--connections 4,8 --runs 1 --duration 50ms");
    let [first, second] = &sweep.trials()[..] else { panic!("{:?}", sweep.trials()) };
    let warmed_s = |trial: &Value| number(&trial["warmup"]["wall_ns"]) / 1e9;
    assert!(warmed_s(first) > 0.4 && warmed_s(second) > warmed_s(first), "{first} {second}");
    assert!(first["warmup"]["cpu_ns_per_round_trip"].as_array().unwrap().len() > 2);
    assert!(sweep.row("it")["doubts"].as_array().unwrap().contains(&"unchecked".into()));
}

#[test]
fn work_that_is_put_off_is_charged() {
    for behaviour in ["idle-work 20", "timer-work 100"] {
        let (sweep, run) =
            measured(behaviour, "--connections 32 --runs 1 --duration 100ms --warmup 300ms");
        let (trial, found) = (&sweep.trials()[0], &run["servers"][0]["habits"]);
        assert!(
            found["works_in_background"] == true && number(&trial["outside_cpu_ns"]) > 0.0,
            "{found} {trial}"
        );
        assert!(
            number(&trial["whole_cpu_ns"]) > 3000.0 * number(&trial["usage"]["round_trips"]),
            "{trial}"
        );
    }
}

#[test]
fn a_server_that_pauses_by_the_clock_gets_separate_runs() {
    let (_, run) = measured("pause-by-clock 250", "--connections 32 --budget 2s --warmup 10ms");
    assert!(
        run["servers"][0]["habits"]["follows_clock"] == true
            && run["schedule"][0]["separate"] == true,
        "{run}"
    );
}
