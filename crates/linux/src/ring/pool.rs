//! The memory behind a provided buffer ring. [`crate::ring::Ledger`] says who holds which part.

use std::rc::Rc;

use io_uring::types::BufRingEntry;

use crate::memory::Mapping;
use crate::ring::refusal::refusal;
use crate::ring::{Ring, Shape, Span};

/// `IOU_PBUF_RING_INC`.
pub(crate) const INCREMENTAL: u16 = 2;

/// The ring shares its memory, so it may be dropped while receives are armed.
pub struct Pool {
    shape: Shape,
    /// Mapped twice in a row, so that a span over the end is still contiguous.
    memory: Rc<Mapping>,
    entries: Rc<Mapping>,
    tail: u16,
}

impl Pool {
    /// The buffer group that receives must name.
    pub const GROUP: u16 = 0;

    /// Starts with no buffer offered.
    pub fn new(ring: &Ring, shape: Shape) -> anyhow::Result<Self> {
        let memory = Rc::new(Mapping::mirrored(shape.bytes() as usize)?);
        let entries =
            Rc::new(Mapping::new(usize::from(shape.buffers) * size_of::<BufRingEntry>())?);
        ring.keep([memory.clone(), entries.clone()]);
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
        ring.register_buffers([&*self.memory])
    }

    /// Hands the kernel a buffer that [`crate::ring::Ledger::offer`] gave.
    #[inline]
    pub fn offer(&mut self, id: u16) {
        let Shape { buffers, buffer_bytes, .. } = self.shape;
        assert!(id < buffers, "there is no such buffer");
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

    #[inline]
    pub fn address(&self, span: Span) -> *const u8 {
        assert!(span.offset as usize + span.len as usize <= self.memory.bytes());
        self.memory.start().wrapping_add(span.offset as usize)
    }

    /// # Safety
    ///
    /// The kernel must not write to `span` while the result is in use. That holds from
    /// [`crate::ring::Ledger::take`] until its buffer is offered again.
    #[inline]
    pub unsafe fn bytes(&self, span: Span) -> &[u8] {
        self.memory.slice(span.offset as usize..span.offset as usize + span.len as usize)
    }

    /// Appends the bytes of `span` to `out`, without borrowing them.
    pub fn copy(&self, span: Span, out: &mut Vec<u8>) {
        let (start, len) = (self.address(span), span.len as usize);
        out.reserve(len);
        // SAFETY: `address` has checked the range, which is always initialised, and `out` has room.
        unsafe {
            start.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), len);
            out.set_len(out.len() + len);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use io_uring::{opcode, squeue, types};

    use super::*;
    use crate::ring::{Feature, Setup, Support, Wait};

    #[test]
    fn a_pool_that_is_dropped_under_an_armed_receive_keeps_its_memory() {
        if !Support::probe().is_ok_and(|it| it.has(Feature::BufferRing)) {
            assert!(
                std::env::var_os("ONECORE_SKIPS_FAIL").is_none(),
                "this host lacks provided buffer rings"
            );
            return eprintln!("skipped, this host lacks provided buffer rings");
        }
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        let mut ring =
            Ring::new(Setup { submission_entries: 1, completion_entries: 2, ..Setup::default() })
                .unwrap();
        let mut pool =
            Pool::new(&ring, Shape { buffers: 1, buffer_bytes: 64 << 10, incremental: false })
                .unwrap();
        pool.offer(0);
        let receive = opcode::Recv::new(types::Fd(receiver.as_raw_fd()), std::ptr::null_mut(), 0);
        // SAFETY: it receives into the pool.
        unsafe {
            ring.push(receive.buf_group(Pool::GROUP).build().flags(squeue::Flags::BUFFER_SELECT))
        };
        ring.enter(Wait::Ready).unwrap();
        let memory = Rc::downgrade(&pool.memory);
        drop(pool);

        sender.write_all(b"hello").unwrap();
        ring.enter(Wait::Any(None)).unwrap();
        assert_eq!(ring.pop().unwrap().result(), 5);
        assert_eq!(memory.upgrade().unwrap().slice(0..5), b"hello");
        drop(ring);
        assert!(memory.upgrade().is_none());
    }
}
