//! The protocol for a user's own requests: which to send, with which key, and its check.

mod http;
mod needle;
mod raw;
mod seq;
mod store;
mod template;

use std::sync::Arc;

use onecore_model::cell::Cell;
use onecore_model::message;
use onecore_model::mix::{Mix, Requests};
use onecore_model::private::Message;

pub use self::http::fields;
pub use self::seq::next_block as next_seq_block;
use self::template::{Key, Template};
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
    let tls =
        mix.tls.as_ref().map(Connector::new).transpose().map_err(|it| vec![Message::of(&it)])?;
    let tls = tls.as_ref();
    match &mix.requests {
        Requests::Raw(requests) => {
            let mut mixed = Mixed::new(requests.iter().map(raw::choice), mix.keys, options);
            mixed.opening =
                mix.opening.iter().map(|it| (it.send.0.clone(), raw::choice(it).reply)).collect();
            Ok((Client::connect(options, &mixed, tls)?, None))
        }
        Requests::Http(requests) => {
            let choices: Vec<_> = requests.iter().map(|it| http::choice(it, host)).collect();
            for (back, choice) in (1..).zip(&choices).filter(|it| it.1.reply.needs_first_body()) {
                let (cell, first_seq) = (
                    Cell::new(options.cell.placement, 1, 0),
                    options.first_seq + seq::BLOCK - back,
                );
                let once = Options { cell, first_seq, ..options.clone() };
                let first = Mixed::new([choice.clone()], mix.keys, &once);
                let problems = Client::connect(&once, &first, tls)?.run(Phase::default()).problems;
                if !problems.is_empty() {
                    return Err(problems);
                }
            }
            let size = choices[0].reply.body_bytes().filter(|_| choices.len() == 1);
            let mixed = Mixed::new(choices, mix.keys, options);
            Ok((Client::connect(options, &mixed, tls)?, size))
        }
    }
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
    /// The sum of the weights up to and with each choice.
    bounds: Vec<u64>,
    opening: Vec<(Vec<u8>, Arc<R>)>,
    keys: u64,
    seed: u64,
    first_seq: u64,
    connections: u64,
}

impl<R> Clone for Mixed<R> {
    fn clone(&self) -> Self {
        Self {
            choices: self.choices.clone(),
            bounds: self.bounds.clone(),
            opening: self.opening.clone(),
            ..*self
        }
    }
}

impl<R: Reply> Mixed<R> {
    fn new(choices: impl IntoIterator<Item = Choice<R>>, keys: u64, options: &Options) -> Self {
        let choices = Vec::from_iter(choices);
        let bounds = (1..=choices.len()).map(|end| choices[..end].iter().map(|it| it.weight).sum());
        let &Options { seed, first_seq, cell, .. } = options;
        Self {
            bounds: bounds.collect(),
            choices,
            opening: Vec::new(),
            keys,
            seed,
            first_seq,
            connections: cell.open_connections(),
        }
    }

    /// A function of the message alone, so that nothing is kept for those in flight.
    #[inline]
    fn draw(&self, id: MessageId) -> (usize, Key) {
        let identity = u64::from(id.connection) << 40 ^ id.sequence;
        let mut rng =
            fastrand::Rng::with_seed(identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.seed);
        let point = rng.u64(..self.bounds[self.bounds.len() - 1]);
        let seq = self.first_seq + id.sequence * self.connections + u64::from(id.connection);
        (self.bounds.partition_point(|&bound| bound <= point), Key { n: rng.u64(..self.keys), seq })
    }

    #[cold]
    fn blame(&self, id: MessageId, problem: anyhow::Error) -> anyhow::Error {
        reword(problem, |it| message![self.request(id), ": ", it])
    }

    fn request(&self, id: MessageId) -> Message {
        let (at, key) = self.draw(id);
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
        let (at, key) = self.draw(id);
        lend(self.choices[at].request.filled(key))
    }

    #[inline]
    fn check(
        &self,
        reader: &mut R::Reader,
        id: MessageId,
        bytes: &[u8],
    ) -> anyhow::Result<Checked> {
        let (at, key) = self.draw(id);
        let checked = self.choices[at].reply.check(reader, key, bytes);
        checked.map_err(|problem| self.blame(id, problem))
    }

    fn closed(&self, reader: &mut R::Reader, id: MessageId) -> anyhow::Result<Closed> {
        let closed = self.choices[self.draw(id).0].reply.closed(reader);
        closed.map_err(|problem| self.blame(id, problem))
    }

    fn is_idempotent(&self, id: MessageId) -> bool {
        self.choices[self.draw(id).0].is_idempotent
    }

    fn unfinished(&self, reader: &R::Reader, id: MessageId) -> Option<Message> {
        Some(match R::start(reader) {
            [] => self.request(id),
            start => message![
                self.request(id),
                ", whose reply starts ",
                excerpt(start),
                " and has not ended"
            ],
        })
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
