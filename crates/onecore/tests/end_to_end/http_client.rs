// `http-load` against servers that are legal but unusual. Included once for each `ENGINE`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::spawn;
use std::time::Duration;

use onecore_linux::child::{Confinement, Group};

use crate::support::*;

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// How a mock treats its connections.
#[derive(Clone, Copy, Default)]
struct Closing {
    after_replies: Option<usize>,
    /// How long it waits for a request, and what it then says.
    when_idle: Option<(Duration, &'static str)>,
}

type Requests = Arc<Mutex<Vec<String>>>;

fn mock(
    at: &str,
    closing: Closing,
    answer: impl Fn() -> String + Send + Sync + 'static,
) -> (SocketAddr, Requests) {
    let listener = TcpListener::bind(at).unwrap();
    let (address, answer, requests) =
        (listener.local_addr().unwrap(), Arc::new(answer), Requests::default());
    let seen = requests.clone();
    spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (answer, seen) = (answer.clone(), seen.clone());
            spawn(move || -> std::io::Result<()> {
                stream.set_read_timeout(closing.when_idle.map(|it| it.0))?;
                let mut reader = BufReader::new(stream.try_clone()?);
                for _ in 0..closing.after_replies.unwrap_or(usize::MAX) {
                    let mut request = String::new();
                    while !request.ends_with("\r\n\r\n") {
                        if !reader.read_line(&mut request).is_ok_and(|bytes| bytes > 0) {
                            return stream
                                .write_all(closing.when_idle.map_or("", |it| it.1).as_bytes());
                        }
                    }
                    let length = request
                        .lines()
                        .find_map(|it| it.strip_prefix("Content-Length: ")?.parse().ok());
                    let mut body = Vec::new();
                    (&mut reader).take(length.unwrap_or(0)).read_to_end(&mut body)?;
                    request += &String::from_utf8_lossy(&body);
                    seen.lock().unwrap().push(request);
                    stream.write_all(answer().as_bytes())?;
                }
                Ok(())
            });
        }
    });
    (address, requests)
}

fn always(reply: &'static str, closing: Closing) -> (SocketAddr, Requests) {
    mock("127.0.0.1:0", closing, || reply.into())
}

fn load(url: impl std::fmt::Display, flags: &str) -> Ran {
    let usual = ["--duration 200ms", "--warmup 0", "--connections 4", "--timeout 30s"];
    let missing: Vec<_> =
        usual.into_iter().filter(|it| !flags.contains(it.split(' ').next().unwrap())).collect();
    run(&format!(
        "http-load {url} --json --engine {} {flags} {}",
        usable_engine(ENGINE),
        missing.join(" ")
    ))
}

#[test]
fn each_legal_reply_is_one_round_trip() {
    let (open, once) =
        (Closing::default(), Closing { after_replies: Some(1), ..Closing::default() });
    let cases = [
        ("HTTP/1.1 200 OK\r\n\r\nuntil the close", once, ""),
        ("HTTP/1.0 200 OK\r\n\r\nuntil the close", once, "--churn"),
        (
            "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
            open,
            "--pipeline 3",
        ),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", open, "-X HEAD"),
        ("HTTP/1.1 204 No Content\r\n\r\n", open, "--expect-status 2xx"),
        (OK, Closing { after_replies: Some(3), ..open }, ""),
    ];
    for (reply, closing, flags) in cases {
        let (address, requests) = always(reply, closing);
        let result = load(address, &format!("{flags} --expect-body any")).exits(0).json();
        assert_eq!(result["round_trips"], requests.lock().unwrap().len(), "{reply}");
    }
}

#[test]
fn a_failure_shows_the_request_and_the_reply_and_names_the_flag() {
    let (address, _) =
        always("HTTP/1.1 202 Accepted\r\nContent-Length: 6\r\n\r\nqueued", Closing::default());
    let url = format!("{address}/jobs");
    load(&url, "-X PUT")
        .exits(1)
        .says("`PUT /jobs`: status 202")
        .says("--expect-status 202")
        .says("`queued`");
    assert_eq!(load(&url, "--expect-status 200,202").exits(0).json()["size_bytes"], 6);
    load(&url, "--expect-status 202 --expect-body contains:done").exits(1).says("lacks `done`");

    let count = AtomicUsize::new(0);
    let counts = move || {
        format!("HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\nn={:09}", count.fetch_add(1, SeqCst))
    };
    let (address, _) = mock("127.0.0.1:0", Closing::default(), counts);
    load(address, "").exits(1).says("--expect-body any");
    load(address, "--expect-body contains:n=0").exits(0);
}

