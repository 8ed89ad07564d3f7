//! Each decision of the echo logic as one ring entry.

use std::net::TcpListener;
use std::ptr;

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use onecore_ring::{Buffers, Pool, Ring, Sockets, Span, net_flags};
use onecore_serve::Owed;

use super::kernel::{Kernel, Portion};
use crate::options::{Forward, Options};
use crate::token::Token;

/// `DONTWAIT` makes the send finish within the call that submits it. `WAITALL` makes a short
/// send count as a failure, without which `SKIP_SUCCESS` would hide it.
const AT_ONCE: i32 = libc::MSG_DONTWAIT | libc::MSG_WAITALL;

pub struct Requests {
    pub ring: Ring,
    pub sockets: Sockets,
    pool: Pool,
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
        let silent = options.forward == Forward::Silent;
        let forward_flags = if silent { Flags::SKIP_SUCCESS } else { Flags::empty() };
        let fixed_zero_copy = options.registered_buffers;
        // Older kernels take a registered buffer for zero-copy sends only.
        let fixed_send = options.registered_buffers && options.forward != Forward::ZeroCopy;
        Ok(Self { ring, sockets, pool, receive_flags, forward_flags, fixed_send, fixed_zero_copy })
    }

    #[allow(unsafe_code)]
    #[inline]
    fn push(&mut self, entry: Entry, token: Token) {
        let entry = entry.flags(self.sockets.flags()).user_data(token.pack());
        // SAFETY: entries point into the pool or into a backlog, and both outlive the ring. `Echo`
        // leaves those bytes alone until the request has finished, as `Kernel` requires.
        unsafe { self.ring.push(entry) };
    }
}

fn flag(on: bool, bit: u16) -> u16 {
    if on { bit } else { 0 }
}

impl Kernel for Requests {
    fn receive(&mut self, slot: u32, portion: Portion) {
        let (len, flags) = match portion {
            Portion::Whatever => (0, self.receive_flags),
            Portion::Frugal => (Owed::FRUGAL_READ_BYTES as u32, 0),
        };
        let receive = opcode::Recv::new(Fd(slot as i32), ptr::null_mut(), len);
        let entry = receive.ioprio(flags).buf_group(Pool::GROUP).build();
        self.push(entry.flags(Flags::BUFFER_SELECT), Token::Receive(slot));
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
        self.push(entry, Token::Forward(slot, loan.unwrap_or_default()));
    }

    fn send(&mut self, slot: u32, bytes: &[u8]) {
        let send = opcode::Send::new(Fd(slot as i32), bytes.as_ptr(), bytes.len() as u32);
        self.push(send.build(), Token::Send(slot));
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
        out.extend_from_slice(self.pool.bytes(span));
    }
}
