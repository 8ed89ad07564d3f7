//! A request's line and header fields: what it asks for, and how its body is framed (RFC 9112).

use std::ffi::CString;
use std::mem::MaybeUninit;

use crate::response::Afterwards;
use crate::{Body, Config, HEAD_BYTES_MAX, HEADERS_MAX, Status};

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Plaintext,
    Echo,
    /// Relative to the root.
    File(CString, &'static str),
    /// With the methods that would have been allowed, if it is the method that is wrong.
    Refuse(Status, Option<&'static str>),
}

#[derive(Debug)]
pub struct Head {
    pub route: Route,
    pub head_only: bool,
    pub afterwards: Afterwards,
    pub body: Body,
    pub expects_continue: bool,
}

/// Takes a whole head from the front of `input`. An error means that the connection cannot go on.
pub fn parse(input: &mut &[u8], config: &Config) -> Result<Option<Head>, Status> {
    // Only whole lines within the limit are judged, so the outcome is the same for every split.
    let window = &input[..input.len().min(HEAD_BYTES_MAX)];
    let lines = &window[..window.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)];
    let mut fields = [const { MaybeUninit::uninit() }; HEADERS_MAX];
    let mut request = httparse::Request::new(&mut []);
    match request.parse_with_uninit_headers(lines, &mut fields) {
        Ok(httparse::Status::Complete(length)) => {
            let head = interpret(&request, config)?;
            *input = &input[length..];
            Ok(Some(head))
        }
        Ok(httparse::Status::Partial) if window.len() < HEAD_BYTES_MAX => Ok(None),
        Ok(httparse::Status::Partial) if lines.is_empty() => Err(Status::URI_TOO_LONG),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Err(Status::HEAD_TOO_LARGE)
        }
        Err(httparse::Error::Version) if names_another_version(lines) => {
            Err(Status::VERSION_NOT_SUPPORTED)
        }
        Err(_) => Err(Status::BAD_REQUEST),
    }
}

fn names_another_version(lines: &[u8]) -> bool {
    let first = lines.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    matches!(first, [.., b' ', b'H', b'T', b'T', b'P', b'/', b'0' | b'2'..=b'9', b'.', b'0'..=b'9'])
}

fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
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
}

impl Fields {
    fn add(&mut self, name: &str, value: &[u8]) -> Result<(), Status> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("host") {
            self.hosts += 1;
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

fn interpret(request: &httparse::Request<'_, '_>, config: &Config) -> Result<Head, Status> {
    let mut fields = Fields::default();
    request.headers.iter().try_for_each(|field| fields.add(field.name, field.value))?;
    let modern = request.version == Some(1);
    if fields.hosts > 1 || (modern && fields.hosts == 0) {
        return Err(Status::BAD_REQUEST);
    }
    let body = match (fields.codings, fields.length) {
        (0, Some(length)) if length > config.body_bytes_max => return Err(Status::BODY_TOO_LARGE),
        (0, length) => Body::of_length(length.unwrap_or(0)),
        (_, length) if length.is_some() || !modern || !fields.chunked_last => {
            return Err(Status::BAD_REQUEST);
        }
        (1, _) => Body::chunked(),
        _ => return Err(Status::NOT_IMPLEMENTED),
    };
    let method = request.method.unwrap_or_default();
    Ok(Head {
        route: route(method, request.path.unwrap_or_default(), config),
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

fn route(method: &str, target: &str, config: &Config) -> Route {
    let target = target.split_once('?').map_or(target, |(path, _)| path);
    let path = match target.strip_prefix('/') {
        Some(path) => path,
        None => match target.split_once("://") {
            Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
            None => return Route::Refuse(Status::BAD_REQUEST, None),
        },
    };
    match (path, method) {
        ("echo", "POST") => Route::Echo,
        ("echo", _) => Route::Refuse(Status::METHOD_NOT_ALLOWED, Some("POST")),
        ("plaintext", "GET" | "HEAD") => Route::Plaintext,
        (_, "GET" | "HEAD") if config.serves_files => file(path),
        _ if config.serves_files || path == "plaintext" => {
            Route::Refuse(Status::METHOD_NOT_ALLOWED, Some("GET, HEAD"))
        }
        _ => Route::Refuse(Status::NOT_FOUND, None),
    }
}

/// The path is only decoded here. Keeping it beneath the root is left to the kernel, which
/// alone can do that without a race against symbolic links.
fn file(path: &str) -> Route {
    let decoded = percent_encoding::percent_decode_str(path).skip_while(|&byte| byte == b'/');
    let mut path = Vec::with_capacity(path.len() + 1);
    path.extend(decoded);
    if path.last().is_none_or(|&last| last == b'/') {
        path.extend(b"index.html");
    }
    let extension = path.rsplit(|&byte| byte == b'.').next().filter(|it| it.len() < path.len());
    let kind = extension.and_then(|it| mime_guess::from_ext(str::from_utf8(it).ok()?).first_raw());
    match CString::new(path) {
        Ok(path) => Route::File(path, kind.unwrap_or(crate::response::BYTES)),
        Err(_) => Route::Refuse(Status::BAD_REQUEST, None),
    }
}
