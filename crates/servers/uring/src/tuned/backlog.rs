//! Bytes that a connection could not send straight from the pool.
//!
//! Copying them out frees the pool, so a peer that is slow to read holds up nobody else.

use std::mem;

/// Up to this much memory is kept when a backlog is reused.
const KEPT_BYTES: usize = 16 << 10;

/// What a send owns while it is in flight, so that nothing can move or free the bytes.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    sent_bytes: usize,
}

impl Chunk {
    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent_bytes..]
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Empty while a send has it.
    head: Chunk,
    /// The length of the chunk that a send has, or 0.
    in_flight_bytes: usize,
    /// Goes out after `head`.
    pub waiting: Vec<u8>,
}

impl Backlog {
    /// The memory in use, which includes what was sent from a chunk that is not yet finished.
    pub fn bytes(&self) -> usize {
        self.head.bytes.len() + self.in_flight_bytes + self.waiting.len()
    }

    pub fn in_flight(&self) -> bool {
        self.in_flight_bytes > 0
    }

    /// The bytes to send next, which must come back to [`Backlog::sent`].
    pub fn start_send(&mut self) -> Option<Chunk> {
        if self.head.bytes.is_empty() {
            mem::swap(&mut self.head.bytes, &mut self.waiting);
        }
        self.in_flight_bytes = self.head.bytes.len();
        self.in_flight().then(|| mem::take(&mut self.head))
    }

    /// Ends the send in flight, and returns how many bytes of memory that frees.
    pub fn sent(&mut self, chunk: Chunk, bytes: usize) -> usize {
        (self.head, self.in_flight_bytes) = (chunk, 0);
        self.head.sent_bytes += bytes;
        if !self.head.unsent().is_empty() {
            return 0;
        }
        empty(&mut self.head.bytes);
        mem::take(&mut self.head.sent_bytes)
    }

    /// Makes it as good as new. No send may be in flight.
    pub fn clear(&mut self) {
        assert!(!self.in_flight());
        empty(&mut self.head.bytes);
        empty(&mut self.waiting);
        self.head.sent_bytes = 0;
    }
}

fn empty(bytes: &mut Vec<u8>) {
    if bytes.capacity() > KEPT_BYTES {
        *bytes = Vec::new();
    }
    bytes.clear();
}
