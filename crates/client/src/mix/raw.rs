//! Requests and replies in any protocol, as plain bytes.

use anyhow::bail;
use onecore_model::mix::{self, RawRequest};
use onecore_model::{commands, message};

use super::needle::Needle;
use super::store::{self, Store};
use super::template::{Key, Template};
use super::{Choice, Reply};
use crate::protocol::{Checked, Closed, SHOWN_BYTES, excerpt};
use crate::response::BODY_BYTES_MAX;

pub enum Raw {
    Exactly(Template),
    Until(Box<Needle>),
    Length(usize),
    Store(Store),
}

pub(super) fn choice(request: &RawRequest) -> Choice<Raw> {
    let reply = match &request.reply {
        mix::Reply::Exactly(bytes) => Raw::Exactly(Template::with_json(&bytes.0)),
        mix::Reply::Until(bytes) => Raw::Until(Needle::new(&bytes.0).into()),
        mix::Reply::Length(length) => Raw::Length(*length as usize),
        &mix::Reply::Redis { lookup } => Raw::Store(Store::Redis {
            lookup,
            has_several: commands::looks_up_several(&request.send.0),
        }),
        &mix::Reply::Memcached { keys } => Raw::Store(Store::Memcached { keys }),
    };
    Choice {
        weight: request.weight,
        is_idempotent: false,
        request: Template::with_json(&request.send.0),
        reply: reply.into(),
    }
}

#[derive(Default)]
pub struct Reader {
    seen: usize,
    tail: Vec<u8>,
    store: store::Reader,
    /// To show with a problem.
    start: Vec<u8>,
}

impl Reply for Raw {
    type Reader = Reader;

    const SURPLUS_HINT: &str = "; if a reply has several lines, give its last to --reply-until, or use --redis or --memcached; if the server speaks first, give the end of that to --greeting-until";

    #[inline]
    fn check(&self, reader: &mut Reader, key: Key, bytes: &[u8]) -> anyhow::Result<Checked> {
        let within = |length: usize| Some(length - reader.seen).filter(|&left| left <= bytes.len());
        let mut counted = Checked::default();
        let end = match self {
            Self::Store(store) => {
                counted = store.check(&mut reader.store, bytes)?;
                counted.whole.then_some(counted.used)
            }
            Self::Exactly(template) => within(template.len()),
            Self::Length(length) => within(*length),
            Self::Until(needle) => needle.find(&mut reader.tail, bytes),
        };
        let used = end.unwrap_or(bytes.len());
        let shown = &bytes[..bytes.len().min(SHOWN_BYTES + 1 - reader.start.len())];
        if let Self::Exactly(template) = self
            && !template.has(key, reader.seen, &bytes[..used])
        {
            let start = [&reader.start, shown].concat();
            if store::is_error(&start) {
                return Err(store::error_reply(&start));
            }
            let (got, wanted) = (excerpt(&start), excerpt(template.clone().filled(key)));
            let remedy = "; correct --reply, load data with --prepare, or use --reply-until";
            bail!(message!["the reply starts ", got, ", not ", wanted, remedy]);
        }
        if end.is_some() {
            if matches!(self, Self::Until(_) | Self::Length(_)) {
                reader.start.extend_from_slice(shown);
                if store::is_error(&reader.start) {
                    return Err(store::error_reply(&reader.start));
                }
            }
            reader.seen = 0;
            reader.start.clear();
        } else {
            reader.seen += used;
            reader.start.extend_from_slice(shown);
        }
        if reader.seen > BODY_BYTES_MAX {
            bail!("the reply is over the limit of 256 MiB; correct --reply-until");
        }
        Ok(Checked { used, whole: end.is_some(), ..counted })
    }

    fn closed(&self, reader: &mut Reader) -> anyhow::Result<Closed> {
        match reader.seen {
            0 => Ok(Closed::BeforeReply),
            _ => bail!(message![
                "the server closed within a reply that starts ",
                excerpt(&reader.start)
            ]),
        }
    }

    fn start(reader: &Reader) -> &[u8] {
        &reader.start
    }

    fn shown(request: &[u8]) -> &[u8] {
        request
    }
}
