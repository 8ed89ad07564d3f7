//! No server and no client allocates for each message.

use std::process::Command;

use crate::support::*;

/// With this library, glibc prints a table of the calls to its allocator on exit.
fn counted(line: &str) -> Command {
    let mut command = command(line);
    command.env("LD_PRELOAD", "libmemusage.so");
    command
}

fn allocations(stderr: &str) -> u64 {
    let calls =
        |name: &str| stderr.split(name).nth(1)?.split_whitespace().nth(1)?.parse::<u64>().ok();
    let total: Option<u64> = ["malloc|", "realloc|", "calloc|"].into_iter().map(calls).sum();
    total.unwrap_or_else(|| panic!("{stderr}"))
}

#[test]
#[ignore = "needs glibc's libmemusage"]
fn servers_allocate_as_often_for_many_messages_as_for_few() {
    for server in ECHO_SERVERS.into_iter().filter(|server| can_run(server)) {
        let [few, many] = [100, 5000].map(|messages| {
            let log = tempfile::NamedTempFile::new().unwrap();
            let mut command = counted(&format!("{server} --listen 127.0.0.1:0"));
            command.stderr(log.reopen().unwrap());
            let running = Running::of(command);
            let stream = running.connect();
            assert!((0..messages).all(|_| echoes(&stream)));
            running.stop();
            allocations(&std::fs::read_to_string(log).unwrap())
        });
        assert!(few > 0 && many < few + 50, "{server}: {few} allocations, then {many}");
    }
}

#[test]
#[ignore = "needs glibc's libmemusage"]
fn the_client_allocates_as_often_for_many_messages_as_for_few() {
    let server = Running::start("echo-epoll");
    for engine in ["epoll", "uring"].map(usable_engine) {
        let [few, many] = ["1ms", "2s"].map(|duration| {
            let flags = "--connections 8 --warmup 0 --timeout 30s --json";
            let ran = Ran::of(counted(&format!(
                "echo-load {} --engine {engine} --duration {duration} {flags}",
                server.address
            )));
            (number(&ran.json()["round_trips"]), allocations(&ran.stderr))
        });
        assert!(many.0 > few.0 + 1000.0 && many.1 < few.1 + 50, "{engine}: {few:?}, then {many:?}");
    }
}
