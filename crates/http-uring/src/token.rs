//! What a completion answers. A slot is closed only when no request on it is left.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Accept,
    Control,
    /// A close or a cancellation that failed, which changes nothing.
    Ignored,
    Receive,
    Send,
    Shutdown,
    /// One chunk of a large file.
    Stream,
    /// The five linked steps that fetch a small file.
    Open,
    Advise,
    Read,
    ReadEnd,
    CloseFile,
}

impl Kind {
    const ALL: [Self; 12] = {
        use Kind::*;
        [
            Accept, Control, Ignored, Receive, Send, Shutdown, Stream, Open, Advise, Read, ReadEnd,
            CloseFile,
        ]
    };

    #[inline]
    pub fn token(self, slot: u32) -> u64 {
        (self as u64) << 32 | u64::from(slot)
    }

    #[inline]
    pub fn of(token: u64) -> (Self, u32) {
        (Self::ALL[(token >> 32) as usize], token as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::Kind;

    #[test]
    fn every_kind_survives_packing() {
        assert!(Kind::ALL.iter().all(|&kind| Kind::of(kind.token(u32::MAX)) == (kind, u32::MAX)));
    }
}
