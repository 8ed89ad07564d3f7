//! A user's requests over HTTP/2, each on a stream of its own. There is no I/O here.

pub mod grpc;
mod nghttp2;
mod reply;
mod streams;

use std::sync::Arc;

use onecore_model::message;
use onecore_model::mix::HttpRequest;
use onecore_model::private::Message;

use crate::mix::{Draw, Key, Response, Template, http};
use crate::protocol::{Checked, MessageId, Protocol, Streams, excerpt};

/// They describe an HTTP/1.1 connection, and RFC 9113 forbids them. curl leaves them out too.
const HOP_FIELDS: [&str; 5] =
    ["connection", "keep-alive", "proxy-connection", "upgrade", "http2-settings"];

/// One request of the mix.
#[derive(Clone)]
pub struct Call {
    /// `:method` and `:path` come first.
    fields: Vec<(Vec<u8>, Template)>,
    body: Option<Template>,
    response: Arc<Response>,
    is_idempotent: bool,
    is_grpc: bool,
}

impl Call {
    pub fn new(
        request: &HttpRequest,
        response: Arc<Response>,
        host: &str,
        is_tls: bool,
    ) -> anyhow::Result<Self> {
        let body = match &request.schema {
            Some(schema) => {
                Some(grpc::framed(schema, &request.body.clone().unwrap_or_default().0)?)
            }
            None => http::body(request),
        };
        let scheme = if is_tls { "https" } else { "http" };
        let first =
            [(":method", &*request.method), (":path", &request.target), (":scheme", scheme)];
        let mut fields = Vec::from_iter(first.map(|(name, value)| (name.to_owned(), value.into())));
        for (name, value) in http::fields_of(request, host, body.as_ref()) {
            match name.to_ascii_lowercase() {
                name if name == "host" => fields.insert(first.len(), (":authority".into(), value)),
                name if HOP_FIELDS.contains(&&*name) => {}
                name if name == "te" && !value.eq_ignore_ascii_case(b"trailers") => {}
                name => fields.push((name, value)),
            }
        }
        let field = |(name, value): (String, Vec<u8>)| (name.into(), Template::with_keys(&value));
        Ok(Self {
            fields: fields.into_iter().map(field).collect(),
            body,
            response,
            is_idempotent: onecore_http_proto::is_idempotent(&request.method),
            is_grpc: request.schema.is_some(),
        })
    }

    /// The method and the target. Header values may be secret.
    #[cold]
    fn shown(&self, key: Key) -> Message {
        let [method, target] = [0, 1].map(|at| self.fields[at].1.clone().filled(key).to_vec());
        message![excerpt(&[method, target].join(&b' '))]
    }
}

#[derive(Clone)]
pub struct Http2(Arc<Calls>);

struct Calls {
    all: Vec<Call>,
    draw: Draw,
}

impl Http2 {
    pub fn new(all: Vec<Call>, draw: Draw) -> Self {
        Self(Arc::new(Calls { all, draw }))
    }
}

impl Protocol for Http2 {
    type Reader = ();

    const RECONNECTS: bool = true;
    const BATCHES: bool = true;

    fn streams(&self, connection: u32) -> Option<Box<dyn Streams>> {
        Some(Box::new(streams::Connection::new(self.0.clone(), connection)))
    }

    fn with_request<T>(&mut self, _: MessageId, _: impl FnOnce(&[u8]) -> T) -> T {
        unreachable!("its streams send the requests")
    }

    fn check(&self, (): &mut (), _: MessageId, _: &[u8]) -> anyhow::Result<Checked> {
        unreachable!("its streams check the replies")
    }
}
