//! A queue of block reads that the kernel finishes later, and its form on Linux AIO.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use crate::checked;
use crate::memory::Mapping;

/// Each read has a numbered slot with a buffer of its own.
pub trait ReadQueue {
    /// Queues a read into a slot that is not busy.
    fn start(&mut self, slot: usize, offset: u64);

    /// Submits what is queued and waits. Appends each finished slot, with its byte count or
    /// negative errno.
    fn wait(&mut self, finished: &mut Vec<(usize, i64)>) -> io::Result<()>;

    fn slots(&self) -> &Slots;

    fn syscalls(&self) -> u64;
}

/// Page-aligned buffers, each either ours or the kernel's. If any is still the kernel's when they
/// are dropped, the memory is leaked.
pub struct Slots {
    memory: ManuallyDrop<Mapping>,
    block_bytes: usize,
    busy: Vec<bool>,
}

impl Slots {
    pub fn new(count: usize, block_bytes: usize) -> io::Result<Self> {
        Ok(Self {
            memory: ManuallyDrop::new(Mapping::new(
                count.checked_mul(block_bytes).ok_or(io::ErrorKind::OutOfMemory)?,
            )?),
            block_bytes,
            busy: vec![false; count],
        })
    }

    /// All the buffers, for registering them before any is lent.
    pub fn memory(&mut self) -> &Mapping {
        assert!(!self.any_busy(), "a slot is busy");
        &self.memory
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub fn lend(&mut self, slot: usize) -> *mut u8 {
        assert!(!std::mem::replace(&mut self.busy[slot], true), "the slot is busy");
        self.memory.start().wrapping_add(slot * self.block_bytes)
    }

    /// Only for a slot whose read has finished.
    pub fn take_back(&mut self, slot: usize) {
        self.busy[slot] = false;
    }

    pub fn any_busy(&self) -> bool {
        self.busy.contains(&true)
    }

    pub fn block(&self, slot: usize) -> &[u8] {
        assert!(!self.busy[slot], "the slot is busy");
        self.memory.slice(slot * self.block_bytes..(slot + 1) * self.block_bytes)
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if !self.any_busy() {
            // SAFETY: `memory` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}

/// `struct iocb` on a little-endian machine; an opcode of 0 is a read.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Request {
    slot: u64,
    key_and_flags: u64,
    opcode_and_priority: u32,
    fd: u32,
    buffer: u64,
    bytes: u64,
    offset: u64,
    unused: [u64; 2],
}

/// `struct io_event`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Event {
    slot: u64,
    request: u64,
    result: i64,
    unused: i64,
}

/// Without `O_DIRECT`, the reads happen within `io_submit` and nothing is asynchronous.
pub struct Aio {
    context: libc::c_ulong,
    file: File,
    slots: Slots,
    /// By slot. It never grows, so that `queued` can point into it.
    requests: Box<[Request]>,
    queued: Vec<usize>,
    events: Box<[Event]>,
    syscalls: u64,
}

impl Aio {
    pub fn new(file: File, depth: usize, block_bytes: usize) -> io::Result<Self> {
        let (slots, mut context) = (Slots::new(depth, block_bytes)?, 0);
        // SAFETY: `context` is a valid place for the result.
        checked(unsafe { libc::syscall(libc::SYS_io_setup, depth, &raw mut context) })?;
        let (requests, events) =
            (vec![Request::default(); depth].into(), vec![Event::default(); depth].into());
        Ok(Self {
            context,
            file,
            slots,
            requests,
            queued: Vec::with_capacity(depth),
            events,
            syscalls: 0,
        })
    }
}

impl ReadQueue for Aio {
    fn start(&mut self, slot: usize, offset: u64) {
        self.requests[slot] = Request {
            slot: slot as u64,
            fd: self.file.as_raw_fd() as u32,
            buffer: self.slots.lend(slot).expose_provenance() as u64,
            bytes: self.slots.block_bytes as u64,
            offset,
            ..Request::default()
        };
        self.queued.push((&raw mut self.requests[slot]).expose_provenance());
    }

    fn wait(&mut self, finished: &mut Vec<(usize, i64)>) -> io::Result<()> {
        while !self.queued.is_empty() {
            self.syscalls += 1;
            // SAFETY: each address is of a request of ours, whose buffer is lent until its event.
            let taken = checked(unsafe {
                libc::syscall(
                    libc::SYS_io_submit,
                    self.context,
                    self.queued.len(),
                    self.queued.as_ptr(),
                )
            })?;
            self.queued.drain(..taken as usize);
        }
        self.syscalls += 1;
        let (room, events) = (self.events.len(), self.events.as_mut_ptr());
        // SAFETY: `events` has room for that many, and a null timeout is allowed.
        let count = match checked(unsafe {
            libc::syscall(
                libc::SYS_io_getevents,
                self.context,
                1usize,
                room,
                events,
                ptr::null::<u8>(),
            )
        }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            other => other? as usize,
        };
        for event in &self.events[..count] {
            self.slots.take_back(event.slot as usize);
            finished.push((event.slot as usize, event.result));
        }
        Ok(())
    }

    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn syscalls(&self) -> u64 {
        self.syscalls
    }
}

impl Drop for Aio {
    fn drop(&mut self) {
        // SAFETY: the context is ours. The call waits for reads in flight, so the buffers can go.
        if unsafe { libc::syscall(libc::SYS_io_destroy, self.context) } == 0 {
            self.slots.busy.fill(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_whose_total_overflows_are_refused() {
        assert!(Slots::new(2, usize::MAX / 2 + 4097).is_err());
    }

    #[test]
    #[should_panic = "a slot is busy"]
    fn a_lent_slot_cannot_be_read_through_the_whole() {
        let mut slots = Slots::new(2, 4096).unwrap();
        slots.lend(1);
        slots.memory();
    }
}
