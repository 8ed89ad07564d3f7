//! What a shared run may hold.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::reports::{rewrite, stored};
use crate::support::*;
use crate::sweep::Sweep;

const MARKER: &str = "zqmarkerqz";
const BRIEF: &str = "--connections 2 --placements shared --runs 1 --duration 20ms --warmup 10ms --timeout 30s --servers none";

/// Every report of a run.
fn reports(sweep: &Sweep) -> String {
    let charts = tempfile::tempdir().unwrap();
    let paths = sweep.report(&format!("--svg {}", quoted(charts.path()))).exits(0).stdout;
    let charts =
        paths.lines().filter(|it| !it.is_empty()).map(|path| fs::read_to_string(path).unwrap());
    let formats = ["table", "markdown", "csv", "json", "html"]
        .map(|it| sweep.report(&format!("--format {it}")).exits(0).stdout);
    formats.into_iter().chain(charts).collect()
}

/// Asserts that no file and no report of a run holds `text`.
#[track_caller]
fn holds_no(sweep: &Sweep, text: &str) {
    let files =
        fs::read_dir(&sweep.out).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    for found in files.chain([reports(sweep)]) {
        assert!(!found.contains(text), "{:?}", found.lines().find(|it| it.contains(text)));
    }
}

/// The sweep's flags that take any text at all, in some shape.
fn flags_for_text() -> Vec<String> {
    let command =
        <onecore_harness::plan::Args as clap::Args>::augment_args(clap::Command::new("sweep"));
    let shapes = [
        "zq",
        "a=zq {port}",
        "a: zq",
        "GET /zq",
        "contains:zq",
        "a=localhost:1,pid=1",
        "192.0.2.1",
    ];
    let takes = |flag: &str, value| {
        let parsed = command.clone().try_get_matches_from(["sweep", flag, value]);
        parsed.map_or_else(
            |error| error.kind() == clap::error::ErrorKind::MissingRequiredArgument,
            |_| true,
        )
    };
    let flags = command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?)));
    flags.filter(|flag| shapes.iter().any(|value| takes(flag, value))).collect()
}

