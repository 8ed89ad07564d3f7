//! `--headroom`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

const BRIEF: &str = "--connections 4 --duration 200ms --warmup 10ms --timeout 30s --placements shared --rates max --headroom";

/// One run gives no interval and so no bound, but the calls are counted all the same.
fn traced_only(sweep: &Sweep, flags: &str) -> Ran {
    sweep.run(&format!("{flags} --runs 1")).exits(1).says("This run cannot say")
}

#[test]
fn our_loops_are_sent_like_messages_and_a_missing_strace_leaves_the_rest() {
    if !can_run("uring") {
        return;
    }
    let sweep = Sweep::new();
    let request = format!("--request 'POST /echo' -d {}", "x".repeat(5000));
    let mut line = command(
        &sweep
            .line(&format!("{BRIEF} --runs 3 --server 'api=http-serve --backend epoll' {request}")),
    );
    line.env("PATH", "/nonexistent");
    Ran::of(line).exits(0).says("were not counted: strace is not installed");
    let report = sweep.report("--format json").json();
    let loops =
        Vec::from_iter(report["references"].as_array().unwrap().iter().map(|it| &it["server"]));
    assert_eq!(loops, ["floor-tuned", "floor-plain", "floor-epoll"]);
    assert_eq!(report["servers"][0]["interface"], "epoll");
    let floor = sweep.trials().into_iter().find(|it| it["server"] == "floor-tuned").unwrap();
    assert!((5050.0..5200.0).contains(&number(&floor["wire_bytes"][1])), "{floor}");
}

/// Made-up records of a server beside our three loops, each with its CPU and its kernel time.
fn beside_loops(cell: Value, wall_factor: f64) -> Sweep {
    beside_loops_with(cell, wall_factor, 0.2)
}

fn beside_loops_with(cell: Value, wall_factor: f64, epoll_user_us: f64) -> Sweep {
    let loops = ["floor-tuned", "floor-plain", "floor-epoll"];
    let sweep = synthetic_of(&["epoll", "new", loops[0], loops[1], loops[2]], cell, |it| {
        let (cpu_us, kernel_us) = match it.server {
            "floor-tuned" => (5.0, 4.8),
            "floor-plain" => (6.2, 6.0),
            "floor-epoll" => (6.8 + epoll_user_us, 6.8),
            _ => (40.0, 16.6),
        };
        it.scale_cost(cpu_us / 10.0);
        it.scale(&["wall_ns"], 0..8, wall_factor);
        let [user_ns, system_ns] = [cpu_us - kernel_us, kernel_us].map(|us| (us * 8e6) as u64);
        it.trial["usage"]["kernel"] = json!({"user_ns": user_ns, "system_ns": system_ns});
    });
    let run =
        sweep.file("run.json").replace(r#""name":"floor-"#, r#""role":"floor","name":"floor-"#);
    fs::write(
        sweep.out.join("run.json"),
        run.replace(r#""kernel":"#, r#""tick_ns":1000000,"kernel":"#),
    )
    .unwrap();
    sweep
}

#[test]
fn the_likely_saving_is_our_loops_and_the_rest_of_the_bound_needs_no_io_uring() {
    let shared = beside_loops(cell("shared"), 1.0);
    shared
        .report("--section summary")
        .says("io_uring would likely save")
        .says("40.0 µs a request, 16.6 (15.")
        .says("likely save 2 to 5%, fewer system calls on epoll up to 2")
        .says("both together at most 30%");
    let row = shared.row("new");
    let keys = [
        "io_uring_saving_low",
        "io_uring_saving_high",
        "saving_without_io_uring",
        "io_uring_saving_max",
    ];
    assert_eq!(keys.map(|it| (number(&row[it]) * 200.0).round() / 2.0), [2.0, 5.0, 24.5, 29.5]);

    assert!(beside_loops(cell("split"), 1.0).row("new")["io_uring_saving_max"].is_null());
    assert!(beside_loops(paced(), 3.0).row("new")["io_uring_saving_high"].is_number());
    beside_loops(paced(), 1.25)
        .report("--section summary")
        .says("it was 80% busy")
        .says("lower --rates");
}

#[test]
fn the_bound_includes_the_user_time_that_goes_with_system_calls() {
    let bound = |user_us| {
        number(&beside_loops_with(cell("shared"), 1.0, user_us).row("new")["io_uring_saving_max"])
    };
    assert!((bound(1.0) - bound(0.2) - 0.8 / 40.0).abs() < 0.002);
}

#[test]
#[ignore = "needs strace and a JDK"]
fn the_needless_calls_of_a_jvm_service_are_named() {
    let (sweep, source) =
        (Sweep::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/examples/Api.java"));
    let classes = quoted(sweep.out.parent().unwrap());
    run(&format!("javac -d {classes} {}", shell_words::quote(source))).exits(0);
    let server = entry("api", &format!("java -cp {classes} Api {{port}}"));
    traced_only(
        &sweep,
        &format!("{BRIEF} --servers none --request /a {server} --start-timeout 2m"),
    )
    .says("An ideal epoll loop makes")
    .says("api sends a reply in several writes")
    .says("api switches or registers descriptors");
    let calls = &sweep.row("api")["calls_per_request"];
    assert!((3.5..4.5).contains(&number(&calls["fcntl"])), "{calls}");
}

#[test]
fn a_running_server_is_never_traced() {
    let (running, sweep) = (Running::start("http-serve --backend epoll"), Sweep::new());
    let flags = format!(
        "--attach it={},pid={} --request /plaintext --headroom --rates 1000 --duration 50ms --warmup 10ms --timeout 30s",
        running.address,
        running.pid()
    );
    traced_only(&sweep, &flags).says("tracing could harm a running server");
    assert!(sweep.row("it")["calls_per_request"].is_null());
    running.stop();
}

#[test]
#[ignore = "needs strace and Node"]
fn a_log_and_an_upstream_bring_no_remedy() {
    let upstream = Running::start("echo-epoll");
    let script = "const behind = net.connect(+process.argv[2], '127.0.0.1'), waiting = [];
        behind.on('data', (bytes) => bytes.forEach(() => waiting.shift().write('ok\\n')));
        net.createServer((peer) => peer.on('error', () => {}).on('data', () => {
            console.log('asked'); waiting.push(peer); behind.write('?');
        })).listen(+process.argv[1], '127.0.0.1')";
    let server = entry(
        "it",
        &shell_words::join(["node", "-e", script, "{port}", &upstream.address.port().to_string()]),
    );
    let ran = traced_only(
        &Sweep::new(),
        &format!("{BRIEF} --servers none --send a --reply 'ok\\n' {server}"),
    )
    .says("3.0 write");
    assert!(
        !ran.stdout.contains("several writes") && !ran.stdout.contains("wakes another"),
        "{ran:?}"
    );
}
