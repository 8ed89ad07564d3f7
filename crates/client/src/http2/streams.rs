//! One connection's requests, from their issue to their replies, over however many sockets.
//!
//! Invariant: each request is in `waiting` or in `open` until it has been answered. RFC 9113 says
//! which may go out again: those that the server refused, or left out of its GOAWAY.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use onecore_model::message;
use onecore_model::private::Message;
use slab::Slab;

use super::nghttp2::{self, Events, Field, NO_ERROR, REFUSED_STREAM, Session};
use super::reply::Reply;
use super::{Call, Calls};
use crate::mix::Key;
use crate::protocol::{Answer, MessageId, NotReady, Received, Streams, excerpt, reword};
use crate::sample::{self, Sample};

/// How often one request may be declined.
const REFUSALS_MAX: u32 = 100;

#[derive(Clone, Copy)]
struct Request {
    /// Its place in the mix.
    call: usize,
    key: Key,
    started_ns: u64,
    refusals: u32,
    /// Its reply is kept, as a sample.
    is_first: bool,
}

struct Stream {
    request: Request,
    sent_bytes: usize,
    reply: Reply,
}

pub struct Connection {
    number: u32,
    /// It is made when the socket is first used.
    session: Option<Session<Requests>>,
    requests: Requests,
    /// The values of a request's fields that have a key in them.
    filled: Vec<u8>,
}

struct Requests {
    calls: Arc<Calls>,
    waiting: VecDeque<Request>,
    open: Slab<Stream>,
    spare: Vec<Reply>,
    answers: Vec<Answer>,
    retries: u64,
    problem: Option<anyhow::Error>,
    first_reply: (u16, Vec<u8>),
    socket: Socket,
}

/// What has happened on the present socket.
#[derive(Default)]
struct Socket {
    has_spoken: bool,
    has_settings: bool,
    has_answered: bool,
    is_going_away: bool,
}

impl Connection {
    pub(super) fn new(calls: Arc<Calls>, number: u32) -> Self {
        let (waiting, open, spare, answers, retries, problem, first_reply, socket) =
            Default::default();
        let requests = Requests {
            calls,
            waiting,
            open,
            spare,
            answers,
            retries,
            problem,
            first_reply,
            socket,
        };
        Self { number, session: None, requests, filled: Vec::new() }
    }
}

fn started(session: &mut Option<Session<Requests>>) -> anyhow::Result<&mut Session<Requests>> {
    match session {
        Some(session) => Ok(session),
        None => Ok(session.insert(Session::new()?)),
    }
}

#[inline]
fn submit(
    session: &mut Session<Requests>,
    slot: usize,
    (call, key): (&Call, Key),
    filled: &mut Vec<u8>,
) -> anyhow::Result<()> {
    filled.clear();
    for (_, value) in call.fields.iter().filter(|(_, value)| value.constant().is_none()) {
        let start = filled.len();
        filled.resize(start + value.len(), 0);
        value.copy_to(key, 0, &mut filled[start..]);
    }
    let mut rest = &filled[..];
    let fields = call.fields.iter().map(|(name, value)| {
        let value = value.constant().or_else(|| rest.split_off(..value.len()));
        Field::new(name, value.unwrap_or_default())
    });
    session.submit(slot, &Vec::from_iter(fields), call.body.is_some())
}

impl Streams for Connection {
    #[inline]
    fn issue(&mut self, sequence: u64, started_ns: u64) {
        let (call, key) =
            self.requests.calls.draw.of(MessageId { connection: self.number, sequence });
        let is_first = (self.number, sequence) == (0, 0);
        self.requests.waiting.push_back(Request { call, key, started_ns, refusals: 0, is_first });
    }

    #[inline]
    fn has_output(&self) -> bool {
        match &self.session {
            Some(session) => self.requests.may_open(session) || session.has_output(),
            None => !self.requests.waiting.is_empty(),
        }
    }

