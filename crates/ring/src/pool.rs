//! The memory behind a provided buffer ring. [`crate::Ledger`] says who holds which part.

use io_uring::types::BufRingEntry;
use onecore_sys::memory::Mapping;

use crate::probe::refusal;
use crate::{Ring, Shape, Span};

/// `IOU_PBUF_RING_INC`.
pub(crate) const INCREMENTAL: u16 = 2;

/// Must outlive the ring that it was registered with.
pub struct Pool {
    shape: Shape,
    /// Mapped twice in a row, so that a span over the end is still contiguous.
    memory: Mapping,
    entries: Mapping,
    tail: u16,
}

impl Pool {
    /// The buffer group that receives must name.
    pub const GROUP: u16 = 0;

    /// Starts with no buffer offered.
    pub fn new(ring: &Ring, shape: Shape) -> anyhow::Result<Self> {
        let memory = Mapping::mirrored(shape.bytes() as usize)?;
        let entries = Mapping::new(usize::from(shape.buffers) * size_of::<BufRingEntry>())?;
        let (start, flags) =
            (entries.start() as u64, if shape.incremental { INCREMENTAL } else { 0 });
        // SAFETY: `entries` is page-aligned and has room for them all. The kernel pins its pages.
        unsafe {
            ring.submitter.register_buf_ring_with_flags(start, shape.buffers, Self::GROUP, flags)
        }
        .map_err(|error| refusal("registering a buffer ring", &error))?;
        Ok(Self { shape, memory, entries, tail: 0 })
    }

    /// Makes the whole pool the ring's registered buffer 0.
    pub fn register(&self, ring: &Ring) -> anyhow::Result<()> {
        ring.register_buffers([&self.memory])
    }

    /// Hands the kernel a buffer that [`crate::Ledger::offer`] gave.
    #[inline]
    pub fn offer(&mut self, id: u16) {
        let Shape { buffers, buffer_bytes, .. } = self.shape;
        let address =
            self.address(Span { offset: u32::from(id) * buffer_bytes, len: buffer_bytes });
        let ring = self.entries.start().cast::<BufRingEntry>();
        let place = usize::from(self.tail & (buffers - 1));
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `place` is within the ring, and the kernel is done with it since there are as
        // many places as buffers. The setters leave alone the tail, which lies in entry 0.
        unsafe {
            let entry = &mut *ring.add(place);
            entry.set_addr(address as u64);
            entry.set_len(buffer_bytes);
            entry.set_bid(id);
            BufRingEntry::publish_tail(ring, self.tail);
        }
    }

    /// Takes back the last `offers`, as counted by [`crate::Ledger::rewind`].
    ///
    /// The kernel notes its progress through a buffer in the entry itself, so it starts afresh on
    /// whatever is offered in that place. It must not be receiving meanwhile, which only
    /// [`crate::TaskRun::Defer`] promises. No manual describes this, so
    /// [`crate::Feature::RewoundBuffers`] tries it first.
    #[inline]
    pub fn withdraw(&mut self, offers: u16) {
        self.tail = self.tail.wrapping_sub(offers);
        // SAFETY: `entries` is the registered ring.
        unsafe { BufRingEntry::publish_tail(self.entries.start().cast(), self.tail) };
    }

    #[inline]
    pub fn address(&self, span: Span) -> *const u8 {
        assert!(span.offset as usize + span.len as usize <= self.memory.bytes());
        self.memory.start().wrapping_add(span.offset as usize)
    }

    /// The bytes of a held span, which the kernel does not write to.
    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        self.memory.slice(span.offset as usize..(span.offset + span.len) as usize)
    }
}
