//! The HTTP exchanges of the built-in workloads. Each response must be a 200 with a known body.

use std::sync::Arc;

use anyhow::anyhow;

use crate::echo::Echo;
use crate::protocol::{Checked, Closed, MessageId, Protocol};
pub use crate::response::Reader;
use crate::response::{Expected, Head, Length, Progress, compare};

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
    /// Lines that each end with CRLF.
    fields: Vec<u8>,
    exchange: Exchange,
    /// The last request built, and which message it is; `Get` needs only one for all.
    request: Vec<u8>,
    built: Option<MessageId>,
}

#[inline]
fn require_ok(head: &Head) -> anyhow::Result<()> {
    if head.status == 200 { Ok(()) } else { Err(anyhow!("status {}, not 200", head.status)) }
}

impl Http {
    pub fn new(host: &str, exchange: Exchange) -> Self {
        Self::with_fields(format!("Host: {host}\r\n").into(), exchange)
    }

    pub(crate) fn with_fields(fields: Vec<u8>, exchange: Exchange) -> Self {
        Self { fields, exchange, request: Vec::new(), built: None }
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
        let Self { fields, exchange, request, .. } = self;
        request.clear();
        let written = match exchange {
            Exchange::Get { path, .. } => write!(request, "GET {path} HTTP/1.1\r\n"),
            Exchange::Files { count, connections, .. } => {
                write!(request, "GET /{}.bin HTTP/1.1\r\n", file_number(id, *count, *connections))
            }
            Exchange::Post { path, payloads } => {
                write!(request, "POST {path} HTTP/1.1\r\nContent-Length: {}\r\n", payloads.size())
            }
        };
        written.expect("a Vec takes any write");
        request.extend_from_slice(fields);
        request.extend_from_slice(b"\r\n");
        if let Exchange::Post { payloads, .. } = exchange {
            payloads.with_request(id, |body| request.extend_from_slice(body));
        }
    }
}

impl Expected for (&Http, MessageId) {
    #[inline]
    fn head(&self, head: &Head) -> anyhow::Result<()> {
        require_ok(head).and_then(|()| Length(self.0.body_bytes()).head(head))
    }

    #[inline]
    fn data(&self, progress: &mut Progress, data: &[u8]) -> anyhow::Result<()> {
        let (&(http, id), mut seen) = (self, progress.seen);
        Length(http.body_bytes()).data(progress, data)?;
        match &http.exchange {
            _ if data.is_empty() => Ok(()),
            Exchange::Get { body, .. } => compare(body, seen, data),
            Exchange::Post { payloads, .. } => payloads.check(&mut seen, id, data).map(drop),
            Exchange::Files { count, connections, contents } => {
                let file =
                    MessageId { connection: file_number(id, *count, *connections), sequence: 0 };
                contents.check(&mut seen, file, data).map(drop)
            }
        }
    }

    #[inline]
    fn end(&self, progress: &mut Progress) -> anyhow::Result<()> {
        Length(self.0.body_bytes()).end(progress)
    }
}

fn file_number(id: MessageId, count: u32, connections: u32) -> u32 {
    let share = u64::from(count / connections).max(1);
    ((u64::from(id.connection) * share + id.sequence % share) % u64::from(count)) as u32
}

impl Protocol for Http {
    type Reader = Reader;

    const RECONNECTS: bool = true;
    const BATCHES: bool = true;

    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T {
        let reusable = |built| built == id || matches!(self.exchange, Exchange::Get { .. });
        if !self.built.is_some_and(reusable) {
            self.build(id);
            self.built = Some(id);
        }
        lend(&self.request)
    }

    fn check(&self, reader: &mut Reader, id: MessageId, bytes: &[u8]) -> anyhow::Result<Checked> {
        reader.check(&(self, id), bytes)
    }

    /// A `POST` that is only echoed changes nothing, but an outside server cannot know that.
    fn is_idempotent(&self, _: MessageId) -> bool {
        !matches!(self.exchange, Exchange::Post { .. })
    }

    fn closed(&self, reader: &mut Reader, id: MessageId) -> anyhow::Result<Closed> {
        reader.closed(&(self, id))
    }
}
