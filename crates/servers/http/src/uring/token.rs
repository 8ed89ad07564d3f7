//! What a completion answers. A slot is closed only when no request on it is left.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Kind {
    Accept,
    /// The process has had a signal.
    Signal,
    /// Whatever that signal may have stalled has been restarted, so it is time to act on it.
    Control,
    /// A close or a cancellation that failed, which changes nothing.
    Ignored,
    Receive,
    Send,
    /// The socket may have room again.
    Writable,
    Shutdown,
    /// These two name a connection to the upstream, and not a slot.
    UpstreamReceive,
    UpstreamSend,
    /// One chunk of a large file.
    Stream,
    /// The open of a known file has failed; the read completes too, and later.
    NotOpened,
    /// The five linked steps that fetch a small file.
    Open,
    Advise,
    Read,
    ReadEnd,
    CloseFile,
}

impl Kind {
    #[inline]
    pub fn token(self, slot: u32) -> u64 {
        (self as u64) << 32 | u64::from(slot)
    }

    #[inline]
    pub fn of(token: u64) -> (Self, u32) {
        (<Self as strum::VariantArray>::VARIANTS[(token >> 32) as usize], token as u32)
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::Kind;

    #[test]
    fn every_kind_survives_packing() {
        assert!(
            Kind::VARIANTS.iter().all(|&kind| Kind::of(kind.token(u32::MAX)) == (kind, u32::MAX))
        );
    }
}
