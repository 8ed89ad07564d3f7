//! What this kernel's io_uring can do, found by trying, since distributions backport features.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use io_uring::{Builder, IoUring, Probe, opcode, types};
use onecore_model::exit::unsupported;

use crate::machine;
use crate::memory::{Mapping, page_bytes};
use crate::ring::refusal::refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    MultishotAccept,
    CoopTaskRun,
    DeferTaskRun,
    DirectDescriptors,
    RegisteredRing,
    RegisteredSend,
    BufferRing,
    MultishotReceive,
    IncrementalBuffers,
    Bundles,
    PollFirst,
    SkipCompletions,
    ZeroCopySend,
    BatchedWait,
    SqPoll,
}

impl Feature {
    /// Every feature, with its name and the kernel that brought it.
    const TABLE: [(Self, &str, &str); 15] = [
        (Self::MultishotAccept, "multishot accept", "5.19"),
        (Self::CoopTaskRun, "cooperative task running", "5.19"),
        (Self::DeferTaskRun, "deferred task running", "6.1"),
        (Self::DirectDescriptors, "direct descriptors", "5.19"),
        (Self::RegisteredRing, "registered ring descriptor", "5.18"),
        (Self::RegisteredSend, "sends from registered buffers", "7.2"),
        (Self::BufferRing, "provided buffer rings", "5.19"),
        (Self::MultishotReceive, "multishot receive", "6.0"),
        (Self::IncrementalBuffers, "incremental buffers", "6.12"),
        (Self::Bundles, "receive bundles", "6.10"),
        (Self::PollFirst, "poll-first", "5.19"),
        (Self::SkipCompletions, "skipped completions", "6.1"),
        (Self::ZeroCopySend, "zero-copy send", "6.0"),
        (Self::BatchedWait, "batched waiting", "6.12"),
        (Self::SqPoll, "SQPOLL", "5.13"),
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::TABLE.iter().map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        Self::TABLE[self as usize].1
    }

    pub fn kernel(self) -> &'static str {
        Self::TABLE[self as usize].2
    }
}

/// A small ring kept for asking questions of the kernel.
pub struct Support {
    ring: IoUring,
    opcodes: Probe,
}

impl Support {
    /// Fails, as unsupported, where io_uring is forbidden or absent.
    pub fn probe() -> anyhow::Result<Self> {
        let ring = IoUring::new(2).map_err(|error| refusal("io_uring_setup", &error))?;
        let mut opcodes = Probe::new();
        // A kernel too old to answer leaves the list empty, which is the right answer.
        let _ = ring.submitter().register_probe(&mut opcodes);
        Ok(Self { ring, opcodes })
    }

    pub fn has(&self, feature: Feature) -> bool {
        let params = self.ring.params();
        match feature {
            // Flags cannot be probed, but opcodes of the same release can.
            Feature::MultishotAccept | Feature::DirectDescriptors | Feature::PollFirst => {
                self.opcodes.is_supported(opcode::Socket::CODE)
            }
            Feature::MultishotReceive | Feature::ZeroCopySend => {
                self.opcodes.is_supported(opcode::SendZc::CODE)
            }
            Feature::CoopTaskRun => builds(|ring| ring.setup_coop_taskrun()),
            Feature::DeferTaskRun => {
                builds(|ring| ring.setup_single_issuer().setup_defer_taskrun())
            }
            Feature::SqPoll => builds(|ring| ring.setup_sqpoll(1)),
            Feature::RegisteredRing => {
                let mut submitter = self.ring.submitter();
                submitter.register_ring_fd().and_then(|()| submitter.unregister_ring_fd()).is_ok()
            }
            Feature::RegisteredSend => sends_from_registered_buffer().unwrap_or(false),
            Feature::BufferRing => self.takes_buffer_ring(0).is_ok(),
            Feature::IncrementalBuffers => {
                self.takes_buffer_ring(crate::ring::pool::INCREMENTAL).is_ok()
            }

            Feature::Bundles => params.is_feature_recvsend_bundle(),
            // The flag is older, but a short send that it reports had a wrong count until 6.1.
            Feature::SkipCompletions => {
                params.is_feature_skip_cqe_on_success() && self.has(Feature::DeferTaskRun)
            }
            Feature::BatchedWait => params.is_feature_min_timeout(),
        }
    }

    /// Fails, as unsupported, unless the kernel has `feature`. `remedy` is a way to do without.
    pub fn require(&self, feature: Feature, remedy: &str) -> anyhow::Result<()> {
        if self.has(feature) {
            return Ok(());
        }
        if feature == Feature::RegisteredSend
            && let Err(error) = sends_from_registered_buffer()
        {
            return Err(refusal("registering a buffer", &error));
        }
        Err(unsupported(format!(
            "this kernel ({}) lacks {} (EINVAL), which needs Linux {}; upgrade it, or {remedy}",
            machine::kernel_release(),
            feature.name(),
            feature.kernel(),
        )))
    }

    fn takes_buffer_ring(&self, flags: u16) -> io::Result<()> {
        let entries = Mapping::new(page_bytes())?;
        let submitter = self.ring.submitter();
        // SAFETY: the page outlives the registration, which ends on the next line.
        unsafe { submitter.register_buf_ring_with_flags(entries.start() as u64, 1, 0, flags) }?;
        submitter.unregister_buf_ring(0)
    }
}

fn builds(configure: impl FnOnce(&mut Builder) -> &mut Builder) -> bool {
    configure(&mut IoUring::builder()).build(2).is_ok()
}

fn sends_from_registered_buffer() -> io::Result<bool> {
    let page = Mapping::new(page_bytes())?;
    let (sender, _receiver) = UnixStream::pair()?;
    let mut ring = IoUring::new(2)?;
    let whole = libc::iovec { iov_base: page.start().cast(), iov_len: page.bytes() };
    let send = opcode::Send::new(types::Fd(sender.as_raw_fd()), page.start(), 1)
        .ioprio(crate::ring::net_flags::FIXED_BUFFER)
        .build();
    // SAFETY: the page and the socket are declared before the ring, so they outlive it.
    unsafe {
        ring.submitter().register_buffers(&[whole])?;
        ring.submission().push(&send).map_err(io::Error::other)?;
    }
    ring.submit_and_wait(1)?;
    Ok(ring.completion().next().is_some_and(|sent| sent.result() == 1))
}

#[cfg(test)]
mod tests {
    use super::Feature;

    #[test]
    fn the_table_is_in_the_order_of_the_enum() {
        assert!(Feature::all().enumerate().all(|(row, feature)| feature as usize == row));
    }
}
