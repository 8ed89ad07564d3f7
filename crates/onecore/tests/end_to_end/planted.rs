//! `onecore check` passes a correct stranger, and catches a fault planted for each scenario.

use std::process::Stdio;
use std::time::Duration;

use onecore_harness::check::SCENARIOS;
use onecore_linux::child::{self, Signal};
use onecore_linux::process;

use crate::support::{Ran, command, eventually, faulty, host_has, run};

#[test]
fn a_correct_black_box_passes_everything() {
    run(&format!("onecore check --timeout 30s -- {}", faulty("none")))
        .exits(0)
        .says("14 of 14 scenarios passed");
}

#[test]
fn each_scenario_catches_its_planted_fault() {
    let symptoms = [
        "a wrong byte at offset 0",
        "a wrong byte",
        "connection 1",
        "closed by the server",
        "stalled at the urgent mark",
        "a ping beside the stream",
        "a ping beside the clients that do not read",
        "of 3000 are stuck",
        "of 500 are stuck",
        "no answer",
        "the server ended",
        "took 35 ms or more",
        "after SIGTERM",
        "of a CPU with nothing to do",
    ];
    assert_eq!(symptoms.len(), SCENARIOS.len());
    for (scenario, symptom) in SCENARIOS.iter().zip(symptoms) {
        let name = scenario.name;
        if name != "burst"
            || host_has("4,000 descriptors", onecore_linux::limits::raise_descriptors() >= 4000)
        {
            let ran = run(&format!(
                "onecore check --strict --timeout 2s --only {name} -- {}",
                faulty(name)
            ));
            ran.exits(1).says(&format!("FAIL {name} expected:")).says(symptom).says("hint:");
        }
    }
}

#[test]
fn clients_that_never_read_send_much_only_to_a_server_that_keeps_reading() {
    let check =
        |fault| run(&format!("onecore check --timeout 30s --only never-read -- {}", faulty(fault)));
    check("takes-40-mib").exits(0).says("1 of 1 scenarios passed");
    check("hoards").exits(0).says("its memory grew by").says("stop reading");
}

enum Paused {
    Server,
    ServerAndCheck,
}

/// Runs one scenario, with a pause such as a hypervisor makes in the middle of it.
fn check_with_a_pause(scenario: &str, fault: &str, who: Paused) -> Ran {
    let line = format!("onecore check --timeout 30s --only {scenario} -- {}", faulty(fault));
    let check = command(&line)
        .env("PAUSES", "1")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pids = Vec::new();
    eventually("the server has stopped itself", || {
        pids.extend(
            process::descendants(check.id()).iter().filter(|it| it.1.state == 'T').map(|it| it.0),
        );
        !pids.is_empty()
    });
    pids.extend(matches!(who, Paused::ServerAndCheck).then(|| check.id()));
    let signal = |signal| pids.iter().for_each(|&pid| _ = child::signal(pid, signal));
    signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(1500));
    signal(Signal::CONT);
    Ran::from(check.wait_with_output().unwrap()).exits(0)
}

#[test]
fn a_pause_is_not_taken_for_a_server_that_has_stopped_reading() {
    for who in [Paused::Server, Paused::ServerAndCheck] {
        check_with_a_pause("never-read", "hoards", who).says("its memory grew by");
    }
}

#[test]
fn a_pause_is_not_taken_for_a_server_that_sleeps() {
    check_with_a_pause("idle", "idle", Paused::Server).says("with nothing to do");
}

#[test]
fn a_spin_for_want_of_descriptors_gets_the_advice_to_back_off() {
    run(&format!(
        "onecore check --timeout 30s --only descriptor-limit -- {}",
        faulty("spins-at-emfile")
    ))
    .exits(0)
    .says("back off");
}

#[test]
fn idle_cpu_is_only_a_remark_for_a_stranger() {
    let line = |flags| format!("onecore check {flags} --only idle -- {}", faulty("idle"));
    let found = run(&line("--json")).exits(0).says("[1/1] idle").json();
    assert_eq!(found["scenarios"][0]["remarks"].as_array().unwrap().len(), 1);
    run(&line(""))
        .exits(0)
        .says("1 of 1 scenarios passed, with 1 remark")
        .says("hint: wait for events");
}

#[test]
fn the_check_ends_by_its_deadline_and_names_a_short_backlog() {
    let line = format!(
        "onecore check --timeout 30s --deadline 2s --only own-bytes,idle -- {}",
        faulty("short-backlog")
    );
    run(&line)
        .exits(1)
        .says("did not finish within")
        .says("its listen backlog is only 5")
        .says("hint: give listen()");
}

#[test]
fn a_command_that_cannot_work_is_explained() {
    run("onecore check -- ./server").exits(2).says("put {port}");
    run("onecore check -- ./no-such-server {port}").exits(1).says("was not found");
    run("onecore check -- sh -c 'echo no config >&2; exit 7' {port}").exits(1).says("no config");
}
