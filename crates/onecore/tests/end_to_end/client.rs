// `echo-load` against servers that lie, stall and dawdle. Included once for each `ENGINE`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::support::*;

/// One 64-byte message that a mock has read.
struct Turn<'a> {
    connection: usize,
    message: usize,
    bytes: Vec<u8>,
    stream: &'a TcpStream,
}

/// A server that sends whatever `answer` leaves in the turn's bytes. It counts its connections.
fn mock(answer: impl Fn(&mut Turn<'_>) + Send + Sync + 'static) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer, count) =
        (listener.local_addr().unwrap(), Arc::new(answer), Arc::<AtomicUsize>::default());
    let counter = count.clone();
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let (answer, connection) = (answer.clone(), counter.fetch_add(1, SeqCst));
            stream.set_nodelay(true).unwrap();
            spawn(move || -> std::io::Result<()> {
                for message in 0.. {
                    let mut turn =
                        Turn { connection, message, bytes: vec![0; 64], stream: &stream };
                    (&stream).read_exact(&mut turn.bytes)?;
                    answer(&mut turn);
                    (&stream).write_all(&turn.bytes)?;
                }
                Ok(())
            });
        }
    });
    (address, count)
}

/// Runs the client. Flags that `flags` leaves out get values that make a test quick.
fn load(address: SocketAddr, flags: &str) -> Ran {
    let usual = ["--duration 300ms", "--warmup 0", "--connections 4", "--timeout 30s"];
    let missing = usual.into_iter().filter(|it| !flags.contains(it.split(' ').next().unwrap()));
    let (missing, engine) = (missing.collect::<Vec<_>>().join(" "), usable_engine(ENGINE));
    let ran = run(&format!("echo-load {address} --json --engine {engine} {flags} {missing}"));
    assert_eq!(ran.json()["engine"], engine);
    ran
}

#[track_caller]
fn invalid(address: SocketAddr, flags: &str) -> Ran {
    let ran = load(address, flags).exits(1);
    let result = ran.json();
    assert_eq!(
        (&result["valid"], &result["round_trips_per_second"]),
        (&Value::Bool(false), &Value::Null)
    );
    ran
}

/// A busy host can make the generator late, which is rightly invalid and leaves the counts true.
/// `pace.rs` tests on a simulated clock who is blamed for what.
fn on_time_or_late(ran: Ran) -> Value {
    let result = ran.json();
    let is_lateness = |it: &Value| it.as_str().unwrap().starts_with("the generator was late");
    assert!(result["problems"].as_array().unwrap().iter().all(is_lateness), "{result}");
    result
}

/// The messages that fell due.
fn offered(result: &Value) -> f64 {
    number(&result["round_trips"]) + number(&result["unsent"])
}

#[test]
fn a_corrupt_byte_is_named_with_its_connection_and_offset() {
    let (address, _) =
        mock(|turn| turn.bytes[41] ^= u8::from(turn.connection == 2 && turn.message == 3));
    invalid(address, "--threads 1 --duration 20s")
        .says("connection 2: wrong byte at offset 41 of message 3");
}

#[test]
fn padded_repeated_replayed_and_swapped_replies_are_invalid() {
    let remembered = || Mutex::new(None::<Vec<u8>>);
    let (first, other) = (remembered(), remembered());
    let mocks = [
        (mock(|turn| turn.bytes.push(0)), "--connections 1"),
        (mock(|turn| turn.bytes.extend_from_within(..)), "--connections 1"),
        (
            mock(move |turn| {
                turn.bytes = first.lock().unwrap().get_or_insert(turn.bytes.clone()).clone()
            }),
            "--connections 1",
        ),
        (
            mock(move |turn| {
                if turn.message == 0 {
                    turn.bytes = other.lock().unwrap().get_or_insert(turn.bytes.clone()).clone();
                }
            }),
            "--connections 2",
        ),
    ];
    for ((address, _), flags) in mocks {
        invalid(address, &format!("{flags} --duration 20s")).says("connection ").says("offset");
    }
}

#[test]
fn silence_closing_and_absence_are_invalid() {
    invalid(mock(|turn| turn.bytes.clear()).0, "--timeout 300ms").says("no reply for 300ms");
    let closes = mock(|turn| {
        if turn.message == 2 {
            turn.stream
                .write_all(&turn.bytes[..9])
                .and_then(|()| turn.stream.shutdown(std::net::Shutdown::Write))
                .unwrap();
        }
    });
    invalid(closes.0, "--duration 20s").says("closed by the server after 2 whole replies");
    let unlistening =
        socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unlistening.bind(&"127.0.0.1:0".parse::<SocketAddr>().unwrap().into()).unwrap();
    for flags in ["", "--churn"] {
        invalid(unlistening.local_addr().unwrap().as_socket().unwrap(), flags)
            .says("check that a server is listening");
    }
}

#[test]
fn connections_that_were_never_served_are_counted() {
    let (address, _) = mock(|turn| turn.bytes.truncate(if turn.connection < 7 { 64 } else { 0 }));
    invalid(address, "--connections 10 --threads 3 --timeout 2s")
        .says("3 of 10 connections were never served");
}

#[test]
fn a_reply_in_single_bytes_counts_once_it_is_whole() {
    static REPLIES: AtomicUsize = AtomicUsize::new(0);
    let (address, _) = mock(|turn| {
        REPLIES.fetch_add(1, SeqCst);
        turn.bytes.drain(..).for_each(|byte| turn.stream.write_all(&[byte]).unwrap());
    });
    assert_eq!(load(address, "").exits(0).json()["round_trips"], REPLIES.load(SeqCst));
}

