//! The right answer to each kind of request, however its bytes are split.

use onecore_http_proto::transcript;

const GET: &str = "GET /plaintext HTTP/1.1\r\nHost: a\r\n";
const POST: &str = "POST /echo HTTP/1.1\r\nHost: a\r\n";
const CHUNKED: &str = "POST /echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A request, something that its response holds, and whether the connection then closes.
fn cases() -> Vec<(String, &'static str, bool)> {
    let bad = [
        "GET /plaintext HTTP/1.1\r\n\r\n".into(),
        format!("{GET}Host: b\r\n\r\n"),
        "GET / HTTP/1.1\r\nHost: a b\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: a:80x\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: [::1\r\n\r\n".into(),
        "GET / HTTP/1.1\r\nHost: user@a\r\n\r\n".into(),
        format!("{GET}Name : value\r\n\r\n"),
        format!("{GET}Name: value\r\n folded\r\n\r\n"),
        format!("{POST}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        format!("{POST}Content-Length: +1\r\n\r\na"),
        format!("{POST}Content-Length:\r\n\r\n"),
        format!("{POST}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        format!("{POST}Transfer-Encoding: chunked, gzip\r\n\r\n"),
        format!("{POST}Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n"),
        "POST /echo HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n".into(),
        format!("{CHUNKED}\r\n\r\n"),
        format!("{CHUNKED}1\na\r\n"),
        format!("{CHUNKED}1 \r\na\r\n"),
        format!("{CHUNKED}1;x\ny\r\n"),
        format!("{CHUNKED}1\r\nab\r\n"),
        format!("{CHUNKED}10000000000000001\r\n"),
        "nonsense\n".into(),
    ];
    let long = "x".repeat(17_000);
    let others = [
        (
            format!("\r\n{GET}\r\n"),
            "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!",
            false,
        ),
        (format!("{GET}Connection: TE, Close\r\n\r\n"), "Connection: close", true),
        ("GET /plaintext?a=b HTTP/1.0\r\n\r\n".into(), "Hello", true),
        (
            "GET http://a/plaintext HTTP/1.0\r\nConnection: keep-alive\r\n\r\n".into(),
            "keep-alive\r\n\r\nHello",
            false,
        ),
        (format!("{GET}Content-Length: 3\r\n\r\nGET"), "Hello", false),
        (format!("{POST}Content-Length: 3, 3\r\n\r\nabc"), "Content-Length: 3\r\n\r\nabc", false),
        (
            format!("{POST}Expect: 100-continue\r\nContent-Length: 1\r\n\r\na"),
            "100 Continue\r\n\r\nHTTP/1.1 200",
            false,
        ),
        (
            format!("{CHUNKED}2 ;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nTrailer: t\r\n\r\n"),
            "12\r\n\r\nab0123456789",
            false,
        ),
        (
            "GET //a%20b/%C3%A9.HTML HTTP/1.1\r\nHost: a\r\n\r\n".into(),
            "a b/é.HTMLHTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Type: text/html",
            false,
        ),
        (
            "OPTIONS * HTTP/1.1\r\nHost: [::1]:80\r\n\r\n".into(),
            "Content-Length: 0\r\nAllow: GET",
            false,
        ),
        ("GET /plaintext HTTP/1.2\r\nHost:\r\n\r\n".into(), "HTTP/1.1 200 OK", false),
        ("GET /a/ HTTP/1.1\r\nHost: a\r\n\r\n".into(), "a/index.html", false),
        ("GET /a%00 HTTP/1.1\r\nHost: a\r\n\r\n".into(), "400 ", false),
        ("GET /echo HTTP/1.1\r\nHost: a\r\n\r\n".into(), "Allow: POST", false),
        (
            "PUT /a HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n"
                .into(),
            "405 ",
            true,
        ),
        (format!("{POST}Content-Length: 99999999999999999999999\r\n\r\n"), "413 ", true),
        (format!("{CHUNKED}fff\r\n{}", &long[..1001]), "413 ", true),
        (format!("GET /{long}"), "414 ", true),
        (format!("{POST}Expect: miracles\r\n\r\n"), "417 ", true),
        (format!("{GET}Name: {long}"), "431 ", true),
        (format!("{GET}{}\r\n", "A: b\r\n".repeat(100)), "431 ", true),
        (format!("{CHUNKED}0\r\nName: {long}"), "431 ", true),
        (format!("{POST}Transfer-Encoding: gzip, chunked\r\n\r\n"), "501 ", true),
        ("HEAD / HTTP/1.1\r\n\r\n".into(), "Content-Length: 0\r\n", true),
        ("GET / HTTP/2.0\r\n\r\n".into(), "505 ", true),
    ];
    bad.into_iter().map(|request| (request, "HTTP/1.1 400 ", true)).chain(others).collect()
}

#[test]
fn each_request_gets_its_answer_and_nothing_is_answered_after_a_close() {
    for (request, expected, closes) in cases() {
        let (out, closed) =
            transcript(format!("{request}{POST}Content-Length: 4\r\n\r\nnext").as_bytes(), || {
                usize::MAX
            });
        let out = String::from_utf8(out).unwrap();
        assert!(out.contains(expected), "{request:.80}\n{out}");
        assert_eq!((closed, out.ends_with("next")), (closes, !closes), "{request:.80}\n{out}");
    }
}

#[test]
fn head_gets_the_head_of_get() {
    let [get, head] = ["GET", "HEAD"]
        .map(|it| transcript(format!("{it} /plaintext HTTP/1.0\r\n\r\n").as_bytes(), || 1).0);
    assert_eq!(get, [&head, onecore_http_proto::PLAINTEXT].concat());
}

#[test]
fn any_split_of_any_bytes_is_answered_alike() {
    let (mut rng, cases) = (fastrand::Rng::with_seed(5), cases());
    let open: Vec<_> = cases.iter().filter(|(.., closes)| !closes).collect();
    for _ in 0..4000 {
        let mut input: Vec<_> =
            (0..rng.usize(..4)).flat_map(|_| open[rng.usize(..open.len())].0.bytes()).collect();
        input.extend(cases[rng.usize(..cases.len())].0.bytes());
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..input.len());
            input[at] = [b'\r', b'\n', b' ', b'0', rng.u8(..)][rng.usize(..5)];
        }
        let most = 1 << rng.u8(..9);
        let split = transcript(&input, || rng.usize(1..=most));
        assert!(
            split == transcript(&input, || usize::MAX),
            "{:.300}",
            input.escape_ascii().to_string()
        );
    }
}
