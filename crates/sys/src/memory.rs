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
}

impl Mapping {
    pub fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, READ_WRITE, MapFlags::PRIVATE) }?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, bytes })
    }

    /// The same `bytes` mapped twice in a row, so that a range may run over the end and carry on
    /// at the start. `bytes` must be whole pages.
    pub fn mirrored(bytes: usize) -> io::Result<Self> {
        let file = memfd_create("onecore-pool", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, bytes as u64)?;
        let mapping = Self::new(2 * bytes)?;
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