#[test]
fn connections_are_shared_out_exactly() {
    for wanted in [15, 2] {
        let (address, count) = mock(|_| {});
        load(address, &format!("--connections {wanted} --threads 8")).exits(0);
        assert_eq!(count.load(SeqCst), wanted);
    }
}

#[test]
fn no_size_or_depth_deadlocks() {
    for server in ECHO_SERVERS.into_iter().filter(|server| can_run(server)) {
        let running = Running::start(server);
        for (size, depth) in [("1", 1), ("1", 64), ("16MiB", 1), ("1MiB", 16), ("4097", 7)] {
            let result = load(
                running.address,
                &format!("--size {size} --pipeline {depth} --connections 2 --duration 30ms"),
            )
            .exits(0)
            .json();
            assert!(number(&result["round_trips"]) >= f64::from(2 * depth), "{server}");
        }
    }
}

#[test]
fn churn_opens_a_connection_for_each_round_trip_and_leaves_none_in_time_wait() {
    let running = Running::start("echo-epoll");
    let result = load(running.address, "--churn --connections 20").exits(0).json();
    assert!(number(&result["connect_latency_us"]["p50"]) > 0.0);
    let port = format!(":{:04X} 06 ", running.address.port());
    let waiting = std::fs::read_to_string("/proc/net/tcp").unwrap().matches(&port).count() as f64;
    // An earlier test's server may have had the same port.
    assert!(waiting < number(&result["round_trips"]) / 2.0);
    assert_eq!(running.stop()["counters"]["accepted"], result["round_trips"]);
}

#[test]
fn the_warm_up_is_left_out() {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    let (address, _) = mock(|_| {
        if FIRST.get_or_init(Instant::now).elapsed() > Duration::from_millis(500) {
            sleep(Duration::from_millis(20));
        }
    });
    let result = load(address, "--connections 1 --warmup 1500ms --duration 1s").exits(0).json();
    assert!((5.0..=50.0).contains(&number(&result["round_trips_per_second"])), "{result}");
}

#[test]
fn a_freeze_counts_against_every_message_that_was_due() {
    let (address, _) = mock(|turn| sleep(Duration::from_secs(u64::from(turn.message == 100))));
    let result = on_time_or_late(load(address, "--connections 1 --rate 1000 --duration 2s"));
    assert_eq!(offered(&result), 2000.0);
    // Timed from its send, only one message would be slow. A busy host can only add to this.
    assert!(number(&result["latency_us"]["p90"]) > 500_000.0, "{result}");
}

#[test]
fn a_low_rate_is_kept_and_few_samples_give_no_tail() {
    let running = Running::start("echo-epoll");
    let result = on_time_or_late(load(running.address, "--rate 50 --duration 800ms"));
    assert_eq!(offered(&result), 40.0);
    assert!(result["latency_us"]["p90"].is_number());
    assert!(result["latency_us"]["p99"].is_null() && result["latency_us"]["p99_9"].is_null());
}

#[test]
fn an_overloaded_server_is_saturated_and_an_overloaded_generator_is_invalid() {
    let (slow, _) = mock(|_| sleep(Duration::from_millis(20)));
    let result = on_time_or_late(load(slow, "--connections 1 --rate 1000 --duration 1s"));
    assert_eq!((&result["saturated"], &result["offered_per_second"]), (&true.into(), &1000.into()));
    assert!(number(&result["round_trips_per_second"]) <= 50.0);

    let running = Running::start("echo-epoll");
    let ran =
        load(running.address, "--connections 900 --pipeline 64 --threads 1 --rate 100M").exits(1);
    assert!(ran.says("the generator was late").json()["round_trips_per_second"].is_number());
}

#[test]
fn a_reply_after_ten_seconds_is_recorded_as_ten_seconds() {
    let result =
        load(mock(|_| sleep(Duration::from_secs(10))).0, "--connections 1").exits(0).json();
    assert!(number(&result["latency_us"]["max"]) >= 10e6, "{result}");
}

#[test]
fn intervals_are_printed_and_logged() {
    let (running, log) = (Running::start("echo-epoll"), tempfile::NamedTempFile::new().unwrap());
    let flags = format!(
        "--threads 2 --duration 1s --interval 250ms --histogram-log {}",
        quoted(log.path())
    );
    let ran = load(running.address, &flags).exits(0);
    let text = std::fs::read(log.path()).unwrap();
    let counts = IntervalLogIterator::new(&text).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(it) => {
            Some(onecore_model::latency::decode(it.encoded_histogram()).unwrap().len())
        }
        _ => None,
    });
    let counts: Vec<_> = counts.collect();
    assert!((2..=4).contains(&counts.len()));
    assert_eq!(ran.stderr.matches("round trips/s").count(), counts.len());
    assert_eq!(ran.json()["round_trips"], counts.iter().sum::<u64>());
}

#[test]
fn a_rate_may_be_under_one_a_second() {
    let running = Running::start("echo-epoll");
    let result = on_time_or_late(load(running.address, "--rate 0.8 --duration 2500ms --threads 1"));
    assert_eq!((offered(&result), number(&result["offered_per_second"])), (2.0, 0.8));
}

#[test]
fn ctrl_c_gives_the_figures_so_far() {
    let (echo, http) = (Running::start("echo-epoll"), Running::start("http-serve --backend epoll"));
    let engine = usable_engine(ENGINE);
    for line in [
        format!("echo-load {} --warmup 1m", echo.address),
        format!("http-load {}/plaintext --warmup 0", http.address),
    ] {
        let result =
            interrupted(&format!("{line} --duration 1m --engine {engine} --timeout 30s --json"))
                .json();
        assert!(
            number(&result["round_trips_per_second"]) > 0.0 && result["valid"] == false,
            "{result}"
        );
        assert!(number(&result["latency_us"]["p50"]) > 0.0);
    }
}
