//! Block reads of one file through a ring.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::squeue::Flags;
use io_uring::{opcode, types};

use crate::reads::{ReadQueue, Slots};
use crate::ring::{Ring, Setup, Wait};

#[derive(Clone, Copy, Debug)]
pub struct Registered {
    pub buffers: bool,
    pub file: bool,
}

pub struct Reads {
    ring: Ring,
    file: File,
    slots: Slots,
    registered: Registered,
}

impl Reads {
    pub fn new(
        file: File,
        mut slots: Slots,
        setup: Setup,
        registered: Registered,
    ) -> anyhow::Result<Self> {
        let ring = Ring::new(setup)?;
        if registered.buffers {
            ring.register_buffers([slots.memory()])?;
        }
        if registered.file {
            ring.register_files(&[Some(&file)])?;
        }
        Ok(Self { ring, file, slots, registered })
    }
}

impl ReadQueue for Reads {
    fn start(&mut self, slot: usize, offset: u64) {
        let (fd, flags) = if self.registered.file {
            (0, Flags::FIXED_FILE)
        } else {
            (self.file.as_raw_fd(), Flags::empty())
        };
        let (file, buffer, bytes) =
            (types::Fd(fd), self.slots.lend(slot), self.slots.block_bytes() as u32);
        let read = match self.registered.buffers {
            true => opcode::ReadFixed::new(file, buffer, bytes, 0).offset(offset).build(),
            false => opcode::Read::new(file, buffer, bytes).offset(offset).build(),
        };
        // SAFETY: the slot is lent until its completion, and `drop` waits for those in flight.
        unsafe { self.ring.push(read.flags(flags).user_data(slot as u64)) };
    }

    fn wait(&mut self, finished: &mut Vec<(usize, i64)>) -> io::Result<()> {
        self.ring.enter(Wait::Any(None))?;
        while let Some(completion) = self.ring.pop() {
            self.slots.take_back(completion.user_data() as usize);
            finished.push((completion.user_data() as usize, completion.result().into()));
        }
        Ok(())
    }

    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn syscalls(&self) -> u64 {
        self.ring.syscalls()
    }
}

impl Drop for Reads {
    /// A read that has reached the device cannot be cancelled.
    fn drop(&mut self) {
        while self.slots.any_busy() && self.wait(&mut Vec::new()).is_ok() {}
    }
}
