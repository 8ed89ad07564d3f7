//! What a completion answers, and how that packs into an entry's 64 bits of user data.
//!
//! No generation number is needed, because a slot is closed only when no request on it is left.

use onecore_linux::ring::Buffers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Accept,
    /// The process has had a signal.
    Signal,
    /// Whatever that signal may have stalled has been restarted, so it is time to act on it.
    Control,
    /// A close or a cancellation that failed, which changes nothing.
    Ignored,
    Receive(u32),
    /// A receive that may not wait, with its buffer; and the poll after one that found nothing.
    Try(u32, u16),
    Readable(u32),
    /// A send from the connection's own memory, and the wait for room before it is tried again.
    Send(u32),
    Room(u32),
    /// A send straight from the pool, which never waits. For zero-copy, the buffers on loan.
    Forward(u32, Buffers),
}

impl Token {
    /// From the low bits up: slot (31), first buffer (14), buffer count (15), kind (4).
    #[inline]
    pub fn pack(self) -> u64 {
        let (kind, slot, loan) = match self {
            Self::Accept => (0, 0, Buffers::default()),
            Self::Control => (1, 0, Buffers::default()),
            Self::Ignored => (2, 0, Buffers::default()),
            Self::Receive(slot) => (3, slot, Buffers::default()),
            Self::Send(slot) => (4, slot, Buffers::default()),
            Self::Forward(slot, loan) => (5, slot, loan),
            Self::Room(slot) => (6, slot, Buffers::default()),
            Self::Signal => (7, 0, Buffers::default()),
            Self::Try(slot, first) => (8, slot, Buffers { first, count: 0 }),
            Self::Readable(slot) => (9, slot, Buffers::default()),
        };
        kind << 60 | u64::from(loan.count) << 45 | u64::from(loan.first) << 31 | u64::from(slot)
    }

    #[inline]
    pub fn unpack(bits: u64) -> Self {
        let slot = bits as u32 & 0x7fff_ffff;
        let loan =
            Buffers { first: (bits >> 31) as u16 & 0x3fff, count: (bits >> 45) as u16 & 0x7fff };
        match bits >> 60 {
            0 => Self::Accept,
            1 => Self::Control,
            3 => Self::Receive(slot),
            4 => Self::Send(slot),
            5 => Self::Forward(slot, loan),
            6 => Self::Room(slot),
            7 => Self::Signal,
            8 => Self::Try(slot, loan.first),
            9 => Self::Readable(slot),
            _ => Self::Ignored,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Buffers;
    use super::Token::*;

    #[test]
    fn tokens_survive_packing_at_their_limits() {
        let loan = Buffers { first: 16_383, count: 16_384 };
        for token in [
            Accept,
            Signal,
            Control,
            Ignored,
            Room(1),
            Receive(i32::MAX as u32),
            Try(i32::MAX as u32, 63),
            Readable(2),
            Send(0),
            Forward(i32::MAX as u32, loan),
        ] {
            assert_eq!(super::Token::unpack(token.pack()), token);
        }
    }
}
