//! Keeps new connections within a short accept queue, such as the 5 of Python's `http.server`.
//!
//! The kernel drops a connection that finds the queue full, and it is tried again a second later.
//! That would be measured in place of the server. The queue can be seen only on loopback.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use onecore_linux::listeners::AcceptQueues;

use crate::options::Options;

/// How often to look for room, when nothing else happens.
pub const LOOK_EVERY: Duration = Duration::from_micros(200);

/// One thread's share of the queue.
pub struct Backlog {
    queues: AcceptQueues,
    target: SocketAddr,
    threads: u32,
    /// How many connections may be opened before the kernel is asked again.
    room: u32,
    /// Connections that wait for room, by index.
    waiting: VecDeque<usize>,
    /// The one whose turn it is.
    admitted: Option<usize>,
}

impl Backlog {
    /// `None` where the queue could hold all of the client's connections at once.
    pub fn of(options: &Options) -> Option<Self> {
        let target = Some(options.target).filter(|it| it.ip().is_loopback())?;
        let queues = AcceptQueues::new().ok()?;
        let is_short = u64::from(queues.at(target)?.backlog) < options.cell.open_connections();
        let (threads, waiting) = (options.threads as u32, VecDeque::new());
        is_short.then_some(Self { queues, target, threads, room: 0, waiting, admitted: None })
    }

    fn take_room(&mut self) -> bool {
        if self.room == 0 {
            // The queue holds one more than its backlog. With no listener, connecting will say so.
            let free =
                self.queues.at(self.target).map(|it| (it.backlog + 1).saturating_sub(it.length));
            self.room = free.map_or(1, |free| (free / self.threads).max(u32::from(free > 0)));
        }
        self.room.checked_sub(1).map(|left| self.room = left).is_some()
    }

    /// Sleeps until there is room for one connection. Returns false if none has come in time.
    pub fn await_room(&mut self, timeout: Duration) -> bool {
        let began = Instant::now();
        while !self.take_room() {
            if began.elapsed() > timeout {
                return false;
            }
            std::thread::sleep(LOOK_EVERY);
        }
        true
    }

    /// Whether this connection may be opened now. If not, [`Backlog::admit`] will bring it up.
    pub fn may_connect(&mut self, index: usize) -> bool {
        let may = self.admitted.take_if(|it| *it == index).is_some()
            || (self.waiting.is_empty() && self.take_room());
        if !may && !self.waiting.contains(&index) {
            self.waiting.push_back(index);
        }
        may
    }

    /// The connection that has waited longest, if there is room for it.
    pub fn admit(&mut self) -> Option<usize> {
        if self.admitted.is_some() || self.waiting.is_empty() || !self.take_room() {
            return None;
        }
        self.admitted = self.waiting.pop_front();
        self.admitted
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}
