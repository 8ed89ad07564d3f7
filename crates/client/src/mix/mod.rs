//! The protocol for a user's own requests: which to send, with which key, and its check.

mod draw;
pub mod http;
mod needle;
mod raw;
mod seq;
mod store;
mod template;

use std::sync::Arc;

use onecore_model::cell::Cell;
use onecore_model::message;
use onecore_model::mix::{HttpRequest, Mix, Requests};
use onecore_model::private::Message;

pub use self::draw::Draw;
pub use self::http::{Response, fields};
pub use self::seq::next_block as next_seq_block;
pub use self::template::{Form, Key, Place, Template};
use crate::http2::{Call, Http2};
use crate::protocol::{Checked, Closed, MessageId, Protocol, excerpt, reword};
use crate::tls::Connector;
use crate::{Client, Options, Phase};

/// Connects, and also returns the length of a response's body if that is always the same. `host`
/// is for the `Host` field.
pub fn connect(
    options: &Options,
    mix: &Mix,
    host: &str,
) -> Result<(Client, Option<u64>), Vec<Message>> {
    let failed = |error| vec![Message::of(&error)];
    let tls =
        mix.tls.as_ref().map(|tls| Connector::new(tls, mix.http2)).transpose().map_err(failed)?;
    let requests = match &mix.requests {
        Requests::Http(requests) => requests,
        Requests::Raw(requests) => {
            let mut mixed = Mixed::new(requests.iter().map(raw::choice), mix.keys, options);
            mixed.opening =
                mix.opening.iter().map(|it| (it.send.0.clone(), raw::choice(it).reply)).collect();
            return Ok((Client::connect(options, &mixed, tls.as_ref())?, None));
        }
    };
    let connect = |options: &Options, some: &[(&HttpRequest, Arc<Response>)]| {
        let pairs = some.iter().cloned();
        if !mix.http2 {
            let choices = pairs.map(|(request, response)| http::choice(request, response, host));
            return Client::connect(options, &Mixed::new(choices, mix.keys, options), tls.as_ref());
        }
        let calls =
            pairs.map(|(request, response)| Call::new(request, response, host, tls.is_some()));
        let calls = calls.collect::<Result<_, _>>().map_err(failed)?;
        let draw = Draw::new(some.iter().map(|(request, _)| request.weight), mix.keys, options);
        Client::connect(options, &Http2::new(calls, draw), tls.as_ref())
    };
    let all = Vec::from_iter(requests.iter().map(|it| (it, Arc::new(Response::to(it)))));
    for (back, one) in (1..).zip(all.chunks(1)).filter(|(_, one)| one[0].1.needs_first_body()) {
        let cell = Cell::new(options.cell.placement, 1, 0);
        let once =
            Options { cell, first_seq: options.first_seq + seq::BLOCK - back, ..options.clone() };
        let problems = connect(&once, one)?.run(Phase::default()).problems;
        if !problems.is_empty() {
            return Err(problems);
        }
    }
    Ok((connect(options, &all)?, all[0].1.body_bytes().filter(|_| all.len() == 1)))
}

/// What the reply to one request must be like.
trait Reply: Send + Sync + 'static {
    type Reader: Default;

    const SURPLUS_HINT: &str = "";

    fn check(&self, reader: &mut Self::Reader, key: Key, bytes: &[u8]) -> anyhow::Result<Checked>;

    fn closed(&self, reader: &mut Self::Reader) -> anyhow::Result<Closed>;

    /// The start of a reply that has not ended.
    fn start(reader: &Self::Reader) -> &[u8];

    /// The part of a request that a problem may show.
    fn shown(request: &[u8]) -> &[u8];
}

struct Choice<R> {
    weight: u64,
    is_idempotent: bool,
    request: Template,
    reply: Arc<R>,
}

impl<R> Clone for Choice<R> {
    fn clone(&self) -> Self {
        Self { request: self.request.clone(), reply: self.reply.clone(), ..*self }
    }
}

struct Mixed<R> {
    choices: Vec<Choice<R>>,
    draw: Draw,
    opening: Vec<(Vec<u8>, Arc<R>)>,
}

impl<R> Clone for Mixed<R> {
    fn clone(&self) -> Self {
        Self {
            choices: self.choices.clone(),
            draw: self.draw.clone(),
            opening: self.opening.clone(),
        }
    }
}

impl<R: Reply> Mixed<R> {
    fn new(choices: impl IntoIterator<Item = Choice<R>>, keys: u64, options: &Options) -> Self {
        let choices = Vec::from_iter(choices);
        let draw = Draw::new(choices.iter().map(|choice| choice.weight), keys, options);
        Self { choices, draw, opening: Vec::new() }
    }

    #[cold]
    fn blame(&self, id: MessageId, problem: anyhow::Error) -> anyhow::Error {
        reword(problem, |it| message![self.request(id), ": ", it])
    }

    fn request(&self, id: MessageId) -> Message {
        let (at, key) = self.draw.of(id);
        excerpt(R::shown(self.choices[at].request.clone().filled(key)))
    }
}

impl<R: Reply> Protocol for Mixed<R> {
    type Reader = R::Reader;

