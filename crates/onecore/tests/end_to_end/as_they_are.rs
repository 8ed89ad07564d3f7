//! Services that start, listen or answer in an unusual way.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::Duration;

use crate::protocols::{BRIEF, LINES, swept};
use crate::support::*;
use crate::sweep::Sweep;

const SHORT: &str = "--duration 200ms --warmup 0 --timeout 30s --json";

#[test]
fn a_server_that_runs_until_its_stdin_ends_is_measured() {
    swept("reads-stdin", &format!("{LINES} --prepare cat")).1.exits(0);
}

#[test]
fn what_a_server_says_on_stdout_is_shown_on_the_terminal_alone() {
    let sweep = Sweep::new();
    let server = entry("it", "sh -c 'echo no licence; exit 1' {port}");
    sweep.run(&format!("{BRIEF} {LINES} {server}")).exits(1).says("its output ends: `no licence`");
    assert!(!sweep.file("run.json").contains("licence"));
}

#[test]
fn a_unix_socket_is_told_that_only_tcp_is_measured() {
    let server = entry("it", &example("line-server", "unix").replace("{port}", "0"));
    Sweep::new().run(&format!("{BRIEF} {LINES} {server}")).exits(1).says("only TCP is measured");
    for line in [
        "onecore sweep --attach u=unix:/run/a.sock",
        "http-load unix:/a",
        "http-load --unix-socket /a localhost",
    ] {
        run(line).exits(2).says("only TCP is measured");
    }
}

#[test]
fn one_of_several_processes_on_a_port_cannot_be_attached_to() {
    let first = Running::start("echo-epoll");
    let shared = || {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.set_reuse_port(true).map(|()| socket).unwrap()
    };
    let attach = |address: SocketAddr, pid| {
        Sweep::new().run(&format!("--attach it={address},pid={pid} --connections 2 --sizes 64 --duration 30ms --warmup 10ms --timeout 30s"))
    };
    attach(first.address, first.pid()).exits(0);

    // Each `sleep` holds a listener as its stdin.
    let hold = |socket: socket2::Socket| {
        let mut sleeper = command("sleep 100");
        sleeper.stdin(std::os::fd::OwnedFd::from(socket));
        onecore_linux::child::Group::spawn(sleeper, Default::default()).unwrap()
    };
    for is_one_socket in [false, true] {
        let one = shared();
        one.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .and_then(|()| one.listen(9))
            .unwrap();
        let (address, other) = (
            one.local_addr().unwrap(),
            if is_one_socket { one.try_clone().unwrap() } else { shared() },
        );
        if !is_one_socket {
            other.bind(&address).and_then(|()| other.listen(9)).unwrap();
        }
        let both = [one, other].map(hold);
        attach(address.as_socket().unwrap(), both[0].leader.id())
            .exits(1)
            .says("other processes answer on port");
    }
}

/// Answers one request on each connection, one after another, and passes each on.
fn one_at_a_time(backlog: i32, reply: Vec<u8>) -> (SocketAddr, mpsc::Receiver<Vec<u8>>) {
    let (listener, (sender, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    socket2::SockRef::from(&listener).listen(backlog).unwrap();
    let address = listener.local_addr().unwrap();
    spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = vec![0; 4096];
            let length = stream.read(&mut request).unwrap_or(0);
            let _ = sender.send(request[..length].to_vec());
            sleep(Duration::from_millis(1));
            let _ = stream.write_all(&reply);
        }
    });
    (address, requests)
}

fn closing(fields: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.0 200 OK\r\n{fields}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

#[test]
fn a_short_accept_queue_is_never_overrun() {
    if !host_has("sock_diag", onecore_linux::listeners::AcceptQueues::new().is_ok()) {
        return;
    }
    for engine in ["epoll", usable_engine("uring")] {
        let (address, _requests) = one_at_a_time(5, closing("", b"ok"));
        // Those that are dropped try again together, and at ever longer intervals.
        let flags = format!(
            "--connections 512 --threads 1 --churn --engine {engine} --duration 100ms --warmup 0 --timeout 14s --json"
        );
        let result = run(&format!("http-load {address} {flags}")).exits(0).json();
        assert!(number(&result["round_trips"]) >= 512.0, "{result}");
    }
}

#[test]
fn a_text_is_found_in_a_compressed_body() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&b"hello ".repeat(99)).unwrap();
    let packed: [(&str, &[u8]); 3] = [
        ("gzip", &gzip.finish().unwrap()),
        ("br", b"\x0b\x02\x80hello\x03"),
        ("zstd", b"\x28\xb5\x2f\xfd\x20\x05\x29\0\0hello"),
    ];
    for (coding, body) in packed {
        let (address, _requests) =
            one_at_a_time(99, closing(&format!("Content-Encoding: {coding}\r\n"), body));
        let load = |text| {
            run(&format!(
                "http-load {address} --connections 1 --compressed --expect-body {text} {SHORT}"
            ))
        };
        load("contains:hello").exits(0);
        load("same").exits(0);
        load("contains:bye").exits(1).says("the body starts `hello");
    }
}

#[test]
fn a_browser_s_escapes_and_bytes_are_sent_as_curl_sends_them() {
    let (address, requests) = one_at_a_time(99, closing("", b"ok"));
    let sent = |flags: &str, raw: &[&[u8]]| {
        let mut line = command(&format!(
            "http-load --location --url 'http://{address}/a?f\\[k\\]=1' -H Host:a --connections 1 {SHORT} {flags}"
        ));
        line.args(raw.iter().map(|word| std::ffi::OsStr::from_bytes(word)));
        Ran::of(line).exits(0);
        requests
            .try_iter()
            .filter(|it| !it.is_empty())
            .last()
            .unwrap()
            .escape_ascii()
            .to_string()
            .replace(r"\r\n", "|")
    };
    assert_eq!(
        sent("-X POST -H 'Content-Length: 0'", &[]),
        "POST /a?f[k]=1 HTTP/1.1|Host: a|Content-Length: 0||"
    );
    assert_eq!(
        sent("-H Content-Type:", &[b"-H", b"A: caf\xe9", b"--data-raw", b"\xe9"]),
        r"POST /a?f[k]=1 HTTP/1.1|Content-Length: 1|Host: a|A: caf\xe9||\xe9"
    );
    assert!(sent(r#"--keys 1 -d '{"id":{n}}'"#, &[]).ends_with(r#"||{\"id\":     0}"#));
    run("http-load localhost:1 -d ab -H 'Content-Length: 3'").exits(2).says("the body has 2 bytes");
}

#[test]
#[ignore = "needs Python"]
fn python_s_own_server_is_measured_at_the_default_connections() {
    let server = entry("it", "python3 -m http.server --bind 127.0.0.1 --directory {tmp} {port}");
    let sweep = Sweep::new();
    sweep
        .run(&format!(
            "{} --request / {server}",
            BRIEF.replace("--connections 2", "--connections 32,256")
        ))
        .exits(0);
    assert!(sweep.cells().iter().all(|row| row["problem"].is_null()));
}