#[test]
fn a_server_that_never_answers_or_cuts_a_reply_short_is_invalid() {
    let closes = |replies| Closing { after_replies: Some(replies), ..Closing::default() };
    load(always(OK, closes(0)).0, "").exits(1).says("after 0 whole replies");
    load(always(&OK[..OK.len() - 1], closes(1)).0, "").exits(1).says("closed by the server");
    load(always(&OK[..OK.len() - 1], Closing::default()).0, "--timeout 1s")
        .exits(1)
        .says("starts `o` and has not ended");
}

#[test]
fn only_an_idempotent_request_on_a_reused_connection_is_sent_again() {
    // Reads each request, and answers only those that `answers` by their number in all and on the connection.
    let server = |answers: fn(usize, usize) -> bool| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let mut count = 0;
                while stream.read(&mut [0; 4096]).is_ok_and(|it| it > 0) && answers(number, count) {
                    count += stream.write_all(OK.as_bytes()).map_or(0, |()| 1);
                }
            }
        });
        address
    };
    let (every_other, only_the_first) = (|number, _| number % 2 == 0, |_, count| count == 0);
    let flags = "--connections 1 --expect-body any";
    for method in ["GET", "POST"] {
        load(server(every_other), &format!("{flags} --churn -X {method}"))
            .exits(1)
            .says("closed by the server");
    }
    load(server(only_the_first), &format!("{flags} -X POST"))
        .exits(1)
        .says("may not be sent twice");
    let result = load(server(only_the_first), flags).exits(0).json();
    assert_eq!(number(&result["retries"]) + 1.0, number(&result["round_trips"]));
}

#[test]
fn connections_that_the_server_closes_when_idle_are_opened_again_and_counted() {
    for last_words in
        ["", "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"]
    {
        let closing = Closing {
            when_idle: Some((Duration::from_millis(150), last_words)),
            ..Closing::default()
        };
        let (address, requests) = always(OK, closing);
        let result = super::on_time_or_late(load(
            address,
            "--rate 10 --duration 2s --threads 1 --expect-body any",
        ));
        assert_eq!(result["round_trips"], requests.lock().unwrap().len());
        assert!(number(&result["reconnections"]) > 0.0, "{result}");
    }
}

#[test]
fn the_request_is_sent_as_curl_would_send_it() {
    let (address, requests) = always(OK, Closing::default());
    let (fields, body) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&fields, "X-Empty;\r\nhost: n{n}.test\r\n").unwrap();
    std::fs::write(&body, b"caf\xe9={n}").unwrap();
    let flags = &format!(
        "-H @{} -H Content-Type: -d @{} --keys 1",
        quoted(fields.path()),
        quoted(body.path())
    );
    load(format!("'ann:pass@{address}/a b?k={{n}}#end'"), flags).exits(0);
    assert_eq!(
        requests.lock().unwrap()[0],
        "POST /a%20b?k=000000 HTTP/1.1\r\nContent-Length: 11\r\nX-Empty: \r\nhost: n000000.test\r\n\
         Authorization: Basic YW5uOnBhc3M=\r\n\r\ncaf\u{fffd}=000000"
    );
}

#[test]
fn a_browser_s_copy_as_curl_is_sent_as_curl_would_send_it_or_is_told_what_to_change() {
    let sent = |flags: &str| {
        let (address, requests) = always(OK, Closing::default());
        load(address, &format!("-H Host:a {flags}")).exits(0);
        requests.lock().unwrap()[0].replace("\r\n", "|")
    };
    assert_eq!(
        sent(
            "-sS -b 'a=1; b=2' -u ann:pass -A Fox --compressed -H 'Content-Type: text/plain' --data-raw @x --http1.1"
        ),
        "POST / HTTP/1.1|Content-Length: 2|Host: a|Content-Type: text/plain|Authorization: Basic YW5uOnBhc3M=|\
User-Agent: Fox|Accept-Encoding: deflate, gzip, br, zstd|Cookie: a=1; b=2||@x"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "b=2\r\n").unwrap();
    let file = quoted(file.path());
    assert!(sent(&format!("-d a=1 -d @{file}")).ends_with("||a=1&b=2"));
    assert!(sent(&format!("--data-binary @{file}")).ends_with("||b=2|"));
    assert!(
        sent("--json-body {}")
            .ends_with("Content-Type: application/json|Accept: application/json||{}")
    );
    for (flags, advice) in [
        ("-F a=b", "--data-binary"),
        ("--http3", "leave it out"),
        ("-b jar.txt", "a=1; b=2"),
        ("-d a --data-raw b", "--body"),
    ] {
        load("127.0.0.1:1", flags).exits(2).says(advice);
    }
    run("http-load 127.0.0.1:1 --json {}").exits(2).says("--json-body");
}

