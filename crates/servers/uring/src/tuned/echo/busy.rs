//! Busy connections take turns at receives that may not wait, and have no multishot receive.
//!
//! On a saturated server a connection's next request is there before its turn comes. Such a receive
//! then costs no wake-up, and goes into a buffer that is still in the cache. Where it finds nothing
//! it is wasted, so connections become busy one by one, for as long as that is seen to pay.

use std::collections::VecDeque;

use super::{Echo, Receiving};
use crate::tuned::kernel::{BUSY_BUFFERS, Kernel, Own, ReceiveSize};

/// A turn's receives are sent in the next, so there are buffers for two turns. With twice as
/// many, a socket has left the cache by then; with half, expensive system calls begin to tell.
const TURN_RECEIVES: usize = BUSY_BUFFERS as usize / 2;

/// Going by each connection's last message. More would leave the cache before it is sent.
const TURN_BYTES: u32 = 64 << 10;

/// A receive that finds nothing costs about as much as this many save that find something.
const MISS_COST: u8 = 4;
const CREDIT_MAX: u8 = 4 * MISS_COST;

/// While none is busy, one is tried after this many receives.
const TRY_EVERY: u32 = 512;

const PLACES_MAX: u32 = 64;

pub struct Busy {
    queue: VecDeque<u32>,
    /// The most recently used is last.
    free: Vec<u16>,
    /// How many more connections may become busy.
    places: u32,
    receives_since_try: u32,
}

impl Busy {
    pub fn new() -> Self {
        let free = (0..BUSY_BUFFERS).rev().collect();
        Self { queue: VecDeque::new(), free, places: 0, receives_since_try: 0 }
    }

    /// Whether a connection that has had a multishot completion is to become busy.
    #[inline]
    pub fn admits(&mut self) -> bool {
        self.receives_since_try += 1;
        if self.places == 0 && self.receives_since_try < TRY_EVERY {
            return false;
        }
        (self.places, self.receives_since_try) = (self.places.saturating_sub(1), 0);
        true
    }

    #[inline]
    pub fn join(&mut self, slot: u32) {
        self.queue.push_back(slot);
    }

    #[inline]
    pub fn release(&mut self, own: Own) {
        self.free.push(own.buffer);
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.free.len() == usize::from(BUSY_BUFFERS)
    }
}

impl Echo {
    /// Gives the connections at the head of the queue their receives. The others are left for the
    /// next turn, so that a peer has the time of one to answer in.
    #[inline]
    pub(super) fn try_busy(&mut self, kernel: &mut impl Kernel) {
        let busy = &mut self.busy;
        let sending = usize::from(BUSY_BUFFERS) - busy.free.len();
        let mut bytes = 0;
        for _ in 0..(busy.queue.len() + sending).div_ceil(2).min(TURN_RECEIVES).min(busy.free.len())
        {
            let Some(slot) = busy.queue.front().copied().filter(|_| bytes < TURN_BYTES) else {
                break;
            };
            busy.queue.pop_front();
            let connection = &mut self.connections[slot as usize];
            if self.limit.receive_size() == ReceiveSize::Small {
                connection.receiving = Receiving::Unarmed;
                self.dirty
                    .extend((!std::mem::replace(&mut connection.dirty, true)).then_some(slot));
            } else if let Some(buffer) = busy.free.pop() {
                bytes += connection.last_bytes;
                kernel.try_receive(slot, buffer);
            }
        }
    }

    /// A receive that may not wait has completed.
    #[inline]
    pub fn tried(&mut self, slot: u32, buffer: u16, result: i32) {
        let own = Own { buffer, len: result.max(0) as u32 };
        let connection = &mut self.connections[slot as usize];
        let was_polled = std::mem::take(&mut connection.was_polled);
        connection.receiving = match -result {
            ..0 => {
                (connection.own, connection.last_bytes) = (Some(own), own.len);
                self.counts.receives += 1;
                if !was_polled {
                    connection.credit = CREDIT_MAX.min(connection.credit + 1);
                    self.busy.places =
                        PLACES_MAX.min(self.busy.places + u32::from(connection.credit > MISS_COST));
                }
                Receiving::Unarmed
            }
            libc::EAGAIN | libc::EINTR => {
                connection.credit = connection.credit.saturating_sub(MISS_COST);
                self.counts.rearms += 1;
                if connection.credit == 0 {
                    self.busy.places = 0;
                }
                Receiving::Empty
            }
            _ => Receiving::Ended,
        };
        if result <= 0 {
            self.busy.release(own);
        }
        self.mark_dirty(slot);
    }

    /// The poll of a busy connection that had nothing has completed.
    pub fn readable(&mut self, slot: u32) {
        let connection = self.mark_dirty(slot);
        (connection.receiving, connection.was_polled) = (Receiving::Unarmed, true);
    }
}
