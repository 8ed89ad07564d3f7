//! Bytes that are ready for a socket, where those are not simply one request's own: several
//! requests together, or TLS records.

use crate::tls::Stream;

/// The most plaintext that is taken in at a time.
const BATCH_BYTES: usize = 32 << 10;

pub struct Outbox {
    pub tls: Option<Stream>,
    /// Kept until the next send, since the last one may yet turn out to have fallen short.
    bytes: Vec<u8>,
    pub sent: usize,
}

impl Outbox {
    pub fn new(tls: Option<Stream>) -> Self {
        Self { tls, bytes: Vec::new(), sent: 0 }
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.bytes.len() || self.tls.as_ref().is_some_and(Stream::has_output)
    }

    pub fn takes_requests(&self) -> bool {
        !self.tls.as_ref().is_some_and(Stream::is_handshaking)
    }

    /// What to send next. Once all has gone, `append` is asked for up to so many more bytes for as
    /// long as it returns true.
    pub fn unsent(
        &mut self,
        mut append: impl FnMut(&mut Vec<u8>, usize) -> anyhow::Result<bool>,
    ) -> anyhow::Result<&[u8]> {
        if self.sent == self.bytes.len() {
            self.bytes.clear();
            self.sent = 0;
            while let room @ 1.. = BATCH_BYTES.saturating_sub(self.bytes.len())
                && self.takes_requests()
                && append(&mut self.bytes, room)?
            {}
            if let Some(tls) = &mut self.tls {
                tls.encrypt(&mut self.bytes)?;
            }
        }
        Ok(&self.bytes[self.sent..])
    }
}
