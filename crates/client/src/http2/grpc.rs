//! Unary gRPC on the wire: a message from JSON, its frame, and the check of a reply.

use anyhow::{Context, anyhow, bail, ensure};
use onecore_model::message;
use onecore_model::mix::{ERROR_REPLY, KEY, SEQ, Schema};
use prost_reflect::prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::mix::{Form, Key, Place, Template};
use crate::protocol::{NotReady, excerpt};

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;

/// Keys that fill their places in every form, and that a message is unlikely to hold by chance.
const MARKED: Key = Key { n: 735_193, seq: 8_642_097_531_864_209 };
const OTHER: Key = Key { n: 123_456, seq: 1_234_567_890_123_456 };

const FORMS: [Form; 7] = [
    Form::Digits,
    Form::Varint,
    Form::Zigzag,
    Form::Fixed64,
    Form::Fixed32,
    Form::Double,
    Form::Float,
];

const UNAVAILABLE: u32 = 14;
const STATUSES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The body of a call. The message is encoded once, with a key that can be found in it again, so
/// that a call costs the client no more than any other request.
pub fn framed(schema: &Schema, json: &[u8]) -> anyhow::Result<Template> {
    let pool = DescriptorPool::decode(&schema.descriptors.0[..])?;
    let kind = pool.get_message_by_name(&schema.message).context("the schema lacks its message")?;
    let json = str::from_utf8(json).context("with --grpc the body is JSON; save it as UTF-8")?;
    let bytes = parse(&kind, json, MARKED)?.encode_to_vec();
    let mut message = Template::new(bytes.clone(), places(&bytes, json));
    let filled = DynamicMessage::decode(kind.clone(), message.filled(OTHER)).ok();
    ensure!(
        message.constant().is_some() && !json.contains(KEY) && !json.contains(SEQ)
            || filled == Some(parse(&kind, json, OTHER)?),
        "in a gRPC message, {KEY} and {SEQ} can be a whole number or part of a string; move it there"
    );
    let prefix = [&[0][..], &(message.len() as u32).to_be_bytes()].concat();
    Ok(Template::literal(&prefix).then(message))
}

fn parse(kind: &MessageDescriptor, json: &str, key: Key) -> anyhow::Result<DynamicMessage> {
    let json = json.replace(KEY, &key.n.to_string()).replace(SEQ, &key.seq.to_string());
    let mut text = serde_json::Deserializer::from_str(&json);
    let message = DynamicMessage::deserialize(kind.clone(), &mut text);
    message.and_then(|message| text.end().map(|()| message)).map_err(|error| {
        let fields = Vec::from_iter(kind.fields().map(|field| field.name().to_owned())).join(", ");
        let name = kind.full_name();
        anyhow!("the body does not fit {name}: {error}; write a JSON object with any of: {fields}")
    })
}

/// Where [`MARKED`] stands in a message, for the placeholders that its JSON has.
fn places(bytes: &[u8], json: &str) -> Vec<Place> {
    let mut places = Vec::<Place>::new();
    for (is_seq, _) in [(true, SEQ), (false, KEY)].into_iter().filter(|it| json.contains(it.1)) {
        for form in FORMS {
            let place = Place { at: 0, is_seq, form };
            let mut mark = vec![0; place.width()];
            place.write(MARKED, &mut mark);
            places.extend(memchr::memmem::find_iter(bytes, &mark).map(|at| Place { at, ..place }));
        }
    }
    // The start of a wide number reads as a narrow one too.
    places.sort_by_key(|place| place.at);
    places.dedup_by_key(|place| place.at);
    places
}

/// What has come of a call's reply.
#[derive(Default)]
pub struct Reply {
    pub status: Option<u32>,
    pub message: Vec<u8>,
    prefix: [u8; PREFIX_BYTES],
    seen: usize,
}

impl Reply {
    /// The part of the stream's next bytes that is the message itself.
    #[inline]
    pub fn unframe<'a>(&mut self, data: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        let lacking = &mut self.prefix[self.seen.min(PREFIX_BYTES)..];
        let (prefix, message) = data.split_at(lacking.len().min(data.len()));
        lacking[..prefix.len()].copy_from_slice(prefix);
        self.seen += data.len();
        ensure!(
            self.prefix[0] <= 1,
            "the reply is no gRPC message; check that this is the gRPC port"
        );
        ensure!(self.seen <= self.frame_bytes(), "the reply to a unary call has several messages");
        Ok(message)
    }

    #[inline]
    fn frame_bytes(&self) -> usize {
        let [_, length @ ..] = self.prefix;
        PREFIX_BYTES + u32::from_be_bytes(length) as usize
    }

    #[inline]
    pub fn end(&self) -> anyhow::Result<()> {
        match self.status {
            Some(0) if self.seen == self.frame_bytes() => Ok(()),
            Some(0) => bail!("the reply has grpc-status 0, but no whole message"),
            Some(status) => Err(self.error(status)),
            None => bail!("the reply has no grpc-status; check that this is the gRPC port"),
        }
    }

    #[cold]
    fn error(&self, status: u32) -> anyhow::Error {
        let name = STATUSES.get(status as usize).unwrap_or(&"not a known one");
        let text = Vec::from_iter(percent_encoding::percent_decode(&self.message));
        let said = if text.is_empty() { message![] } else { message![", ", excerpt(&text)] };
        let problem = message![format!("{ERROR_REPLY}, grpc-status {status} ({name})"), said];
        if status == UNAVAILABLE { NotReady(problem).into() } else { problem.into() }
    }
}
