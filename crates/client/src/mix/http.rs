//! HTTP requests of any method, and the check of each response's status and body.

use std::sync::{Arc, OnceLock};

use anyhow::{anyhow, bail};
use onecore_model::message;
use onecore_model::mix::{Bytes, ExpectBody, Header, HttpRequest, Statuses};

use super::needle::Needle;
use super::template::{Key, Template};
use super::{Choice, Reply};
use crate::coding;
use crate::protocol::{Checked, Closed, excerpt};
use crate::response::{BodyCheck, Coding, Expected, Head, Length, Progress, Reader, compare};

pub struct Response {
    head_only: bool,
    statuses: Statuses,
    contains: Option<Needle>,
    /// The whole body. If it starts empty, the first response fills it.
    body: Option<OnceLock<Vec<u8>>>,
    /// A compressed body that was right, and so need not be unpacked again.
    packed: OnceLock<Vec<u8>>,
}

type Fields = Vec<(String, Vec<u8>)>;

/// Those of `defaults` that `headers` do not replace, and then `headers`.
fn merged(defaults: &[(&str, &str)], headers: &[Header]) -> Fields {
    let is_left = |name: &str| !headers.iter().any(|it| it.name.eq_ignore_ascii_case(name));
    let given = headers.iter().filter_map(|it| Some((it.name.clone(), it.value.clone()?.0)));
    let left = defaults.iter().filter(|it| is_left(it.0));
    left.map(|&(name, value)| (name.into(), value.into())).chain(given).collect()
}

fn lines(fields: Fields) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat())
        .collect()
}

/// The same as the lines of a head.
pub fn fields(defaults: &[(&str, &str)], headers: &[Header]) -> Vec<u8> {
    lines(merged(defaults, headers))
}

pub fn body(request: &HttpRequest) -> Option<Template> {
    // Binary data, which is whatever has a NUL, may hold the key's three bytes by chance.
    let Bytes(bytes) = request.body.as_ref()?;
    Some(if bytes.contains(&0) { Template::literal(bytes) } else { Template::with_json(bytes) })
}

/// The request's fields, with those that curl would add.
pub fn fields_of(request: &HttpRequest, host: &str, body: Option<&Template>) -> Fields {
    let (length, mut defaults) = (body.map_or(0, Template::len).to_string(), vec![("Host", host)]);
    if request.schema.is_some() {
        defaults.extend([("Content-Type", "application/grpc"), ("TE", "trailers")]);
    } else if body.is_some() || ["POST", "PUT", "PATCH"].contains(&request.method.as_str()) {
        defaults.extend(body.map(|_| ("Content-Type", "application/x-www-form-urlencoded")));
        defaults.push(("Content-Length", &length));
    }
    merged(&defaults, &request.headers)
}

pub(super) fn choice(request: &HttpRequest, reply: Arc<Response>, host: &str) -> Choice<Response> {
    let (HttpRequest { weight, method, target, .. }, body) = (request, body(request));
    let first = format!("{method} {target} HTTP/1.1\r\n");
    let head =
        [first.as_bytes(), &lines(fields_of(request, host, body.as_ref())), b"\r\n"].concat();
    let request = Template::with_keys(&head).then(body.unwrap_or_default());
    Choice {
        weight: *weight,
        is_idempotent: onecore_http_proto::is_idempotent(method),
        request,
        reply,
    }
}

impl Response {
    pub fn to(request: &HttpRequest) -> Self {
        let (contains, body) = match &request.expect_body {
            ExpectBody::Any => (None, None),
            ExpectBody::Contains(text) => (Some(Needle::new(&text.0)), None),
            ExpectBody::Same => (None, Some(OnceLock::new())),
            ExpectBody::Exactly(bytes) => (None, Some(bytes.0.clone().into())),
        };
        let (head_only, statuses) = (request.method == "HEAD", request.expect_status.clone());
        Self { head_only, statuses, contains, body, packed: OnceLock::new() }
    }

    #[inline]
    fn unpacks(&self, coding: Coding) -> bool {
        coding != Coding::Identity && (self.body.is_some() || self.contains.is_some())
    }

    /// The file of `--expect-body` may hold the body as it is sent, too.
    fn check_packed(&self, coding: Coding, packed: &[u8]) -> anyhow::Result<()> {
        if [self.packed.get().map(Vec::as_slice), self.known()].contains(&Some(packed)) {
            return Ok(());
        }
        let body = if packed.is_empty() { Vec::new() } else { coding::decode(coding, packed)? };
        let mut check = BodyCheck::default();
        check.data(self, &body).and_then(|()| check.end(self))?;
        self.packed.get_or_init(|| packed.into());
        Ok(())
    }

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
            let is_redirect = matches!(status, 301..=303 | 307 | 308);
            let advice = if is_redirect {
                "redirects are not followed, so give the final URL; or "
            } else {
                ""
            };
            bail!(
                "status {status}, not {wanted}; {advice}if that is right, use --expect-status {status}"
            );
        }
        self.known()
            .filter(|_| !self.unpacks(head.coding))
            .map_or(Ok(()), |body| Length(body.len()).head(head).map_err(differs))
    }

    #[inline]
    fn data(&self, progress: &mut Progress, data: &[u8]) -> anyhow::Result<()> {
        if self.unpacks(progress.coding) {
            progress.kept.extend_from_slice(data);
        } else if let Some(body) = self.known() {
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
        if self.unpacks(progress.coding) {
            return self.check_packed(progress.coding, &progress.kept);
        } else if let Some(body) = &self.body {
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
