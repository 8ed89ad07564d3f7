//! A user's own requests, and what must come back.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::is_default;

/// It stands for a number below [`Mix::keys`], of [`KEY_DIGITS`] digits.
pub const KEY: &str = "{n}";
pub const KEY_DIGITS: usize = 6;
pub const KEYS_MAX: u64 = 1_000_000;
pub const KEYS_DEFAULT: u64 = 10_000;

/// It stands for a number of [`SEQ_DIGITS`] digits that no other request of the run has.
pub const SEQ: &str = "{seq}";
pub const SEQ_DIGITS: usize = 16;

/// A problem that has these words is about a reply that the protocol calls an error.
pub const ERROR_REPLY: &str = "an error reply";

/// The length of `text` once its placeholders are filled in.
pub fn filled_len(text: &[u8]) -> usize {
    let count = |name: &str| text.windows(name.len()).filter(|it| *it == name.as_bytes()).count();
    text.len() + count(KEY) * (KEY_DIGITS - KEY.len()) + count(SEQ) * (SEQ_DIGITS - SEQ.len())
}

/// Each message is one of the requests, drawn by weight.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mix {
    #[serde(flatten)]
    pub requests: Requests,
    pub keys: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<Tls>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub http2: bool,
    /// What opens each connection, in order. The server's greeting is a step that sends nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opening: Vec<RawRequest>,
    /// It is sent after each start of a server, until the reply is right.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready: Option<Requests>,
}

impl Mix {
    pub fn of(requests: Requests) -> Self {
        Self { requests, keys: 1, tls: None, http2: false, opening: Vec::new(), ready: None }
    }

    /// The same requests for a server that speaks first, unless their protocol or a flag settles that.
    pub fn with_greeting(&self) -> Option<Self> {
        let first = self.raw().first().filter(|it| it.reply.is_free_form())?;
        let greeting = RawRequest::new(Vec::new(), first.line_end());
        let is_awaited = self.opening.first().is_some_and(|it| it.send.0.is_empty());
        (!is_awaited).then(|| Self {
            opening: [vec![greeting], self.opening.clone()].concat(),
            ..self.clone()
        })
    }

    /// The requests, unless they are HTTP.
    pub fn raw(&self) -> &[RawRequest] {
        if let Requests::Raw(requests) = &self.requests { requests } else { &[] }
    }

