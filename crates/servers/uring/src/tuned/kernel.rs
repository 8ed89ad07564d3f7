//! What passes between the echo logic and the kernel, real or simulated.

use onecore_linux::ring::{Buffers, Span};

use super::backlog::Chunk;

/// What the echo logic asks for.
pub trait Kernel {
    fn receive(&mut self, slot: u32, size: ReceiveSize);
    fn cancel_receive(&mut self, slot: u32);
    /// Receives into one of the [`BUSY_BUFFERS`], without waiting.
    fn try_receive(&mut self, slot: u32, buffer: u16);
    fn await_readable(&mut self, slot: u32);
    /// Sends from such a buffer, without waiting.
    fn forward_own(&mut self, slot: u32, own: Own);
    /// Sends from the pool without waiting; without copying, too, if the buffers are on `loan`.
    fn forward(&mut self, slot: u32, span: Span, loan: Option<Buffers>);
    /// Sends from a backlog, waiting for room. The chunk comes back with the completion.
    fn send(&mut self, slot: u32, chunk: Chunk);
    fn close(&mut self, slot: u32);
    fn offer(&mut self, buffer: u16);

    fn copy(&self, span: Span, out: &mut Vec<u8>);
    fn copy_own(&self, own: Own, from: usize, out: &mut Vec<u8>);
}

/// Buffers outside the pool, for connections that are busy.
pub const BUSY_BUFFERS: u16 = 32;

/// The bytes at the start of one of those.
#[derive(Clone, Copy, Debug)]
pub struct Own {
    pub buffer: u16,
    pub len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveSize {
    /// As much and as often as the options say.
    Any,
    /// One small receive into a buffer of its own, because too much is unsent in total.
    Small,
}

/// A receive's completion.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub result: i32,
    pub buffer: Option<u16>,
    pub kernel_keeps_buffer: bool,
    pub still_armed: bool,
}

/// How the loop should enter the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The sends hold much of the pool: let them finish before receiving any more.
    SendFirst,
    /// Connections were taken from the wait queue: receive for them, and for no others.
    WaitersFirst,
    /// There is more to do even if nothing completes.
    ComeBack,
    Sleep,
}
