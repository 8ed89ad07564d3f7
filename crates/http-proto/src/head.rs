//! A request's line and header fields: what it asks for, and how its body is framed (RFC 9112).

use std::ffi::CString;
use std::mem::MaybeUninit;

use percent_encoding::percent_decode_str;

use crate::response::Afterwards;
use crate::target::{Target, is_authority, items};
use crate::{Body, Config, HEAD_BYTES_MAX, HEADERS_MAX, INDEX, Proxy, Status, forward};

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Plaintext,
    Echo,
    /// `OPTIONS *`.
    Options,
    /// The path relative to the root, its type, and the query with its `?`.
    File(CString, &'static str, Box<str>),
    /// The head for the upstream has been written.
    Upstream {
        idempotent: bool,
        chunked: bool,
    },
    /// With the methods that would have been allowed, if it is the method that is wrong.
    Refuse(Status, Option<&'static str>),
}

#[derive(Debug)]
pub struct Head {
    pub route: Route,
    pub head_only: bool,
    /// Not HTTP/1.0.
    pub modern: bool,
    pub afterwards: Afterwards,
    pub body: Body,
    pub expects_continue: bool,
}

/// The proxy, and where to write a head that is for its upstream.
pub type Relaying<'a> = Option<(&'a Proxy, &'a mut Vec<u8>)>;

/// Takes a whole head from the front of `input`. An error means that the connection cannot go on.
pub fn parse(
    input: &mut &[u8],
    config: &Config,
    relaying: Relaying<'_>,
) -> Result<Option<Head>, Status> {
    // Only whole lines within the limit are judged, so the outcome is the same for every split.
    let window = &input[..input.len().min(HEAD_BYTES_MAX)];
    let lines = &window[..window.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)];
    let mut fields = [const { MaybeUninit::uninit() }; HEADERS_MAX];
    let mut request = httparse::Request::new(&mut []);
    match request.parse_with_uninit_headers(lines, &mut fields) {
        Ok(httparse::Status::Complete(length)) => {
            let head = interpret(&request, config, relaying)?;
            *input = &input[length..];
            Ok(Some(head))
        }
        Ok(httparse::Status::Partial) if window.len() < HEAD_BYTES_MAX => Ok(None),
        Ok(httparse::Status::Partial) if lines.is_empty() => Err(Status::URI_TOO_LONG),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Err(Status::HEAD_TOO_LARGE)
        }
        Err(httparse::Error::Version) => parse_other_version(input, config, relaying),
        Err(_) => Err(Status::BAD_REQUEST),
    }
}

/// A later minor version is to be read as 1.1.
#[cold]
fn parse_other_version(
    input: &mut &[u8],
    config: &Config,
    relaying: Relaying<'_>,
) -> Result<Option<Head>, Status> {
    let first = input.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    match first {
        [.., b' ', b'H', b'T', b'T', b'P', b'/', b'1', b'.', b'2'..=b'9'] => {
            let mut copy = input[..input.len().min(HEAD_BYTES_MAX)].to_vec();
            copy[first.len() - 1] = b'1';
            let mut rest = &copy[..];
            let head = parse(&mut rest, config, relaying)?;
            *input = &input[copy.len() - rest.len()..];
            Ok(head)
        }
        [.., b' ', b'H', b'T', b'T', b'P', b'/', b'0' | b'2'..=b'9', b'.', b'0'..=b'9'] => {
            Err(Status::VERSION_NOT_SUPPORTED)
        }
        _ => Err(Status::BAD_REQUEST),
    }
}

/// The header fields that matter to us.
#[derive(Default)]
struct Fields {
    hosts: u32,
    length: Option<u64>,
    codings: u32,
    chunked_last: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
    max_forwards: Option<u64>,
}

impl Fields {
    fn add(&mut self, name: &str, value: &[u8]) -> Result<(), Status> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("host") {
            self.hosts += 1;
            if !is_authority(value) {
                return Err(Status::BAD_REQUEST);
            }
        } else if is("content-length") {
            for item in items(value) {
                let length =
                    decimal(item).filter(|&length| self.length.is_none_or(|first| first == length));
                self.length = Some(length.ok_or(Status::BAD_REQUEST)?);
            }
        } else if is("transfer-encoding") {
            for item in items(value) {
                if self.chunked_last {
                    return Err(Status::BAD_REQUEST);
                }
                (self.codings, self.chunked_last) =
                    (self.codings + 1, item.eq_ignore_ascii_case(b"chunked"));
            }
        } else if is("connection") {
            self.close |= items(value).any(|item| item.eq_ignore_ascii_case(b"close"));
            self.keep_alive |= items(value).any(|item| item.eq_ignore_ascii_case(b"keep-alive"));
        } else if is("max-forwards") {
            self.max_forwards = decimal(value);
        } else if is("expect") {
            self.expects_continue = value.trim_ascii().eq_ignore_ascii_case(b"100-continue");
            if !self.expects_continue {
                return Err(Status::EXPECTATION_FAILED);
            }
        }
        Ok(())
    }
}