    pub fn headers(&self) -> impl Iterator<Item = &Header> {
        let requests =
            if let Requests::Http(requests) = &self.requests { &requests[..] } else { &[] };
        requests.iter().flat_map(|request| &request.headers)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Requests {
    Http(Vec<HttpRequest>),
    Raw(Vec<RawRequest>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRequest {
    pub weight: u64,
    pub method: String,
    /// The path and the query, percent-encoded.
    pub target: String,
    pub headers: Vec<Header>,
    pub body: Option<Bytes>,
    pub expect_status: Statuses,
    pub expect_body: ExpectBody,
    /// It is a gRPC call, and its body is JSON for this message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<Schema>,
}

impl HttpRequest {
    pub fn new(
        method: &str,
        target: &str,
        expect_status: Statuses,
        expect_body: ExpectBody,
    ) -> Self {
        let (method, target, headers) = (method.into(), target.into(), Vec::new());
        Self {
            weight: 1,
            method,
            target,
            headers,
            body: None,
            expect_status,
            expect_body,
            schema: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// An encoded `FileDescriptorSet`.
    pub descriptors: Bytes,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    /// `None` removes a field that would be sent by default. Records hide the value.
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExpectBody {
    Any,
    /// That of a first request, made beforehand.
    Same,
    Contains(Bytes),
    Exactly(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawRequest {
    pub weight: u64,
    pub send: Bytes,
    pub reply: Reply,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Exactly(Bytes),
    /// Anything up to and with the first of these.
    Until(Bytes),
    /// Any so many bytes.
    Length(u64),
    /// One value of Redis's protocol. For a `lookup`, a null or an empty list is a miss.
    Redis {
        lookup: bool,
    },
    /// One reply of memcached's text protocol, to a command that asks for so many keys.
    Memcached {
        keys: u32,
    },
}

impl RawRequest {
    pub fn new(send: Vec<u8>, reply: Reply) -> Self {
        Self { weight: 1, send: Bytes(send), reply }
    }

    /// How a line that is no reply to it, such as a greeting, should end.
    pub fn line_end(&self) -> Reply {
        match &self.reply {
            until @ Reply::Until(_) => until.clone(),
            _ => Reply::Until(Bytes("\n".into())),
        }
    }
}

impl Reply {
    /// Whether the user says how it ends, and no protocol does.
    pub fn is_free_form(&self) -> bool {
        !matches!(self, Self::Redis { .. } | Self::Memcached { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    pub server_name: String,
    pub trust: Trust,
    /// The certificate may have this address in place of the name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// The client's certificates and its key, in PEM. Records hide them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    System,
    Pem(String),
    Anyone,
}

/// Written with `\r`, `\n`, `\t`, `\\` and `\xNN`.
#[derive(Clone, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Bytes(pub Vec<u8>);

impl FromStr for Bytes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
        let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
        loop {
            let (byte, after) = match rest {
                [] => return Ok(Self(bytes)),
                [b'\\', b'r', after @ ..] => (b'\r', after),
                [b'\\', b'n', after @ ..] => (b'\n', after),
                [b'\\', b't', after @ ..] => (b'\t', after),
                [b'\\', b'\\', after @ ..] => (b'\\', after),
                [b'\\', b'x', high, low, after @ ..]
                    if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
                {
                    (hex(high) << 4 | hex(low), after)
                }
                [b'\\', ..] => {
                    bail!(r"a backslash must start \r, \n, \t, \\ or \xNN");
                }
                [byte, after @ ..] => (*byte, after),
            };
            bytes.push(byte);
            rest = after;
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b'"' | b'\'' => char::from(byte).fmt(f),
            _ => byte.escape_ascii().fmt(f),
        })
    }
}

/// Codes such as `404`, and classes such as `2xx`, with commas between them.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Statuses(Vec<(u16, u16)>);

impl Statuses {
    pub fn ok() -> Self {
        Self(vec![(200, 200)])
    }

    pub fn any() -> Self {
        Self(vec![(200, 999)])
    }

    pub fn successful() -> Self {
        Self(vec![(200, 299)])
    }

    #[inline]
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|&(low, high)| (low..=high).contains(&status))
    }
}

impl FromStr for Statuses {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let range = |item: &str| {
            let item = item.trim().to_lowercase();
            let range = match item.strip_suffix("xx") {
                Some(class) => {
                    class.parse::<u8>().map(|it| (u16::from(it) * 100, u16::from(it) * 100 + 99))
                }
                None => item.parse().map(|code| (code, code)),
            };
            range.ok().filter(|(low, _)| (200..1000).contains(low))
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).context("write it like 200, 2xx or 200,404, from 200 to 999")
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |&(low, high): &(u16, u16)| {
            if low == high { low.to_string() } else { format!("{}xx", low / 100) }
        };
        self.0.iter().map(item).collect::<Vec<_>>().join(",").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_survives_being_written_and_a_stray_backslash_is_refused() {
        let all = Bytes((0..=255).collect());
        assert_eq!(all.to_string().parse::<Bytes>().unwrap(), all);
        assert_eq!(r"é\x0D\n".parse::<Bytes>().unwrap(), Bytes("é\r\n".into()));
        assert!([r"\", r"\q", r"\x4", r"\x+1"].iter().all(|it| it.parse::<Bytes>().is_err()));
    }

    #[test]
    fn statuses_are_codes_and_classes() {
        let statuses: Statuses = "2XX, 404".parse().unwrap();
        assert_eq!([204, 404, 405].map(|it| statuses.contains(it)), [true, true, false]);
        assert_eq!(statuses.to_string(), "2xx,404");
        assert!(["", "1xx", "20", "255xx", "ok"].iter().all(|it| it.parse::<Statuses>().is_err()));
    }
}
