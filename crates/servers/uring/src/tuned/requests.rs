//! Each decision of the echo logic as one ring entry.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::net::TcpListener;
use std::ptr;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use onecore_linux::memory::Mapping;
use onecore_linux::ring::{Buffers, Completion, Pool, Ring, RoomWait, Sockets, Span, net_flags};
use onecore_server_common::UnsentBytes;

use super::backlog::Chunk;
use super::kernel::{BUSY_BUFFERS, Kernel, Own, ReceiveSize};
use super::token::Token;
use crate::options::{Forward, Options};

/// `DONTWAIT` makes the send finish within the call that submits it. `WAITALL` makes a short send
/// count as a failure, without which `SKIP_SUCCESS` would hide it. Before Linux 6.1 the two together
/// lose the count of a short send, so `WAITALL` is set only where it is needed.
fn send_flags(forward: Forward) -> i32 {
    libc::MSG_DONTWAIT | if forward == Forward::SkipSuccess { libc::MSG_WAITALL } else { 0 }
}

/// Only the part that messages fill becomes resident.
const BUSY_BUFFER_BYTES: usize = 128 << 10;

/// Buffers that all began on a page would compete for the same few sets of the cache.
const BUSY_BUFFER_STRIDE: usize = BUSY_BUFFER_BYTES + onecore_linux::buffer::ALIGNMENT;

pub struct Requests {
    /// First, so that its requests are cancelled before the buffers below are freed.
    pub ring: Ring,
    pub sockets: Sockets,
    pool: Pool,
    busy_buffers: Mapping,
    /// By slot: what a send from a backlog owns.
    sending: Vec<Option<(Chunk, RoomWait)>>,
    /// By slot: the buffer of a small receive.
    small: HashMap<u32, Vec<u8>>,
    send_flags: i32,
    receive_flags: u16,
    forward_flags: Flags,
    /// Whether copying sends, and zero-copy ones, use the pool as a registered buffer.
    fixed_send: bool,
    fixed_zero_copy: bool,
}

impl Requests {
    pub fn new(listener: TcpListener, backlog: u32, options: &Options) -> anyhow::Result<Self> {
        if !options.receive.multishot {
            // An urgent byte alone would wake a receive in vain. After 128 such wake-ups the kernel
            // gives it to a worker thread, which blocks while it holds a buffer of the pool.
            onecore_linux::net::inline_urgent_data(&listener)?;
        }
        let ring = Ring::new(options.setup)?;
        let mut sockets = Sockets::new(listener, Token::Accept.pack(), Token::Ignored.pack());
        if options.direct_descriptors {
            sockets.make_direct(&ring, backlog, 0)?;
        }
        let pool = Pool::new(&ring, options.shape)?;
        if options.registered_buffers {
            pool.register(&ring)?;
        }
        let receive_flags = flag(options.receive.multishot, net_flags::MULTISHOT)
            | flag(options.receive.bundles, net_flags::BUNDLE)
            | flag(options.receive.poll_first, net_flags::POLL_FIRST);
        let skips_success = options.forward == Forward::SkipSuccess;
        let forward_flags = if skips_success { Flags::SKIP_SUCCESS } else { Flags::empty() };
        let fixed_zero_copy = options.registered_buffers;
        // Older kernels take a registered buffer for zero-copy sends only.
        let fixed_send = options.registered_buffers && options.forward != Forward::ZeroCopy;
        Ok(Self {
            ring,
            sockets,
            pool,
            busy_buffers: Mapping::new(usize::from(BUSY_BUFFERS) * BUSY_BUFFER_STRIDE)?,
            sending: Vec::new(),
            small: HashMap::new(),
            send_flags: send_flags(options.forward),
            receive_flags,
            forward_flags,
            fixed_send,
            fixed_zero_copy,
        })
    }

