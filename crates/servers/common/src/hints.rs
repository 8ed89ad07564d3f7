//! What was last seen of each served file. It only chooses how to read: a wrong hint costs a few
//! calls, or one wait for the disk, and never changes an answer.

use std::ffi::CStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use onecore_linux::files;

const PLACES: usize = 4096;

/// For this long, a file that was in the page cache is taken to be there still.
const CACHED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct FileHint {
    hash: u64,
    length: u64,
    cached_at: Option<Instant>,
}

impl FileHint {
    /// Asks the kernel, unless it has lately said yes. Adds the calls that it makes to `calls`.
    #[inline]
    pub fn is_cached(&mut self, file: &File, now: Instant, calls: &mut u64) -> bool {
        if self.cached_at.is_none_or(|at| at + CACHED_FOR < now) {
            *calls += 2;
            self.cached_at = files::is_cached(file, 0..self.length).then_some(now);
        }
        self.cached_at.is_some()
    }
}

pub struct FileHints(Box<[Option<FileHint>]>);

impl Default for FileHints {
    fn default() -> Self {
        Self(vec![None; PLACES].into())
    }
}

impl FileHints {
    /// Up to this size, one read and one write with the head cost less than a write and `sendfile`.
    pub const COPY_BYTES_MAX: u64 = 8 << 10;

    /// What one connection may `sendfile` in a turn. A longer file is asked about part by part,
    /// and its hint is not used.
    pub const SENDFILE_BYTES: u64 = 2 << 20;

    #[inline]
    fn place(&mut self, path: &CStr) -> (&mut Option<FileHint>, u64) {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        let hash = hasher.finish();
        (&mut self.0[hash as usize % PLACES], hash)
    }

    #[inline]
    pub fn length(&mut self, path: &CStr) -> Option<u64> {
        let (place, hash) = self.place(path);
        place.filter(|it| it.hash == hash).map(|it| it.length)
    }

    #[inline]
    pub fn note(&mut self, path: &CStr, length: u64) -> &mut FileHint {
        let (place, hash) = self.place(path);
        place.take_if(|it| (it.hash, it.length) != (hash, length));
        place.get_or_insert(FileHint { hash, length, cached_at: None })
    }

    pub fn forget(&mut self, path: &CStr) {
        *self.place(path).0 = None;
    }
}
