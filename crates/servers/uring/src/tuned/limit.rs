//! The limit on all backlogs together, which bounds memory however many peers stop reading.

use onecore_server_common::UnsentBytes;

use super::kernel::ReceiveSize;

/// A connection stops receiving while its backlog is this large.
pub const PAUSE_BYTES: usize = 16 << 10;

pub struct Limit {
    pub unsent: UnsentBytes,
    bytes_max: usize,
    /// From passing the limit until falling to half of it.
    exceeded: bool,
}

impl Limit {
    pub fn new(bytes_max: usize) -> Self {
        Self { unsent: UnsentBytes::default(), bytes_max, exceeded: false }
    }

    /// Returns whether the limit has just been passed.
    #[inline]
    pub fn update(&mut self) -> bool {
        let was_exceeded = self.exceeded;
        self.exceeded = self.unsent.bytes() > self.bytes_max / if was_exceeded { 2 } else { 1 };
        self.exceeded && !was_exceeded
    }

    #[inline]
    pub fn receive_size(&self) -> ReceiveSize {
        if self.exceeded { ReceiveSize::Small } else { ReceiveSize::Any }
    }

    /// Whether a connection with such a backlog must stop receiving.
    #[inline]
    pub fn pauses(&self, backlog_bytes: usize) -> bool {
        backlog_bytes >= if self.exceeded { 1 } else { PAUSE_BYTES }
    }
}