#[test]
fn large_pipelined_bodies_arrive_whole() {
    let (running, file) =
        (Running::start("http-serve --backend epoll"), tempfile::NamedTempFile::new().unwrap());
    for size in [9000, 3 << 20] {
        std::fs::write(&file, Vec::from_iter((0..size).map(|at| (at % 251) as u8))).unwrap();
        let flags = format!(
            "--body @{0} --expect-body @{0} --pipeline {1}",
            quoted(file.path()),
            (8 << 20) / size
        );
        load(format!("{}/echo", running.address), &flags).exits(0);
    }
}

#[test]
fn a_url_may_have_an_ipv6_address() {
    if host_has("IPv6", TcpListener::bind("[::1]:0").is_ok()) {
        let (address, _) = mock("[::1]:0", Closing::default(), || OK.into());
        assert_eq!(load(address, "").exits(0).json()["target"], address.to_string());
    }
}

#[test]
#[ignore = "needs Node and openssl"]
fn tls_is_verified_and_carries_any_size() {
    let folder = tempfile::tempdir().unwrap();
    let script = "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=authority
        openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost \
            -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .success()
    );
    let behind = Running::start("http-serve --backend epoll");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server = "const options = {key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem'), maxVersion: process.argv[1]};
            const server = tls.createServer(options, (socket) => {
                const plain = net.connect(+process.argv[2], '127.0.0.1');
                socket.on('error', () => plain.destroy()).pipe(plain).pipe(socket);
            });
            server.listen(0, '127.0.0.1', () => console.log('%s', server.address().port))";
        let mut node = Command::new("node");
        node.args(["-e", server, version, &behind.address.port().to_string()])
            .current_dir(&folder)
            .stdout(Stdio::piped());
        let mut node = Group::spawn(node, Confinement::default()).unwrap();
        let port =
            BufReader::new(node.leader.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (url, ca) = (
            format!("https://localhost:{port}/echo"),
            format!("--ca {}", quoted(&folder.path().join("ca.pem"))),
        );
        for flags in [
            "--size 1",
            "--size 9000 --pipeline 200",
            "--size 16MiB --connections 2",
            "--churn",
            "-d hello --pipeline 8",
        ] {
            assert!(
                number(&load(&url, &format!("{ca} {flags}")).exits(0).json()["round_trips"]) >= 2.0
            );
        }
        load(&url, "").exits(1).says("not trusted").says("--ca FILE");
        load(&url, &format!("{ca} --server-name other.test")).exits(1).says("--server-name");
        load(&url, "--insecure").exits(0);
    }
    // Its body ends with the close, which is orderly or not by the path. Then it tells of our own closes.
    let server = "let orderly = 0;
        const server = net.createServer((raw) => {
            const socket = new tls.TLSSocket(raw, {isServer: true, key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem')});
            socket.on('error', () => {}).on('end', () => orderly++).on('data', (request) => {
                if (request.includes('/kept')) return socket.write('HTTP/1.1 204 \\r\\n\\r\\n');
                socket.write(`HTTP/1.1 200 OK\\r\\n\\r\\n${orderly > 0}`, () => request.includes('/cut') ? raw.destroy() : socket.end());
            });
        });
        server.listen(0, '127.0.0.1', () => console.log('%s', server.address().port))";
    let mut node = Command::new("node");
    node.args(["-e", server]).current_dir(&folder).stdout(Stdio::piped());
    let mut node = Group::spawn(node, Confinement::default()).unwrap();
    let port = BufReader::new(node.leader.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ask =
        |path, flags| load(format!("https://localhost:{port}/{path}"), &format!("-k {flags}"));
    ask("kept", "--churn --expect-status 204 --expect-body any").exits(0);
    ask("whole", "--expect-body contains:true").exits(0);
    ask("cut", "--expect-body any").exits(1).says("no close_notify");
    load(format!("https://{}", behind.address), "-k").exits(1).says("speaks TLS");
}
