//! `--http2` and `--grpc` against a mock that sends its frames by hand.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use crate::support::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const MAX_CONCURRENT_STREAMS: u8 = 3;
const REFUSED_STREAM: u32 = 7;
const CANCEL: u32 = 8;

/// One connection of the mock.
struct Peer(TcpStream);

impl Peer {
    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        self.0.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat())
    }

    /// As literals, which need no table.
    fn fields(&mut self, stream: u32, flags: u8, fields: &[(&str, &str)]) -> io::Result<()> {
        let text = |it: &str| [&[it.len() as u8], it.as_bytes()].concat();
        let block =
            fields.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat());
        self.frame(HEADERS, END_HEADERS | flags, stream, &Vec::from_iter(block))
    }

    fn ok(&mut self, stream: u32) -> io::Result<()> {
        self.fields(stream, 0, &[(":status", "200")])?;
        self.frame(DATA, END_STREAM, stream, b"ok")
    }

    fn reset(&mut self, stream: u32, code: u32) -> io::Result<()> {
        self.frame(RST_STREAM, 0, stream, &code.to_be_bytes())
    }

    /// The next whole request's stream, and its body. The window is opened only once it is used up.
    fn request(&mut self) -> io::Result<(u32, Vec<u8>)> {
        let (mut head, mut body) = ([0; 9], Vec::new());
        loop {
            self.0.read_exact(&mut head)?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.0.read_exact(&mut payload)?;
            let stream = u32::from_be_bytes([head[5], head[6], head[7], head[8]]);
            if head[3] == DATA && !payload.is_empty() {
                body.extend(&payload);
                self.frame(WINDOW_UPDATE, 0, 0, &(payload.len() as u32).to_be_bytes())?;
                if body.len() % 65_535 == 0 {
                    self.frame(WINDOW_UPDATE, 0, stream, &65_535u32.to_be_bytes())?;
                }
            }
            if head[3] <= HEADERS && head[4] & END_STREAM != 0 {
                return Ok((stream, body));
            }
        }
    }
}

fn mock(
    streams_max: u8,
    serve: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap();
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut peer, serve) = (Peer(stream), serve.clone());
            spawn(move || {
                peer.0.set_nodelay(true)?;
                peer.frame(SETTINGS, 0, 0, &[0, MAX_CONCURRENT_STREAMS, 0, 0, 0, streams_max])?;
                peer.0.read_exact(&mut [0; 24])?;
                serve(&mut peer)?;
                // Closing with requests unread would reset the connection.
                io::copy(&mut peer.0, &mut io::sink())
            });
        }
    });
    address
}

/// A mock that treats every request alike.
fn each(
    answer: impl Fn(&mut Peer, u32, Vec<u8>) -> io::Result<()> + Send + Sync + 'static,
) -> SocketAddr {
    mock(100, move |peer| {
        loop {
            let (stream, body) = peer.request()?;
            answer(peer, stream, body)?;
        }
    })
}

fn load(address: SocketAddr, flags: &str) -> Ran {
    run(&format!(
        "http-load {address} --json --connections 1 --duration 200ms --warmup 0 --timeout 30s {flags}"
    ))
}

fn any_body(address: SocketAddr, flags: &str) -> Ran {
    load(address, &format!("--http2 --expect-body any {flags}"))
}

