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

#[test]
fn a_marker_in_every_place_for_text_reaches_no_file_of_the_run() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join(MARKER);
    fs::create_dir(&folder).unwrap();
    let write = |name: &str, text: &str| {
        let text = text.replace("MARK", MARKER).replace("SERVE", &quoted(&binary("http-serve")));
        fs::write(folder.join(name.replace("MARK", MARKER)), text).unwrap();
    };
    write("MARK.sh", "echo MARK >&2; exec SERVE --backend epoll --listen 127.0.0.1:$1");
    write("MARK.conf", "MARK");
    write("MARK.txt", "\u{feff}X-MARK: MARK\r\n");
    let servers = "prepare = 'true MARK'
        [[server]]\nname = 'serves'\ncommand = 'env A=MARK sh MARK.sh {port} --token=MARK {config:MARK.conf}'\nenv.MARK = 'MARK'\ndir = '../MARK'
        [[server]]\nname = 'dies'\ncommand = 'sh -c \"echo \\`MARK\\` MARK >&2; exit 1\" {port}'
        [[server]]\nname = 'missing'\ncommand = './MARK/a {port}'
        [[server]]\nname = 'homeless'\ncommand = 'true {port}'\ndir = 'MARK'";
    let http = "request = 'POST /echo?key=MARK'\nheader = ['Authorization: Bearer MARK', '@MARK.txt']\nbody = '`a` MARK'\n";
    let requests = [
        format!("{http}expect-body = 'contains:MARK'"),
        format!("{http}expect-body = 'contains:no MARK'"),
        format!("{http}tls = true\nserver-name = 'MARK.test'"),
        "send = 'MARK\\r\\n'\nreply = 'MARK'".into(),
    ];
    for (at, request) in requests.iter().enumerate() {
        write("MARK.toml", &format!("{request}\n{servers}"));
        let sweep = Sweep::new();
        let plan = quoted(&folder.join(format!("{MARKER}.toml")));
        sweep
            .run(&format!("{BRIEF} --plan {plan}"))
            .exits(i32::from(at > 0))
            .says("its stderr ends");
        let files = fs::read_dir(&sweep.out)
            .unwrap()
            .map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
        for text in files.chain([reports(&sweep)]) {
            assert!(!text.contains(MARKER), "{text}");
        }
    }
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
        let ran = ran.exits(1).says("----<hidden>…`");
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
    assert!(text.contains("the body starts <hidden>") && !text.contains(MARKER));
}
