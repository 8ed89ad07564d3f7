//! A file that goes by `sendfile`, and the read-ahead that keeps that call from waiting for the disk.
//!
//! The ring splices the next part into a pipe, on a worker thread. That brings it into the page cache
//! with no copy. The pipe is then closed unread, so a slow peer never holds one.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use onecore_linux::pipe::Pipe;

/// The largest pipe that needs no root.
const PART_BYTES: u64 = 1 << 20;

/// Half of the 64 MiB that all of a user's pipes may have, shared among the workers.
const PIPES_MAX: usize = 32;

pub struct Sendfile {
    pub file: File,
    pub unsent: Range<u64>,
    /// Up to here it is known to be in the page cache.
    pub cached_to: u64,
}

pub struct ReadAhead {
    pub sendfile: Sendfile,
    pub pipe: Pipe,
    pub bytes: usize,
    _counted: Arc<()>,
}

pub struct Pipes {
    /// Each open pipe holds a clone.
    open: Arc<()>,
    most: usize,
}

impl Pipes {
    pub fn new(workers: usize) -> Self {
        Self { open: Arc::default(), most: PIPES_MAX.div_ceil(workers) }
    }

    /// Gives the file back if there is no pipe to be had.
    pub fn read_ahead(&self, sendfile: Sendfile) -> Result<ReadAhead, Sendfile> {
        let bytes = PART_BYTES.min(sendfile.unsent.end - sendfile.unsent.start) as usize;
        match (Arc::strong_count(&self.open) <= self.most).then(|| Pipe::new(bytes)) {
            Some(Ok(pipe)) => Ok(ReadAhead { sendfile, pipe, bytes, _counted: self.open.clone() }),
            _ => Err(sendfile),
        }
    }
}
