//! TCP urgent data where the kernel treats it oddly: beside signals, and with no other bytes.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use onecore_linux::child::Signal;
use socket2::SockRef;

use crate::http::{Peer, bytes};
use crate::support::*;

const SINGLE_SHOT: &str = "echo-uring --mode tuned --multishot off";

fn prompt_connection(running: &Running) -> TcpStream {
    let stream = running.connect();
    stream.set_nodelay(true).unwrap();
    stream
}

fn send_around_urgent_byte(mut stream: &TcpStream, [before, after]: [&str; 2]) {
    stream.write_all(before.as_bytes()).unwrap();
    SockRef::from(stream).send_out_of_band(b"!").unwrap();
    stream.write_all(after.as_bytes()).unwrap();
}

/// In each round, the server is stopped and continued over and over while it reads an urgent byte
/// between two `halves` on many connections. `check` then reads each one's reply.
fn interrupt_at_urgent_marks(server: &str, halves: [&str; 2], check: impl Fn(&TcpStream)) {
    println!("on {server}");
    let running = Running::start(server);
    let streams: Vec<_> = (0..60).map(|_| prompt_connection(&running)).collect();
    for _ in 0..40 {
        running.freeze();
        streams.iter().for_each(|stream| send_around_urgent_byte(stream, halves));
        for signal in [Signal::STOP, Signal::CONT].repeat(20) {
            running.group.signal(signal);
            sleep(Duration::from_micros(10));
        }
        streams.iter().for_each(&check);
    }
}

#[test]
fn a_signal_at_an_urgent_mark_costs_no_bytes() {
    for server in ECHO_SERVERS.into_iter().chain([SINGLE_SHOT]).filter(|server| can_run(server)) {
        let expected = if server == SINGLE_SHOT { "before!after" } else { "beforeafter" };
        interrupt_at_urgent_marks(server, ["before", "after"], |mut stream| {
            let mut echoed = vec![0; expected.len()];
            stream.read_exact(&mut echoed).unwrap();
            assert_eq!(String::from_utf8_lossy(&echoed), expected);
        });
    }
}

#[test]
#[ignore = "needs root, and a cgroup freezer"]
fn a_freeze_at_an_urgent_mark_costs_no_bytes() {
    // Version 2 where it is mounted, and otherwise version 1.
    let kinds = [
        ("", "cgroup.freeze", ["1", "0"]),
        ("unified", "cgroup.freeze", ["1", "0"]),
        ("freezer", "freezer.state", ["FROZEN", "THAWED"]),
    ];
    let made = kinds.into_iter().find_map(|(root, file, states)| {
        let group = tempfile::tempdir_in(format!("/sys/fs/cgroup/{root}")).ok()?;
        group.path().join(file).exists().then_some((group, file, states))
    });
    host_has("a cgroup freezer", made.is_some());
    let Some((group, file, states)) = made else { return };
    let running = Running::start("echo-uring --mode tuned");
    std::fs::write(group.path().join("cgroup.procs"), running.pid().to_string()).unwrap();
    let streams: Vec<_> = (0..200).map(|_| prompt_connection(&running)).collect();
    let set = |state| std::fs::write(group.path().join(file), state).unwrap();
    for _ in 0..40 {
        set(states[0]);
        streams.iter().for_each(|stream| send_around_urgent_byte(stream, ["before", "after"]));
        for state in states.repeat(10) {
            set(state);
            sleep(Duration::from_micros(10));
        }
        for mut stream in &streams {
            let mut echoed = [0; 11];
            stream.read_exact(&mut echoed).unwrap();
            assert_eq!(&echoed, b"beforeafter");
        }
    }
    running.stop();
    std::fs::remove_dir(group.keep()).unwrap();
}

#[test]
fn a_signal_at_an_urgent_mark_costs_no_request() {
    let request = ["GET /plaintext HTTP/1.1\r\n", "Host: a\r\n\r\n"];
    for backend in ["epoll", "uring"].into_iter().filter(|it| can_run(it)) {
        interrupt_at_urgent_marks(&format!("http-serve --backend {backend}"), request, |stream| {
            let mut peer = Peer(BufReader::new(stream.try_clone().unwrap()));
            assert_eq!(peer.response().0, 200);
        });
    }
}

#[test]
fn the_epoll_proxy_reads_a_reply_beyond_an_urgent_mark() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_read_timeout(Some(TIMEOUT)).unwrap();
    let running = Running::start(&format!(
        "http-serve --backend epoll --proxy-prefix /api/ --upstream {}",
        listener.local_addr().unwrap()
    ));
    let mut client = Peer::new(&running);
    client.ask("GET", "/api/1");
    let mut upstream = Peer(BufReader::new(listener.accept().unwrap().0));
    upstream.raw_head();
    upstream.0.get_ref().set_nodelay(true).unwrap();
    running.freeze();
    let reply = ["HTTP/1.1 200 OK\r\n", "Content-Type: a/b\r\nContent-Length: 2\r\n\r\nok"];
    send_around_urgent_byte(upstream.0.get_ref(), reply);
    running.group.signal(Signal::CONT);
    assert_eq!(client.response(), (200, b"ok".into()));
}

#[test]
fn a_peer_that_sends_only_urgent_bytes_holds_up_nobody() {
    for server in ECHO_SERVERS.into_iter().chain([SINGLE_SHOT]).filter(|server| can_run(server)) {
        println!("on {server}");
        let running = Running::start(server);
        let (urgent, mut other) = (prompt_connection(&running), prompt_connection(&running));
        // Two that arrived together would turn the first into ordinary data.
        for _ in 0..300 {
            SockRef::from(&urgent).send_out_of_band(b"!").unwrap();
            sleep(Duration::from_millis(4));
        }
        // Several times round the pool.
        let (message, mut echoed) = (bytes(8192), vec![0; 8192]);
        for _ in 0..500 {
            other.write_all(&message).and_then(|()| other.read_exact(&mut echoed)).unwrap();
            assert!(echoed == message);
        }
        running.stop();
    }
}
