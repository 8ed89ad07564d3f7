//! One connection's progress through its requests and replies, over however many sockets.
//!
//! Invariant: `answered <= issued` and `sent.message <= issued`.

use std::io::{self, ErrorKind};

use anyhow::anyhow;
use onecore_model::private::Message;

use crate::outbox::Outbox;
use crate::protocol::{Closed, MessageId, Protocol, Received, Streams};
use crate::sample::{self, Sample, Tally};
use crate::tls::Stream;

/// How far a connection's requests have been sent.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    message: u64,
    offset: usize,
}

impl Cursor {
    /// Moves on within a message of `size` bytes. Returns whether that ended it.
    #[inline]
    fn advance(&mut self, bytes: usize, size: usize) -> bool {
        self.offset += bytes;
        let whole = self.offset == size;
        if whole {
            *self = Self { message: self.message + 1, offset: 0 };
        }
        whole
    }
}

/// How far a socket has come with its protocol's opening steps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    ToSend(usize),
    Awaited(usize),
    Done,
}

impl Opening {
    fn at(protocol: &impl Protocol, step: usize) -> Self {
        match protocol.opening(step) {
            None => Self::Done,
            Some([]) => Self::Awaited(step),
            Some(_) => Self::ToSend(step),
        }
    }
}

pub struct Connection<P: Protocol> {
    /// Counted over the whole client, for payloads and for problems.
    pub number: u32,
    pub issued: u64,
    pub answered: u64,
    /// When it last received something, and last a whole reply; or when it began to wait.
    pub received_ns: u64,
    pub answered_ns: u64,
    pub served: bool,
    pub outbox: Option<Box<Outbox>>,
    /// If it is set, it keeps track of the requests, and `sent`, `reader` and `opening` are unused.
    pub streams: Option<Box<dyn Streams>>,
    sent: Cursor,
    /// Where the latest send began, and how many bytes it was taken to have sent.
    latest: (Cursor, usize),
    /// How many replies had come when this socket was opened.
    answered_before: u64,
    reader: P::Reader,
    opening: Opening,
    was_greeted: bool,
    /// The start of the first reply, on the first connection.
    first_reply: Option<Vec<u8>>,
    /// Only in a phase that asks for it.
    pub tally: Option<Box<Tally>>,
}

