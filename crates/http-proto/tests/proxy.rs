//! What a proxy writes to each side, however the bytes from each are split.

use std::sync::Arc;

use onecore_http_proto::{Body, Config, Date, Proxy, Relayed, Service, Session, Wants};

const DATE: &str = "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
const GET: &str = "GET /api/a HTTP/1.1\r\nHost: a\r\n\r\n";
const EMPTY: &str = "HTTP/1.1 204 No Content\r\n\r\n";

#[derive(Debug, PartialEq)]
struct Outcome {
    to_upstream: String,
    to_client: String,
    relayed: Relayed,
    closes: bool,
}

/// The upstream closes after `response`, if that leaves the relay unfinished.
fn relay(request: &str, response: &str, rng: &mut fastrand::Rng) -> Outcome {
    let proxy = Proxy { upstream: ([127, 0, 0, 1], 9).into(), prefix: "/api/".into() };
    let mut session = Session::new(Arc::new(Service::new(Some(proxy), 0)));
    let (config, date) = (Config { serves_files: false, body_bytes_max: 1 }, Date::at(0));
    let (mut to_upstream, mut to_client, mut taken) = (Vec::new(), Vec::new(), Vec::new());
    for piece in request.as_bytes().chunks(rng.usize(1..200)) {
        session.receive(piece, &mut to_client, &config, &date);
        if session.take_for_upstream(&mut taken) {
            to_upstream.extend(&taken);
        }
    }
    let mut pieces = response.as_bytes().chunks(rng.usize(1..200));
    let mut relayed = Relayed::Unfinished;
    while session.is_relaying() {
        relayed = match pieces.next() {
            Some(piece) => session.upstream_said(piece, &mut to_client, &date),
            None => session.upstream_ended(true, false, &mut to_client, &date),
        };
    }
    let closes = matches!(session.wants(), Wants::Close { .. });
    Outcome {
        to_upstream: in_one_chunk(&to_upstream),
        to_client: in_one_chunk(&to_client),
        relayed,
        closes,
    }
}

/// Chunks follow the split, so they are joined, and a `$` stands for the last.
fn in_one_chunk(message: &[u8]) -> String {
    let text = str::from_utf8(message).unwrap();
    let Some((head, body)) = text.split_once("chunked\r\n\r\n") else { return text.into() };
    let (mut chunks, mut rest, mut data) = (Body::chunked(), body.as_bytes(), String::new());
    while !rest.is_empty() {
        data += str::from_utf8(chunks.next(&mut rest).unwrap()).unwrap();
    }
    format!("{head}chunked\r\n\r\n{data}{}", if chunks.is_done() { "$" } else { "" })
}

#[test]
fn requests_lose_their_hop_by_hop_fields_and_are_framed_anew() {
    let cases = [
        (
            "GET /api/a?b HTTP/1.1\r\nConnection: x-secret, TE\r\nX-Secret: 1\r\nTE: trailers\r\nUpgrade: h2c\r\nAccept: */*\r\nHost: a\r\n\r\n",
            "GET /api/a?b HTTP/1.1\r\nHost: a\r\nAccept: */*\r\nVia: 1.1 onecore\r\n\r\n",
        ),
        (
            "GET /api/ HTTP/1.0\r\n\r\n",
            "GET /api/ HTTP/1.1\r\nHost: 127.0.0.1:9\r\nVia: 1.0 onecore\r\n\r\n",
        ),
        (
            "PUT http://b/api/ HTTP/1.1\r\nHost: a\r\nConnection: content-length, host\r\nExpect: 100-continue\r\nContent-Length: 3, 3\r\n\r\nabc",
            "PUT /api/ HTTP/1.1\r\nHost: b\r\nVia: 1.1 onecore\r\nContent-Length: 3\r\n\r\nabc",
        ),
        (
            "POST /api/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n",
            "POST /api/ HTTP/1.1\r\nHost: a\r\nVia: 1.1 onecore\r\nTransfer-Encoding: chunked\r\n\r\nabc$",
        ),
        ("GET /api/%2e%2E/admin HTTP/1.1\r\nHost: a\r\n\r\n", ""),
        ("GET /apis HTTP/1.1\r\nHost: a\r\n\r\n", ""),
        (
            "POST /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            "",
        ),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (request, expected) in cases.iter().cycle().take(700) {
        assert_eq!(relay(request, EMPTY, &mut rng).to_upstream, *expected);
    }
}

#[test]
fn responses_are_framed_for_the_client_and_say_what_becomes_of_both_connections() {
    use Relayed::{Close, Reusable};
    let (ok, old, head) = (
        "HTTP/1.1 200 OK\r\n",
        "GET /api/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
        GET.replace("GET", "HEAD"),
    );
    let (chunked, unfinished) = (
        "Transfer-Encoding: chunked\r\n\r\n",
        "PUT /api/ HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab",
    );
    let bad_gateway = format!(
        "HTTP/1.1 502 Bad Gateway\r\n{DATE}Content-Type: text/plain\r\nContent-Length: 16\r\n\r\n502 Bad Gateway\n"
    );
    let mut cases = vec![
        (
            GET,
            format!("{ok}Date: then\r\nKeep-Alive: 5\r\nContent-Length: 2\r\n\r\nok"),
            format!("{ok}Date: then\r\nContent-Length: 2\r\n\r\nok"),
            Reusable,
            false,
        ),
        (
            GET,
            format!("{ok}Connection: close, a\r\nA: 1\r\nContent-Length: 0\r\n\r\n"),
            format!("{ok}{DATE}Content-Length: 0\r\n\r\n"),
            Close,
            false,
        ),
        (
            GET,
            format!("{ok}Content-Length: 9\r\n{chunked}2\r\nok\r\n0\r\n\r\n"),
            format!("{ok}{DATE}{chunked}ok$"),
            Reusable,
            false,
        ),
        (GET, "HTTP/1.0 200 OK\r\n\r\nok".into(), format!("{ok}{DATE}{chunked}ok$"), Close, false),
        (
            old,
            format!("{ok}{chunked}2\r\nok\r\n0\r\n\r\n"),
            format!("{ok}{DATE}Connection: close\r\n\r\nok"),
            Reusable,
            true,
        ),
        (
            &head,
            format!("{ok}Content-Length: 7\r\n\r\n"),
            format!("{ok}{DATE}Content-Length: 7\r\n\r\n"),
            Reusable,
            false,
        ),
        (
            GET,
            format!("HTTP/1.1 100 \r\n\r\nHTTP/1.1 103 A\r\nLink: b\r\n\r\n{EMPTY}"),
            format!("HTTP/1.1 103 A\r\nLink: b\r\n\r\nHTTP/1.1 204 No Content\r\n{DATE}\r\n"),
            Reusable,
            false,
        ),
        (GET, format!("{ok}{chunked}2\r\nok\r\n"), format!("{ok}{DATE}{chunked}ok"), Close, true),
        (unfinished, EMPTY.into(), format!("HTTP/1.1 204 No Content\r\n{DATE}\r\n"), Close, true),
    ];
    let invalid = [
        "",
        "nonsense\r\n",
        "HTTP/1.1 101 Switching\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
    ];
    cases.extend(invalid.map(|response| (GET, response.into(), bad_gateway.clone(), Close, false)));
    let mut rng = fastrand::Rng::with_seed(2);
    for (request, response, expected, relayed, closes) in cases.iter().cycle().take(1500) {
        let found = relay(request, response, &mut rng);
        assert_eq!(
            (&found.to_client, found.relayed, found.closes),
            (expected, *relayed, *closes),
            "{response}"
        );
    }
}
