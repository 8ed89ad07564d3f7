//! Requests in flight own the memory that they point to, so nothing else can touch it meanwhile.
#![allow(unsafe_code)]

use std::mem;

use crate::uring::files::{Source, Transfer};
use crate::uring::sendfile::ReadAhead;

#[derive(Default)]
pub enum Lent {
    #[default]
    Nothing,
    Bytes(Vec<u8>),
    File(Transfer),
    ReadAhead(ReadAhead),
}

/// The requests that a socket has in flight besides its receive.
#[derive(Default)]
pub struct Job {
    completions_left: u8,
    lent: Lent,
}

impl Job {
    #[inline]
    pub fn is_running(&self) -> bool {
        self.completions_left > 0
    }

    /// Moving `lent` leaves its bytes where they are.
    #[inline]
    pub fn start(&mut self, completions: u8, lent: Lent) {
        assert!(!self.is_running(), "a job is in flight");
        (self.completions_left, self.lent) = (completions, lent);
    }

    /// Where a file that is being read comes from.
    #[inline]
    pub fn source(&mut self) -> Option<&mut Source> {
        if let Lent::File(transfer) = &mut self.lent { Some(&mut transfer.source) } else { None }
    }

    /// Gives the memory back with the last completion.
    ///
    /// # Safety
    ///
    /// Call it once for each completion of the job's requests.
    #[inline]
    pub unsafe fn completed(&mut self) -> Lent {
        self.completions_left -= 1;
        if self.is_running() { Lent::Nothing } else { mem::take(&mut self.lent) }
    }
}

impl Drop for Job {
    /// Memory that the kernel may still use is never freed.
    fn drop(&mut self) {
        mem::forget(mem::take(&mut self.lent));
    }
}
