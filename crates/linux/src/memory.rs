//! Page-aligned memory that the kernel may write to while we hold it.

use std::io;
use std::ptr::{self, NonNull};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{self, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub fn page_bytes() -> usize {
    rustix::param::page_size()
}

/// Zeroed pages. Whoever hands a part to the kernel must not borrow that part meanwhile.
pub struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
    mirrored: bool,
}

impl Mapping {
    pub fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, READ_WRITE, MapFlags::PRIVATE) }?;
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            bytes,
            mirrored: false,
        })
    }

    /// The same `bytes` mapped twice in a row, so that a range may run over the end and carry on
    /// at the start. `bytes` must be whole pages. Only the kernel may write to it: the compiler
    /// does not know that a write to one half changes the other.
    pub fn mirrored(bytes: usize) -> io::Result<Self> {
        let file = memfd_create("onecore-pool", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, bytes as u64)?;
        let mut mapping = Self::new(bytes.checked_mul(2).ok_or(io::ErrorKind::OutOfMemory)?)?;
        if !bytes.is_multiple_of(page_bytes()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        mapping.mirrored = true;
        for half in [0, bytes] {
            let at = mapping.start().wrapping_add(half).cast();
            let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
            // SAFETY: this replaces half of `mapping`, which we own and have not yet handed out.
            unsafe { mm::mmap(at, bytes, READ_WRITE, flags, &file, 0) }?;
        }
        Ok(mapping)
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn slice(&self, range: std::ops::Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range is mapped and initialised, and writing to it takes `&mut self` or `unsafe`.
        unsafe { std::slice::from_raw_parts(self.start().add(range.start), range.len()) }
    }

    #[inline]
    pub fn slice_mut(&mut self, range: std::ops::Range<usize>) -> &mut [u8] {
        assert!(!self.mirrored, "a mirrored mapping cannot be written to");
        assert!(range.start <= range.end && range.end <= self.bytes);
        // SAFETY: the range is mapped and initialised, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.start().add(range.start), range.len()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we own the range, and users of `start` may not keep the pointer past `self`.
        let _ = unsafe { mm::munmap(self.start().cast(), self.bytes) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "cannot be written to"]
    fn the_halves_of_a_mirrored_mapping_are_never_lent_mutably() {
        Mapping::mirrored(page_bytes()).unwrap().slice_mut(0..2 * page_bytes());
    }
}
