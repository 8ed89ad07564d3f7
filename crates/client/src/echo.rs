//! Echo payloads that differ by connection and by message, yet cost no memory or copy each.
//!
//! A message is a window into one block of random bytes, with a stamp laid over its start. The
//! stamp is a one-to-one function of the message's identity, and also chooses the window.

use anyhow::anyhow;
use onecore_linux::buffer::ALIGNMENT;

use crate::protocol::{Checked, MessageId, Protocol};

const STAMP_BYTES: usize = 8;

/// Places where a window may start; few enough that small messages stay in the L1 cache.
const WINDOWS: usize = 256;
pub struct Echo {
    size: usize,
    seed: u64,
    block: Box<[u8]>,
    /// The first aligned place in the block.
    start: usize,
}

impl Clone for Echo {
    /// A copy of the block would be aligned differently.
    fn clone(&self) -> Self {
        Self::new(self.size, self.seed)
    }
}

impl Echo {
    pub fn new(size: usize, seed: u64) -> Self {
        let mut block = vec![0; size + (WINDOWS + 1) * ALIGNMENT].into_boxed_slice();
        let start = block.as_ptr().align_offset(ALIGNMENT);
        fastrand::Rng::with_seed(seed).fill(&mut block[start..]);
        Self { size, seed, block, start }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Multiplying by odd numbers is one-to-one, and keeps even the first byte apart between
    /// neighbouring connections and between successive messages.
    #[inline]
    fn stamp_and_window(&self, id: MessageId) -> ([u8; STAMP_BYTES], usize) {
        let connection = u64::from(id.connection);
        let identity =
            (connection << 40 | connection).wrapping_add(id.sequence.wrapping_mul(0x10_0065));
        let stamp = identity.wrapping_add(self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (stamp.to_le_bytes(), self.start + (stamp >> 48) as usize % WINDOWS * ALIGNMENT)
    }

    #[cold]
    fn mismatch(&self, id: MessageId, offset: usize, got: &[u8]) -> anyhow::Error {
        let (stamp, window) = self.stamp_and_window(id);
        let expected = |at: usize| stamp.get(at).copied().unwrap_or(self.block[window + at]);
        let wrong = (0..got.len()).find(|&at| got[at] != expected(offset + at)).unwrap_or(0);
        anyhow!(
            "wrong byte at offset {} of message {}: expected {:#04x}, got {:#04x}",
            offset + wrong,
            id.sequence,
            expected(offset + wrong),
            got[wrong]
        )
    }
}

impl Protocol for Echo {
    /// The bytes of the reply seen so far.
    type Reader = usize;

    #[inline]
    fn with_request<T>(&mut self, id: MessageId, lend: impl FnOnce(&[u8]) -> T) -> T {
        let (mut stamp, window) = self.stamp_and_window(id);
        let message = &mut self.block[window..];
        message[..STAMP_BYTES].swap_with_slice(&mut stamp);
        let result = lend(&message[..self.size]);
        message[..STAMP_BYTES].swap_with_slice(&mut stamp);
        result
    }

    #[inline]
    fn check(&self, seen: &mut usize, id: MessageId, bytes: &[u8]) -> anyhow::Result<Checked> {
        let (stamp, window) = self.stamp_and_window(id);
        let got = &bytes[..bytes.len().min(self.size - *seen)];
        let stamp = stamp.get(*seen..).unwrap_or_default();
        let (head, body) = got.split_at(got.len().min(stamp.len()));
        if !stamp.starts_with(head) || !self.block[window + *seen + head.len()..].starts_with(body)
        {
            return Err(self.mismatch(id, *seen, got));
        }
        let whole = *seen + got.len() == self.size;
        *seen = if whole { 0 } else { *seen + got.len() };
        Ok(Checked::new(got.len(), whole))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn request(echo: &mut Echo, connection: u32, sequence: u64) -> Vec<u8> {
        echo.with_request(MessageId { connection, sequence }, <[u8]>::to_vec)
    }

    #[test]
    fn no_two_messages_are_alike() {
        let mut echo = Echo::new(8, 1);
        let ids =
            (0..300).flat_map(|connection| (0..300).map(move |sequence| (connection, sequence)));
        let all: HashSet<_> = ids.map(|(c, s)| request(&mut echo, c, s)).collect();
        assert_eq!(all.len(), 300 * 300);
    }

    #[test]
    fn even_one_byte_differs_from_its_neighbours() {
        let mut echo = Echo::new(1, 2);
        for n in 0..1000 {
            assert_ne!(request(&mut echo, 5, n), request(&mut echo, 5, n + 1));
            assert_ne!(request(&mut echo, n as u32, 5), request(&mut echo, n as u32 + 1, 5));
        }
    }

    #[test]
    fn any_split_passes_and_any_flipped_byte_is_found_at_its_offset() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut echo = Echo::new(rng.usize(1..40), rng.u64(..));
            let id = MessageId { connection: 1, sequence: 2 };
            let mut reply = request(&mut echo, 1, 2);
            let flipped = rng.bool().then(|| rng.usize(..reply.len()));
            if let Some(at) = flipped {
                reply[at] ^= 1;
            }
            let mut seen = 0;
            let pieces: Result<Vec<_>, _> = reply
                .chunks(rng.usize(1..12))
                .map(|piece| echo.check(&mut seen, id, piece))
                .collect();
            match flipped {
                Some(at) => {
                    assert!(pieces.unwrap_err().to_string().contains(&format!("offset {at} ")))
                }
                None => assert_eq!(pieces.unwrap().iter().filter(|it| it.whole).count(), 1),
            }
        }
    }
}
