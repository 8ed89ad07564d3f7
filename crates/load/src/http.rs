//! HTTP requests, and the check of each response's status, length and body.

use std::mem::MaybeUninit;
use std::sync::Arc;

use onecore_http::Body;

use crate::echo::Echo;
use crate::protocol::{Checked, MessageId, Protocol};

const HEAD_BYTES_MAX: usize = 64 << 10;

/// What is asked for, and what must come back.
#[derive(Clone)]
pub enum Exchange {
    /// `GET` of one path, with the same body every time.
    Get { path: String, body: Arc<[u8]> },
    /// `POST` of a different payload each time, which must be echoed.
    Post { path: String, payloads: Echo },
    /// `GET` of numbered files, each with the contents that [`file_contents`] gives it. Each of
    /// `connections` works through a share of its own.
    Files { count: u32, connections: u32, contents: Echo },
}

pub fn file_name(number: u32) -> String {
    format!("{number}.bin")
}

pub fn file_contents<T>(contents: &mut Echo, number: u32, lend: impl FnOnce(&[u8]) -> T) -> T {
    contents.with_request(MessageId { connection: number, sequence: 0 }, lend)
}

#[derive(Clone)]
pub struct Http {
    host: String,
    exchange: Exchange,
    /// The last request built, and which message it is; `Get` needs only one for all.
    request: Vec<u8>,
    built: Option<MessageId>,
}

#[derive(Default)]
pub struct Reader {
    /// The start of a head that came in pieces.
    partial: Vec<u8>,
    response: Option<Response>,
    seen: usize,
}

/// A response whose head has been read.
#[derive(Clone, Copy)]
pub struct Response {
    pub body: Body,
    length: Option<u64>,
    closes: bool,
}

impl Response {
    /// Reads a head from the start of `bytes`, if it is whole, and also returns its length.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, String> {
        let (mut fields, mut head) =
            ([const { MaybeUninit::uninit() }; 100], httparse::Response::new(&mut []));
        let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut head,
            bytes,
            &mut fields,
        );
        let httparse::Status::Complete(used) =
            parsed.map_err(|error| format!("the response is not HTTP: {error}"))?
        else {
            return if bytes.len() < HEAD_BYTES_MAX {
                Ok(None)
            } else {
                Err("the response's head is over 64 KiB".into())
            };
        };
        if head.code != Some(200) {
            return Err(format!(
                "status {} {}, not 200",
                head.code.unwrap_or(0),
                head.reason.unwrap_or("")
            ));
        }
        let field = |name| {
            head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
        };
        let says = |name, word: &str| {
            field(name).is_some_and(|value| value.eq_ignore_ascii_case(word.as_bytes()))
        };
        let length =
            field("content-length").and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let body = match length {
            Some(length) => Body::of_length(length),
            None if says("transfer-encoding", "chunked") => Body::chunked(),
            None => return Err("the response has no Content-Length and is not chunked".into()),
        };
        let closes = says("connection", "close")
            || (head.version == Some(0) && !says("connection", "keep-alive"));
        Ok(Some((Self { body, length, closes }, used)))
    }
}

impl Http {
    pub fn new(host: &str, exchange: Exchange) -> Self {
        Self { host: host.into(), exchange, request: Vec::new(), built: None }
    }

    pub fn body_bytes(&self) -> usize {
        match &self.exchange {
            Exchange::Get { body, .. } => body.len(),
            Exchange::Post { payloads: echo, .. } | Exchange::Files { contents: echo, .. } => {
                echo.size()
            }
        }
    }

