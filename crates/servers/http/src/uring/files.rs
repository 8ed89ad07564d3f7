//! Buffers for files, and the state of a file on its way to a socket.
//!
//! A small file is fetched by one linked chain on a direct descriptor, with no `stat`: the ring's
//! `statx` always goes to a worker thread, and cannot be kept beneath the root. The chain proves
//! by itself that it has read a whole file:
//!
//! 1. `openat2`, beneath the root.
//! 2. `fadvise`, which fails on a FIFO before anything is read from it.
//! 3. A read into the buffer, which fails on a folder.
//! 4. A read of one more byte, which must find the end.
//! 5. `close`.
//!
//! Links are expensive, so a small file that has been seen before is first tried without: an open, a
//! read and a close that may not wait, and so run in order as they are submitted. The read asks for
//! a byte more than the file had, and counts only if it gets just that length.
//!
//! Anything else, such as a larger file, is looked up with ordinary calls. A ring has no
//! `sendfile`, and its splice always goes to a worker thread, so the loop itself calls `sendfile` for
//! what is in the page cache. The ring reads the rest: ahead, as `sendfile` explains, or else a buffer at a time.

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io;
use std::ops::Range;

use onecore_linux::memory::Mapping;
use onecore_linux::ring::Ring;

use crate::uring::token::Kind;

/// Room before the file's bytes for the response's head, so that both go in one send.
pub const HEAD_ROOM: usize = 4096;
pub const DATA_BYTES: usize = 128 << 10;

pub const SMALL_BYTES: usize = onecore_server_common::FileHints::COPY_BYTES_MAX as usize;

/// Under half of the usual locked-memory limit of 8 MiB, shared among the workers.
const REGISTERED: usize = 24;
const SPARE_MAX: usize = 64;

pub struct FileBuffer {
    pub memory: Mapping,
    /// Its number with the ring, if it is registered.
    pub index: Option<u16>,
}

impl FileBuffer {
    /// Copies a path of under [`HEAD_ROOM`] bytes to where the response's head will go later.
    #[inline]
    pub fn hold(&mut self, path: &CStr) -> *const c_char {
        let path = path.to_bytes_with_nul();
        self.memory.slice_mut(0..HEAD_ROOM)[..path.len()].copy_from_slice(path);
        self.memory.start().cast()
    }
}

/// Slow peers can hold every registered buffer, so ordinary memory stands in when they run out.
#[derive(Default)]
pub struct BufferPool {
    registered: Vec<FileBuffer>,
    spare: Vec<FileBuffer>,
    pub hits: u64,
    pub fallbacks: u64,
}

impl BufferPool {
    pub fn new(ring: &Ring, workers: usize) -> anyhow::Result<Self> {
        let buffer = |index| {
            Ok(FileBuffer {
                memory: Mapping::new(HEAD_ROOM + DATA_BYTES)?,
                index: Some(index as u16),
            })
        };
        let registered =
            (0..REGISTERED.div_ceil(workers)).map(buffer).collect::<io::Result<Vec<_>>>()?;
        if let Err(refusal) = ring.register_buffers(registered.iter().map(|buffer| &buffer.memory))
        {
            onecore_model::exit::note(format_args!(
                "warning: reading files into ordinary memory, because {refusal}"
            ));
            return Ok(Self::default());
        }
        Ok(Self { registered, ..Self::default() })
    }

    pub fn take(&mut self) -> io::Result<FileBuffer> {
        if let Some(buffer) = self.registered.pop() {
            self.hits += 1;
            return Ok(buffer);
        }
        self.fallbacks += 1;
        self.spare.pop().map_or_else(
            || Ok(FileBuffer { memory: Mapping::new(HEAD_ROOM + DATA_BYTES)?, index: None }),
            Ok,
        )
    }

    pub fn give_back(&mut self, buffer: FileBuffer) {
        match buffer.index {
            Some(_) => self.registered.push(buffer),
            None if self.spare.len() < SPARE_MAX => self.spare.push(buffer),
            None => {}
        }
    }
}

pub struct Transfer {
    pub buffer: FileBuffer,
    /// The part of the buffer that is ready and not yet sent.
    pub unsent: Range<usize>,
    pub source: Source,
}

pub enum Source {
    /// The chain is running on this direct descriptor.
    Chain {
        file_slot: u32,
        outcome: ChainOutcome,
    },
    /// The file had this length, and is being read without a chain. Only failures are noted.
    Known {
        length: usize,
        failed: bool,
    },
    /// This range of the file has not been read yet.
    Stream(File, Range<u64>),
    Exhausted,
}

impl Source {
    /// Takes note of one completion of a fetch.
    #[inline]
    pub fn note(&mut self, kind: Kind, result: i32) {
        match (self, kind) {
            (Self::Known { length, failed }, _) => *failed |= result != *length as i32,
            (Self::Chain { outcome, .. }, Kind::Open) => outcome.opened = result,
            (Self::Chain { outcome, .. }, Kind::Read) => outcome.read = result,
            (Self::Chain { outcome, .. }, Kind::ReadEnd) => outcome.read_at_end = result,
            (Self::Chain { outcome, .. }, Kind::CloseFile) => outcome.closed = result,
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ChainOutcome {
    pub opened: i32,
    pub read: i32,
    pub read_at_end: i32,
    pub closed: i32,
}

impl ChainOutcome {
    /// The file's length, if the buffer holds it all. An empty one might be a device.
    pub fn whole_length(self) -> Option<usize> {
        (self.read > 0 && self.read_at_end == 0).then_some(self.read as usize)
    }
}

impl Transfer {
    /// Puts `head` just before the `bytes` that were read, and makes both ready to send.
    pub fn ready(&mut self, head: &mut Vec<u8>, bytes: usize) {
        self.unsent = HEAD_ROOM - head.len()..HEAD_ROOM + bytes;
        self.buffer.memory.slice_mut(self.unsent.start..HEAD_ROOM).copy_from_slice(head);
        head.clear();
    }
}
