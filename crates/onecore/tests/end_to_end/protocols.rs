//! Services that greet, want a login, start slowly, or answer with errors.

use crate::support::*;
use crate::sweep::Sweep;

pub const BRIEF: &str = "--connections 2 --placements shared --runs 1 --duration 200ms --warmup 10ms --timeout 30s --servers none";
pub const LINES: &str = r"--send 'a {seq}\r\n' --reply-until '\r\n'";

pub fn swept(manner: &str, flags: &str) -> (Sweep, Ran) {
    let sweep = Sweep::new();
    let ran =
        sweep.run(&format!("{BRIEF} {} {flags}", entry("it", &example("line-server", manner))));
    (sweep, ran)
}

#[test]
fn a_greeting_is_never_taken_for_a_reply() {
    let engine = usable_engine("uring");
    for flags in
        ["".into(), format!(r"--greeting-until 'hello\r\n' --churn --client-engine {engine}")]
    {
        let (sweep, ran) = swept("greets", &format!("{LINES} {flags}"));
        ran.exits(0).says(r"is `+OK\r\n`");
        assert!(number(&sweep.row("it")["round_trips_per_second"]) <= 100.0);
    }
}

#[test]
fn a_reply_of_several_lines_names_the_flag_that_frames_it() {
    swept("two-lines", LINES).1.exits(1).says("give its last to --reply-until");
    swept("two-lines", r"--send 'a\n' --reply-until 'two\r\n'")
        .1
        .exits(0)
        .says(r"is `250-one\r\n250 two\r\n`");
}

#[test]
fn an_error_reply_is_no_work_and_a_login_is_stored_nowhere() {
    let (sweep, ran) = swept("login", LINES);
    ran.exits(1).says("an error reply, `-NOAUTH").says("--on-connect");
    let row = sweep.row("it");
    assert!(row["error_replies"] == 1 && row["round_trips_per_second"].is_null(), "{row}");

    let flags = format!(
        r"{LINES} --on-connect 'AUTH s3cret-word\r\n' --churn false,true --record-commands"
    );
    let (sweep, ran) = swept("login", &flags);
    ran.exits(0);
    assert_eq!(sweep.row("it")["error_replies"], 0);
    assert!(["run.json", "report.html"].iter().all(|it| !sweep.file(it).contains("s3cret")));
}

#[test]
fn a_server_that_is_starting_is_waited_for() {
    swept("loading", LINES).1.exits(0);
    swept("warming", "--request /").1.exits(0);
    swept("warming", "--request / --start-timeout 1s")
        .1
        .exits(1)
        .says("status 503")
        .says("raise --start-timeout");
    swept("unhealthy", "--request / --ready 'GET /health'").1.exits(0);
}

#[test]
fn no_two_requests_have_one_seq() {
    swept("unique", &format!("{LINES} --pipeline 1,5 --idle 0,3")).1.exits(0);
    swept("unique", &LINES.replace("seq", "n").replace("--send", "--keys 1 --send"))
        .1
        .exits(1)
        .says("-ERR again");
}

#[test]
fn a_command_may_begin_with_its_environment() {
    let script = format!("exec {}", example("line-server", "none").replace("{port}", "$PORT"));
    let server = entry(
        "it",
        &format!("PORT={{port}} KEY=s3cret-word sh -c {}", shell_words::quote(&script)),
    );
    let sweep = Sweep::new();
    sweep.run(&format!("{BRIEF} {LINES} {server} --record-commands")).exits(0);
    assert!(!sweep.file("run.json").contains("s3cret"));
    run("onecore check -- 'app {port} > log'").exits(2).says("sh -c 'app {port} > log'");
}

#[test]
#[ignore = "needs Redis"]
fn redis_replies_are_framed_and_its_misses_and_errors_are_shown() {
    let server = "--server 'it=redis-server --bind {host} --port {port} --dir {tmp} --requirepass s3cret-word'";
    let login = "--on-connect 'AUTH s3cret-word'";
    let prepare = "--prepare 'redis-cli -p {port} -a s3cret-word set k:000000 \"-ERR not one\"'";
    let sweep = Sweep::new();
    let mix = "--redis 'MGET k:000000 k:000001' --redis 'config get *' --redis 'SET n:{n} {seq}' --pipeline 9";
    sweep
        .run(&format!("{BRIEF} {server} {login} {prepare} {mix}"))
        .exits(0)
        .says("50% of the lookups found nothing");
    assert_eq!(sweep.row("it")["miss_share"], 0.5);
    let fill = "--prepare 'redis-cli -p {port} -a s3cret-word hset h:000000 a 1 b 2 c 3 d 4'";
    let hashes = format!("{fill} --on-connect 'HELLO 3' --keys 2 --redis 'HGETALL h:{{n}}'");
    for (flags, misses) in
        [("--redis 'LPOP jobs' --redis 'SET k #fff'", 1.0..=1.0), (&hashes, 0.3..=0.7)]
    {
        let sweep = Sweep::new();
        sweep
            .run(&format!("{BRIEF} {server} {login} {flags} --pipeline 64"))
            .exits(0)
            .says("found nothing");
        assert!(misses.contains(&number(&sweep.row("it")["miss_share"])));
    }
    Sweep::new().run(&format!("{BRIEF} {server} --redis 'GET k'")).exits(1).says("-NOAUTH");
    Sweep::new()
        .run(&format!("{BRIEF} {server} {login} {prepare} --redis 'INCR k:000000'"))
        .exits(1)
        .says("-ERR value is not");
    let wrong =
        Sweep::new().run(&format!("{BRIEF} {server} --on-connect 'AUTH wr0ng-word' --redis PING"));
    assert!(!wrong.exits(1).says("-WRONGPASS").stderr.contains("wr0ng"));
}

#[test]
#[ignore = "needs memcached"]
fn memcached_replies_are_framed_and_a_refused_value_is_an_error() {
    let (sweep, server) = (
        Sweep::new(),
        "--server 'it=memcached -u nobody -l {host} -p {port} -t 1 -I 1k -o slab_chunk_max=1024'",
    );
    let mix = r"--memcached 'set a 0 0 5\r\nEND\r\n\r\n' --memcached 'get a b' --pipeline 4";
    sweep.run(&format!("{BRIEF} {server} {mix}")).exits(0);
    assert!((0.5..0.55).contains(&number(&sweep.row("it")["miss_share"])));
    let large = format!(r"'set a 0 0 2000\r\n{}\r\n'", "x".repeat(2000));
    for request in [format!("--memcached {large}"), format!(r"--send {large} --reply-until '\r\n'")]
    {
        Sweep::new()
            .run(&format!("{BRIEF} {server} {request}"))
            .exits(1)
            .says("SERVER_ERROR object too large");
    }
}
