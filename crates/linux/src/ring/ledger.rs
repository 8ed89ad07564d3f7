//! Who holds which part of a buffer pool. Pure bookkeeping; [`crate::ring::Pool`] has the memory.
//!
//! A buffer goes round three states: *offered* to the kernel, which fills it; *held* until every
//! byte in it has been released; then free. Free buffers are offered in address order, so what
//! one socket receives in a row is one contiguous [`Span`], however many buffers it crosses.

/// A pool's dimensions, both powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub buffers: u16,
    pub buffer_bytes: u32,
    /// The kernel packs successive receives into one buffer.
    pub incremental: bool,
}

impl Shape {
    #[inline]
    pub fn bytes(self) -> u32 {
        u32::from(self.buffers) * self.buffer_bytes
    }
}

/// Bytes in the pool. A span may run over the pool's end and carry on at its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub offset: u32,
    pub len: u32,
}

impl Span {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

/// A run of neighbouring buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    pub first: u16,
    pub count: u16,
}

#[derive(Clone, Copy, Default)]
struct Buffer {
    offered: bool,
    /// The buffer that was offered next, into which a bundle continues.
    next: u16,
    filled_bytes: u32,
    held_bytes: u32,
    /// Zero-copy sends that the kernel may still read from.
    loans: u32,
}

pub struct Ledger {
    shape: Shape,
    buffers: Box<[Buffer]>,
    /// The next buffer to offer, and the last one offered.
    cursor: u16,
    newest: u16,
    offered: u16,
    on_loan: u16,
}

impl Ledger {
    pub fn new(shape: Shape) -> Self {
        assert!(shape.buffers.is_power_of_two() && shape.buffer_bytes.is_power_of_two());
        let buffers = vec![Buffer::default(); shape.buffers.into()].into();
        Self { shape, buffers, cursor: 0, newest: 0, offered: 0, on_loan: 0 }
    }

    /// The next buffer that can go to the kernel. A held buffer is waited for, to keep the order,
    /// as it will be free within a turn. One on loan may never be, so it is passed over.
    #[inline]
    pub fn offer(&mut self) -> Option<u16> {
        for _ in 0..self.shape.buffers {
            let id = self.cursor;
            let buffer = &mut self.buffers[usize::from(id)];
            if buffer.offered || buffer.held_bytes > 0 {
                return None;
            }
            self.cursor = (id + 1) & (self.shape.buffers - 1);
            if buffer.loans == 0 {
                *buffer = Buffer { offered: true, ..Buffer::default() };
                self.buffers[usize::from(self.newest)].next = id;
                self.newest = id;
                self.offered += 1;
                return Some(id);
            }
        }
        None
    }

    /// Takes the part of a receive of `len` bytes that lies in buffer `id`, and moves `id` on to
    /// where a bundle would continue. `kernel_keeps` is the completion's `BUF_MORE` flag.
    #[inline]
    pub fn take(&mut self, id: &mut u16, len: u32, kernel_keeps: bool) -> Span {
        let Shape { buffer_bytes, incremental, .. } = self.shape;
        let buffer = &mut self.buffers[usize::from(*id)];
        assert!(buffer.offered, "the kernel filled a buffer that it was not offered");
        let span = Span {
            offset: u32::from(*id) * buffer_bytes + buffer.filled_bytes,
            len: len.min(buffer_bytes - buffer.filled_bytes),
        };
        buffer.filled_bytes += span.len;
        buffer.held_bytes += span.len;
        if span.len < len || !(incremental && kernel_keeps) {
            buffer.offered = false;
            self.offered -= 1;
        }
        *id = buffer.next;
        span
    }

    /// `first` and `second` as one span, if the one ends where the other starts.
    #[inline]
    pub fn join(&self, first: Span, second: Span) -> Option<Span> {
        if first.is_empty() {
            return Some(second);
        }
        let adjacent = self.after(first, first.len).offset == second.offset;
        adjacent.then_some(Span { offset: first.offset, len: first.len + second.len })
    }

    /// What is left of `span` after its first `bytes`.
    #[inline]
    pub fn after(&self, span: Span, bytes: u32) -> Span {
        Span { offset: (span.offset + bytes) & (self.shape.bytes() - 1), len: span.len - bytes }
    }

    /// Gives up bytes that [`Ledger::take`] handed out.
    #[inline]
    pub fn release(&mut self, mut span: Span) {
        let size = self.shape.buffer_bytes;
        while !span.is_empty() {
            let bytes = span.len.min(size - (span.offset & (size - 1)));
            self.buffers[(span.offset >> size.ilog2()) as usize].held_bytes -= bytes;
            span = self.after(span, bytes);
        }
    }

    /// Keeps the buffers under `span` from reuse until [`Ledger::end_loan`]. A peer that does not
    /// read can prolong a loan for ever, so this refuses once half the pool would be out.
    pub fn lend(&mut self, span: Span) -> Option<Buffers> {
        let size = self.shape.buffer_bytes;
        let count = (span.offset % size + span.len).div_ceil(size) as u16;
        let loan = Buffers { first: (span.offset / size) as u16, count };
        let new = self.ids(loan).filter(|&id| self.buffers[id].loans == 0).count() as u16;
        if self.on_loan + new > self.shape.buffers / 2 {
            return None;
        }
        self.on_loan += new;
        self.ids(loan).for_each(|id| self.buffers[id].loans += 1);
        Some(loan)
    }

    pub fn end_loan(&mut self, loan: Buffers) {
        for id in self.ids(loan) {
            self.buffers[id].loans -= 1;
            self.on_loan -= u16::from(self.buffers[id].loans == 0);
        }
    }

    fn ids(&self, run: Buffers) -> impl Iterator<Item = usize> + use<> {
        let mask = self.shape.buffers - 1;
        (run.first..run.first + run.count).map(move |id| usize::from(id & mask))
    }

    /// Whether the kernel has half of the buffers or fewer.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.offered <= self.shape.buffers / 2
    }

    /// Whether no byte is held and nothing is on loan.
    pub fn is_clear(&self) -> bool {
        self.on_loan == 0 && self.buffers.iter().all(|buffer| buffer.held_bytes == 0)
    }
}
