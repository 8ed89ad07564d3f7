//! `http-serve --upstream` on each backend. What it writes is tested in the protocol's crate.

use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use onecore_linux::process;

use crate::http::{Peer, bytes, on_each_backend};
use crate::support::*;
use crate::sweep::Sweep;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Type: a/b\r\nContent-Length: 2\r\n\r\nok";

/// The test itself plays the upstream.
fn with_upstream(flags: &str, test: impl Fn(&Running, &dyn Fn() -> Peer)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).set_read_timeout(Some(TIMEOUT)).unwrap();
    let accept = || Peer(BufReader::new(listener.accept().unwrap().0));
    let flags =
        format!("--upstream {} --proxy-prefix /api/ {flags}", listener.local_addr().unwrap());
    on_each_backend(&flags, |running, _| test(running, &accept));
}

/// Waits for a request for `path`.
#[track_caller]
fn asked<'a>(upstream: &'a mut Peer, path: &str) -> &'a mut Peer {
    assert_eq!(upstream.raw_head().split(' ').nth(1), Some(path));
    upstream
}

#[test]
fn one_connection_to_the_upstream_serves_many_requests_in_order_with_files() {
    with_upstream("", |running, accept| {
        let mut client = Peer::new(running);
        client.ask("GET", "/api/1").ask("GET", "/262144").ask("GET", "/api/2").ask("GET", "/1");
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        let mut upstream = accept();
        asked(&mut upstream, "/api/1").send(OK);
        assert!((client.response().1, client.response().1) == (b"ok".into(), bytes(262_144)));
        asked(&mut upstream, "/api/2").send(OK);
        assert_eq!(
            (client.response().1, client.response().1, client.rest()),
            (b"ok".into(), bytes(1), 0)
        );

        let mut other = Peer::new(running);
        other.ask("GET", "/api/3");
        asked(&mut upstream, "/api/3").send(OK);
        assert_eq!(other.response().0, 200);
    });
}

#[test]
fn only_an_idempotent_request_on_a_reused_connection_is_sent_again() {
    with_upstream("", |running, accept| {
        let mut client = Peer::new(running);
        client.ask("GET", "/api/first");
        let mut upstream = accept();
        asked(&mut upstream, "/api/first").send(OK);
        client.response();

        client.ask("GET", "/api/again");
        asked(&mut upstream, "/api/again");
        drop(upstream);
        let mut upstream = accept();
        asked(&mut upstream, "/api/again").send(OK);
        assert_eq!(client.response().0, 200);

        client.ask("POST", "/api/once");
        asked(&mut upstream, "/api/once");
        drop(upstream);
        assert_eq!(client.response().0, 502);
        client.ask("GET", "/api/fresh");
        asked(&mut accept(), "/api/fresh");
        assert_eq!(client.response().0, 502);
    });
}

#[test]
fn an_upstream_that_is_silent_absent_or_cut_short_gets_504_502_or_a_close() {
    with_upstream("--idle-timeout 1s", |running, accept| {
        let mut client = Peer::new(running);
        client.ask("GET", "/api/slow");
        let mut silent = accept();
        assert_eq!(client.response().0, 504);
        assert_eq!(asked(&mut silent, "/api/slow").rest(), 0);

        let mut client = Peer::new(running);
        client.ask("GET", "/api/short");
        asked(&mut accept(), "/api/short").send(&OK[..OK.len() - 1]);
        assert_eq!((client.head(), client.rest()), ((200, 2), 1));
    });
    let unlistening =
        socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unlistening.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    on_each_backend(
        &format!("--upstream {}", unlistening.local_addr().unwrap().as_socket().unwrap()),
        |running, _| {
            let mut client = Peer::new(running);
            assert!((0..3).all(|_| client.ask("GET", "/").response().0 == 502));
        },
    );
}

/// Writes until the other end has taken nothing for a while, and returns how much it took.
fn fill(peer: &mut Peer, data: &[u8]) -> usize {
    let (stream, mut sent) = (peer.0.get_mut(), 0);
    stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    while let Ok(bytes @ 1..) = stream.write(&data[sent..]) {
        sent += bytes;
    }
    stream.set_write_timeout(None).unwrap();
    sent
}

#[test]
fn bodies_stream_both_ways_with_back_pressure_in_bounded_memory() {
    let data = bytes(100 << 20);
    let pass = |from: &mut Peer, to: &mut Peer| {
        let (sent, mut got) = (fill(from, &data), vec![0; data.len()]);
        assert!(sent < data.len());
        std::thread::scope(|scope| {
            scope.spawn(|| _ = from.send(&data[sent..]));
            to.0.read_exact(&mut got).unwrap();
        });
        assert!(got == data);
    };
    with_upstream("", |running, accept| {
        let (mut client, length) =
            (Peer::new(running), format!("Content-Length: {}\r\n\r\n", data.len()));
        client.send(format!("PUT /api/large HTTP/1.1\r\nHost: a\r\n{length}"));
        let mut upstream = accept();
        pass(&mut client, asked(&mut upstream, "/api/large"));
        upstream.send(format!("HTTP/1.1 200 OK\r\nContent-Type: a/b\r\n{length}"));
        client.head();
        pass(&mut upstream, &mut client);
        assert!(process::peak_resident_bytes(running.pid()).unwrap() < 24 << 20);
    });
}

