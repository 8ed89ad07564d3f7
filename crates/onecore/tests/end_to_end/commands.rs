//! What every binary promises, and the smaller subcommands.

use std::process::Stdio;

use crate::support::*;

const PROGRAMS: [&str; 8] = [
    "onecore",
    "http-serve",
    "http-load",
    "disk-load",
    "echo-threads",
    "echo-epoll",
    "echo-uring",
    "echo-load",
];

#[test]
fn every_program_has_help_with_examples_and_a_version() {
    for program in PROGRAMS {
        run(&format!("{program} --help")).exits(0).says("Examples:");
        run(&format!("{program} --version"))
            .exits(0)
            .says(&format!("{program} {}", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn wrong_usage_is_exit_2_with_the_cause() {
    let cases = [
        ("echo-epoll --cpus 1000", "may not use; choose from"),
        ("echo-threads --listen 7777", "like 127.0.0.1:7777"),
        ("echo-load 127.0.0.1:1 --size 17MiB", "1 B to 16 MiB"),
        ("echo-load 127.0.0.1:1 --connections 0", "1 to 1,000,000"),
        ("echo-load 127.0.0.1:1 --duration 0", "above zero"),
        ("echo-load 127.0.0.1:1 --churn --pipeline 2", "leave out --pipeline"),
        ("onecore sweep --preset quik", "the nearest valid one is `quick`"),
        ("onecore sweep --servers epol", "the nearest valid one is `epoll`"),
        ("onecore sweep --connections 1,024", "without commas"),
        ("onecore sweep --server epoll='x {port}'", "two servers are named"),
        ("onecore sweep --baseline nobody", "not among the servers"),
        ("onecore sweep --resume", "add --out"),
        ("onecore sweep --runs 2 --fail-if-worse 5%", "--runs 3 or more"),
        ("onecore sweep --rates 1 --budget 1s", "raise --budget or --rates"),
        ("onecore sweep --sizes 16MiB --pipeline 1024", "over the limit of 24"),
        ("onecore sweep --server 'x=echo-epoll --cpus 1'", "use --server-cpus"),
        ("onecore sweep --server 'x=echo-uring --mode tuned --sqpoll 1'", "--sqpoll {spare_cpu}"),
        ("onecore sweep --plan /no/such.toml", "must name a TOML file"),
    ];
    for (line, cause) in cases {
        run(line).exits(2).says(cause);
    }
}

#[test]
fn too_low_a_descriptor_limit_is_said_before_starting() {
    let line = format!(
        "sh -c 'ulimit -n 200; exec \"$0\" 127.0.0.1:1 --connections 500 --threads 1' {}",
        quoted(&binary("echo-load"))
    );
    run(&line).exits(3).says("ulimit -n 567");
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    for line in [
        "onecore doctor",
        "onecore sweep --dry-run",
        "onecore completions bash",
        "echo-epoll --listen 127.0.0.1:0",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = command(line)
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
            .wait_with_output()
            .unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"),
            "{line}: {output:?}"
        );
    }
}

#[test]
fn the_doctor_reports_the_host_and_explains_a_denial() {
    let found = run("onecore doctor --json").exits(0).json();
    assert_eq!(found["cpus_allowed"], serde_json::json!(cpus()));
    assert!(number(&found["empty_syscall_ns"]) > 1.0);
    with_io_uring_denied(|| run("onecore doctor"))
        .exits(0)
        .says("io_uring unusable")
        .says("EPERM")
        .says("remedy:");
}

#[test]
fn manuals_and_completions_cover_every_program() {
    let folder = tempfile::tempdir().unwrap();
    run(&format!("onecore man {}", quoted(folder.path()))).exits(0);
    let page =
        |name: &str| std::fs::read_to_string(folder.path().join(format!("{name}.1"))).unwrap();
    assert!(page("onecore-sweep").contains("budget"));
    for program in PROGRAMS {
        assert!(page(program).contains(".SH SYNOPSIS"));
        run("onecore completions fish").exits(0).says(&format!("complete -c {program}"));
    }
}

#[test]
fn the_sweep_s_short_help_fits_a_screen_and_the_long_one_has_the_rest() {
    let short = run("onecore sweep -h").exits(0).says("--fail-if-worse").says("--headroom").stdout;
    assert!(short.lines().count() <= 24 && !short.contains("--client-cpus"), "{short}");
    run("onecore sweep --help")
        .says("The client: --client-engine")
        .says("each 1 to 16MiB")
        .says("Presets:");
}