    /// Takes back the chunk of the send that `completion` ends.
    pub fn finish_send(&mut self, completion: &Completion) -> Chunk {
        let Token::Send(slot) = Token::unpack(completion.user_data()) else { panic!("not a send") };
        self.sending[slot as usize].take().expect("a send owns a chunk").0
    }

    /// The send from the backlog found the socket full.
    pub fn await_room(&mut self, slot: u32) {
        let (_, wait) = self.sending[slot as usize].as_mut().expect("a send owns a chunk");
        let entry = wait.entry(Fd(slot as i32), self.sockets.flags());
        // SAFETY: it points to nothing but a static.
        unsafe { self.ring.push(entry.user_data(Token::Room(slot).pack())) };
    }

    pub fn send_again(&mut self, slot: u32) {
        let (chunk, _) = self.sending[slot as usize].as_ref().expect("a send owns a chunk");
        let unsent = chunk.unsent();
        let send = opcode::Send::new(Fd(slot as i32), unsent.as_ptr(), unsent.len() as u32);
        // SAFETY: the bytes are on the heap, and only this send's completion gives them back.
        unsafe { self.push(send.flags(libc::MSG_DONTWAIT).build(), Token::Send(slot)) };
    }

    /// See [`Ring::cancel_if_readable`]. [`Token::Control`] completes when that is done.
    #[cold]
    pub fn restart_stalled(&mut self, receiving: impl Iterator<Item = u32>) {
        for slot in receiving {
            let (receive, ignored) = (Token::Receive(slot).pack(), Token::Ignored.pack());
            self.ring.cancel_if_readable(Fd(slot as i32), self.sockets.flags(), receive, ignored);
        }
        self.ring.mark(Token::Control.pack());
    }

    /// Takes back the bytes of the small receive that `completion` ends, if it ends one.
    pub fn finish_small_receive(&mut self, completion: &Completion) -> Option<Vec<u8>> {
        let Token::Receive(slot) = Token::unpack(completion.user_data()) else {
            panic!("not a receive")
        };
        let mut bytes = self.small.remove(&slot)?;
        bytes.truncate(completion.result().max(0) as usize);
        Some(bytes)
    }

    /// Not into the pool: some kernels from 6.12 to 6.14 let a multishot completion overtake a
    /// single-shot one, and places in an incremental buffer follow from the order of completions.
    #[cold]
    fn receive_small(&mut self, slot: u32) {
        let mut bytes = vec![0; UnsentBytes::SMALL_READ_BYTES];
        let receive = opcode::Recv::new(Fd(slot as i32), bytes.as_mut_ptr(), bytes.len() as u32);
        assert!(!self.small.contains_key(&slot), "two receives would mix up their bytes");
        self.small.insert(slot, bytes);
        // SAFETY: the bytes are on the heap, and only this receive's completion gives them back.
        unsafe { self.push(receive.build(), Token::Receive(slot)) };
    }

    #[inline]
    fn busy_buffer(&self, buffer: u16) -> *mut u8 {
        assert!(buffer < BUSY_BUFFERS, "there is no such buffer");
        self.busy_buffers.start().wrapping_add(usize::from(buffer) * BUSY_BUFFER_STRIDE)
    }

    /// # Safety
    ///
    /// As for [`Ring::push`].
    #[inline]
    unsafe fn push(&mut self, entry: Entry, token: Token) {
        // SAFETY: the caller vouches for the entry.
        unsafe { self.ring.push(entry.flags(self.sockets.flags()).user_data(token.pack())) };
    }
}

fn flag(on: bool, bit: u16) -> u16 {
    if on { bit } else { 0 }
}

impl Kernel for Requests {
    fn receive(&mut self, slot: u32, size: ReceiveSize) {
        if size == ReceiveSize::Small {
            return self.receive_small(slot);
        }
        let receive = opcode::Recv::new(Fd(slot as i32), ptr::null_mut(), 0);
        let entry = receive.ioprio(self.receive_flags).buf_group(Pool::GROUP).build();
        // SAFETY: it receives into the pool, which lasts as long as the ring.
        unsafe { self.push(entry.flags(Flags::BUFFER_SELECT), Token::Receive(slot)) };
    }