#[test]
fn clients_that_leave_and_upstreams_that_restart_leave_nothing_behind() {
    let behind = Running::start("http-serve --backend epoll --idle-timeout 300ms");
    on_each_backend(&format!("--upstream {}", behind.address), |running, _| {
        let descriptors = process::descriptors(running.pid()).len();
        for at in 0..600 {
            let mut client = Peer::new(running);
            client.send(
                [
                    "GET /plaintext HTTP/1.1\r\nHost: a\r\n\r\n",
                    "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab",
                ][at % 2],
            );
            socket2::SockRef::from(client.0.get_ref())
                .set_linger((at % 3 == 0).then_some(Duration::ZERO))
                .unwrap();
        }
        assert_eq!(Peer::new(running).ask("GET", "/plaintext").response().0, 200);
        eventually("the descriptors are back", || {
            process::descriptors(running.pid()).len() == descriptors
        });
    });
}

#[test]
fn many_clients_each_get_their_own_bytes() {
    let behind = Running::start("http-serve --backend epoll");
    on_each_backend(&format!("--upstream {}", behind.address), |running, _| {
        for flags in [
            "--connections 300 --pipeline 3",
            "--size 1MiB --connections 8",
            "--size 20000 --churn",
        ] {
            run(&format!(
                "http-load {}/echo {flags} --duration 300ms --warmup 0 --timeout 30s",
                running.address
            ))
            .exits(0);
        }
    });
}

#[test]
fn the_proxy_preset_measures_every_backend() {
    let sweep = Sweep::new();
    sweep.run("--preset proxy --connections 4 --runs 1 --duration 50ms --timeout 30s").exits(0);
    let cells = sweep.cells();
    assert_eq!(cells.len(), 8);
    assert!(
        cells
            .iter()
            .all(|row| row["problem"].is_null() || !can_run(row["server"].as_str().unwrap())),
        "{cells:?}"
    );
    assert!(
        sweep.trials().iter().any(|it| it["upstream_busy"].as_f64().is_some_and(|it| it > 0.0))
    );
}

#[test]
fn what_could_leave_the_prefix_or_is_meant_for_the_proxy_itself_is_not_relayed() {
    with_upstream("", |running, accept| {
        let mut client = Peer::new(running);
        for path in ["/api/..#", "/api/..%23", "/api/..%3f", "/api/%252e%252e/a", "/api/..%00"] {
            assert_eq!(client.ask("GET", path).response().0, 400, "{path}");
        }
        let limited = |method, hops| {
            format!("{method} /api/ HTTP/1.1\r\nHost: a\r\nMax-Forwards: {hops}\r\n\r\n")
        };
        assert_eq!(client.send(limited("OPTIONS", 0)).response().0, 200);
        assert_eq!(client.send(limited("TRACE", 0)).response().0, 501);
        client.send(limited("OPTIONS", 5));
        let head = accept().raw_head();
        assert!(head.contains("Max-Forwards: 4\r\n") && !head.contains(": 5"), "{head}");

        let mut client = Peer::new(running);
        assert_eq!((client.ask("CONNECT", "/api/a").response().0, client.rest()), (501, 0));
    });
}

#[test]
fn clients_that_reset_while_the_upstream_is_silent_are_closed_at_once() {
    with_upstream("--idle-timeout 1h", |running, accept| {
        let descriptors = process::descriptors(running.pid()).len();
        let waiting = |_| {
            let mut client = Peer::new(running);
            client.ask("GET", "/api/slow");
            let mut upstream = accept();
            asked(&mut upstream, "/api/slow");
            onecore_linux::net::reset_on_close(client.0.get_ref()).unwrap();
            upstream
        };
        let _silent: Vec<_> = (0..100).map(waiting).collect();
        eventually("the descriptors are back", || {
            process::descriptors(running.pid()).len() == descriptors
        });
    });
}

#[test]
fn a_body_that_only_the_close_would_end_is_cut_short_with_a_reset() {
    with_upstream("", |running, accept| {
        let mut client = Peer::new(running);
        client.send("GET /api/old HTTP/1.0\r\n\r\n");
        let mut upstream = accept();
        asked(&mut upstream, "/api/old")
            .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n");
        client.raw_head();
        drop(upstream);
        assert_eq!(
            client.0.read_to_end(&mut Vec::new()).unwrap_err().kind(),
            std::io::ErrorKind::ConnectionReset
        );
    });
}

#[test]
fn a_client_that_never_reads_its_relayed_body_holds_under_400_kib() {
    with_upstream("", |running, accept| {
        let (before, data) = (process::resident_bytes(running.pid()).unwrap(), bytes(16 << 20));
        let stalled = |_| {
            let mut client = Peer::new(running);
            client.ask("GET", "/api/large");
            let mut upstream = accept();
            asked(&mut upstream, "/api/large")
                .send("HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n");
            fill(&mut upstream, &data);
            (client, upstream)
        };
        let _held: Vec<_> = (0..6).map(stalled).collect();
        // The loop's own buffers become resident too.
        let each =
            process::resident_bytes(running.pid()).unwrap().saturating_sub(before + (700 << 10))
                / 6;
        assert!(each < 400 << 10, "{each}");
    });
}
