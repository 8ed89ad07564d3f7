//! `--fail-if-worse` on real servers. `gate_rules` has each rule by itself.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::*;
use crate::sweep::{ONE_CELL, Sweep};

/// Without these a gate needs no long soak.
pub const NO_SOAK: &str = "--skip-checks pauses,memory";

/// Gates a build with each of `faults`, named by its first word, against one with `old`.
fn gate(old: &str, faults: &[&str], flags: &str) -> (Sweep, Ran) {
    let server = |name, fault| entry(name, &example("worse-http", fault));
    let builds =
        Vec::from_iter(faults.iter().map(|it| server(it.split(' ').next().unwrap(), it))).join(" ");
    let sweep = Sweep::new();
    let ran = sweep.run(&format!(
        "--request '/users/{{n}}' --connections 4 --warmup 20ms --timeout 30s --fail-if-worse 10% --no-profile {} {builds} {flags}",
        server("old", old)
    ));
    (sweep, ran)
}

#[test]
fn a_cheaper_build_passes_and_a_costlier_one_fails_as_soon_as_that_is_clear() {
    // Other tests run meanwhile, and may hold any server up.
    gate("costs 1000", &["none 0"], "--skip-checks pauses")
        .1
        .exits(0)
        .says("PASS: none uses")
        .says("Not checked: pauses");
    let (sweep, ran) = gate("none 0", &["costs 1000"], NO_SOAK);
    ran.exits(1).says("5 min at most").says("FAIL: costs ");
    let trials = sweep.trials().len();
    assert!(trials < 200 && sweep.report("--format json").json()["finished"] == Value::Bool(true));
    sweep.run("--resume").exits(1);
    assert_eq!(sweep.trials().len(), trials);
}

#[test]
fn each_fault_is_caught_by_its_own_check() {
    let faults = [
        ("sleeps 20000", "speed", "fail"),
        ("drops 100", "failures", "fail"),
        ("errs 1", "replies", "inconclusive"),
        ("other-keys 0", "replies", "inconclusive"),
        ("spins 100", "idle", "fail"),
        ("leaks 4000", "memory", "fail"),
        ("leaks-descriptors 100", "memory", "fail"),
        ("hoards 64", "memory", "fail"),
    ];
    let (sweep, ran) = gate("none 0", &faults.map(|it| it.0), "--budget 1s");
    ran.exits(1)
        .says("FAIL: drops dropped")
        .says(r#"A reply of errs: status `200` and `{"error":"xx"}`"#);
    for (fault, check, outcome) in faults {
        let row = sweep.row(fault.split(' ').next().unwrap());
        assert_eq!(row["checks"][check], outcome, "{row}");
    }
}

#[test]
fn a_build_that_stands_still_again_and_again_fails() {
    let (sweep, ran) =
        gate("none 0", &["stops 4000"], "--runs 3 --duration 30ms --skip-checks memory");
    ran.exits(1).says("FAIL: stops stood still");
    assert!(sweep.file("report.html").contains("longest time with no reply"));
}

#[test]
fn at_a_fixed_rate_the_gate_sees_latency_and_the_objective() {
    if host_has("two CPUs", cpus().len() > 1) {
        let flags = format!("--rates 400 --slo 10ms --runs 3 --duration 300ms {NO_SOAK}");
        let (sweep, ran) = gate("none 0", &["sleeps 60000"], &flags);
        ran.exits(1);
        let row = sweep.row("sleeps");
        assert_eq!(
            [&row["placement"], &row["checks"]["speed"], &row["checks"]["slo"]],
            ["split", "fail", "fail"],
            "{row}"
        );
    }
    gate("none 0", &["costs 1"], "--slo 5ms").1.exits(2).says("add --rates");
}

#[test]
fn two_builds_on_one_fixed_port_take_turns() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let server = |name, fault| entry(name, &example("worse-http", fault).replace("{port}", &port));
    let flags = format!(
        "--request / --runs 6 --duration 30ms --warmup 10ms --timeout 30s --fail-if-worse 10% {NO_SOAK}"
    );
    let run = |old, new| {
        Sweep::new().run(&format!("{flags} {} {}", server("old", old), server("new", new)))
    };
    run("costs 1000", "none 0").exits(0).says("take turns").says("PASS: new");
    run("none 0", "costs 1000").exits(1).says("FAIL: new").says("beyond the limit");
}

#[test]
fn a_server_with_several_ports_is_told_apart_by_a_flag() {
    let ports = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap().port());
    let [http, echo] = ["http-serve", "echo-epoll"].map(|it| quoted(&binary(it)));
    let both = format!(
        "{echo} --listen 127.0.0.1:{} & sleep 0.05; {http} --backend epoll --listen 127.0.0.1:{}",
        ports[0], ports[1]
    );
    let flags = format!(
        "{ONE_CELL} --servers none {}",
        entry("it", &format!("sh -c {}", shell_words::quote(&both)))
    );
    let flags = flags.replace("--sizes 77", "--request /plaintext");
    Sweep::new().run(&format!("{flags} --port {}", ports[1])).exits(0);
    Sweep::new().run(&format!("{ONE_CELL} --port 8080 --dry-run")).says("--port has no effect");
}

#[test]
fn a_build_that_is_the_old_one_again_is_named_in_the_first_line() {
    let (_, ran) =
        gate("none 0", &["none 0"], &format!("--runs 3 --duration 30ms {NO_SOAK},cpu,speed,idle"));
    let ran = ran.exits(0);
    assert!(
        ran.stdout.lines().next().unwrap().contains("old and none are the same build"),
        "{ran:?}"
    );
}

#[test]
fn a_server_that_dies_fails_with_its_cause_on_the_terminal_and_the_gate_holds_across_resume() {
    let (sweep, server) = (Sweep::new(), entry("new", "sh -c 'echo no config >&2; exit 3' {port}"));
    let ran = sweep
        .run(&format!("{ONE_CELL} --servers epoll {server} --fail-if-worse 5% {NO_SOAK}"))
        .exits(1);
    let first = ran.stdout.lines().next().unwrap();
    assert!(first.starts_with("FAIL: new is invalid") && first.contains("no config"), "{ran:?}");
    sweep.run("--resume").exits(1).says("FAIL: new is invalid");
}

#[test]
fn a_gate_with_nothing_to_compare_does_not_pass() {
    let (sweep, server) = (Sweep::new(), entry("new", &with_behaviour("none 0")));
    let flags = format!("{ONE_CELL} --servers epoll --fail-if-worse 5% {NO_SOAK}");
    sweep
        .run(&format!("{flags} --work 1us --no-check {server}"))
        .exits(4)
        .says("INCONCLUSIVE: new is unsupported")
        .says("pass {work}");
    sweep.run("--resume --allow-inconclusive").exits(0);
    Sweep::new().run(&flags).exits(4).says("nothing to judge");
}
