//! What the client says and what it expects to hear, with no I/O.

use onecore_model::private::{CUT, Message, quote};

/// Names one request of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub connection: u32,
    pub sequence: u64,
}

/// How far some received bytes took a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// The bytes that belonged to this reply; any others start the next.
    pub used: usize,
    pub whole: bool,
    /// The server will now close the connection, as it may. Unless the reply is whole, it has
    /// declined the request, which goes out again.
    pub last: bool,
    /// In a whole reply: the keys that were looked up, and those of them that were not found.
    pub lookups: u32,
    pub misses: u32,
    /// Where the protocol has them: the reply's status, and how much of its body has come.
    pub head: Option<(u16, u32)>,
}

impl Checked {
    #[inline]
    pub fn new(used: usize, whole: bool) -> Self {
        Self { used, whole, ..Self::default() }
    }
}

/// What some received bytes came to.
#[derive(Clone, Copy, Default)]
pub struct Received {
    pub replies: u64,
    /// The server has closed the socket, or has said that it will.
    pub last: bool,
    /// Requests that go out again although the server may have had them.
    pub retries: u64,
    pub lookups: u64,
    pub misses: u64,
}

/// A wrong reply of the kind that a server gives while it is starting.
#[derive(Debug)]
pub struct NotReady(pub Message);

impl std::fmt::Display for NotReady {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for NotReady {}

/// A problem in all its words.
pub(crate) fn message_of(problem: &anyhow::Error) -> Message {
    problem.downcast_ref::<NotReady>().map_or_else(|| Message::of(problem), |it| it.0.clone())
}

/// Rewrites a problem's words, and keeps its kind.
#[cold]
pub(crate) fn reword(
    problem: anyhow::Error,
    words: impl FnOnce(Message) -> Message,
) -> anyhow::Error {
    let message = words(message_of(&problem));
    if problem.is::<NotReady>() { NotReady(message).into() } else { message.into() }
}

/// What it means that the server has closed a connection while it owed a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// None of the reply had come, so the server may have taken the connection for idle.
    BeforeReply,
    WithinReply,
    /// That is how the reply ends.
    EndedReply,
}

/// Each thread has its own copy.
pub trait Protocol: Clone + Send + 'static {
    /// One connection's progress through its current reply.
    type Reader: Default;

    /// Whether the server may close a connection between replies. The client then opens another.
    const RECONNECTS: bool = false;

    /// Whether pipelined requests share a send, as they do in real clients.
    const BATCHES: bool = false;

    /// Advice for a server that says more than its replies.
    const SURPLUS_HINT: &str = "";

    /// Where replies come in any order, this takes the place of all that follows.
    fn streams(&self, _connection: u32) -> Option<Box<dyn Streams>> {
        None
    }

    /// What each socket sends before any request, step by step. A step may send nothing.
    fn opening(&self, _step: usize) -> Option<&[u8]> {
        None
    }

    /// Checks the next bytes of the reply to such a step.
    fn check_opening(
        &self,
        _: &mut Self::Reader,
        _step: usize,
        _: &[u8],
    ) -> anyhow::Result<Checked> {
        unreachable!("there are no such steps")
    }

    /// Lends out a request's bytes, which must be the same each time that they are asked for.
    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T;

    /// Checks the next bytes of the reply to `id`. The error says what is wrong, and where.
    fn check(
        &self,
        reader: &mut Self::Reader,
        id: MessageId,
        bytes: &[u8],
    ) -> anyhow::Result<Checked>;

    fn closed(&self, _: &mut Self::Reader, _: MessageId) -> anyhow::Result<Closed> {
        Ok(Closed::WithinReply)
    }

    /// Whether a server may be sent this request twice.
    fn is_idempotent(&self, _: MessageId) -> bool {
        false
    }

    /// The request and what has come of its reply, for when the rest does not.
    fn unfinished(&self, _: &Self::Reader, _: MessageId) -> Option<Message> {
        None
    }
}

/// One connection of a protocol that multiplexes its requests.
pub trait Streams {
    fn issue(&mut self, sequence: u64, started_ns: u64);

    fn has_output(&self) -> bool;

    /// Appends about `room` bytes to send, or all that there are.
    fn output(&mut self, out: &mut Vec<u8>, room: usize) -> anyhow::Result<()>;

    /// Checks received bytes. The replies that they complete go to [`Streams::answers`].
    fn receive(&mut self, bytes: &[u8], received: &mut Received) -> anyhow::Result<()>;

    /// The caller removes them.
    fn answers(&mut self) -> &mut Vec<Answer>;

    /// The server has closed the socket. Returns whether all that it left unanswered may go out again.
    fn ended(&mut self, received: &mut Received) -> anyhow::Result<bool>;

    /// Whatever is unanswered goes out again on the next socket.
    fn start_over(&mut self);

    fn was_greeted(&self) -> bool;

    fn first_reply(&self) -> crate::Sample;

    /// The oldest request that has no reply, and what has come of that.
    fn unfinished(&self) -> Option<Message>;
}

/// A whole and right reply on a stream.
#[derive(Clone, Copy)]
pub struct Answer {
    /// That of its request.
    pub started_ns: u64,
    pub status: u16,
    pub bytes: u64,
}

/// How many bytes of a request or a reply a problem shows.
pub(crate) const SHOWN_BYTES: usize = 80;

/// The start of `bytes`, as a quotation.
#[cold]
pub(crate) fn excerpt(bytes: &[u8]) -> Message {
    let start = onecore_model::mix::Bytes(bytes[..bytes.len().min(SHOWN_BYTES)].into());
    quote(format_args!("{start}{}", String::from_iter((bytes.len() > SHOWN_BYTES).then_some(CUT))))
}