#[test]
fn a_marker_in_every_place_for_text_reaches_no_file_of_the_run() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join(MARKER);
    fs::create_dir(&folder).unwrap();
    let running = Running::start("http-serve --backend epoll");
    let fill = |text: &str| {
        let text = text.replace("MARK", MARKER).replace("SERVE", &quoted(&binary("http-serve")));
        text.replace(
            "RUNNING",
            &format!("localhost:{},pid={}", running.address.port(), running.pid()),
        )
    };
    let write = |name: &str, text: &str| fs::write(folder.join(fill(name)), fill(text)).unwrap();
    write("MARK.sh", "echo MARK >&2; exec SERVE --backend epoll --listen 127.0.0.1:$1");
    write("MARK.ssh", "shift $(($# - 1)); exec sh -c \"$1\"");
    write("MARK.conf", "MARK");
    write(
        "MARK.proto",
        "syntax = 'proto3'; service S { rpc Get(MARK) returns (MARK); } message MARK { string MARK = 1; }",
    );
    write("MARK.txt", "\u{feff}X-MARK: MARK\r\n");
    write("MARK.pem", &format!("MARK\n{}", include_str!("../identity.pem")));
    std::os::unix::fs::symlink(binary("onecore"), folder.join(MARKER)).unwrap();
    write("MARK.toml", "prepare = 'true MARK'
        [[request]]\nrequest = 'POST /echo?key=MARK'\nweight = 2\nheader = ['Authorization: Bearer MARK', '@MARK.txt']\nbody = '`a` MARK'
        [[server]]\nname = 'serves'\ncommand = 'env A=MARK sh MARK.sh {port} --token=MARK {config:MARK.conf}'\nenv.MARK = 'MARK'\ndir = '../MARK'
        [[server]]\nname = 'ours'\ncommand = 'http-serve --backend epoll'\nenv.TOKEN = 'MARK'
        [[server]]\nname = 'dies'\ncommand = 'sh -c \"echo \\`MARK\\` MARK >&2; exit 1\" {port}'
        [[server]]\nname = 'missing'\ncommand = './MARK/a {port}'
        [[server]]\nname = 'homeless'\ncommand = 'true {port}'\ndir = 'MARK'");
    let (http, echo) = ("--server 'a=http-serve --backend epoll'", "--server a=echo-epoll");
    let runs = [
        (0, "--plan MARK.toml --scratch ../MARK".to_owned()),
        (1, "--plan MARK.toml --expect-body 'contains:no MARK' --runs 3 --fail-if-worse 5% --skip-checks pauses,memory".into()),
        (1, format!("{http} --request '/cart;id=MARK' --header 'A: MARK' --body MARK --ready '/plaintext?MARK'")),
        (1, format!("{http} --request / --tls --server-name MARK.test --ca MARK.pem --cert MARK.pem --key MARK.pem")),
        (1, format!("{http} --request /plaintext --prepare 'sh -c \"echo MARK >&2; false\"'")),
        (0, format!("{echo} --send 'MARK\\n' --reply 'MARK\\n' --on-connect 'AUTH MARK\\n'")),
        (1, format!("{echo} --send MARK --reply-until 'MARK!' --timeout 300ms")),
        (1, format!("{echo} --send MARK --reply MARK --greeting-until MARK --timeout 300ms --start-timeout 1s")),
        (1, format!(r#"{http} --grpc S/Get --proto MARK.proto --proto-path ../MARK --body '{{"MARK": "MARK"}}'"#)),
        (1, format!("{http} --redis 'GET MARK' --timeout 300ms")),
        (1, format!("{http} --memcached 'get MARK' --timeout 300ms")),
        (1, "--request / --upstream 'sh MARK.sh {port} MARK' --server 'a=false {port} {upstream_port}'".into()),
        (0, "--request '/plaintext?MARK' --attach a=RUNNING --placements split".into()),
        (0, format!("{http} --request /plaintext --ssh 'sh MARK.ssh' --remote-onecore ../MARK/MARK --server-host MARK@MARK --client-host MARK --server-address 127.0.0.1 --placements split")),
    ];
    for (code, flags) in &runs {
        let sweep = Sweep::new();
        let usual = BRIEF
            .split("--")
            .filter(|it| !flags.contains(&format!("--{} ", it.split(' ').next().unwrap())));
        let mut line =
            command(&sweep.line(&fill(&format!("{} {flags}", Vec::from_iter(usual).join("--")))));
        line.current_dir(&folder);
        Ran::of(line).exits(*code);
        holds_no(&sweep, MARKER);
    }
    // These hold the names that every report shows, and the run's own folder.
    let public = ["--servers", "--baseline", "--preset", "--out"];
    let is_covered = |flag: &String| {
        public.contains(&flag.as_str()) || runs.iter().any(|it| it.1.contains(&format!("{flag} ")))
    };
    let flags = flags_for_text();
    assert!(flags.contains(&"--header".into()));
    assert_eq!(
        Vec::from_iter(flags.iter().filter(|it| !is_covered(it))),
        [""; 0],
        "give each a marker above"
    );
}

#[test]
fn a_secret_that_is_typed_where_a_name_belongs_is_not_stored() {
    for server in
        [format!("API_KEY={MARKER} ./app {{port}}"), format!("./app --token={MARKER} {{port}}")]
    {
        let sweep = Sweep::new();
        let ran = sweep.run(&format!("{BRIEF} --request / --server '{server}'"));
        assert!(
            ran.code != Some(0)
                && !sweep.file("run.json").contains(MARKER)
                && !sweep.file("report.html").contains(MARKER),
            "{ran:?}"
        );
    }
}

#[test]
fn recorded_commands_hold_no_password_and_no_key() {
    let (sweep, echo) = (Sweep::new(), quoted(&binary("echo-epoll")));
    let server = entry(
        "a",
        &format!(
            "env TOKEN=t0ken-{{size}} sh -c 'exec {echo} --listen 127.0.0.1:$0' {{port}} --password {MARKER} kept"
        ),
    );
    let flags =
        format!("--send a --reply a --on-connect 'AUTH {MARKER}\\n' --prepare 'true -a {MARKER}'");
    sweep.run(&format!("{BRIEF} --record-commands {server} {flags}")).exits(0);
    assert!(sweep.file("run.json").contains("kept"));
    [MARKER, "t0ken"].iter().for_each(|secret| holds_no(&sweep, secret));

    let (sweep, pem) = (Sweep::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/identity.pem"));
    sweep
        .run(&format!(
            "{BRIEF} --record-commands --server a=echo-epoll --request / --tls --ca {}",
            shell_words::quote(pem)
        ))
        .exits(1);
    assert!(sweep.file("run.json").contains("BEGIN CERTIFICATE"));
    holds_no(&sweep, "PRIVATE KEY");
}

#[test]
fn a_copy_of_a_config_is_private_and_the_next_run_removes_one_that_a_killed_run_left() {
    let root = tempfile::tempdir().unwrap();
    let (script, told) = (root.path().join("start.sh"), root.path().join("told"));
    fs::write(&script, "echo \"$0\" >{config_dir}/told; exec sleep 100 # {port}").unwrap();
    let in_root = |flags: &str| {
        let mut line = command(&Sweep::new().line(&format!("{BRIEF} --sizes 64 {flags}")));
        line.env("TMPDIR", root.path());
        line
    };
    let mut killed =
        in_root(&entry("a", &format!("sh '{{config:{}}}'", script.display()))).spawn().unwrap();
    eventually("the server has started", || {
        fs::read_to_string(&told).is_ok_and(|it| it.ends_with('\n'))
    });
    let copy = std::path::PathBuf::from(fs::read_to_string(&told).unwrap().trim_end());
    let modes = [&copy, copy.parent().unwrap()]
        .map(|it| it.metadata().unwrap().permissions().mode() & 0o777);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!(modes, [0o600, 0o700]);
    Ran::of(in_root("--server a=echo-epoll")).exits(0);
    assert!(!copy.exists());
}

#[test]
fn the_terminal_shows_a_failing_reply_with_no_part_of_a_header_s_value() {
    let key = "k3y".repeat(18);
    let body = format!("{}{key}", "-".repeat(40));
    let request = format!("-H 'Key: {key}' --body={body} --expect-body contains:absent");
    let running = Running::start("http-serve --backend epoll");
    let by_hand = run(&format!("http-load {}/echo {request} --json", running.address));
    let swept = Sweep::new().run(&format!(
        "{BRIEF} --server 'a=http-serve --backend epoll' --request 'POST /echo' {request}"
    ));
    for ran in [by_hand, swept] {
        let ran = ran.exits(1).says("----***…`");
        assert!(!ran.stdout.contains("k3y") && !ran.stderr.contains("k3y"));
    }
}

#[test]
fn the_plan_as_typed_is_kept_for_its_user_alone() {
    let sweep = Sweep::new();
    sweep.run(&format!("{BRIEF} --server a=echo-epoll --send {MARKER} --reply {MARKER}")).exits(0);
    let run: Value = serde_json::from_str(&sweep.file("run.json")).unwrap();
    let kept = state_folder().join(format!("onecore/{}.json", run["salt"].as_str().unwrap()));
    assert_eq!(kept.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sweep.run("--resume").exits(0);
    fs::remove_file(kept).unwrap();
    sweep.run("--resume").exits(2).says("give the first run's flags again");
}

#[test]
fn a_changed_environment_is_not_resumed() {
    let sweep = Sweep::new();
    let plan = sweep.out.with_file_name("plan.toml");
    let run = |value: &str, flags: &str| {
        fs::write(
            &plan,
            format!("[[server]]\nname = 'a'\ncommand = 'echo-epoll'\nenv.GOGC = {value}"),
        )
        .unwrap();
        sweep.run(&format!("{BRIEF} --sizes 64 --plan {} {flags}", quoted(&plan)))
    };
    run("100", "").exits(0);
    run("100", "--resume").exits(0);
    run("400", "--resume").exits(2).says("GOGC in the environment of a has changed");

    let (sweep, server) = (Sweep::new(), entry("a", &with_behaviour("none 0")));
    let run = |value: &str, flags: &str| {
        let mut line = command(&sweep.line(flags));
        line.env("GOGC", value);
        Ran::of(line)
    };
    run("100", &format!("{BRIEF} --sizes 64 --no-check {server}")).exits(0);
    run("100", "--resume").exits(0);
    run("400", "--resume")
        .exits(2)
        .says("GOGC in the environment that the servers inherit has changed");
}

#[test]
fn a_report_of_an_older_format_keeps_to_the_rule() {
    let sweep = stored(|trial| {
        if trial["server"] == "threads" {
            trial["outcome"] = "invalid".into();
            trial["problems"] =
                [format!("the body starts `a`{MARKER}`; its stderr ends: {MARKER}")].into();
        }
    });
    rewrite(
        &sweep,
        "\"echo-threads\"",
        &format!("\"./{MARKER}/mine\", \"--token={MARKER}\", \"{{port}}\""),
    );
    rewrite(&sweep, "\"sweep\",", &format!("\"sweep\", \"{MARKER}\","));
    let text = reports(&sweep);
    assert!(text.contains("the body starts (not stored)") && !text.contains(MARKER));
}
