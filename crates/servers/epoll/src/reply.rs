//! The one step in which the loop's variants differ: what becomes of the bytes of a read.

/// The plain loop writes them back at once.
pub struct AtOnce;

/// Each variant is compiled into a loop of its own, so the plain one pays nothing for the others.
pub trait Replies {
    /// Whether the last reply of connection `key`'s turn is to wait until the others have had theirs.
    #[inline]
    fn put_off(&mut self, _key: usize) -> bool {
        false
    }

    /// The next connection whose reply was put off.
    #[inline]
    fn next_due(&mut self) -> Option<usize> {
        None
    }
}

impl Replies for AtOnce {}
