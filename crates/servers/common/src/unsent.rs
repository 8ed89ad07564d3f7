//! The total that a server holds for peers that are slow to read.

use onecore_model::status::Counter;

/// Past [`UnsentBytes::TOTAL_BYTES`] a server reads only [`UnsentBytes::SMALL_READ_BYTES`] at a time, so each
/// further slow peer costs that much. Nobody is dropped and nobody is kept waiting.
#[derive(Debug, Default)]
pub struct UnsentBytes {
    bytes: usize,
    peak_bytes: usize,
}

impl UnsentBytes {
    pub const TOTAL_BYTES: usize = 64 << 20;
    pub const SMALL_READ_BYTES: usize = 4096;

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.bytes);
    }

    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn counter(&self) -> (Counter, u64) {
        (Counter::UnsentBytesPeak, self.peak_bytes as u64)
    }
}
