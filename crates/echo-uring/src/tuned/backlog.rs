//! Bytes that one connection is owed and that could not stay in the pool.
//!
//! There are two vectors because the kernel reads from one while the other grows: growing may
//! move a vector's bytes.

use std::mem;

/// Up to this much memory is kept when a backlog is reused.
const KEPT_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Backlog {
    sending: Vec<u8>,
    sent_bytes: usize,
    in_flight: bool,
    /// Goes out after `sending`.
    pub waiting: Vec<u8>,
}

impl Backlog {
    /// The memory in use, which includes what was sent from a vector that is not yet finished.
    pub fn bytes(&self) -> usize {
        self.sending.len() + self.waiting.len()
    }

    pub fn in_flight(&self) -> bool {
        self.in_flight
    }

    /// The bytes to send next. They stay where they are until [`Backlog::sent`].
    pub fn start_send(&mut self) -> Option<&[u8]> {
        if self.sending.is_empty() {
            mem::swap(&mut self.sending, &mut self.waiting);
        }
        self.in_flight = !self.sending.is_empty();
        self.in_flight.then(|| &self.sending[self.sent_bytes..])
    }

    /// Ends the send in flight, and returns how many bytes of memory that frees.
    pub fn sent(&mut self, bytes: usize) -> usize {
        self.in_flight = false;
        self.sent_bytes += bytes;
        if self.sent_bytes < self.sending.len() {
            return 0;
        }
        empty(&mut self.sending);
        mem::take(&mut self.sent_bytes)
    }

    /// Makes it as good as new. No send may be in flight.
    pub fn clear(&mut self) {
        assert!(!self.in_flight);
        empty(&mut self.sending);
        empty(&mut self.waiting);
        self.sent_bytes = 0;
    }
}

fn empty(bytes: &mut Vec<u8>) {
    if bytes.capacity() > KEPT_BYTES {
        *bytes = Vec::new();
    }
    bytes.clear();
}
