//! One connection's turn: send what is unsent, then read and write until it is drained.
//!
//! Invariant: we read only while nothing is unsent. A slow peer therefore stalls itself, and
//! costs at most one buffer of memory.
//!
//! A read that does not fill the buffer normally proves the socket drained, which saves the read
//! that would only see `EAGAIN`: whatever arrives later brings a new edge. The proof fails when
//! something that is not plain data was already queued, since its edge is spent:
//!
//! - **End of file** behind the data. The read returns the data alone.
//! - **An error**, such as a reset, behind the data. Likewise.
//! - **TCP urgent data.** A read stops at the urgent mark, with more bytes waiting beyond it.
//!
//! The event shows all three, and from then on we read until the kernel itself says to stop.

use std::io::{self, ErrorKind};

use mio::event::Event;
use mio::net::TcpStream;
use onecore_linux::buffer::Buffer;
use onecore_linux::net::{self, stopped_at_urgent_mark};
use onecore_server_common::{UnsentBytes, Work};

use crate::reply::Replies;

/// Large enough for a 64 KiB message to be a short read, small enough to stay in the L2 cache.
pub const BUFFER_BYTES: usize = 256 << 10;

/// A turn's budget. A connection that streams without pause then waits for the others.
const READS_PER_TURN: usize = 4;

/// What all the connections of a loop use in turn.
pub struct Shared {
    buffer: Buffer,
    pub work: Work,
    pub all_unsent: UnsentBytes,
    pub reads: u64,
    pub writes: u64,
}

impl Shared {
    pub fn new(work: Work) -> io::Result<Self> {
        let buffer = Buffer::new(BUFFER_BYTES)?;
        let all_unsent = UnsentBytes::default();
        Ok(Self { buffer, work, all_unsent, reads: 0, writes: 0 })
    }
}

/// How a turn ended.
pub enum Turn {
    /// An edge will come when there is more to do.
    Waiting,
    /// The budget ran out. No edge is promised, so the loop must come back by itself.
    Unfinished,
    Closed,
}

pub struct Connection {
    stream: TcpStream,
    unsent: Option<Box<Unsent>>,
    /// There may be something to read.
    readable: bool,
    /// A short read proves nothing; see the module's notes.
    reads_until_eagain: bool,
    /// It is on the loop's list of unfinished turns.
    pub listed: bool,
}

/// The tail of a short write, or a reply that was put off.
struct Unsent {
    bytes: Box<[u8]>,
    sent_bytes: usize,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, unsent: None, readable: false, reads_until_eagain: false, listed: false }
    }

    pub fn notice(&mut self, event: &Event) {
        // EPOLLRDHUP or EPOLLHUP, EPOLLERR, and EPOLLPRI; then EPOLLIN.
        self.reads_until_eagain |=
            event.is_read_closed() || event.is_error() || event.is_priority();
        self.readable |= event.is_readable() || self.reads_until_eagain;
    }

    pub fn take_turn(
        &mut self,
        key: usize,
        shared: &mut Shared,
        replies: &mut impl Replies,
    ) -> Turn {
        match self.echo(key, shared, replies) {
            Ok(turn) => turn,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Turn::Waiting,
            Err(_) => {
                self.drop_unsent(shared);
                Turn::Closed
            }
        }
    }

    fn echo(
        &mut self,
        key: usize,
        shared: &mut Shared,
        replies: &mut impl Replies,
    ) -> io::Result<Turn> {
        self.send_unsent(shared)?;
        for _ in 0..READS_PER_TURN {
            if !self.readable || self.unsent.is_some() {
                return Ok(Turn::Waiting);
            }
            let over_limit = shared.all_unsent.bytes() > UnsentBytes::TOTAL_BYTES;
            let room = if over_limit { UnsentBytes::SMALL_READ_BYTES } else { BUFFER_BYTES };
            self.readable = false;
            if !self.reads_until_eagain
                && let Some(rest) = replies.forward(key, &self.stream, room, shared)?
            {
                // A pipe can be full before `room` is, so this proves nothing drained.
                self.readable = true;
                if !rest.is_empty() {
                    shared.writes += 1;
                    self.write_back(&rest, &mut shared.all_unsent)?;
                }
                continue;
            }
            shared.reads += 1;
            // recv(2). `WouldBlock` is EAGAIN.
            let bytes = match shared.buffer.receive(&self.stream, room) {
                Err(error)
                    if self.reads_until_eagain && stopped_at_urgent_mark(&self.stream, &error) =>
                {
                    self.readable = true;
                    continue;
                }
                other => other?,
            };
            if bytes.is_empty() {
                return Ok(Turn::Closed);
            }
            self.readable = bytes.len() == room || self.reads_until_eagain;
            shared.work.charge(bytes.len());
            replies.note_read(key, bytes.len());
            if !self.readable && replies.put_off(key) {
                self.keep(bytes, &mut shared.all_unsent);
                return Ok(Turn::Waiting);
            }
            shared.writes += 1;
            self.write_back(bytes, &mut shared.all_unsent)?;
        }
        Ok(Turn::Unfinished)
    }

    /// A short write proves the socket full, so an edge will come when it has room.
    #[inline]
    fn write_back(&mut self, bytes: &[u8], all_unsent: &mut UnsentBytes) -> io::Result<()> {
        // send(2) with MSG_NOSIGNAL. It is inlined, since returns are mispredicted after a system call.
        let sent = match net::send(&self.stream, bytes, false) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        if sent < bytes.len() {
            self.keep(&bytes[sent..], all_unsent);
        }
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8], all_unsent: &mut UnsentBytes) {
        all_unsent.add(bytes.len());
        self.unsent = Some(Box::new(Unsent { bytes: bytes.into(), sent_bytes: 0 }));
    }

    fn send_unsent(&mut self, shared: &mut Shared) -> io::Result<()> {
        if let Some(unsent) = &mut self.unsent {
            shared.writes += 1;
            unsent.sent_bytes +=
                net::send(&self.stream, &unsent.bytes[unsent.sent_bytes..], false)?;
            if unsent.sent_bytes == unsent.bytes.len() {
                self.drop_unsent(shared);
            }
        }
        Ok(())
    }

    fn drop_unsent(&mut self, shared: &mut Shared) {
        shared.all_unsent.remove(self.unsent.take().map_or(0, |unsent| unsent.bytes.len()));
    }
}