impl<P: Protocol> Connection<P> {
    pub fn new(number: u32, protocol: &P) -> Self {
        Self {
            number,
            issued: 0,
            answered: 0,
            received_ns: 0,
            answered_ns: 0,
            served: false,
            outbox: None,
            streams: protocol.streams(number),
            sent: Cursor::default(),
            latest: Default::default(),
            answered_before: 0,
            reader: P::Reader::default(),
            opening: Opening::at(protocol, 0),
            was_greeted: false,
            first_reply: (number == 0).then(Vec::new),
            tally: None,
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.answered < self.issued
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        let has_requests =
            self.streams.as_ref().map_or(self.sent.message < self.issued, |it| it.has_output());
        match &self.outbox {
            None => has_requests,
            Some(outbox) => {
                let may_send =
                    outbox.takes_requests() && !matches!(self.opening, Opening::Awaited(_));
                outbox.has_unsent() || (has_requests && may_send)
            }
        }
    }

    /// Lends `send` the next unsent bytes, and moves on by as many as it returns. The result is
    /// that number, and whether it was all of them.
    #[inline]
    pub fn send_with(
        &mut self,
        protocol: &mut P,
        send: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> anyhow::Result<(usize, bool)> {
        let Self { number, issued, sent, latest, opening, streams, .. } = self;
        let id = |sent: &Cursor| MessageId { connection: *number, sequence: sent.message };
        let start = *sent;
        let failed = |error| anyhow!("cannot send message {}: {error}", start.message);
        let taken = |result: io::Result<usize>| match result {
            Err(error) if Self::can_wait_after(&error) => Ok(0),
            other => other.map_err(failed),
        };
        let Some(outbox) = &mut self.outbox else {
            let (result, size) =
                protocol.with_request(id(sent), |all| (send(&all[start.offset..]), all.len()));
            *latest = (start, taken(result)?);
            return Ok((latest.1, sent.advance(latest.1, size)));
        };
        let append = |batch: &mut Vec<u8>, room: usize| {
            if let Some(streams) = streams {
                return streams.output(batch, room).map(|()| false);
            } else if let Opening::ToSend(step) = *opening {
                batch.extend_from_slice(protocol.opening(step).unwrap_or_default());
                *opening = Opening::Awaited(step);
            }
            Ok(*opening == Opening::Done
                && sent.message < *issued
                && protocol.with_request(id(sent), |all| {
                    let part = &all[sent.offset..all.len().min(sent.offset + room)];
                    batch.extend_from_slice(part);
                    sent.advance(part.len(), all.len())
                }))
        };
        let unsent = outbox.unsent(append)?;
        let size = unsent.len();
        latest.1 = taken(send(unsent))?;
        outbox.sent += latest.1;
        Ok((latest.1, latest.1 == size))
    }

    /// Where the server may close, the receiving side is about to learn of that, and to judge it.
    pub fn can_wait_after(error: &io::Error) -> bool {
        match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => P::RECONNECTS,
            kind => kind == ErrorKind::WouldBlock,
        }
    }

    /// The latest send took only so many bytes after all. Returns how many it left.
    pub fn fell_short(&mut self, taken: usize) -> usize {
        let (start, bytes) = self.latest;
        match &mut self.outbox {
            Some(outbox) => outbox.sent -= bytes - taken,
            None => self.sent = Cursor { offset: start.offset + taken, ..start },
        }
        bytes - taken
    }

    /// Checks received bytes, and adds the replies that they complete to `received`.
    #[inline]
    pub fn receive(
        &mut self,
        protocol: &P,
        bytes: &[u8],
        received: &mut Received,
    ) -> anyhow::Result<()> {
        self.served = true;
        let Some(mut outbox) = self.outbox.take() else {
            return self.check(protocol, bytes, received);
        };
        let closed = match &mut outbox.tls {
            Some(tls) => tls.decrypt(bytes, |plain| self.check(protocol, plain, received))?,
            None => self.check(protocol, bytes, received).map(|()| false)?,
        };
        self.outbox = Some(outbox);
        if closed && !received.last { self.end(protocol, None, received) } else { Ok(()) }
    }

    #[inline]
    fn check(
        &mut self,
        protocol: &P,
        mut bytes: &[u8],
        received: &mut Received,
    ) -> anyhow::Result<()> {
        if let Some(streams) = self.streams.as_mut().filter(|_| !received.last) {
            let earlier = streams.answers().len();
            streams.receive(bytes, received)?;
            for answer in &streams.answers()[earlier..] {
                self.tally.iter_mut().for_each(|it| it.replies.add(answer.status, answer.bytes, 1));
                (self.answered, received.replies) = (self.answered + 1, received.replies + 1);
            }
            return Ok(());
        }
        while !bytes.is_empty() && !received.last {
            if let Opening::Awaited(step) = self.opening {
                let checked = protocol.check_opening(&mut self.reader, step, bytes)?;
                bytes = &bytes[checked.used..];
                if checked.whole {
                    self.opening = Opening::at(protocol, step + 1);
                    self.was_greeted = true;
                }
                continue;
            }
            let id = self.awaited();
            let checked = match protocol.check(&mut self.reader, id, bytes) {
                checked if self.is_waiting() && self.opening == Opening::Done => checked?,
                // A server may say why it closes an idle connection.
                Ok(checked) if P::RECONNECTS && !checked.whole => checked,
                _ => return Err(surplus(bytes.len(), self.answered, P::SURPLUS_HINT)),
            };
            if let (0, Some(start)) = (self.answered, &mut self.first_reply) {
                start.extend(bytes[..checked.used].iter().take(sample::BYTES_MAX - start.len()));
            }
            if let Some(tally) = &mut self.tally {
                tally.add(checked);
            }
            bytes = &bytes[checked.used..];
            self.answered += u64::from(checked.whole);
            received.replies += u64::from(checked.whole);
            received.lookups += u64::from(checked.lookups);
            received.misses += u64::from(checked.misses);
            received.last = checked.last;
            if checked.last && !checked.whole && self.is_waiting() && !self.is_reused() {
                return Err(self.lost("timed out by the server"));
            }
        }
        Ok(())
    }

    /// The server has closed the socket, or with an `error` reset it.
    #[cold]
    pub fn ended(
        &mut self,
        protocol: &P,
        error: Option<io::Error>,
        received: &mut Received,
    ) -> anyhow::Result<()> {
        // Anyone can close a socket, so under TLS only `close_notify` shows that nothing was cut off.
        let is_tls = self.outbox.as_ref().is_some_and(|it| it.tls.is_some());
        let cut = is_tls.then(|| io::Error::other("closed by the server with no close_notify"));
        self.end(protocol, error.or(cut), received)
    }

    fn end(
        &mut self,
        protocol: &P,
        error: Option<io::Error>,
        received: &mut Received,
    ) -> anyhow::Result<()> {
        received.last = true;
        if let Some(streams) = &mut self.streams {
            let how = error.map_or("closed by the server".into(), |error| error.to_string());
            return if streams.ended(received)? { Ok(()) } else { Err(self.lost(how)) };
        }
        let id = self.awaited();
        let closed = match self.is_waiting() {
            true => protocol.closed(&mut self.reader, id)?,
            false => Closed::BeforeReply,
        };
        match (closed, error) {
            (Closed::EndedReply, None) => {
                self.tally.iter_mut().for_each(|tally| tally.end_reply());
                self.answered += 1;
                received.replies += 1;
                Ok(())
            }
            (Closed::BeforeReply, _) if P::RECONNECTS && !self.is_waiting() => Ok(()),
            (Closed::BeforeReply, _) if P::RECONNECTS && self.is_reused() => {
                // The server may have taken the socket for idle just as the requests were on their way.
                let mut sent = self.answered..self.sent.message + u64::from(self.sent.offset > 0);
                received.retries += sent.end.saturating_sub(sent.start);
                match sent.all(|sequence| protocol.is_idempotent(MessageId { sequence, ..id })) {
                    true => Ok(()),
                    false => Err(anyhow!(
                        "{}, with a request that may not be sent twice; if it always closes after a reply, use --churn",
                        self.lost("closed by the server")
                    )),
                }
            }
            (_, Some(error)) => Err(self.lost(error)),
            (_, None) => Err(self.lost("closed by the server")),
        }
    }

    fn is_reused(&self) -> bool {
        self.answered > self.answered_before
    }

    /// The bytes that close a TLS session in order; none without TLS, or within a record.
    pub fn close_notify(&mut self) -> Vec<u8> {
        let outbox = self.outbox.as_mut().filter(|it| !it.has_unsent());
        outbox.and_then(|it| it.tls.as_mut()).map(Stream::close).unwrap_or_default()
    }

    /// The socket is gone, so whatever is unanswered goes out again on the next one.
    pub fn start_over(&mut self, protocol: &P) {
        self.streams.iter_mut().for_each(|streams| streams.start_over());
        self.opening = Opening::at(protocol, 0);
        (self.sent, self.answered_before) =
            (Cursor { message: self.answered, offset: 0 }, self.answered);
        (self.outbox, self.reader) = (None, P::Reader::default());
    }

    #[inline]
    fn awaited(&self) -> MessageId {
        MessageId { connection: self.number, sequence: self.answered }
    }

    pub fn unfinished(&self, protocol: &P) -> Option<Message> {
        match (self.opening, &self.streams) {
            (_, Some(streams)) => streams.unfinished(),
            (Opening::Awaited(_), _) => Some("the greeting or the reply to --on-connect".into()),
            _ => protocol.unfinished(&self.reader, self.awaited()),
        }
    }

    pub fn was_greeted(&self) -> bool {
        self.streams.as_ref().map_or(self.was_greeted, |streams| streams.was_greeted())
    }

    pub fn first_reply(&self) -> Option<Sample> {
        let start = self.first_reply.as_ref()?;
        Some(self.streams.as_ref().map_or_else(|| Sample::of(start), |it| it.first_reply()))
    }

    #[cold]
    pub fn lost(&self, how: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{how} after {} whole replies", self.answered)
    }
}

#[cold]
fn surplus(bytes: usize, answered: u64, hint: &str) -> anyhow::Error {
    anyhow!("{bytes} bytes too many, at offset 0 after the end of {answered} whole replies{hint}")
}
