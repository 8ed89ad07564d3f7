//! Small files that a loop has just read, for the other requests that are waiting for them.
//!
//! Invariant: a copy answers only requests that had arrived before it was read. So no reply is older
//! than its request, and there is nothing to expire or to check against the file.

use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Each holds up to [`crate::FileHints::COPY_BYTES_MAX`].
const PLACES: usize = 256;

/// A point in the order of a loop's own steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

#[derive(Clone, Default)]
struct Place {
    path: Vec<u8>,
    bytes: Vec<u8>,
    read_at: Option<Moment>,
    wanted_at: Moment,
}

pub struct FileCopies {
    places: Box<[Place]>,
    now: Moment,
    /// It rises with each request for a file that another has wanted since it arrived, and else falls.
    shared: u8,
}

impl Default for FileCopies {
    fn default() -> Self {
        Self { places: vec![Place::default(); PLACES].into(), now: Moment::default(), shared: 0 }
    }
}

impl FileCopies {
    /// To be called when requests are known to have arrived. Earlier copies are too old for them.
    #[inline]
    pub fn arrival(&mut self) -> Moment {
        self.now.0 += 1;
        self.now
    }

    #[inline]
    fn place(&mut self, path: &CStr) -> usize {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        let at = hasher.finish() as usize % PLACES;
        let place = &mut self.places[at];
        if place.path != path.to_bytes() {
            path.to_bytes().clone_into(&mut place.path);
            (place.read_at, place.wanted_at) = Default::default();
        }
        at
    }

    /// The file for a request that had `arrived` by then.
    #[inline]
    pub fn get(&mut self, path: &CStr, arrived: Moment) -> Option<&[u8]> {
        let at = self.place(path);
        let place = &mut self.places[at];
        let is_shared = std::mem::replace(&mut place.wanted_at, arrived) >= arrived;
        self.shared =
            if is_shared { self.shared.saturating_add(2) } else { self.shared.saturating_sub(1) };
        (place.read_at >= Some(arrived)).then_some(&place.bytes)
    }

    /// Whether a third of the requests or more have lately been for a file that another wanted too.
    #[inline]
    pub fn are_shared(&self) -> bool {
        self.shared > u8::MAX / 2
    }

    /// The whole file, which must have been opened and read since the last arrival.
    #[inline]
    pub fn put(&mut self, path: &CStr, bytes: &[u8]) -> &[u8] {
        let at = self.place(path);
        let place = &mut self.places[at];
        bytes.clone_into(&mut place.bytes);
        place.read_at = Some(self.now);
        &place.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_answers_only_the_requests_that_came_before_it() {
        let mut copies = FileCopies::default();
        let earlier = copies.arrival();

        copies.put(c"a", b"old");
        let later = copies.arrival();
        assert_eq!(copies.get(c"a", earlier), Some(&b"old"[..]));
        assert!(copies.get(c"a", later).is_none() && copies.get(c"b", earlier).is_none());
    }
}
