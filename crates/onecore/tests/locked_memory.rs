//! Whatever needs locked memory. All of a user's processes share one `ulimit -l`, and a zero-copy
//! server can spend the whole of it. Cargo runs one test program at a time, and these take turns.

#[expect(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "end_to_end/support.rs"]
mod support;
#[path = "end_to_end/verified_reads.rs"]
mod verified_reads;

use std::fs;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use support::*;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernel does not count the locked memory of whoever has `CAP_IPC_LOCK`, so the programs that
/// this thread starts lose it.
fn limit_applies() -> bool {
    if onecore_linux::limits::is_root() {
        rustix::thread::remove_capability_from_bounding_set(
            rustix::thread::CapabilitySet::IPC_LOCK,
        )
        .unwrap();
    }
    can_run("uring")
}

fn limited(kib: u32, program: &str, flags: &str) -> Command {
    let program = quoted(&binary(program));
    command(&format!("sh -c 'ulimit -l {kib}; exec \"$@\"' - {program} {flags}"))
}

#[test]
fn registered_buffers_pass_every_scenario() {
    let _alone = alone();
    passes_every_scenario("7.2", "", "echo-uring --mode tuned --registered-buffers");
}

#[test]
fn zero_copy_passes_every_scenario() {
    let _alone = alone();
    for flags in ["", "--registered-buffers --buffers 16 --buffer-size 32k"] {
        passes_every_scenario("6.0", "", &format!("echo-uring --mode tuned --zero-copy {flags}"));
    }
}

#[test]
fn zero_copy_sends_beyond_the_limit_are_copied_and_counted() {
    let _alone = alone();
    let has_it = || {
        onecore_linux::ring::Support::probe()
            .unwrap()
            .has(onecore_linux::ring::Feature::ZeroCopySend)
    };
    if !limit_applies() || !kernel_has("zero-copy send", "6.0", has_it()) {
        return;
    }
    let running = Running::start("echo-uring --mode tuned --zero-copy");
    assert!(echoes(&running.connect()));
    run(&format!("prlimit --pid {} --memlock=0", running.pid())).exits(0);
    // A connection each: bytes that arrive behind an unfinished copy are copied with no refusal.
    assert!((0..3).all(|_| echoes(&running.connect())));
    assert_eq!(running.stop()["counters"]["zero_copy_refusals"], 3);
}

#[test]
fn disk_reads_into_registered_buffers_are_verified() {
    let _alone = alone();
    let engine = "uring --registered-buffers --registered-files";
    if can_run(engine) {
        verified_reads::reads_the_right_blocks_and_changes_nothing(engine);
        verified_reads::names_a_wrong_block(engine);
    }
}

#[test]
fn a_low_limit_is_named_and_files_are_still_served() {
    let _alone = alone();
    if !limit_applies() {
        return;
    }
    let site = tempfile::tempdir().unwrap();
    fs::write(site.path().join("a"), "text").unwrap();
    let flags = format!("--backend uring --root {} --listen 127.0.0.1:0", quoted(site.path()));
    let mut server = limited(2048, "http-serve", &flags);
    server.stderr(fs::File::create(site.path().join("said")).unwrap());
    let running = Running::of(server);
    let (mut stream, mut reply) = (running.connect(), String::new());
    stream.write_all(b"GET /a HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200 ") && reply.ends_with("\r\n\r\ntext"), "{reply}");
    assert!(fs::read_to_string(site.path().join("said")).unwrap().contains("ordinary memory"));
    Ran::of(limited(0, "echo-uring", "--mode tuned --registered-buffers --listen 127.0.0.1:0"))
        .exits(3)
        .says("all of a user's processes share")
        .says("ulimit -l");
}