/// Digits alone. One too large to hold saturates, and is then over any limit.
fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, &digit: &u8| {
        Some(sum.saturating_mul(10).saturating_add(char::from(digit).to_digit(10)?.into()))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

fn interpret(
    request: &httparse::Request<'_, '_>,
    config: &Config,
    relaying: Relaying<'_>,
) -> Result<Head, Status> {
    let mut fields = Fields::default();
    request.headers.iter().try_for_each(|field| fields.add(field.name, field.value))?;
    let modern = request.version == Some(1);
    if fields.hosts > 1 || (modern && fields.hosts == 0) {
        return Err(Status::BAD_REQUEST);
    }
    let (method, target) =
        (request.method.unwrap_or_default(), Target::of(request.path.unwrap_or_default()));
    // What follows may be meant for a tunnel, so the connection cannot go on.
    if method == "CONNECT" {
        return Err(Status::NOT_IMPLEMENTED);
    }
    let max_forwards = fields.max_forwards.filter(|_| matches!(method, "OPTIONS" | "TRACE"));
    // A relayed body is never held, so it has no limit.
    let relaying =
        relaying.zip(target).filter(|((proxy, _), it)| it.path.starts_with(&proxy.prefix));
    let body = match (fields.codings, fields.length) {
        (0, Some(length)) if length > config.body_bytes_max && relaying.is_none() => {
            return Err(Status::BODY_TOO_LARGE);
        }
        (0, length) => Body::of_length(length.unwrap_or(0)),
        (_, length) if length.is_some() || !modern || !fields.chunked_last => {
            return Err(Status::BAD_REQUEST);
        }
        (1, _) => Body::chunked(),
        _ => return Err(Status::NOT_IMPLEMENTED),
    };
    let route = match (relaying, target) {
        (Some((_, target)), _) if target.may_leave_its_prefix() => {
            Route::Refuse(Status::BAD_REQUEST, None)
        }
        (Some(_), _) if max_forwards == Some(0) && method == "OPTIONS" => Route::Options,
        (Some(_), _) if max_forwards == Some(0) => Route::Refuse(Status::NOT_IMPLEMENTED, None),
        (Some(((proxy, out), target)), _) => {
            let chunked = fields.codings > 0;
            let forwards_left = max_forwards.map(|it| it - 1);
            forward::write_request(
                request,
                target,
                proxy,
                chunked,
                fields.length,
                forwards_left,
                out,
            );
            Route::Upstream { idempotent: crate::is_idempotent(method), chunked }
        }
        (None, Some(target)) => route(method, target, config),
        (None, None) if (method, request.path) == ("OPTIONS", Some("*")) => Route::Options,
        (None, None) => Route::Refuse(Status::BAD_REQUEST, None),
    };
    Ok(Head {
        route,
        modern,
        head_only: method == "HEAD",
        afterwards: match (modern, fields.close, fields.keep_alive) {
            (true, false, _) => Afterwards::Persist,
            (false, false, true) => Afterwards::SayKeepAlive,
            _ => Afterwards::Close,
        },
        expects_continue: fields.expects_continue && modern && !body.is_done(),
        body,
    })
}

fn route(method: &str, target: Target<'_>, config: &Config) -> Route {
    let path = &target.path[1..];
    match (path, method) {
        ("echo", "POST") => Route::Echo,
        ("echo", _) => Route::Refuse(Status::METHOD_NOT_ALLOWED, Some("POST")),
        ("plaintext", "GET" | "HEAD") => Route::Plaintext,
        (_, "GET" | "HEAD") if config.serves_files => file(path, target.query),
        _ if config.serves_files || path == "plaintext" => {
            Route::Refuse(Status::METHOD_NOT_ALLOWED, Some("GET, HEAD"))
        }
        _ => Route::Refuse(Status::NOT_FOUND, None),
    }
}

/// The path is only decoded here. Keeping it beneath the root is left to the kernel, which
/// alone can do that without a race against symbolic links.
fn file(path: &str, query: &str) -> Route {
    let decoded = percent_decode_str(path).skip_while(|&byte| byte == b'/');
    let mut path = Vec::with_capacity(path.len() + 1);
    path.extend(decoded);
    if path.last().is_none_or(|&last| last == b'/') {
        path.extend(INDEX.as_bytes());
    }
    let extension = path.rsplit(|&byte| byte == b'.').next().filter(|it| it.len() < path.len());
    let kind = extension.and_then(|it| mime_guess::from_ext(str::from_utf8(it).ok()?).first_raw());
    match CString::new(path) {
        Ok(path) => Route::File(path, kind.unwrap_or(crate::response::BYTES), query.into()),
        Err(_) => Route::Refuse(Status::BAD_REQUEST, None),
    }
}