    fn build(&mut self, id: MessageId) {
        use std::io::Write;
        let Self { host, exchange, request, .. } = self;
        request.clear();
        let written = match exchange {
            Exchange::Get { path, .. } => {
                write!(request, "GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")
            }
            Exchange::Files { count, connections, .. } => {
                write!(
                    request,
                    "GET /{}.bin HTTP/1.1\r\nHost: {host}\r\n\r\n",
                    file_number(id, *count, *connections)
                )
            }
            Exchange::Post { path, payloads } => payloads.with_request(id, |body| {
                write!(
                    request,
                    "POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )?;
                request.write_all(body)
            }),
        };
        written.expect("a Vec takes any write");
    }

    /// Takes the head from the front of `bytes`, once it is whole.
    fn read_head(
        &self,
        reader: &mut Reader,
        bytes: &mut &[u8],
    ) -> Result<Option<Response>, String> {
        let earlier = reader.partial.len();
        if earlier > 0 {
            reader.partial.extend_from_slice(bytes);
        }
        let Some((response, length)) =
            Response::parse(if earlier > 0 { &reader.partial } else { bytes })?
        else {
            reader.partial.extend_from_slice(&bytes[..if earlier > 0 { 0 } else { bytes.len() }]);
            *bytes = &[];
            return Ok(None);
        };
        reader.partial.clear();
        *bytes = &bytes[length - earlier..];
        match response.length.filter(|&length| length != self.body_bytes() as u64) {
            Some(length) => Err(format!("Content-Length is {length}, not {}", self.body_bytes())),
            None => Ok(Some(response)),
        }
    }

    fn check_data(&self, mut seen: usize, id: MessageId, data: &[u8]) -> Result<(), String> {
        if seen + data.len() > self.body_bytes() {
            return Err(format!("the body is longer than {} bytes", self.body_bytes()));
        }
        match &self.exchange {
            _ if data.is_empty() => Ok(()),
            Exchange::Get { body, .. } if body[seen..].starts_with(data) => Ok(()),
            Exchange::Get { body, .. } => {
                let right = body[seen..].iter().zip(data).take_while(|(a, b)| a == b).count();
                Err(format!(
                    "wrong byte at offset {} of the body of message {}",
                    seen + right,
                    id.sequence
                ))
            }
            Exchange::Post { payloads, .. } => payloads.check(&mut seen, id, data).map(drop),
            Exchange::Files { count, connections, contents } => {
                let file =
                    MessageId { connection: file_number(id, *count, *connections), sequence: 0 };
                contents.check(&mut seen, file, data).map(drop)
            }
        }
    }
}

fn file_number(id: MessageId, count: u32, connections: u32) -> u32 {
    let share = u64::from(count / connections).max(1);
    ((u64::from(id.connection) * share + id.sequence % share) % u64::from(count)) as u32
}

impl Protocol for Http {
    type Reader = Reader;

    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T {
        let reusable = |built| built == id || matches!(self.exchange, Exchange::Get { .. });
        if !self.built.is_some_and(reusable) {
            self.build(id);
            self.built = Some(id);
        }
        lend(&self.request)
    }

    fn check(&self, reader: &mut Reader, id: MessageId, all: &[u8]) -> Result<Checked, String> {
        let mut bytes = all;
        if reader.response.is_none() {
            reader.response = self.read_head(reader, &mut bytes)?;
        }
        while let Some(response) =
            reader.response.as_mut().filter(|it| !it.body.is_done() && !bytes.is_empty())
        {
            let data =
                response.body.next(&mut bytes).map_err(|_| "the body's chunks are malformed")?;
            self.check_data(reader.seen, id, data)?;
            reader.seen += data.len();
        }
        let done = reader.response.take_if(|response| response.body.is_done());
        if done.is_some() && std::mem::take(&mut reader.seen) != self.body_bytes() {
            return Err(format!("the body is shorter than {} bytes", self.body_bytes()));
        }
        Ok(Checked {
            used: all.len() - bytes.len(),
            whole: done.is_some(),
            last: done.is_some_and(|it| it.closes),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `response` in pieces of `piece` bytes, and returns the last step.
    fn checked(response: &str, piece: usize) -> Result<Checked, String> {
        let http =
            Http::new("a", Exchange::Get { path: "/".into(), body: b"hello".as_slice().into() });
        let (mut reader, id) = (Reader::default(), MessageId { connection: 0, sequence: 0 });
        let steps =
            response.as_bytes().chunks(piece).map(|bytes| http.check(&mut reader, id, bytes));
        steps.collect::<Result<Vec<_>, _>>().map(|steps| steps[steps.len() - 1])
    }

    #[test]
    fn status_length_and_body_are_checked_under_any_split() {
        let (ok, chunked) =
            ("HTTP/1.1 200 OK\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        for piece in 1..90 {
            assert!(
                checked(&format!("{ok}Content-Length: 5\r\nConnection: close\r\n\r\nhello"), piece)
                    .unwrap()
                    .last
            );
            assert!(
                checked(&format!("{chunked}2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"), piece)
                    .unwrap()
                    .whole
            );
            let wrong = [
                ("HTTP/1.1 404 Not Found\r\n\r\n".into(), "status 404"),
                (format!("{ok}Content-Length: 6\r\n\r\n"), "Content-Length is 6"),
                (format!("{ok}Content-Length: 5\r\n\r\nhelxo"), "offset 3"),
                (format!("{chunked}2\r\nhe\r\n0\r\n\r\n"), "shorter"),
                (format!("{chunked}6\r\nhello!\r\n"), "longer"),
            ];
            for (response, problem) in wrong {
                assert!(checked(&response, piece).unwrap_err().contains(problem), "{response}");
            }
        }
    }
}
