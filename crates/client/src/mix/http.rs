//! HTTP requests of any method, and the check of each response's status and body.

use std::sync::OnceLock;

use anyhow::{anyhow, bail};
use onecore_model::message;
use onecore_model::mix::{ExpectBody, Header, HttpRequest, Statuses};

use super::needle::Needle;
use super::template::{Key, Template};
use super::{Choice, Reply};
use crate::protocol::{Checked, Closed, excerpt};
use crate::response::{Expected, Head, Length, Progress, Reader, compare};

pub struct Response {
    head_only: bool,
    statuses: Statuses,
    contains: Option<Needle>,
    /// The whole body. If it starts empty, the first response fills it.
    body: Option<OnceLock<Vec<u8>>>,
}

/// The lines of `defaults` that `headers` do not replace, and then those of `headers`.
pub fn fields(defaults: &[(&str, &str)], headers: &[Header]) -> String {
    let is_left = |name: &str| !headers.iter().any(|it| it.name.eq_ignore_ascii_case(name));
    let given = headers.iter().filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?)));
    let all = defaults.iter().copied().filter(|it| is_left(it.0)).chain(given);
    all.map(|(name, value)| format!("{name}: {value}\r\n")).collect()
}

pub(super) fn choice(request: &HttpRequest, host: &str) -> Choice<Response> {
    let HttpRequest { weight, method, target, headers, body, expect_status, expect_body } = request;
    // Binary data, which is whatever has a NUL, may hold the key's three bytes by chance.
    let template = |bytes: &[u8]| {
        if bytes.contains(&0) { Template::literal(bytes) } else { Template::with_keys(bytes) }
    };
    let body = body.as_ref().map(|it| template(&it.0));
    let length = body.as_ref().map_or(0, Template::len).to_string();
    let mut defaults = vec![("Host", host)];
    defaults
        .extend(body.is_some().then_some(("Content-Type", "application/x-www-form-urlencoded")));
    if body.is_some() || ["POST", "PUT", "PATCH"].contains(&method.as_str()) {
        defaults.push(("Content-Length", &length));
    }
    let head = format!("{method} {target} HTTP/1.1\r\n{}\r\n", fields(&defaults, headers));
    let request = Template::with_keys(head.as_bytes()).then(body.unwrap_or_default());

    let (contains, body) = match expect_body {
        ExpectBody::Any => (None, None),
        ExpectBody::Contains(text) => (Some(Needle::new(&text.0)), None),
        ExpectBody::Same => (None, Some(OnceLock::new())),
        ExpectBody::Exactly(bytes) => (None, Some(bytes.0.clone().into())),
    };
    let reply =
        Response { head_only: method == "HEAD", statuses: expect_status.clone(), contains, body };
    let is_idempotent = onecore_http_proto::is_idempotent(method);
    Choice { weight: *weight, is_idempotent, request, reply: reply.into() }
}

impl Response {
    pub fn needs_first_body(&self) -> bool {
        self.body.is_some() && self.known().is_none()
    }

    pub fn body_bytes(&self) -> Option<u64> {
        self.known().map(|body| body.len() as u64)
    }

    #[inline]
    fn known(&self) -> Option<&[u8]> {
        Some(self.body.as_ref()?.get()?)
    }
}

#[cold]
fn differs(problem: anyhow::Error) -> anyhow::Error {
    anyhow!("{problem}; if the body may differ, use --expect-body any or contains:TEXT")
}

impl Expected for Response {
    fn head_only(&self) -> bool {
        self.head_only
    }

    #[inline]
    fn head(&self, head: &Head) -> anyhow::Result<()> {
        let (status, wanted) = (head.status, &self.statuses);
        if !wanted.contains(status) {
            bail!("status {status}, not {wanted}; if that is right, use --expect-status {status}");
        }
        self.known().map_or(Ok(()), |body| Length(body.len()).head(head).map_err(differs))
    }

    #[inline]
    fn data(&self, progress: &mut Progress, data: &[u8]) -> anyhow::Result<()> {
        if let Some(body) = self.known() {
            let fits = Length(body.len()).data(progress, data);
            return fits.and_then(|()| compare(body, progress.seen, data)).map_err(differs);
        } else if self.body.is_some() {
            progress.kept.extend_from_slice(data);
        } else if let Some(needle) = self.contains.as_ref().filter(|_| !progress.found) {
            progress.found = needle.find(&mut progress.kept, data).is_some();
        }
        Ok(())
    }

    #[inline]
    fn end(&self, progress: &mut Progress) -> anyhow::Result<()> {
        if let Some(body) = &self.body {
            let body = body.get_or_init(|| std::mem::take(&mut progress.kept));
            return Length(body.len()).end(progress).map_err(differs);
        }
        match self.contains.as_ref().filter(|_| !progress.found) {
            Some(needle) => Err(message![
                "the body lacks ",
                excerpt(needle.text()),
                ", which --expect-body asks for"
            ]
            .into()),
            None => Ok(()),
        }
    }
}

impl Reply for Response {
    type Reader = Reader;

    #[inline]
    fn check(&self, reader: &mut Reader, _: Key, bytes: &[u8]) -> anyhow::Result<Checked> {
        reader.check(self, bytes)
    }

    fn closed(&self, reader: &mut Reader) -> anyhow::Result<Closed> {
        reader.closed(self)
    }

    fn start(reader: &Reader) -> &[u8] {
        reader.start()
    }

    /// The method and the target. Header values may be secret.
    fn shown(request: &[u8]) -> &[u8] {
        &request[..memchr::memmem::find(request, b" HTTP/1.1\r\n").unwrap_or(0)]
    }
}
