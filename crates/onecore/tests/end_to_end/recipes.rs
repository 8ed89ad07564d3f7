//! Each recipe of docs/your-service.md, as it stands there but with a small budget.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

const PAGE: &str = include_str!("../../../../docs/your-service.md");

/// Runs the recipe under `heading` in a clone of the examples. Every server must be measured in
/// every cell.
fn follow(heading: &str, rows_wanted: usize) -> Ran {
    let section = PAGE.split_once(&format!("## {heading}\n")).unwrap().1;
    let recipe = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let root = tempfile::tempdir().unwrap();
    // So short a run may leave a gate undecided, or no bound; the rows are checked below.
    let brief = r#"case $1 in sweep) set -- "$@" --budget 3s --warmup 50ms --timeout 30s ;; esac"#;
    let wrapper = root.path().join("onecore");
    fs::write(
        &wrapper,
        format!("#!/bin/sh\n{brief}\n{} \"$@\" || case \"$? $*\" in [14]*--fail-if-worse* | 1*--headroom*) ;; *) exit 1 ;; esac\n", quoted(&binary("onecore"))),
    )
    .unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let clone = "cp -r \"$EXAMPLES\" origin; git -C origin init -qb main; git -C origin add .
        git -C origin -c user.name=a -c user.email=a@localhost commit -qm a; git clone -q origin work; cd work";

    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &format!("{clone}\n{recipe}")])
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
    let ran = Ran::of(shell).exits(0);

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

macro_rules! recipes {
    ($($name:ident: $heading:literal, $rows:literal, $says:literal;)*) => {
        $(
            #[test]
            #[ignore = "needs Go, Node, strace, Redis, memcached, nginx, HAProxy, openssl, curl and git"]
            fn $name() {
                follow($heading, $rows).says($says);
            }
        )*

        #[test]
        fn every_recipe_is_followed() {
            assert_eq!(PAGE.matches("```sh").count(), [$($heading),*].len());
        }
    };
}

recipes! {
    gate: "Did this change make my service more expensive?", 2, "limit of 10%";
    pull_request: "Two builds in a pull request", 2, "| workload | base | change |";
    headroom: "What would io_uring save?", 4, "system calls a request";
    requests: "Your own requests", 6, "32 connections";
    mix: "A mix of requests", 6, "32 connections";
    redis: "What does a Redis setting cost?", 6, "0% of the lookups";
    memcached: "Or a memcached setting?", 6, "four-threads";
    tls: "The same over TLS", 6, "churn";
    proxy: "What does my proxy cost?", 6, "direct";
    attach: "Measure what is already running", 1, "blocks of time";
}