#[test]
fn a_slow_stream_holds_up_no_other_and_keeps_its_own_latency() {
    const OVERTAKERS: usize = 200;
    for engine in ["epoll", usable_engine("uring")] {
        let address = mock(100, |peer| {
            let (slow, _) = peer.request()?;
            for _ in 0..OVERTAKERS {
                let (stream, _) = peer.request()?;
                peer.ok(stream)?;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
            peer.ok(slow)?;
            loop {
                let (stream, _) = peer.request()?;
                peer.ok(stream)?;
            }
        });
        let flags =
            format!("http-load {address} --http2 --expect-body any --pipeline 2 --engine {engine}");
        let result =
            run(&format!("{flags} --json --connections 1 --duration 1s --warmup 0 --timeout 30s"))
                .exits(0)
                .json();
        assert!(number(&result["round_trips"]) > OVERTAKERS as f64, "{result}");
        assert!(number(&result["latency_us"]["max"]) >= 100_000.0, "{result}");
    }
}

#[test]
fn the_server_s_limit_on_streams_is_kept() {
    let address = mock(1, |peer| {
        loop {
            let (stream, _) = peer.request()?;
            peer.0.set_read_timeout(Some(std::time::Duration::from_millis(5)))?;
            if peer.request().is_ok() {
                return peer.reset(stream, CANCEL);
            }
            peer.0.set_read_timeout(None)?;
            peer.ok(stream)?;
        }
    });
    assert!(number(&any_body(address, "--pipeline 8").exits(0).json()["round_trips"]) >= 8.0);
}

#[test]
fn a_body_beyond_the_window_waits_for_room_and_arrives_whole() {
    let (file, body) = (tempfile::NamedTempFile::new().unwrap(), crate::http::bytes(300_000));
    std::fs::write(&file, [&[0], &body[..]].concat()).unwrap();
    let address = each(
        move |peer, stream, got| {
            if got[1..] == body { peer.ok(stream) } else { peer.reset(stream, CANCEL) }
        },
    );
    any_body(address, &format!("--body @{}", quoted(file.path()))).exits(0);
}

#[test]
fn what_the_server_declines_goes_out_again_even_if_it_is_a_post() {
    static ANSWERED: AtomicUsize = AtomicUsize::new(0);
    let goes_away = mock(100, |peer| {
        let mut last = 0;
        for _ in 0..3 {
            last = peer.request()?.0;
            ANSWERED.fetch_add(1, SeqCst);
            peer.ok(last)?;
        }
        peer.frame(GOAWAY, 0, 0, &[last.to_be_bytes(), [0; 4]].concat())
    });
    let result = any_body(goes_away, "-X POST --pipeline 5").exits(0).json();
    assert_eq!(result["round_trips"], ANSWERED.load(SeqCst));
    assert!(number(&result["reconnections"]) > 0.0 && result["retries"] == 0, "{result}");

    let refuses =
        each(
            |peer, stream, _| {
                if stream % 4 == 1 { peer.reset(stream, REFUSED_STREAM) } else { peer.ok(stream) }
            },
        );
    let result = any_body(refuses, "-X POST").exits(0).json();
    assert_eq!(result["retries"], result["round_trips"]);
}

#[test]
fn a_reset_an_error_or_a_wrong_reply_is_a_failure_and_never_work() {
    type Answer = fn(&mut Peer, u32) -> io::Result<()>;
    let cases: [(Answer, &str); 8] = [
        (|peer, stream| peer.reset(stream, CANCEL), "`GET /`: the stream was reset with CANCEL"),
        (
            |peer, stream| peer.fields(stream, 0, &[(":status", "200")]).and(peer.reset(stream, 0)),
            "reset with NO_ERROR",
        ),
        (|peer, stream| peer.reset(stream, REFUSED_STREAM), "declined it 100 times"),
        (|peer, _| peer.frame(GOAWAY, 0, 0, &[0; 8]), "declined it 100 times"),
        (
            |peer, _| peer.frame(GOAWAY, 0, 0, b"\0\0\0\0\0\0\0\x0bcalm"),
            "ENHANCE_YOUR_CALM, and said `calm`",
        ),
        (
            |peer, stream| peer.fields(stream, END_STREAM, &[(":status", "404")]),
            "status 404, not 200",
        ),
        (
            |peer, stream| {
                peer.fields(stream, END_STREAM, &[(":status", "200"), ("content-length", "5")])
            },
            "rules of HTTP/2",
        ),
        (|peer, _| peer.0.shutdown(std::net::Shutdown::Write), "closed by the server after 0"),
    ];
    for (answer, problem) in cases {
        any_body(each(move |peer, stream, _| answer(peer, stream)), "").exits(1).says(problem);
    }
    let fine = each(|peer, stream, _| peer.ok(stream));
    load(fine, "--http2").exits(0);
    load(fine, "--http2 --expect-body contains:no").exits(1).says("lacks `no`");
}

#[test]
fn a_forgotten_or_needless_flag_is_named() {
    load(each(|peer, stream, _| peer.ok(stream)), "").exits(1).says("add --http2");
    let running = Running::start("http-serve --backend epoll");
    load(running.address, "--http2").exits(1).says("leave out --http2");
}

const PROTO: &str = r#"syntax = "proto3"; package t; import "google/protobuf/empty.proto"; import "t/key.proto";
    service S { rpc Get(Key) returns (google.protobuf.Empty); rpc Watch(Key) returns (stream Key); }"#;
const IMPORTED: &str = r#"syntax = "proto3"; package t; message Key { int32 a = 1; string b = 2; sint64 c = 3; fixed32 d = 4; bytes e = 5; }"#;

fn call(address: SocketAddr, method: &str, json: &str) -> Ran {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("t")).unwrap();
    std::fs::write(root.path().join("t/key.proto"), IMPORTED).unwrap();
    std::fs::write(root.path().join("t/s.proto"), PROTO).unwrap();
    load(
        address,
        &format!(
            "--grpc {method} --proto {} --body '{json}' --keys 1",
            quoted(&root.path().join("t/s.proto"))
        ),
    )
}