    fn cancel_receive(&mut self, slot: u32) {
        self.ring.cancel(Token::Receive(slot).pack(), Token::Ignored.pack());
    }

    #[inline]
    fn try_receive(&mut self, slot: u32, buffer: u16) {
        let receive =
            opcode::Recv::new(Fd(slot as i32), self.busy_buffer(buffer), BUSY_BUFFER_BYTES as u32);
        // SAFETY: the buffer lasts as long as the ring, and is read only after this has completed.
        unsafe { self.push(receive.flags(libc::MSG_DONTWAIT).build(), Token::Try(slot, buffer)) };
    }

    fn await_readable(&mut self, slot: u32) {
        let poll = opcode::PollAdd::new(Fd(slot as i32), libc::POLLIN as u32);
        // SAFETY: a poll points to no memory.
        unsafe { self.push(poll.build(), Token::Readable(slot)) };
    }

    #[inline]
    fn forward_own(&mut self, slot: u32, own: Own) {
        assert!(own.len as usize <= BUSY_BUFFER_BYTES);
        let send = opcode::Send::new(Fd(slot as i32), self.busy_buffer(own.buffer), own.len);
        let entry = send.flags(self.send_flags).build().flags(self.forward_flags);
        // SAFETY: it only reads from a buffer that lasts as long as the ring.
        unsafe { self.push(entry, Token::Forward(slot, Buffers::default())) };
    }

    #[inline]
    fn forward(&mut self, slot: u32, span: Span, loan: Option<Buffers>) {
        let (socket, start) = (Fd(slot as i32), self.pool.address(span));
        let entry = if loan.is_some() {
            let send = opcode::SendZc::new(socket, start, span.len).flags(self.send_flags);
            send.buf_index(self.fixed_zero_copy.then_some(0)).build()
        } else {
            let send = opcode::Send::new(socket, start, span.len).flags(self.send_flags);
            let send = send.ioprio(flag(self.fixed_send, net_flags::FIXED_BUFFER));
            send.build().flags(self.forward_flags)
        };
        // SAFETY: it only reads from the pool, which lasts as long as the ring.
        unsafe { self.push(entry, Token::Forward(slot, loan.unwrap_or_default())) };
    }

    fn send(&mut self, slot: u32, chunk: Chunk) {
        self.sending.resize_with(self.sending.len().max(slot as usize + 1), || None);
        let place = &mut self.sending[slot as usize];
        assert!(place.is_none(), "two sends would interleave their bytes");
        *place = Some((chunk, RoomWait::default()));
        self.send_again(slot);
    }

    fn close(&mut self, slot: u32) {
        self.sockets.close(&mut self.ring, slot);
    }

    #[inline]
    fn offer(&mut self, buffer: u16) {
        self.pool.offer(buffer);
    }

    fn copy(&self, span: Span, out: &mut Vec<u8>) {
        self.pool.copy(span, out);
    }

    fn copy_own(&self, own: Own, from: usize, out: &mut Vec<u8>) {
        let start = usize::from(own.buffer) * BUSY_BUFFER_STRIDE;
        out.extend_from_slice(self.busy_buffers.slice(start + from..start + own.len as usize));
    }
}

#[cfg(test)]
mod tests {
    use onecore_linux::ring::Feature;

    use super::*;

    #[test]
    fn no_send_has_waitall_on_a_kernel_that_would_lose_its_count() {
        let waits = |forward| send_flags(forward) & libc::MSG_WAITALL != 0;
        assert_eq!(
            [Forward::SkipSuccess, Forward::Confirmed, Forward::ZeroCopy].map(waits),
            [true, false, false]
        );
        assert_eq!(Feature::SkipCompletions.kernel(), "6.1");
    }
}
