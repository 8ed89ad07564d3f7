//! The burst placement, with each kind of traffic and server that it takes.

use crate::support::*;
use crate::sweep::Sweep;

const BRIEF: &str =
    "--placements burst --runs 1 --duration 30ms --warmup 10ms --timeout 30s --no-check";

fn has_two_cpus() -> bool {
    host_has("two CPUs", cpus().len() > 1)
}

#[test]
fn every_burst_is_whole_and_is_charged_at_least_the_server_s_cpu() {
    let traffic = [
        "--connections 1,1500 --sizes 64",
        "--connections 8 --sizes 64 --pipeline 16",
        "--connections 8 --sizes 64 --churn",
        "--connections 2 --sizes 16MiB",
        "--connections 8 --traffic plaintext,post,file --sizes 4KiB",
    ];
    for engine in ["epoll", usable_engine("uring")].into_iter().filter(|_| has_two_cpus()) {
        for flags in traffic {
            let sweep = Sweep::new();
            sweep
                .run(&format!("{BRIEF} {flags} --servers epoll --client-engine {engine}"))
                .exits(0);
            assert!(!sweep.trials().is_empty());
            for trial in sweep.trials() {
                let (cell, slice) = (&trial["cell"], &trial["slices"][0]);
                assert_eq!(trial["outcome"], "valid", "{trial}");
                let burst = number(&cell["connections"]) * cell["pipeline"].as_f64().unwrap_or(1.0);
                let round_trips = number(&slice["round_trips"]);
                assert!(round_trips > 0.0 && round_trips % burst == 0.0, "{trial}");
            }
            assert!(sweep.cells().iter().all(|row| number(&row["server_cores"]) <= 1.0));
        }
    }
}

#[test]
fn an_outside_server_is_charged_its_sleep_and_its_bytes_are_checked() {
    if !has_two_cpus() {
        return;
    }
    let sweep = Sweep::new();
    let servers =
        [entry("sleeps", &with_behaviour("sleeps 2000")), entry("wrong", &faulty("echo"))];
    sweep
        .run(&format!("{BRIEF} --connections 4 --sizes 64 --servers epoll {}", servers.join(" ")))
        .exits(0);
    let trial = sweep.trials().into_iter().find(|it| it["server"] == "sleeps").unwrap();
    let slice = &trial["slices"][0];
    assert!(number(&slice["wall_ns"]) > number(&slice["server_cpu_ns"]), "{trial}");
    assert!(sweep.row("wrong")["problem"].as_str().unwrap().contains("wrong byte at offset 0"));
}

#[test]
fn a_server_that_polls_cannot_be_held_and_says_so() {
    if has_two_cpus() {
        let sweep = Sweep::new();
        let flags = "--connections 4 --sizes 64 --servers epoll --server spin='echo-epoll --spin'";
        sweep.run(&format!("{BRIEF} {flags}")).exits(0).says("compare it on --placements split");
        assert_eq!(sweep.row("spin")["verdict"], "unsupported");
    }
}
