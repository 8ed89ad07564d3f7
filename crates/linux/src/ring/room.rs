//! Waiting until a full socket has room.
//!
//! A ring's poll always includes `POLLRDHUP`, so once the peer has half-closed it returns at once,
//! every time. A send that waits then ends up blocked on a worker thread, one for each such peer,
//! and an explicit poll spins. So sends may not wait, and where a poll has not helped a timer follows.

use io_uring::opcode;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, Timespec};

static DELAYS: [Timespec; 6] = [ms(1), ms(2), ms(8), ms(32), ms(128), ms(512)];

const fn ms(count: u32) -> Timespec {
    Timespec::new().nsec(count * 1_000_000)
}

/// One socket's waits since a send last made progress. Start a new one when it does.
#[derive(Clone, Copy, Default)]
pub struct RoomWait {
    count: u8,
}

impl RoomWait {
    /// An entry that completes when it is time to send again. It points to nothing but a static.
    /// `file_flags` say whether `socket` is a direct descriptor.
    pub fn entry(&mut self, socket: Fd, file_flags: Flags) -> Entry {
        let earlier = usize::from(self.count).min(DELAYS.len());
        self.count = self.count.saturating_add(1);
        match earlier {
            0 => opcode::PollAdd::new(socket, libc::POLLOUT as u32).build().flags(file_flags),
            _ => opcode::Timeout::new(&DELAYS[earlier - 1]).build(),
        }
    }
}