    const RECONNECTS: bool = true;
    const BATCHES: bool = true;
    const SURPLUS_HINT: &str = R::SURPLUS_HINT;

    fn opening(&self, step: usize) -> Option<&[u8]> {
        Some(&self.opening.get(step)?.0)
    }

    fn check_opening(
        &self,
        reader: &mut R::Reader,
        step: usize,
        bytes: &[u8],
    ) -> anyhow::Result<Checked> {
        self.opening[step]
            .1
            .check(reader, Key::default(), bytes)
            .map_err(|problem| reword(problem, |it| message!["the reply to --on-connect: ", it]))
    }

    #[inline]
    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T {
        let (at, key) = self.draw.of(id);
        lend(self.choices[at].request.filled(key))
    }

    #[inline]
    fn check(
        &self,
        reader: &mut R::Reader,
        id: MessageId,
        bytes: &[u8],
    ) -> anyhow::Result<Checked> {
        let (at, key) = self.draw.of(id);
        let checked = self.choices[at].reply.check(reader, key, bytes);
        checked.map_err(|problem| self.blame(id, problem))
    }

    fn closed(&self, reader: &mut R::Reader, id: MessageId) -> anyhow::Result<Closed> {
        let closed = self.choices[self.draw.of(id).0].reply.closed(reader);
        closed.map_err(|problem| self.blame(id, problem))
    }

    fn is_idempotent(&self, id: MessageId) -> bool {
        self.choices[self.draw.of(id).0].is_idempotent
    }

    fn unfinished(&self, reader: &R::Reader, id: MessageId) -> Option<Message> {
        Some(crate::response::unfinished(self.request(id), R::start(reader)))
    }
}

#[cfg(test)]
mod tests {
    use onecore_model::mix::{Bytes, RawRequest, Reply};

    use super::*;

    fn mixed(requests: &[(u64, &str, Reply)]) -> Mixed<raw::Raw> {
        let request = |(weight, send, reply): &(u64, &str, Reply)| {
            raw::choice(&RawRequest { weight: *weight, send: bytes(send), reply: reply.clone() })
        };
        let options = Options {
            seed: 7,
            ..Options::new(([127, 0, 0, 1], 0).into(), Cell::new(Default::default(), 2000, 0))
        };
        Mixed::new(requests.iter().map(request), 50, &options)
    }

    fn bytes(text: &str) -> Bytes {
        Bytes(text.into())
    }

    fn sent(mixed: &mut Mixed<raw::Raw>, connection: u32, sequence: u64) -> String {
        mixed.with_request(MessageId { connection, sequence }, |it| {
            str::from_utf8(it).unwrap().into()
        })
    }

    #[test]
    fn requests_come_by_weight_and_every_key_turns_up() {
        let mut mixed =
            mixed(&[(9, "GET {n}", Reply::Length(1)), (1, "SET {n} {n}", Reply::Length(1))]);
        let all: Vec<_> =
            (0..20_000).map(|at| sent(&mut mixed, at % 20, u64::from(at / 20))).collect();
        assert!((1800..2200).contains(&all.iter().filter(|it| it.starts_with("SET")).count()));
        let distinct = std::collections::BTreeSet::from_iter(all.iter().map(String::as_str));
        assert_eq!((distinct.len(), distinct.last()), (100, Some(&"SET 000049 000049")));
    }

    #[test]
    fn raw_replies_are_framed_under_any_split_and_a_wrong_byte_is_shown() {
        let mut mixed = mixed(&[
            (1, "a{n}", Reply::Exactly(bytes("is {n}."))),
            (1, "b{n}", Reply::Until(bytes("ENEND"))),
            (1, "c{n}", Reply::Length(3)),
        ]);
        let mut rng = fastrand::Rng::with_seed(1);
        for connection in 0..2000 {
            let replies =
                (0..6).map(|sequence| match sent(&mut mixed, connection, sequence).split_at(1) {
                    ("a", key) => format!("is {key}."),
                    ("b", _) => "EN".repeat(rng.usize(..4)) + "ENEND",
                    _ => "END".into(),
                });
            let replies: Vec<_> = replies.collect();
            let (stream, most) = (replies.concat(), rng.usize(1..20));
            let (mut reader, mut at, mut ends) = (Default::default(), 0, Vec::new());
            while at < stream.len() {
                let piece = &stream.as_bytes()[at..stream.len().min(at + rng.usize(1..=most))];
                let id = MessageId { connection, sequence: ends.len() as u64 };
                let checked = mixed.check(&mut reader, id, piece).unwrap();
                at += checked.used;
                ends.extend(checked.whole.then_some(at));
            }
            assert_eq!(ends, Vec::from_iter((1..=6).map(|count| replies[..count].concat().len())));
        }
        let connection = (0..).find(|&it| sent(&mut mixed, it, 0) == "a000007").unwrap();
        let problem = mixed.check(
            &mut Default::default(),
            MessageId { connection, sequence: 0 },
            b"is 000008.",
        );
        assert!(
            Message::of(&problem.unwrap_err())
                .reveal(&Default::default())
                .starts_with("`a000007`: the reply starts `is 000008.`, not `is 000007.`")
        );
    }
}
