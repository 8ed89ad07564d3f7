//! Memory for socket reads that starts on a cache line.
//!
//! The kernel's copy to and from a misaligned buffer is several times slower on some CPUs, and
//! an allocator aligns only to 16 bytes. Left to chance, that would decide a comparison.

use std::io;
use std::os::fd::AsFd;

use rustix::net::{RecvFlags, recv};

pub const ALIGNMENT: usize = 64;

/// It is never initialised, so only the part that reads fill becomes resident.
#[derive(Default)]
pub struct Buffer {
    /// Its length is the padding, and its spare capacity is the buffer.
    memory: Vec<u8>,
}

impl Buffer {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let mut memory = Vec::<u8>::new();
        memory.try_reserve_exact(bytes + ALIGNMENT)?;
        memory.resize(memory.as_ptr().align_offset(ALIGNMENT), 0);
        Ok(Self { memory })
    }

    /// One read of at most `most` bytes. It is empty at the end of the stream.
    #[inline]
    pub fn receive(&mut self, socket: impl AsFd, most: usize) -> io::Result<&[u8]> {
        let room = &mut self.memory.spare_capacity_mut()[..most];
        let ((received, _), _) = recv(socket, room, RecvFlags::empty())?;
        Ok(received)
    }

    /// For requests that the kernel finishes later. It stays valid when the buffer is moved.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.memory.spare_capacity_mut().as_mut_ptr().cast()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_buffer_starts_on_a_cache_line() {
        let mut buffers = [1, 100, 100, 4096, 256 << 10].map(|bytes| Buffer::new(bytes).unwrap());
        assert!(buffers.iter_mut().all(|it| it.as_mut_ptr().addr() % ALIGNMENT == 0));
    }
}
