//! Each thing that a connection can ask of the kernel, as ring entries.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{DestinationSlot, Fd, Fixed, OpenHow};
use onecore_linux::files::Root;
use onecore_linux::ring::{Pool, Ring, RoomWait, Sockets, net_flags};

use crate::uring::files::{
    ChainOutcome, DATA_BYTES, FileBuffer, HEAD_ROOM, SMALL_BYTES, Source, Transfer,
};
use crate::uring::job::{Job, Lent};
use crate::uring::sendfile::{ReadAhead, Sendfile};
use crate::uring::token::Kind;

static OPEN_HOW: OpenHow = OpenHow::new().flags(Root::OPEN_FLAGS).resolve(Root::RESOLVE_FLAGS);

static OPEN_CACHED: OpenHow =
    OpenHow::new().flags(Root::OPEN_FLAGS).resolve(Root::RESOLVE_FLAGS | libc::RESOLVE_CACHED);

/// The direct descriptor for [`Requests::fetch_known`], which is free again before the next one.
pub const PASSING_SLOT: u32 = 0;

/// Reads from the file's own position, and moves it on.
const AT_POSITION: u64 = u64::MAX;

pub struct Requests {
    pub ring: Ring,
    pub sockets: Sockets,
}

impl Requests {
    /// # Safety
    ///
    /// As for [`Ring::push`].
    #[inline]
    unsafe fn push(&mut self, entry: Entry, kind: Kind, slot: u32) {
        // SAFETY: the caller vouches for the entry.
        unsafe { self.ring.push(entry.user_data(kind.token(slot))) };
    }

    pub fn receive(&mut self, slot: u32) {
        let entry = receive(slot as i32).flags(self.sockets.flags());
        // SAFETY: it receives into the pool, which lasts as long as the ring.
        unsafe { self.push(entry, Kind::Receive, slot) };
    }

    pub fn receive_upstream(&mut self, index: u32, stream: &TcpStream) {
        // SAFETY: it receives into the pool, which lasts as long as the ring.
        unsafe { self.push(receive(stream.as_raw_fd()), Kind::UpstreamReceive, index) };
    }

    /// Sends `bytes` from `start` on.
    #[inline]
    pub fn send_upstream(
        &mut self,
        job: &mut Job,
        index: u32,
        stream: &TcpStream,
        bytes: Vec<u8>,
        start: usize,
    ) {
        let send = opcode::Send::new(
            Fd(stream.as_raw_fd()),
            bytes[start..].as_ptr(),
            (bytes.len() - start) as u32,
        );
        job.start(1, Lent::Bytes(bytes));
        // SAFETY: the job owns the bytes.
        unsafe { self.push(send.build(), Kind::UpstreamSend, index) };
    }

    pub fn await_room(&mut self, job: &mut Job, slot: u32, wait: &mut RoomWait) {
        job.start(1, Lent::Nothing);
        // SAFETY: it points to nothing but a static.
        unsafe {
            self.push(wait.entry(Fd(slot as i32), self.sockets.flags()), Kind::Writable, slot)
        };
    }

    /// Connecting to no address resets the connection. Unlike `SO_LINGER` it needs no ordinary descriptor.
    pub fn reset(&mut self, slot: u32) {
        static NO_ADDRESS: libc::sockaddr =
            libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
        let length = size_of::<libc::sockaddr>() as libc::socklen_t;
        let disconnect =
            opcode::Connect::new(Fd(slot as i32), &raw const NO_ADDRESS, length).build();
        // SAFETY: it points to nothing but a static.
        unsafe { self.push(disconnect.flags(self.sockets.flags()), Kind::Ignored, 0) };
    }

    /// See [`Ring::cancel_if_readable`].
    pub fn restart_stalled(&mut self, slot: u32) {
        let (receive, ignored) = (Kind::Receive.token(slot), Kind::Ignored.token(0));
        self.ring.cancel_if_readable(Fd(slot as i32), self.sockets.flags(), receive, ignored);
    }

    pub fn restart_stalled_upstream(&mut self, index: u32, stream: &TcpStream) {
        let (receive, ignored) = (Kind::UpstreamReceive.token(index), Kind::Ignored.token(0));
        self.ring.cancel_if_readable(Fd(stream.as_raw_fd()), Flags::empty(), receive, ignored);
    }

    pub fn cancel(&mut self, kind: Kind, slot: u32) {
        self.ring.cancel(kind.token(slot), Kind::Ignored.token(0));
    }

    /// Sends the output from `start` on, or what is ready of a file.
    #[inline]
    pub fn send(&mut self, job: &mut Job, slot: u32, lent: Lent, start: usize) {
        let bytes = match &lent {
            Lent::Nothing | Lent::ReadAhead(_) => &[],
            Lent::Bytes(bytes) => &bytes[start..],
            Lent::File(transfer) => transfer.buffer.memory.slice(transfer.unsent.clone()),
        };
        let send = opcode::Send::new(Fd(slot as i32), bytes.as_ptr(), bytes.len() as u32);
        let entry = send.flags(libc::MSG_DONTWAIT).build().flags(self.sockets.flags());
        job.start(1, lent);
        // SAFETY: the job owns the bytes.
        unsafe { self.push(entry, Kind::Send, slot) };
    }

    pub fn shut_down(&mut self, job: &mut Job, slot: u32) {
        job.start(1, Lent::Nothing);
        let shutdown = opcode::Shutdown::new(Fd(slot as i32), libc::SHUT_WR);
        // SAFETY: a shutdown points to no memory.
        unsafe { self.push(shutdown.build().flags(self.sockets.flags()), Kind::Shutdown, slot) };
    }

