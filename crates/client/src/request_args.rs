//! The flags that describe a user's own requests, for `http-load` and for the sweep.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use onecore_model::input::{read_bytes, read_text};
use onecore_model::mix::{Bytes, ExpectBody, Header, HttpRequest, KEYS_MAX, Statuses, Tls, Trust};
use onecore_model::units::{self, count_in};

use crate::response::BODY_BYTES_MAX;
use crate::tls;

/// For a request's target and header fields together.
const HEAD_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct HttpArgs {
    /// A header field, or a file with one on each line; repeatable. As in curl, `Name:` removes one and `Name;` sends it empty
    #[arg(short = 'H', long, value_name = "NAME: VALUE|@FILE", value_parser = any_bytes(headers))]
    pub header: Vec<Headers>,
    /// The request's body, up to 16MiB, which is sent as it is
    #[arg(short = 'd', long, aliases = ["data", "data-binary"], value_name = "TEXT|@FILE", allow_hyphen_values = true, value_parser = any_bytes(body))]
    pub body: Option<Bytes>,
    /// The right statuses, such as 200, 2xx or 200,404
    #[arg(long, value_name = "LIST")]
    pub expect_status: Option<Statuses>,
    /// The right body; `same` is that of a first request
    #[arg(long, value_name = "same|any|contains:TEXT|@FILE", value_parser = expect_body)]
    pub expect_body: Option<ExpectBody>,
}

/// An alias, so that clap takes it for one value.
type Headers = Vec<Header>;

impl HttpArgs {
    /// `target` is a path with any query. What is not expected explicitly is taken from `usual`.
    pub fn request(
        &self,
        method: &str,
        target: &str,
        usual: (Statuses, ExpectBody),
    ) -> anyhow::Result<HttpRequest> {
        let lengths = self
            .header
            .iter()
            .flatten()
            .map(|it| it.name.len() + it.value.as_ref().map_or(0, |value| value.0.len()));
        if target.len() + lengths.sum::<usize>() > HEAD_BYTES_MAX {
            bail!("the path and the header fields are over the limit of 64 KiB");
        }
        let statuses = self.expect_status.clone().unwrap_or(usual.0);
        let expect_body = self.expect_body.clone().unwrap_or(usual.1);
        let request = HttpRequest {
            headers: self.header.concat(),
            body: self.body.clone(),
            ..HttpRequest::new(method, target, statuses, expect_body)
        };
        let length = crate::mix::http::body(&request).map_or(0, |body| body.len());
        let mut given =
            request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("content-length"));
        let is_right = |it: &Header| {
            it.value.as_ref().map_or(length == 0, |it| it.0 == length.to_string().as_bytes())
        };
        ensure!(
            given.all(is_right),
            "the body has {length} bytes, and Content-Length says otherwise; leave that field out"
        );
        Ok(request)
    }
}

/// What holds for all the requests of a run.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct MixArgs {
    // clap would print the placeholder itself as a line break.
    /// In a request, an n in braces is a random number below this, up to 1,000,000 [default: 10k]
    #[arg(long, value_name = "N", value_parser = count_in(1..=KEYS_MAX))]
    pub keys: Option<u64>,
    /// Speak HTTP/2: with prior knowledge in the clear, and by ALPN over TLS. --pipeline is then the streams in flight
    #[arg(long, alias = "http2-prior-knowledge")]
    pub http2: bool,
    /// Trust these PEM certificates, and not the system's
    #[arg(long, alias = "cacert", value_name = "FILE", value_parser = ca)]
    pub ca: Option<String>,
    /// Show the server this PEM certificate, with any chain, and its key unless --key gives that
    #[arg(short = 'E', long, value_name = "FILE", value_parser = ca)]
    pub cert: Option<String>,
    /// The PEM key for --cert
    #[arg(long, value_name = "FILE", value_parser = pem)]
    pub key: Option<String>,
    /// Accept any certificate
    #[arg(short = 'k', long)]
    pub insecure: bool,
    /// The name that the certificate must have [default: the URL's host name, or else that of the Host field; in a sweep at last localhost]
    #[arg(long, value_name = "NAME")]
    pub server_name: Option<String>,
}

impl MixArgs {
    /// `name` is the default for `--server-name`, or `None` without TLS. `switch` says how to turn that on.
    pub fn tls(&self, name: Option<&str>, switch: &str) -> anyhow::Result<Option<Tls>> {
        let trust = match (&self.ca, self.insecure) {
            (Some(_), true) => {
                bail!("--ca and --insecure exclude each other; keep one");
            }
            (Some(pem), false) => Trust::Pem(pem.clone()),
            (None, true) => Trust::Anyone,
            (None, false) => Trust::System,
        };
        ensure!(self.cert.is_some() || self.key.is_none(), "--key goes with --cert; add that");
        let Some(name) = name else {
            let is_unused = self.ca.is_none() && self.cert.is_none() && self.server_name.is_none();
            return if is_unused {
                Ok(None)
            } else {
                Err(anyhow!("--ca, --cert and --server-name are for TLS; {switch}"))
            };
        };
        let identity = self
            .cert
            .as_ref()
            .map(|cert| format!("{cert}\n{}", self.key.as_deref().unwrap_or_default()));
        let tls = Tls {
            server_name: self.server_name.clone().unwrap_or(name.into()),
            trust,
            address: None,
            identity,
        };
        tls::Connector::new(&tls, false).map(|_| Some(tls))
    }
}

