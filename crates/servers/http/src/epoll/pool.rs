//! Threads that open and read the files that are not cached, and wake the loop through an eventfd.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Receiver, Sender, unbounded};
use mio::Waker;
use onecore_linux::buffer::ALIGNMENT;
use onecore_linux::files::{self, Root};

/// They share the loop's CPU, so more would only deepen the disk's queue.
const THREADS: usize = 8;

/// What one connection holds of a file at a time.
const CHUNK_BYTES: u64 = 128 << 10;

/// Room before a chunk's bytes for the response's head, so that both go in one write.
const HEAD_ROOM: usize = 512;

/// Used chunks that are kept. Allocating each afresh costs more than reading it.
const SPARE_CHUNKS: usize = 64;

/// The part of a file that is still to be sent.
pub struct Transfer {
    pub file: File,
    pub offset: u64,
    pub length: u64,
    /// Some of it was not in the page cache, so the pool reads all the rest.
    pub is_cold: bool,
}

impl Transfer {
    /// Appends the whole file, unless that would wait for the disk.
    pub fn read_if_cached(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.length as usize, 0);
        self.is_cold = !files::read_cached(&self.file, &mut out[start..], 0);
        if self.is_cold { out.truncate(start) } else { self.offset = self.length }
    }

    /// Appends up to `most` of the next bytes. A file that has shrunk is an error.
    pub fn read(&mut self, most: u64, out: &mut Vec<u8>) -> io::Result<()> {
        let (start, bytes) = (out.len(), most.min(self.length - self.offset));
        out.resize(start + bytes as usize, 0);
        self.file.read_exact_at(&mut out[start..], self.offset)?;
        self.offset += bytes;
        Ok(())
    }

    pub fn unless_finished(self) -> Option<Self> {
        (self.offset < self.length).then_some(self)
    }
}

pub enum Job {
    Open { path: CString, head_only: bool },
    Continue(Transfer),
}

pub struct Chunk {
    /// Of the whole file.
    pub length: u64,
    pub bytes: Vec<u8>,
    /// Where the file's bytes start: on a cache line, with room for a head before them.
    pub start: usize,
    pub rest: Option<Transfer>,
}

/// The threads end when this is dropped.
pub struct Pool {
    jobs: Sender<(usize, Job, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    done: Receiver<(usize, io::Result<Chunk>)>,
    /// The loop has been woken and has not yet looked, so waking it again can be saved.
    woken: Arc<AtomicBool>,
}

impl Pool {
    pub fn new(root: &Arc<Root>, waker: Waker) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, done)) = (unbounded(), unbounded());
        let (waker, woken) = (Arc::new(waker), Arc::<AtomicBool>::default());
        for _ in 0..THREADS {
            let (root, inbox, outbox, waker, woken) =
                (root.clone(), inbox.clone(), outbox.clone(), waker.clone(), woken.clone());
            std::thread::Builder::new().name("files".into()).spawn(move || {
                // Preempting the loop for each job would forfeit all batching.
                let _ = onecore_linux::cpu::schedule_as_batch();
                for (key, job, bytes) in inbox {
                    if outbox.send((key, work(&root, job, bytes))).is_ok()
                        && !woken.swap(true, SeqCst)
                    {
                        let _ = waker.wake();
                    }
                }
            })?;
        }
        Ok(Self { jobs, spare: Vec::new(), done, woken })
    }

    pub fn submit(&mut self, key: usize, job: Job) {
        let bytes = self.spare.pop().unwrap_or_default();
        self.jobs.send((key, job, bytes)).expect("the threads outlive the pool");
    }

    pub fn recycle(&mut self, mut bytes: Vec<u8>) {
        if self.spare.len() < SPARE_CHUNKS && bytes.capacity() as u64 <= 2 * CHUNK_BYTES {
            bytes.clear();
            self.spare.push(bytes);
        }
    }

    pub fn finished(&self) -> Vec<(usize, io::Result<Chunk>)> {
        self.woken.store(false, SeqCst);
        self.done.try_iter().collect()
    }
}

fn work(root: &Root, job: Job, mut bytes: Vec<u8>) -> io::Result<Chunk> {
    let mut transfer = match job {
        Job::Continue(transfer) => transfer,
        Job::Open { path, head_only } => {
            let (file, length) = root.find(&path, onecore_http_proto::INDEX, false)?;
            Transfer { file, offset: if head_only { length } else { 0 }, length, is_cold: true }
        }
    };

    bytes.reserve_exact(HEAD_ROOM + ALIGNMENT + CHUNK_BYTES.min(transfer.length) as usize);
    let start = HEAD_ROOM + bytes.as_ptr().align_offset(ALIGNMENT);
    bytes.resize(start, 0);
    transfer.read(CHUNK_BYTES, &mut bytes)?;
    Ok(Chunk { length: transfer.length, bytes, start, rest: transfer.unless_finished() })
}
