//! The head of another server's response, and how it frames the body (RFC 9112). The proxy and the
//! load client both read it.

use std::mem::MaybeUninit;

use httparse::Response;

use crate::Body;

const HEAD_BYTES_MAX: usize = 64 << 10;
const FIELDS_MAX: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub status: u16,
    /// `None` where only the end of the stream ends it.
    pub body: Option<Body>,
    pub length: Option<u64>,
    pub coding: Coding,
    pub closes: bool,
}

/// What `Content-Encoding` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coding {
    #[default]
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    /// Also several, one upon another.
    Other,
}

impl Coding {
    /// With the value of one more such field.
    pub fn then(self, value: &[u8]) -> Self {
        match &value.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" => self,
            _ if self != Self::Identity => Self::Other,
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            _ => Self::Other,
        }
    }
}

impl Head {
    /// Reads a head from the start of `bytes`, if it is whole, and also returns its length.
    #[inline]
    pub fn parse(bytes: &[u8], head_only: bool) -> Result<Option<(Self, usize)>, String> {
        Self::parse_with(bytes, head_only, &mut |_, _| {})
    }

    /// The same, and shows `look` the fields of a head that is whole.
    #[inline]
    pub(crate) fn parse_with(
        bytes: &[u8],
        head_only: bool,
        look: &mut impl FnMut(&Self, &Response<'_, '_>),
    ) -> Result<Option<(Self, usize)>, String> {
        let mut fields = [const { MaybeUninit::uninit() }; FIELDS_MAX];
        let mut head = Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .parse_response_with_uninit_headers(
                &mut head,
                &bytes[..bytes.len().min(HEAD_BYTES_MAX)],
                &mut fields,
            );
        match parsed {
            Ok(httparse::Status::Complete(used)) => {
                Ok(Some((Self::of(&head, head_only).inspect(|it| look(it, &head))?, used)))
            }
            Ok(httparse::Status::Partial) if bytes.len() < HEAD_BYTES_MAX => Ok(None),
            Ok(_) => Err("the response's head is over the limit of 64 KiB".into()),
            Err(httparse::Error::TooManyHeaders) => {
                Err("the response is over the limit of 1,000 header fields".into())
            }
            Err(error) => Self::parse_with(&as_version_1_1(bytes, error)?, head_only, look),
        }
    }

    #[inline]
    fn of(head: &Response<'_, '_>, head_only: bool) -> Result<Self, String> {
        let (mut length, mut chunked, mut closes, mut keeps) = (Ok(None), None, false, false);
        let mut coding = Coding::Identity;
        for httparse::Header { name, value } in &*head.headers {
            let items = || {
                value
                    .split(|&byte| byte == b',')
                    .map(<[u8]>::trim_ascii)
                    .filter(|it| !it.is_empty())
            };
            let has = |word: &[u8]| items().any(|item| item.eq_ignore_ascii_case(word));
            if name.eq_ignore_ascii_case("content-length") {
                length = length
                    .and_then(|known| items().try_fold(known, same_length)?.map(Some).ok_or(()));
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                chunked =
                    items().next_back().map(|it| it.eq_ignore_ascii_case(b"chunked")).or(chunked);
            } else if name.eq_ignore_ascii_case("content-encoding") {
                coding = coding.then(value);
            } else if name.eq_ignore_ascii_case("connection") {
                closes |= has(b"close");
                keeps |= has(b"keep-alive");
            }
        }
        let status = head.code.unwrap_or(0);
        let length = match chunked {
            _ if head_only || matches!(status, 100..200 | 204 | 304) => Some(0),
            Some(_) => None,
            None => length.map_err(|()| "the response's Content-Length is not one number")?,
        };
        let body = length.map(Body::of_length).or((chunked == Some(true)).then(Body::chunked));
        closes |= head.version == Some(0) && (!keeps || chunked.is_some());
        Ok(Self { status, body, length, coding, closes })
    }
}

/// A later minor version is to be read as 1.1. Anything else is the `error`.
#[cold]
fn as_version_1_1(bytes: &[u8], error: httparse::Error) -> Result<Vec<u8>, String> {
    let line = bytes.trim_ascii_start();
    if let Some([b'2'..=b'9', rest @ ..]) = line.strip_prefix(b"HTTP/1.") {
        return Ok([&bytes[..bytes.len() - line.len()], b"HTTP/1.1", rest].concat());
    }
    // The fields are not shown, since they may hold cookies.
    let line = line[..line.len().min(80)].split(|&byte| byte == b'\n').next().unwrap_or_default();
    Err(format!("the response is not HTTP/1.1 ({error}), and starts `{}`", line.escape_ascii()))
}

/// A length may be repeated, but not contradicted.
fn same_length(known: Option<u64>, digits: &[u8]) -> Result<Option<u64>, ()> {
    let length = str::from_utf8(digits)
        .ok()
        .filter(|it| !it.starts_with('+'))
        .and_then(|it| it.parse().ok());
    length.filter(|&it| known.is_none_or(|known| known == it)).map(Some).ok_or(())
}
