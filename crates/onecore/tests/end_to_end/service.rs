//! The sweep's jobs for a user's own service, with our servers standing in for it.

use std::fs;

use onecore_linux::cpu;
use onecore_linux::process::Stat;
use serde_json::json;

use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

const BRIEF: &str = "--connections 4 --runs 3 --duration 30ms --warmup 10ms --timeout 30s";
const HTTP: &str = "--server 'api=http-serve --backend epoll' --placements shared";

#[test]
fn own_requests_are_measured_and_their_header_values_stay_out_of_the_records() {
    let sweep = Sweep::new();
    let flags = format!(
        "{BRIEF} {HTTP} --record-commands -H 'Authorization: Bearer s3cret-token' --request 'POST /echo' -d 'id={{n}}'"
    );
    sweep
        .run(&format!("{flags} --expect-body contains:id=00"))
        .exits(0)
        .says("Only api was measured");
    let row = sweep.row("control");
    assert_eq!(
        [&row["traffic"], &row["size_bytes"], &row["problem"]],
        [&json!("request"), &json!(null), &json!(null)]
    );
    assert!(sweep.file("run.json").contains("id={n}"));
    assert!(
        ["run.json", "trials.jsonl", "report.html"]
            .iter()
            .all(|name| !sweep.file(name).contains("s3cret"))
    );
    sweep.run("--resume").exits(2).says("give the first run's flags again");
    sweep.run(&format!("{flags} --expect-body any --resume")).exits(2).says("cannot resume");
    sweep.run(&format!("{flags} --expect-body contains:id=00 --resume")).exits(0);
    let changed =
        format!("{} --expect-body contains:id=00 --resume", flags.replace("s3cret", "an0ther"));
    sweep.run(&changed).exits(2).says("the header Authorization has changed");

    let quoting = Sweep::new();
    let flags = format!("{BRIEF} {HTTP} -H 'Key: s3cret-token' --request /s3cret-token");
    quoting
        .run(&flags)
        .exits(1)
        .says("`GET /***`: status 404")
        .says("the body starts `404 Not Found");
}

#[test]
fn raw_bytes_are_checked_and_a_reply_that_never_ends_is_shown() {
    let run = |flags: &str| {
        Sweep::new().run(&format!("--server it=echo-epoll --servers none --placements shared --runs 1 --duration 30ms --send 'k{{n}}\\x00\\r\\n' {flags}"))
    };
    for reply in [r"--reply 'k{n}\x00\r\n'", r"--reply-until '\r\n'", "--reply-bytes 10"] {
        run(&format!("{reply} --pipeline 1,700 --timeout 30s")).exits(0).says("700 in flight");
    }
    run("--reply OK --keys 1 --timeout 30s")
        .exits(1)
        .says(r"the reply starts `k000000\x00\r\n`, not `OK`");
    run("--reply-until END --keys 1 --timeout 1s").exits(1).says("has not ended");
}

#[test]
fn a_config_is_filled_in_and_prepare_runs_after_each_start() {
    let folder = tempfile::tempdir().unwrap();
    let (script, log) = (folder.path().join("start it.sh"), folder.path().join("ports"));
    let text = "\u{feff}port=kept\necho \"{port} ${port} {tmp}\" >>{config_dir}/ports\nexec SERVER --listen {host}:{port}\n";
    fs::write(&script, text.replace("SERVER", &quoted(&binary("echo-epoll")))).unwrap();
    let server = entry("it", &format!("sh '{{config:{}}}'", script.display()));
    let flags = format!("{BRIEF} {server} --servers none --placements shared --send a --reply a");
    let sweep = Sweep::new();
    sweep.run(&format!("{flags} --prepare \"sh -c 'echo {{port}} >>{}'\"", log.display())).exits(0);
    let log = fs::read_to_string(log).unwrap();
    let words: Vec<_> = log.split_whitespace().collect();
    assert_eq!(words.len(), 4 * 4, "{log}");
    assert!(
        words.chunks(4).all(|it| it[0] == it[3] && it[1] == "kept" && !fs::exists(it[2]).unwrap()),
        "{log}"
    );

    sweep.run("--resume").exits(0);
    fs::write(&script, format!("{text}# changed")).unwrap();
    sweep.run("--resume").exits(2).says("start it.sh");
    fs::write(&script, text.replace("SERVER", &quoted(&binary("echo-epoll")))).unwrap();
    Sweep::new()
        .run(&format!("{flags} --prepare \"sh -c 'echo no data >&2; exit 4'\""))
        .exits(1)
        .says("--prepare failed")
        .says("no data");
}

#[test]
fn attached_servers_are_compared_and_left_as_they_were() {
    if !host_has("a second CPU", cpus().len() > 1) {
        return;
    }
    let last = *cpus().last().unwrap();
    let servers = [(); 2].map(|()| Running::start(&format!("echo-epoll --cpus {last}")));
    let attach = |name, it: &Running, pid| format!("--attach {name}={},pid={pid}", it.address);
    let [one, other] = &servers;
    let sweep = Sweep::new();
    let flags = format!(
        "{BRIEF} {} {}",
        attach("one", one, one.pid()),
        attach("other", other, other.pid())
    );
    sweep.run(&flags).exits(0).says("miss the variation between restarts");
    let row = sweep.row("other");
    assert!(number(&row["ratio"]) > 0.0 && number(&row["cpu_us_per_round_trip"]) > 0.0);
    assert!(row["doubts"].as_array().unwrap().contains(&"attached".into()));

    Sweep::new()
        .run(&format!("{BRIEF} {}", attach("it", one, other.pid())))
        .exits(1)
        .says("nor a descendant listens on port");
    Sweep::new()
        .run(&format!("{BRIEF} {}", attach("it", one, i32::MAX as u32)))
        .exits(1)
        .says("no process");
    for running in servers {
        assert!(
            Stat::read(running.pid()).unwrap().state != 'T'
                && cpu::allowed_for(running.pid()).unwrap() == [last]
        );
        // Any signal before this one would have stopped it, or have made it print a line.
        running.stop();
    }
}

/// Made-up records in which the control has become a reference.
fn with_reference(role: &str, cell: serde_json::Value, change: impl Fn(&mut Made)) -> Sweep {
    let sweep = synthetic(cell, change);
    for name in ["run.json", "trials.jsonl"] {
        let text = sweep
            .file(name)
            .replace(r#""name":"control""#, &format!(r#""name":"reference","role":"{role}""#));
        fs::write(
            sweep.out.join(name),
            text.replace(r#""server":"control""#, r#""server":"reference""#),
        )
        .unwrap();
    }
    sweep
}

#[test]
fn a_proxy_adds_its_cpu_and_the_latency_over_its_upstream_s_unless_that_is_the_limit() {
    let run = |upstream_busy: f64| {
        with_reference(
            "direct",
            json!({"placement": "split", "connections": 1, "size_bytes": 64}),
            |it| {
                if it.server != "control" {
                    it.scale_cost(1.6);
                    it.scale(&["p50_ns"], 0..8, 1.3);
                    it.trial["upstream_busy"] = upstream_busy.into();
                }
            },
        )
    };
    run(0.3).report("--section summary").says("new adds 16.0 µs of CPU and 30.0 µs of latency");
    assert_eq!(run(0.95).row("new")["doubts"], json!(["upstream-bound"]));
}
