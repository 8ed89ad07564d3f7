//! What the client says and what it expects to hear, with no I/O.

/// Names one request of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub connection: u32,
    pub sequence: u64,
}

/// How far some received bytes took a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checked {
    /// The bytes that belonged to this reply; any others start the next.
    pub used: usize,
    pub whole: bool,
    /// The reply is whole and the server will now close the connection, as it may.
    pub last: bool,
}

/// Each thread has its own copy.
pub trait Protocol: Clone + Send + 'static {
    /// One connection's progress through its current reply.
    type Reader: Default;

    /// Lends out a request's bytes, which must be the same each time that they are asked for.
    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T;

    /// Checks the next bytes of the reply to `id`. The error says what is wrong, and where.
    fn check(
        &self,
        reader: &mut Self::Reader,
        id: MessageId,
        bytes: &[u8],
    ) -> Result<Checked, String>;
}
