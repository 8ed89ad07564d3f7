//! Accepting and closing sockets through a ring, as plain or as direct descriptors.
//!
//! Either way a socket is a small number, its *slot*. Closing cancels nothing and slots are
//! reused, so close one only when no request on it is left.

use std::net::TcpListener;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::time::{Duration, Instant};

use io_uring::types::{DestinationSlot, Fd, Fixed};
use io_uring::{cqueue, opcode, squeue};
use onecore_model::status::Counter;

use crate::net::ACCEPT_RETRY_DELAY;
use crate::ring::{Completion, Ring};

/// The most direct descriptors in one ring. Each costs the kernel 8 bytes, used or not.
const SLOTS_MAX: u64 = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Accept {
    Unarmed,
    Multishot,
    /// A single accept, or a multishot one that is being cancelled.
    Ending,
    RetryAt(Instant),
}

pub struct Sockets {
    listener: TcpListener,
    accept: Accept,
    table: Option<Table>,
    accept_token: u64,
    ignored_token: u64,
    /// By slot: whether it is a socket that was accepted here and has not been closed.
    open: Vec<bool>,
    accepted: u64,
    socket_flags: i32,
}

/// The kernel accepts a connection before it looks for a slot, and drops it if there is none.
/// So multishot accept is used only while a whole accept queue would fit.
struct Table {
    free: u32,
    backlog: u32,
}

impl Sockets {
    /// Accepts complete with `accept_token`; failed closes and cancellations with `ignored_token`.
    pub fn new(listener: TcpListener, accept_token: u64, ignored_token: u64) -> Self {
        let accept = Accept::Unarmed;
        Self {
            listener,
            accept,
            table: None,
            accept_token,
            ignored_token,
            open: Vec::new(),
            accepted: 0,
            socket_flags: 0,
        }
    }

    /// For sockets that also get ordinary calls. Requests on the ring still wait.
    pub fn make_nonblocking(&mut self) {
        self.socket_flags = libc::SOCK_NONBLOCK;
    }

    /// Makes a table of up to `wanted` direct descriptors that is not for sockets.
    pub fn table_for_files(ring: &Ring, wanted: u32) -> anyhow::Result<std::ops::Range<u32>> {
        let slots = u64::from(wanted).min(crate::limits::raise_descriptors()) as u32;
        let registered = ring.submitter.register_files_sparse(slots);
        registered
            .map(|()| 0..slots)
            .map_err(|error| crate::ring::refusal::refusal("registering a file table", &error))
    }

    /// Switches to direct descriptors, with as many slots as the descriptor limit allows.
    /// Returns up to `reserved` of them, which no socket will get.
    pub fn make_direct(
        &mut self,
        ring: &Ring,
        backlog: u32,
        reserved: u32,
    ) -> anyhow::Result<std::ops::Range<u32>> {
        let slots = crate::limits::raise_descriptors().min(SLOTS_MAX) as u32;
        let free = slots - reserved.min(slots / 8);
        let mut registered = ring.submitter.register_files_sparse(slots);
        if free < slots {
            registered =
                registered.and_then(|()| ring.submitter.register_file_alloc_range(0, free));
        }
        registered
            .map_err(|error| crate::ring::refusal::refusal("registering a file table", &error))?;
        self.table = Some(Table { free, backlog });
        Ok(free..slots)
    }

    /// The flags that make `Fd(slot)` in an entry refer to one of these sockets.
    #[inline]
    pub fn flags(&self) -> squeue::Flags {
        if self.table.is_some() { squeue::Flags::FIXED_FILE } else { squeue::Flags::empty() }
    }

    /// Keeps an accept armed. Call it before each enter, and sleep no longer than it returns.
    #[inline]
    pub fn arm(&mut self, ring: &mut Ring) -> Option<Duration> {
        let roomy = self.table.as_ref().is_none_or(|table| table.free > 2 * table.backlog);
        match self.accept {
            Accept::Multishot if !roomy => {
                ring.cancel(self.accept_token, self.ignored_token);
                self.accept = Accept::Ending;
            }
            Accept::Multishot | Accept::Ending => {}
            Accept::RetryAt(at) if Instant::now() < at => return Some(ACCEPT_RETRY_DELAY),
            Accept::Unarmed | Accept::RetryAt(_) => self.start_accept(ring, roomy),
        }
        None
    }

    fn start_accept(&mut self, ring: &mut Ring, multishot: bool) {
        let listener = Fd(self.listener.as_raw_fd());
        let entry = if multishot {
            self.accept = Accept::Multishot;
            opcode::AcceptMulti::new(listener)
                .flags(self.socket_flags)
                .allocate_file_index(self.table.is_some())
                .build()
        } else if self.table.as_ref().is_some_and(|table| table.free > 0) {
            self.accept = Accept::Ending;
            let accept = opcode::Accept::new(listener, ptr::null_mut(), ptr::null_mut());
            accept.file_index(Some(DestinationSlot::auto_target())).build()
        } else {
            return;
        };
        // SAFETY: neither accept points to any memory.
        unsafe { ring.push(entry.user_data(self.accept_token)) };
    }

    /// Takes an accept's completion, and gives the new socket's slot if there is one.
    pub fn accepted(&mut self, completion: &Completion) -> Option<u32> {
        if !cqueue::more(completion.flags()) {
            self.accept = match -completion.result() {
                ..=0 | libc::ECANCELED | libc::ECONNABORTED | libc::EINTR => Accept::Unarmed,
                _ => Accept::RetryAt(Instant::now() + ACCEPT_RETRY_DELAY),
            };
        }
        assert_eq!(completion.user_data(), self.accept_token);
        let slot = u32::try_from(completion.result()).ok()?;
        self.accepted += 1;
        self.open.resize(self.open.len().max(slot as usize + 1), false);
        self.open[slot as usize] = true;
        if let Some(table) = &mut self.table {
            table.free -= 1;
        }
        Some(slot)
    }

    /// For ordinary calls, which a direct descriptor does not take.
    pub fn descriptor(&self, slot: u32) -> BorrowedFd<'_> {
        assert!(self.table.is_none() && self.open[slot as usize], "the slot is no open descriptor");
        // SAFETY: it is open, and only `close` ends that, which needs `&mut self`.
        unsafe { BorrowedFd::borrow_raw(slot as i32) }
    }

    /// Panics on any other slot than an open one, whose number may be someone else's descriptor.
    pub fn close(&mut self, ring: &mut Ring, slot: u32) {
        assert!(
            self.open.get_mut(slot as usize).is_some_and(std::mem::take),
            "the slot is not open"
        );
        let close = match &mut self.table {
            Some(table) => {
                table.free += 1;
                opcode::Close::new(Fixed(slot))
            }
            None => opcode::Close::new(Fd(slot as i32)),
        };
        let entry = close.build().flags(squeue::Flags::SKIP_SUCCESS).user_data(self.ignored_token);
        // SAFETY: a close points to no memory.
        unsafe { ring.push(entry) };
    }

    pub fn counter(&self) -> (Counter, u64) {
        (Counter::Accepted, self.accepted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "no open descriptor"]
    fn a_descriptor_that_was_not_accepted_is_not_lent() {
        let mut sockets = Sockets::new(TcpListener::bind("127.0.0.1:0").unwrap(), 0, 1);
        sockets.open = vec![false; 3];
        sockets.descriptor(2);
    }
}
