use anyhow::anyhow;

use super::*;

/// Any 2xx or 304. The body must be `hello`, unless there can be none.
struct Hello {
    head_only: bool,
}

impl Expected for Hello {
    fn head_only(&self) -> bool {
        self.head_only
    }

    fn head(&self, head: &Head) -> anyhow::Result<()> {
        if matches!(head.status, 200..=304) {
            Ok(())
        } else {
            Err(anyhow!("status {}", head.status))
        }
    }

    fn data(&self, progress: &mut Progress, data: &[u8]) -> anyhow::Result<()> {
        Length(5).data(progress, data).and_then(|()| compare(b"hello", progress.seen, data))
    }

    fn end(&self, progress: &mut Progress) -> anyhow::Result<()> {
        if progress.seen == 0 { Ok(()) } else { Length(5).end(progress) }
    }
}

/// Feeds `stream` in random pieces and then closes. Returns the whole replies and how it ended.
fn read(
    stream: &[u8],
    head_only: bool,
    rng: &mut fastrand::Rng,
) -> anyhow::Result<(usize, Option<Closed>)> {
    let (expected, mut reader, mut replies, mut rest) =
        (Hello { head_only }, Reader::default(), 0, stream);
    let most = 1 << rng.u8(..9);
    while !rest.is_empty() {
        let piece = &rest[..rng.usize(1..=most).min(rest.len())];
        let checked = reader.check(&expected, piece)?;
        (rest, replies) = (&rest[checked.used..], replies + usize::from(checked.whole));
        if checked.last {
            return Ok((replies, None));
        }
    }
    Ok((replies, Some(reader.closed(&expected)?)))
}

const KEEP_OPEN: [&str; 16] = [
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello",
    "HTTP/1.1 200 \r\ncontent-length:5\r\n\r\nhello",
    "HTTP/1.1 202\nContent-Length: 005\n\nhello",
    "\r\nHTTP/1.2 200 Très bien\r\nContent-Length: 5, 5\r\nContent-Length: 5\r\n\r\nhello",
    "HTTP/1.0 200 OK\r\nConnection: foo, Keep-Alive\r\nContent-Length: 5\r\n\r\nhello",
    "HTTP/1.1 200 OK\r\nX: a\r\n b\r\nContent-Length:\r\n\t5\r\n\r\nhello",
    "HTTP/1.1 204 No Content\r\n\r\n",
    "HTTP/1.1 304 Not Modified\r\nContent-Length: 99\r\n\r\n",
    "HTTP/1.1 204 No Content\r\nTransfer-Encoding: chunked\r\n\r\n",
    "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 \r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked,\r\n\r\n5 ; a=\"b\"\r\nhello\r\n0;c\r\nSum: 1\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n000000000000000000005\r\nhello\r\n000\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: x\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: a\r\nTransfer-Encoding: b, chunked\r\n\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nEmpty:\r\nContent-Length : 0\r\n\r\n",
];

#[test]
fn any_run_of_legal_responses_reads_the_same_under_any_split() {
    let endings = [
        ("", 0, Some(Closed::BeforeReply)),
        ("HTTP/1.1 200 OK\r\n\r\nhello", 0, Some(Closed::EndedReply)),
        (
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, a\r\n\r\nhello",
            0,
            Some(Closed::EndedReply),
        ),
        ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhel", 0, Some(Closed::WithinReply)),
        ("HTTP/1.1 103 Early Hints\r\n\r\n", 0, Some(Closed::WithinReply)),
        ("HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello", 1, None),
        ("HTTP/1.1 204 No Content\r\nConnection: TE, close\r\n\r\n", 1, None),
        ("HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n", 0, None),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let (count, (ending, last, closed)) = (rng.usize(..5), endings[rng.usize(..endings.len())]);
        let stream: String =
            (0..count).map(|_| KEEP_OPEN[rng.usize(..KEEP_OPEN.len())]).chain([ending]).collect();
        assert_eq!(
            read(stream.as_bytes(), false, &mut rng).unwrap(),
            (count + last, closed),
            "{stream}"
        );
    }
    let heads = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
    assert_eq!(read(heads.as_bytes(), true, &mut rng).unwrap(), (2, Some(Closed::BeforeReply)));
}

#[test]
fn wrong_and_endless_responses_are_named_under_any_split() {
    let (ok, mut rng) = ("HTTP/1.1 200 OK\r\n", fastrand::Rng::with_seed(2));
    let cases = [
        ("HTTP/1.1 404 Not Found\r\n\r\n".to_owned(), "status 404"),
        ("HTTP/1.1 101 Switching Protocols\r\n\r\n".into(), "status 101"),
        ("-ERR unknown command\r\n".into(), "not HTTP/1.1"),
        (format!("{ok}Content-Length: 5\r\nContent-Length: 6\r\n\r\n"), "not one number"),
        (format!("{ok}Content-Length: +5\r\n\r\n"), "not one number"),
        (
            format!("{ok}Content-Length: 5\r\n\r\nhelxo"),
            "offset 3 of the body; the body starts `helx",
        ),
        (format!("{ok}Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n0\r\n\r\n"), "shorter"),
        (format!("{ok}Transfer-Encoding: chunked\r\n\r\nz"), "malformed"),
        (format!("{ok}\r\nhello!"), "longer"),
        (format!("{ok}\r\nhell"), "shorter"),
        (format!("{ok}{}\r\n", "a:\r\n".repeat(1001)), "limit of 1,000"),
    ];
    for (stream, problem) in cases.iter().cycle().take(300) {
        let found = read(stream.as_bytes(), false, &mut rng).unwrap_err();
        let found = onecore_model::private::Message::of(&found).reveal(&Default::default());
        assert!(found.contains(problem), "{found}");
    }
    let long = format!("{ok}a: {}\r\n\r\n", "b".repeat(64 << 10));
    assert!(Head::parse(long.as_bytes(), false).is_err_and(|it| it.contains("64 KiB")));
}

#[test]
fn damaged_responses_pass_or_fail_whatever_the_split() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let mut stream = KEEP_OPEN[rng.usize(..KEEP_OPEN.len())].repeat(2).into_bytes();
        let at = rng.usize(..stream.len());
        stream[at] = *rng.choice(b"\r\n :,;019aZ\0\xff").unwrap();
        let [one, other] = [(); 2].map(|()| read(&stream, false, &mut rng).ok());
        assert_eq!(one, other, "{}", stream.escape_ascii());
    }
}
