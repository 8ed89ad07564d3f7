//! Response heads.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const TEXT: &str = "text/plain";
pub const BYTES: &str = "application/octet-stream";

/// A status code and its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(crate) &'static str);

impl Status {
    pub const OK: Self = Self("200 OK");
    pub const MOVED: Self = Self("301 Moved Permanently");
    pub const BAD_REQUEST: Self = Self("400 Bad Request");
    pub const FORBIDDEN: Self = Self("403 Forbidden");
    pub const NOT_FOUND: Self = Self("404 Not Found");
    pub const METHOD_NOT_ALLOWED: Self = Self("405 Method Not Allowed");
    pub const TIMEOUT: Self = Self("408 Request Timeout");
    pub const BODY_TOO_LARGE: Self = Self("413 Content Too Large");
    pub const URI_TOO_LONG: Self = Self("414 URI Too Long");
    pub const EXPECTATION_FAILED: Self = Self("417 Expectation Failed");
    pub const HEAD_TOO_LARGE: Self = Self("431 Request Header Fields Too Large");
    pub const NOT_IMPLEMENTED: Self = Self("501 Not Implemented");
    pub const BAD_GATEWAY: Self = Self("502 Bad Gateway");
    pub const UNAVAILABLE: Self = Self("503 Service Unavailable");
    pub const GATEWAY_TIMEOUT: Self = Self("504 Gateway Timeout");
    pub const VERSION_NOT_SUPPORTED: Self = Self("505 HTTP Version Not Supported");

    /// For a file that could not be opened.
    pub fn of(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
                Self::NOT_FOUND
            }
            // The second is how the kernel says that the path leaves the root.
            ErrorKind::PermissionDenied | ErrorKind::CrossesDevices => Self::FORBIDDEN,
            ErrorKind::IsADirectory => Self::MOVED,
            _ => Self::UNAVAILABLE,
        }
    }
}

/// What becomes of the connection after a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    Persist,
    /// HTTP/1.0 persists only if both sides say so.
    SayKeepAlive,
    Close,
}

impl Afterwards {
    /// What ends a head whose last field has no line ending yet.
    #[inline]
    pub fn ending(self) -> &'static str {
        match self {
            Self::Persist => "\r\n\r\n",
            Self::SayKeepAlive => "\r\nConnection: keep-alive\r\n\r\n",
            Self::Close => "\r\nConnection: close\r\n\r\n",
        }
    }
}

/// The `Date` field, formatted at most once a second.
pub struct Date {
    second: u64,
    pub(crate) text: String,
}

impl Date {
    pub fn at(second: u64) -> Self {
        Self { second, text: httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second)) }
    }

    #[inline]
    pub fn set(&mut self, now: SystemTime) {
        let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if second != self.second {
            *self = Self::at(second);
        }
    }
}

pub struct Response<'a> {
    pub status: Status,
    /// The type, and any parameter.
    pub content_type: [&'a str; 2],
    pub length: u64,
    /// The name and the value of one further field.
    pub field: Option<(&'a str, &'a str)>,
    pub afterwards: Afterwards,
}

impl Response<'_> {
    #[inline]
    pub fn write_head(&self, out: &mut Vec<u8>, date: &Date) {
        let mut digits = itoa::Buffer::new();
        let mut write =
            |parts: &[&str]| parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        write(&[
            "HTTP/1.1 ",
            self.status.0,
            "\r\nDate: ",
            &date.text,
            "\r\nContent-Type: ",
            self.content_type[0],
            self.content_type[1],
        ]);
        write(&["\r\nContent-Length: ", digits.format(self.length)]);
        if let Some((name, value)) = self.field {
            write(&["\r\n", name, ": ", value]);
        }
        write(&[self.afterwards.ending()]);
    }
}

/// A response whose body is its status line.
pub fn refuse(
    status: Status,
    field: Option<(&str, &str)>,
    head_only: bool,
    afterwards: Afterwards,
    out: &mut Vec<u8>,
    date: &Date,
) {
    let length = status.0.len() as u64 + 1;
    Response { status, content_type: [TEXT, ""], length, field, afterwards }.write_head(out, date);
    if !head_only {
        out.extend(status.0.bytes().chain([b'\n']));
    }
}
