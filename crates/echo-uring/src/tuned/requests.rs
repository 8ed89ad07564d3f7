//! Each decision of the echo logic as one ring entry.
#![allow(unsafe_code)]

use std::net::TcpListener;
use std::ptr;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use onecore_ring::{Buffers, Completion, Pool, Ring, Sockets, Span, net_flags};
use onecore_serve::UnsentBytes;

use super::backlog::Chunk;
use super::kernel::{Kernel, ReceiveSize};
use super::token::Token;
use crate::options::{Forward, Options};

/// `DONTWAIT` makes the send finish within the call that submits it. `WAITALL` makes a short
/// send count as a failure, without which `SKIP_SUCCESS` would hide it.
const AT_ONCE: i32 = libc::MSG_DONTWAIT | libc::MSG_WAITALL;

pub struct Requests {
    /// First, so that its requests are cancelled before `sending` is freed.
    pub ring: Ring,
    pub sockets: Sockets,
    pool: Pool,
    /// By slot: what a send from a backlog owns.
    sending: Vec<Option<Chunk>>,
    receive_flags: u16,
    forward_flags: Flags,
    /// Whether copying sends, and zero-copy ones, use the pool as a registered buffer.
    fixed_send: bool,
    fixed_zero_copy: bool,
}

impl Requests {
    pub fn new(listener: TcpListener, backlog: u32, options: &Options) -> anyhow::Result<Self> {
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
            sending: Vec::new(),
            receive_flags,
            forward_flags,
            fixed_send,
            fixed_zero_copy,
        })
    }

    /// Takes back the chunk of the send that `completion` ends.
    pub fn finish_send(&mut self, completion: &Completion) -> Chunk {
        let Token::Send(slot) = Token::unpack(completion.user_data()) else { panic!("not a send") };
        self.sending[slot as usize].take().expect("a send owns a chunk")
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
        let (len, flags) = match size {
            ReceiveSize::Any => (0, self.receive_flags),
            ReceiveSize::Small => (UnsentBytes::SMALL_READ_BYTES as u32, 0),
        };
        let receive = opcode::Recv::new(Fd(slot as i32), ptr::null_mut(), len);
        let entry = receive.ioprio(flags).buf_group(Pool::GROUP).build();
        // SAFETY: it receives into the pool, which lasts as long as the ring.
        unsafe { self.push(entry.flags(Flags::BUFFER_SELECT), Token::Receive(slot)) };
    }

    fn cancel_receive(&mut self, slot: u32) {
        self.ring.cancel(Token::Receive(slot).pack(), Token::Ignored.pack());
    }

    #[inline]
    fn forward(&mut self, slot: u32, span: Span, loan: Option<Buffers>) {
        let (socket, start) = (Fd(slot as i32), self.pool.address(span));
        let entry = if loan.is_some() {
            let send = opcode::SendZc::new(socket, start, span.len).flags(AT_ONCE);
            send.buf_index(self.fixed_zero_copy.then_some(0)).build()
        } else {
            let send = opcode::Send::new(socket, start, span.len).flags(AT_ONCE);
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
        let unsent = place.insert(chunk).unsent();
        let send = opcode::Send::new(Fd(slot as i32), unsent.as_ptr(), unsent.len() as u32);
        // SAFETY: the bytes are on the heap, and only this send's completion gives them back.
        unsafe { self.push(send.build(), Token::Send(slot)) };
    }

    fn close(&mut self, slot: u32) {
        self.sockets.close(&mut self.ring, slot);
    }

    #[inline]
    fn offer(&mut self, buffer: u16) {
        self.pool.offer(buffer);
    }

    #[inline]
    fn withdraw(&mut self, offers: u16) {
        self.pool.withdraw(offers);
    }

    fn copy(&self, span: Span, out: &mut Vec<u8>) {
        self.pool.copy(span, out);
    }
}