    /// Reads the next chunk of a [`Source::Stream`].
    pub fn read_chunk(&mut self, job: &mut Job, slot: u32, transfer: Transfer) {
        let Source::Stream(file, unread) = &transfer.source else {
            unreachable!("only a stream has chunks")
        };
        let bytes = (unread.end - unread.start).min(DATA_BYTES as u64) as usize;
        let entry = read(file.as_raw_fd(), unread.start, bytes, 0, &transfer.buffer);
        job.start(1, Lent::File(transfer));
        // SAFETY: the job owns the buffer.
        unsafe { self.push(entry, Kind::Stream, slot) };
    }

    pub fn read_ahead(&mut self, job: &mut Job, slot: u32, ahead: ReadAhead) {
        let Sendfile { file, unsent, .. } = &ahead.sendfile;
        let (file, pipe) = (Fd(file.as_raw_fd()), Fd(ahead.pipe.writer().as_raw_fd()));
        let splice = opcode::Splice::new(file, unsent.start as i64, pipe, -1, ahead.bytes as u32);
        job.start(1, Lent::ReadAhead(ahead));
        // SAFETY: a splice points to no memory.
        unsafe { self.push(splice.build(), Kind::Stream, slot) };
    }

    /// Five entries, with five completions. A short read breaks an ordinary link, so the reads
    /// have hard ones.
    pub fn fetch(
        &mut self,
        job: &mut Job,
        slot: u32,
        root: &Root,
        path: &CStr,
        file_slot: u32,
        mut buffer: FileBuffer,
    ) {
        let path = buffer.hold(path);
        let destination = DestinationSlot::try_from_slot_target(file_slot).ok();
        let open = opcode::OpenAt2::new(Fd(root.as_fd().as_raw_fd()), path, &OPEN_HOW);
        let advise = opcode::Fadvise::new(Fixed(file_slot), 0, libc::POSIX_FADV_NORMAL);
        let read_end =
            opcode::Read::new(Fixed(file_slot), buffer.memory.start(), 1).offset(AT_POSITION);
        let whole =
            read(file_slot as i32, AT_POSITION, SMALL_BYTES, 0, &buffer).flags(Flags::FIXED_FILE);
        self.ring.keep_together(5);
        let source = Source::Chain { file_slot, outcome: ChainOutcome::default() };
        job.start(5, Lent::File(Transfer { buffer, unsent: 0..0, source }));
        // SAFETY: `OPEN_HOW` is a static, and the job owns the buffer with the path in it.
        unsafe {
            self.push(open.file_index(destination).build().flags(Flags::IO_LINK), Kind::Open, slot);
            self.push(advise.build().flags(Flags::IO_LINK), Kind::Advise, slot);
            self.push(whole.flags(Flags::IO_HARDLINK), Kind::Read, slot);
            self.push(read_end.build().flags(Flags::IO_HARDLINK), Kind::ReadEnd, slot);
            self.push(opcode::Close::new(Fixed(file_slot)).build(), Kind::CloseFile, slot);
        }
    }

    /// Three entries that may not wait. The read always completes, and before it a failed open.
    #[inline]
    pub fn fetch_known(
        &mut self,
        job: &mut Job,
        slot: u32,
        root: &Root,
        path: &CStr,
        length: usize,
        mut buffer: FileBuffer,
    ) {
        let path = buffer.hold(path);
        let destination = DestinationSlot::try_from_slot_target(PASSING_SLOT).ok();
        let open = opcode::OpenAt2::new(Fd(root.as_fd().as_raw_fd()), path, &OPEN_CACHED);
        let whole = read(PASSING_SLOT as i32, 0, length + 1, libc::RWF_NOWAIT, &buffer);
        let source = Source::Known { length, failed: false };
        job.start(1, Lent::File(Transfer { buffer, unsent: 0..0, source }));
        // SAFETY: `OPEN_CACHED` is a static, and the job owns the buffer with the path in it.
        unsafe {
            self.push(
                open.file_index(destination).build().flags(Flags::SKIP_SUCCESS),
                Kind::NotOpened,
                slot,
            );
            self.push(whole.flags(Flags::FIXED_FILE), Kind::Read, slot);
        }
        self.close_file(PASSING_SLOT);
    }

    pub fn close_file(&mut self, file_slot: u32) {
        // SAFETY: a close points to no memory.
        unsafe {
            self.push(
                opcode::Close::new(Fixed(file_slot)).build().flags(Flags::SKIP_SUCCESS),
                Kind::Ignored,
                0,
            )
        };
    }
}

fn receive(fd: i32) -> Entry {
    let receive = opcode::Recv::new(Fd(fd), ptr::null_mut(), 0).ioprio(net_flags::MULTISHOT);
    receive.buf_group(Pool::GROUP).build().flags(Flags::BUFFER_SELECT)
}

fn read(fd: i32, offset: u64, bytes: usize, flags: i32, buffer: &FileBuffer) -> Entry {
    assert!(HEAD_ROOM + bytes <= buffer.memory.bytes());
    let start = buffer.memory.start().wrapping_add(HEAD_ROOM);
    match buffer.index {
        Some(index) => opcode::ReadFixed::new(Fd(fd), start, bytes as u32, index)
            .offset(offset)
            .rw_flags(flags)
            .build(),
        None => {
            opcode::Read::new(Fd(fd), start, bytes as u32).offset(offset).rw_flags(flags).build()
        }
    }
}