    #[inline]
    fn output(&mut self, out: &mut Vec<u8>, room: usize) -> anyhow::Result<()> {
        let (session, requests) = (started(&mut self.session)?, &mut self.requests);
        while requests.may_open(session)
            && let Some(request) = requests.waiting.pop_front()
        {
            let reply = requests.spare.pop().unwrap_or_default();
            let slot = requests.open.insert(Stream { request, sent_bytes: 0, reply });
            submit(
                session,
                slot,
                (&requests.calls.all[request.call], request.key),
                &mut self.filled,
            )?;
        }
        session.send(requests, out, room)?;
        requests.problem.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn receive(&mut self, bytes: &[u8], received: &mut Received) -> anyhow::Result<()> {
        let (session, requests) = (started(&mut self.session)?, &mut self.requests);
        if !std::mem::replace(&mut requests.socket.has_spoken, true) {
            check_preface(bytes)?;
        }
        let result = session.receive(requests, bytes);
        requests.problem.take().map_or(result, Err)?;
        received.retries += std::mem::take(&mut requests.retries);
        // nghttp2 also takes no more requests after the server's violation, which `output` will tell.
        let is_spent = session.streams_max().is_none() && !session.has_output();
        received.last = requests.open.is_empty() && (requests.socket.is_going_away || is_spent);
        if received.last && !requests.socket.has_answered {
            // Otherwise a server that says GOAWAY at once would be called for ever.
            requests.waiting.pop_front().inspect(|request| requests.send_again(*request));
        }
        requests.problem.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn answers(&mut self) -> &mut Vec<Answer> {
        &mut self.requests.answers
    }

    fn ended(&mut self, received: &mut Received) -> anyhow::Result<bool> {
        let Requests { calls, open, waiting, socket, .. } = &mut self.requests;
        for (_, Stream { request, reply, .. }) in open.iter_mut() {
            reply.check_head(&[]).map_err(|problem| blame(calls, request, problem))?;
        }
        let may_repeat = |(_, stream): (_, &Stream)| {
            stream.reply.status == 0 && calls.all[stream.request.call].is_idempotent
        };
        received.retries += open.len() as u64;
        let is_idle = open.is_empty() && waiting.is_empty();
        Ok(is_idle || (socket.has_answered && open.iter().all(may_repeat)))
    }

    fn start_over(&mut self) {
        let Requests { open, waiting, socket, .. } = &mut self.requests;
        open.drain().for_each(|stream| waiting.push_front(stream.request));
        (self.session, *socket) = (None, Socket::default());
    }

    fn was_greeted(&self) -> bool {
        self.requests.socket.has_settings
    }

    fn first_reply(&self) -> Sample {
        let (status, body) = &self.requests.first_reply;
        Sample::new(Some(status.to_string().as_bytes()), body)
    }

    fn unfinished(&self) -> Option<Message> {
        let streams = self.requests.open.iter().map(|(_, stream)| stream);
        let Stream { request, reply, .. } = streams.min_by_key(|it| it.request.started_ns)?;
        let shown = self.requests.calls.all[request.call].shown(request.key);
        Some(crate::response::unfinished(shown, reply.body.start()))
    }
}

/// A server's first frame is its settings.
#[cold]
fn check_preface(bytes: &[u8]) -> anyhow::Result<()> {
    const SETTINGS: u8 = 4;
    ensure!(!bytes.starts_with(b"HTTP/1."), "the server answers in HTTP/1.1; leave out --http2");
    if bytes.get(3).is_some_and(|kind| *kind != SETTINGS) {
        bail!(message!["the reply is not HTTP/2, and starts ", excerpt(bytes)]);
    }
    Ok(())
}

#[cold]
fn blame(calls: &Calls, request: &Request, problem: anyhow::Error) -> anyhow::Error {
    reword(problem, |words| message![calls.all[request.call].shown(request.key), ": ", words])
}

impl Requests {
    /// Until the server has said how many streams it allows, one is safe.
    #[inline]
    fn may_open(&self, session: &Session<Self>) -> bool {
        let limit = |most: usize| if self.socket.has_settings { most } else { 1 };
        !self.waiting.is_empty() && self.open.len() < session.streams_max().map_or(0, limit)
    }

    fn send_again(&mut self, request: Request) {
        self.waiting.push_front(Request { refusals: request.refusals + 1, ..request });
        if request.refusals >= REFUSALS_MAX {
            let problem = NotReady(format!("the server declined it {REFUSALS_MAX} times").into());
            self.problem.get_or_insert(blame(&self.calls, &request, problem.into()));
        }
    }

    /// Takes a step in the check of a stream's reply. The first problem is the one that is told.
    #[inline]
    fn check(&mut self, slot: usize, step: impl FnOnce(&mut Reply, &Call) -> anyhow::Result<()>) {
        let Stream { request, reply, .. } = &mut self.open[slot];
        if let Err(problem) = step(reply, &self.calls.all[request.call]) {
            self.problem.get_or_insert(blame(&self.calls, request, problem));
        }
    }
}

impl Events for Requests {
    fn settings(&mut self) {
        self.socket.has_settings = true;
    }

    #[inline]
    fn field(&mut self, slot: usize, name: &[u8], value: &[u8]) {
        self.open[slot].reply.field(name, value);
    }

    #[inline]
    fn fields_end(&mut self, slot: usize) {
        let Stream { request, reply, .. } = &mut self.open[slot];
        reply.fields_end(&self.calls.all[request.call]);
    }

    #[inline]
    fn data(&mut self, slot: usize, data: &[u8]) {
        if self.open[slot].request.is_first {
            let kept = &mut self.first_reply.1;
            kept.extend(data.iter().take(sample::BYTES_MAX - kept.len()));
        }
        self.check(slot, |reply, call| reply.data(call, data));
    }

    #[inline]
    fn reply_end(&mut self, slot: usize) {
        self.check(slot, Reply::end);
    }

    /// A server that has answered early may reset the stream to stop the upload.
    #[inline]
    fn closed(&mut self, slot: usize, code: u32) {
        let Stream { request, mut reply, .. } = self.open.remove(slot);
        let Request { started_ns, is_first, .. } = request;
        if reply.is_whole {
            let (status, bytes) = (reply.status, reply.body.bytes() as u64);
            self.answers.push(Answer { started_ns, status, bytes });
            self.socket.has_answered = true;
            if is_first {
                self.first_reply.0 = status;
            }
        } else if code == REFUSED_STREAM && reply.status == 0 {
            self.retries += u64::from(!self.socket.is_going_away);
            self.send_again(request);
        } else {
            let reset = || anyhow!("the stream was reset with {}", nghttp2::code_name(code));
            let problem = reply.check_head(&[]).err().unwrap_or_else(reset);
            self.problem.get_or_insert(blame(&self.calls, &request, problem));
        }
        reply.reset();
        self.spare.push(reply);
    }

    fn goaway(&mut self, code: u32, reason: &[u8]) {
        self.socket.is_going_away = true;
        if code != NO_ERROR {
            let said = (!reason.is_empty()).then(|| message![", and said ", excerpt(reason)]);
            let ended =
                format!("the server ended the connection with {}", nghttp2::code_name(code));
            self.problem.get_or_insert(message![ended, said.unwrap_or_default()].into());
        }
    }

    fn violation(&mut self, what: &str) {
        self.problem.get_or_insert(anyhow!("the server broke the rules of HTTP/2: {what}"));
    }

    #[inline]
    fn body_left(&self, slot: usize) -> usize {
        let Stream { request, sent_bytes, .. } = &self.open[slot];
        self.calls.all[request.call].body.as_ref().map_or(0, |body| body.len() - sent_bytes)
    }

    #[inline]
    fn body(&mut self, slot: usize, out: &mut [u8]) {
        let Stream { request, sent_bytes, .. } = &mut self.open[slot];
        if let Some(body) = &self.calls.all[request.call].body {
            body.copy_to(request.key, *sent_bytes, out);
            *sent_bytes += out.len();
        }
    }
}
