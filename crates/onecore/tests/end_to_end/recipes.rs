//! Each recipe of docs/your-service.md, as it stands there but with a small budget.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

use crate::gate::NO_SOAK;
use crate::support::*;

const PAGE: &str = include_str!("../../../../docs/your-service.md");

/// The examples as a repository. Its main branch does much work in each request, which the clone's
/// own files leave out.
const CLONE: &str = r#"
    commit() { git -c user.name=a -c user.email=a@localhost commit -qam "$1"; }
    rounds() { sed "s/rounds := 0/rounds := $1/" "$EXAMPLES/api.go" >api.go; }
    cp -r "$EXAMPLES" origin; cd origin; git init -qb main; rounds 200000; git add .; commit first
    git tag v1.0; git clone -q . ../work; cd ../work; rounds 0"#;

/// Runs `history` and then the recipe under `heading`, in the clone.
fn shell(heading: &str, history: &str) -> (TempDir, Ran) {
    let section = PAGE.split_once(&format!("## {heading}\n")).unwrap().1;
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("\n```").unwrap().0;
    let root = tempfile::tempdir().unwrap();
    let brief = format!(
        r#"case $* in
            sweep*--fail-if-worse*) set -- "$@" --warmup 50ms --timeout 30s --no-profile {NO_SOAK} ;;
            sweep*) set -- "$@" --warmup 50ms --timeout 30s --budget 3s ;;
        esac"#
    );
    let wrapper = root.path().join("onecore");
    fs::write(
        &wrapper,
        format!("#!/bin/sh\n{brief}\nexec {} \"$@\"\n", quoted(&binary("onecore"))),
    )
    .unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();

    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &format!("{CLONE}\n{history}\n{recipe}")])
        .current_dir(&root)
        .env_remove("GITHUB_STEP_SUMMARY");
    shell.env("EXAMPLES", concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/examples"));
    shell.env(
        "PATH",
        format!("{}:{}:/usr/sbin", root.path().display(), std::env::var("PATH").unwrap()),
    );
    shell.env(
        "PORT",
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string(),
    );
    shell.env("XDG_STATE_HOME", state_folder());
    (root, Ran::of(shell))
}

/// Every server must be measured in every cell.
fn follow(heading: &str, code: i32, rows_wanted: usize) -> Ran {
    let (root, ran) = shell(heading, "");
    let ran = ran.exits(code);
    let folder =
        fs::read_dir(root.path().join("work/results")).unwrap().next().unwrap().unwrap().path();
    let report = run(&format!("onecore report {} --format json", quoted(&folder))).exits(0).json();
    let rows = report["cells"].as_array().unwrap();
    assert_eq!(rows.len(), rows_wanted, "{ran:?}");
    for row in rows.iter().chain(report["references"].as_array().unwrap()) {
        assert!(row["problem"].is_null() && number(&row["cpu_us_per_round_trip"]) > 0.0, "{row}");
    }
    ran
}

const BISECT: &str = "Which commit made it worse?";

#[test]
#[ignore = "needs Go, git and jq"]
fn bisect_finds_the_costly_commit_past_those_that_do_not_build_or_start() {
    let history = "echo 'no Go' >api.go; commit 'does not build'
        rounds 0; sed -i 's/len(os.Args) < 2/true/' api.go; commit 'does not start'
        rounds 0; commit cheap; rounds 2000000; commit costly";
    shell(BISECT, history)
        .1
        .exits(0)
        .says("FAIL: new is invalid")
        .says("PASS: new")
        .says("is the first bad commit")
        .says("costly api.go");
}

macro_rules! recipes {
    ($($name:ident: $heading:literal, $code:literal, $rows:literal, $says:literal;)*) => {
        $(
            #[test]
            #[ignore = "needs Go, Node, npm, strace, Redis, memcached, nginx, HAProxy, openssl, curl and git"]
            fn $name() {
                follow($heading, $code, $rows).says($says);
            }
        )*

        #[test]
        fn every_recipe_is_followed() {
            assert_eq!(PAGE.matches("```sh").count(), [BISECT, $($heading),*].len());
        }
    };
}

recipes! {
    gate: "Did this change make my service more expensive?", 1, 2, "beyond the limit of 10%";
    pull_request: "Two builds in a pull request", 0, 2, "**PASS: change uses";
    headroom: "What would io_uring save?", 0, 4, "system calls a request";
    requests: "Your own requests", 0, 6, "32 connections";
    mix: "A mix of requests", 0, 6, "32 connections";
    redis: "What does a Redis setting cost?", 0, 6, "0% of the lookups";
    memcached: "Or a memcached setting?", 0, 6, "four-threads";
    tls: "The same over TLS", 0, 6, "churn";
    grpc: "HTTP/2 and gRPC", 0, 6, "16 in flight";
    proxy: "What does my proxy cost?", 0, 6, "direct";
    attach: "Measure what is already running", 0, 1, "blocks of time";
}
