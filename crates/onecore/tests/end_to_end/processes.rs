//! Other people's servers, however they start and wherever their processes go.

use std::fs;
use std::process::Stdio;

use onecore_linux::child::{self, Confinement, Group, Signal};
use onecore_linux::process::Stat;

use crate::support::*;
use crate::sweep::{ONE_CELL, Sweep};

/// Ways to leave a process group. Each notes its server's id in the file `$2`.
const DETACHING: [&str; 3] = ["timeout 600 SERVER", "setsid SERVER", "(setsid SERVER &); exit 0"];

fn wrapped(sweep: &Sweep, how: &str) -> String {
    let folder = sweep.out.parent().unwrap();
    let server = format!(
        "sh -c 'echo $$ >>\"$1\"; exec {}' \"$1\" \"$2\"",
        faulty("expensive").replace("{port}", "$0")
    );
    fs::write(folder.join("start.sh"), how.replace("SERVER", &server)).unwrap();
    entry(
        "wrapped",
        &format!(
            "sh {} {{port}} {}",
            quoted(&folder.join("start.sh")),
            quoted(&folder.join("ids.log"))
        ),
    )
}

fn started(sweep: &Sweep) -> Vec<u32> {
    let ids = fs::read_to_string(sweep.out.with_file_name("ids.log")).unwrap_or_default();
    ids.lines().map(|line| line.parse().unwrap()).collect()
}

fn is_gone(pid: &u32) -> bool {
    Stat::read(*pid).is_none_or(|it| it.state == 'Z')
}

#[test]
fn a_server_that_detaches_is_charged_and_stopped() {
    for how in DETACHING {
        let sweep = Sweep::new();
        sweep
            .run(&format!(
                "{ONE_CELL} --no-check --timeout 30s --servers epoll {}",
                wrapped(&sweep, how)
            ))
            .exits(0);
        let row = sweep.row("wrapped");
        assert!(row["cpu_us_per_round_trip"].as_f64() >= Some(150.0), "{how}: {}", row["problem"]);
        assert!(started(&sweep).len() >= 4 && started(&sweep).iter().all(is_gone), "{how}");
    }
}

#[test]
fn a_daemon_does_not_outlive_a_sweep_that_is_killed() {
    let sweep = Sweep::new();
    let mut line = command(
        &sweep.line(&format!("{ONE_CELL} --servers none {}", wrapped(&sweep, DETACHING[2]))),
    );
    line.stdout(Stdio::null()).stderr(Stdio::null());
    let running = Group::spawn(line, Confinement::default()).unwrap();
    eventually("the daemon is up", || !started(&sweep).iter().all(is_gone));
    child::signal(running.leader.id(), Signal::KILL).unwrap();
    eventually("the daemon is gone", || started(&sweep).iter().all(is_gone));
}

#[test]
fn a_script_that_has_changed_is_named_and_the_run_not_resumed() {
    let sweep = Sweep::new();
    let flags =
        format!("{ONE_CELL} --no-check --timeout 30s --servers none {}", wrapped(&sweep, "SERVER"));
    sweep.run(&flags).exits(0);
    sweep.run(&format!("--resume {flags}")).exits(0);
    wrapped(&sweep, "exec SERVER");
    sweep.run(&format!("--resume {flags}")).exits(2).says("start.sh of wrapped has changed");
}

#[test]
fn a_slow_start_is_awaited_and_comes_into_the_estimate() {
    let sweep = Sweep::new();
    let flags = ONE_CELL.replace("--runs 3", "--runs 2");
    sweep
        .run(&format!(
            "{flags} --no-check --timeout 30s --servers none {}",
            wrapped(&sweep, "sleep 2; SERVER")
        ))
        .exits(0)
        .says("Revised estimate");
}

#[test]
fn a_server_that_widens_its_affinity_later_is_invalid() {
    if host_has("two CPUs", cpus().len() > 1) {
        let (sweep, server) = (Sweep::new(), entry("widens", &with_behaviour("widens 1500")));
        let flags =
            "--connections 4 --sizes 64 --placements shared --runs 1 --duration 2s --warmup 0";
        sweep
            .run(&format!("{flags} --no-check --timeout 30s --servers epoll {server}"))
            .exits(0)
            .says("it must keep its affinity");
        assert_eq!(sweep.row("widens")["verdict"], "invalid");
    }
}