/// The name in the `Host` field, if there is one.
pub fn host_name<'a>(mut headers: impl Iterator<Item = &'a Header>) -> Option<&'a str> {
    let host = headers.find(|it| it.name.eq_ignore_ascii_case("host"))?.value.as_ref()?;
    let host = str::from_utf8(&host.0).ok()?;
    Some(
        host.rsplit_once(':')
            .filter(|_| !host.ends_with(']'))
            .map_or(host, |it| it.0)
            .trim_matches(['[', ']']),
    )
}

fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&it))
}

/// The standard methods may be typed in any case.
pub fn method(text: &str) -> anyhow::Result<String> {
    let upper = text.to_uppercase();
    match upper.as_str() {
        "CONNECT" => bail!("CONNECT opens a tunnel, which has no round trips to count"),
        "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "TRACE" => Ok(upper),
        _ if is_token(text) => Ok(text.into()),
        _ => bail!("a method is one word, such as POST"),
    }
}

/// Percent-encodes a path and its query as in a URL.
pub fn target(path: &str) -> anyhow::Result<String> {
    match path {
        "*" => Ok(path.into()),
        _ if path.starts_with('/') => Ok(crate::url::parse(&format!("http://host{path}"))?.target),
        _ => bail!("write it like 'GET /path', with no host"),
    }
}

/// For a flag whose value need not be UTF-8, as in a browser's `$'caf\xe9'`.
pub(crate) fn any_bytes<T: Clone + Send + Sync + 'static>(
    parse: fn(&[u8]) -> anyhow::Result<T>,
) -> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(move |value| parse(value.as_bytes()))
}

fn headers(text: &[u8]) -> anyhow::Result<Headers> {
    let Some(path) = text.strip_prefix(b"@").map(path_of) else {
        return header(text).map(|it| vec![it]);
    };
    let (text, path) = (read_text(path, "a file must follow the @")?, path.display());
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let numbered = |(at, line): (_, &str)| {
        header(line.as_bytes()).map_err(|it| anyhow!("{path}, field {}: {it}", at + 1))
    };
    let headers = lines.enumerate().map(numbered).collect::<Result<Vec<_>, _>>()?;
    if headers.is_empty() { Err(anyhow!("{path} holds no header field")) } else { Ok(headers) }
}

/// As in curl, `-` is stdin.
fn path_of(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if name == b"-" { b"/dev/stdin" } else { name }))
}

pub(crate) fn header(text: &[u8]) -> anyhow::Result<Header> {
    let text = text.trim_ascii();
    let (name, value) = match (memchr::memchr(b':', text), text.strip_suffix(b";")) {
        (Some(at), _) => {
            (&text[..at], Some(text[at + 1..].trim_ascii()).filter(|it| !it.is_empty()))
        }
        (None, Some(name)) => (name, Some(&[][..])),
        (None, None) => (&[][..], None),
    };
    let name = str::from_utf8(name).unwrap_or_default().trim();
    let is_control = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
    if !is_token(name) || value.is_some_and(|it| it.iter().any(is_control)) {
        bail!("write it on one line, like 'Accept: text/html'");
    }
    if name.eq_ignore_ascii_case("transfer-encoding") {
        bail!("the client frames the body itself; leave this field out");
    }
    Ok(Header { name: name.into(), value: value.map(|it| Bytes(it.into())) })
}

fn file(path: &[u8], bytes_max: u64) -> anyhow::Result<Bytes> {
    read_bytes(path_of(path), bytes_max, "a file must follow the @").map(Bytes)
}

pub(crate) fn body(text: &[u8]) -> anyhow::Result<Bytes> {
    match text.strip_prefix(b"@") {
        Some(path) => file(path, *units::MESSAGE_BYTES.end()),
        None => Ok(Bytes(text.into())),
    }
}

/// Text with escapes, or `@FILE`.
pub fn bytes(text: &str) -> anyhow::Result<Bytes> {
    let bytes = if text.starts_with('@') { body(text.as_bytes())? } else { text.parse()? };
    if bytes.0.is_empty() { bail!("give at least one byte") } else { Ok(bytes) }
}

fn expect_body(text: &str) -> anyhow::Result<ExpectBody> {
    match (text, text.strip_prefix('@'), text.strip_prefix("contains:")) {
        ("any", ..) => Ok(ExpectBody::Any),
        ("same", ..) => Ok(ExpectBody::Same),
        (_, Some(path), _) => file(path.as_bytes(), BODY_BYTES_MAX as u64).map(ExpectBody::Exactly),
        (.., Some(part)) if !part.is_empty() => Ok(ExpectBody::Contains(Bytes(part.into()))),
        _ => bail!("write same, any, contains:TEXT or @FILE"),
    }
}

fn pem(path: &str) -> anyhow::Result<String> {
    read_text(Path::new(path), "name a PEM file")
}

fn ca(path: &str) -> anyhow::Result<String> {
    let pem = pem(path)?;
    tls::certificates(&pem).map(|_| pem)
}