fn grpc(message: &'static [u8], status: &'static str) -> (SocketAddr, Arc<Mutex<Vec<u8>>>) {
    let last = Arc::<Mutex<Vec<u8>>>::default();
    let seen = last.clone();
    let address = each(move |peer, stream, body| {
        *seen.lock().unwrap() = body;
        peer.fields(stream, 0, &[(":status", "200")])?;
        message.chunks(3).try_for_each(|part| peer.frame(DATA, 0, stream, part))?;
        peer.fields(stream, END_STREAM, &[("grpc-status", status), ("grpc-message", "no%20cart")])
    });
    (address, last)
}

#[test]
fn a_call_is_encoded_from_json_with_its_key_in_every_kind_of_field() {
    let (address, last) = grpc(&[0; 5], "0");
    call(address, "t.S/Get", r#"{"a": {n}, "b": "k{n}", "c": "{n}", "d": {n}}"#).exits(0);
    let fields: [&[u8]; 5] = [
        b"\0\0\0\0\x16",
        b"\x08\x80\x80\0",
        b"\x12\x07k000000",
        b"\x18\x80\x80\0",
        b"\x25\0\0\0\0",
    ];
    assert_eq!(*last.lock().unwrap(), fields.concat());
}

#[test]
fn a_call_that_cannot_be_made_or_is_not_answered_with_one_message_names_the_cause() {
    call(grpc(&[], "5").0, "t.S/Get", "{}")
        .exits(1)
        .says("an error reply, grpc-status 5 (NOT_FOUND), `no cart`");
    call(grpc(&[0, 0, 0, 0, 2, 8], "0").0, "t.S/Get", "{}").exits(1).says("no whole message");
    call(grpc(&[0; 10], "0").0, "t.S/Get", "{}").exits(1).says("several messages");
    let address = grpc(&[0; 5], "0").0;
    for (method, json, cause) in [
        ("t.S/Watch", "{}", "is a streaming method"),
        ("t.S/Put", "{}", "choose from t.S/Get, t.S/Watch"),
        ("t.S.Get", r#"{"z": 1}"#, "any of: a, b, c, d, e"),
        ("t.S.Get", r#"{"a": "x"}"#, "does not fit t.Key"),
        ("t.S.Get", r#"{"e": "AA{n}"}"#, "a whole number or part of a string"),
    ] {
        call(address, method, json).exits(2).says(cause);
    }
}
