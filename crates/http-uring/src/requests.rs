//! Each thing that a connection can ask of the kernel, as ring entries.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{DestinationSlot, Fd, Fixed, OpenHow};
use onecore_ring::{Pool, Ring, Sockets, net_flags};
use onecore_sys::files::Root;

use crate::files::{DATA_BYTES, FileBuffer, HEAD_ROOM};
use crate::token::Kind;

static OPEN_HOW: OpenHow = OpenHow::new().flags(Root::OPEN_FLAGS).resolve(Root::RESOLVE_FLAGS);

/// Reads from the file's own position, and moves it on.
const AT_POSITION: u64 = u64::MAX;

/// Whatever is lent to a request here must be left alone until that request has completed.
pub struct Requests {
    pub ring: Ring,
    pub sockets: Sockets,
}

impl Requests {
    #[allow(unsafe_code)]
    #[inline]
    fn push(&mut self, entry: Entry, kind: Kind, slot: u32) {
        // SAFETY: entries point to a static, to the pool, or to the heap memory of a connection,
        // which touches none of it while its `busy` count is above zero. All outlive the ring.
        unsafe { self.ring.push(entry.user_data(kind.token(slot))) };
    }

    pub fn receive(&mut self, slot: u32) {
        let receive =
            opcode::Recv::new(Fixed(slot), ptr::null_mut(), 0).ioprio(net_flags::MULTISHOT);
        self.push(
            receive.buf_group(Pool::GROUP).build().flags(Flags::BUFFER_SELECT),
            Kind::Receive,
            slot,
        );
    }

    pub fn cancel(&mut self, kind: Kind, slot: u32) {
        self.ring.cancel(kind.token(slot), Kind::Ignored.token(0));
    }

    #[inline]
    pub fn send(&mut self, slot: u32, bytes: &[u8]) {
        self.push(
            opcode::Send::new(Fixed(slot), bytes.as_ptr(), bytes.len() as u32).build(),
            Kind::Send,
            slot,
        );
    }

    pub fn shut_down(&mut self, slot: u32) {
        self.push(opcode::Shutdown::new(Fixed(slot), libc::SHUT_WR).build(), Kind::Shutdown, slot);
    }

    pub fn read_chunk(
        &mut self,
        slot: u32,
        file: &File,
        offset: u64,
        bytes: usize,
        buffer: &FileBuffer,
    ) {
        self.push(read(file.as_raw_fd(), offset, bytes, buffer), Kind::Stream, slot);
    }

    /// Five entries, with five completions. A short read breaks an ordinary link, so the reads
    /// have hard ones.
    pub fn fetch(
        &mut self,
        slot: u32,
        root: &Root,
        path: &CStr,
        file_slot: u32,
        buffer: &FileBuffer,
    ) {
        let destination = DestinationSlot::try_from_slot_target(file_slot).ok();
        let open = opcode::OpenAt2::new(Fd(root.as_fd().as_raw_fd()), path.as_ptr(), &OPEN_HOW);
        let advise = opcode::Fadvise::new(Fixed(file_slot), 0, libc::POSIX_FADV_NORMAL);
        let read_end =
            opcode::Read::new(Fixed(file_slot), buffer.memory.start(), 1).offset(AT_POSITION);
        let whole =
            read(file_slot as i32, AT_POSITION, DATA_BYTES, buffer).flags(Flags::FIXED_FILE);
        self.ring.keep_together(5);
        self.push(open.file_index(destination).build().flags(Flags::IO_LINK), Kind::Open, slot);
        self.push(advise.build().flags(Flags::IO_LINK), Kind::Advise, slot);
        self.push(whole.flags(Flags::IO_HARDLINK), Kind::Read, slot);
        self.push(read_end.build().flags(Flags::IO_HARDLINK), Kind::ReadEnd, slot);
        self.push(opcode::Close::new(Fixed(file_slot)).build(), Kind::CloseFile, slot);
    }

    /// For a chain that broke between its open and its close.
    pub fn close_file(&mut self, file_slot: u32) {
        self.push(opcode::Close::new(Fixed(file_slot)).build(), Kind::Ignored, 0);
    }
}

fn read(fd: i32, offset: u64, bytes: usize, buffer: &FileBuffer) -> Entry {
    let start = buffer.memory.start().wrapping_add(HEAD_ROOM);
    match buffer.index {
        Some(index) => {
            opcode::ReadFixed::new(Fd(fd), start, bytes as u32, index).offset(offset).build()
        }
        None => opcode::Read::new(Fd(fd), start, bytes as u32).offset(offset).build(),
    }
}
