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

/// Large enough for a 64 KiB message to be a short read, small enough to stay in the L2 cache.
pub const BUFFER_BYTES: usize = 256 << 10;

/// A turn's budget. A connection that streams without pause then waits for the others.
pub const READS_PER_TURN: usize = 4;

/// What all the connections of a loop add to.
pub struct Totals {
    pub work: Work,
    pub unsent: UnsentBytes,
    pub reads: u64,
    pub writes: u64,
}

impl Totals {
    /// How much one read may take.
    pub fn room(&self) -> usize {
        let is_over_limit = self.unsent.bytes() > UnsentBytes::TOTAL_BYTES;
        if is_over_limit { UnsentBytes::SMALL_READ_BYTES } else { BUFFER_BYTES }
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

    /// `WouldBlock`, which is `EAGAIN`, ends the turn like [`Turn::Waiting`].
    #[inline]
    pub fn echo(&mut self, buffer: &mut Buffer, totals: &mut Totals) -> io::Result<Turn> {
        self.send_unsent(totals)?;
        for _ in 0..READS_PER_TURN {
            if !self.can_read() {
                return Ok(Turn::Waiting);
            }
            let Some(bytes) = self.read(buffer, totals)? else { return Ok(Turn::Closed) };
            self.write_back(bytes, totals)?;
        }
        Ok(Turn::Unfinished)
    }

    pub fn can_read(&self) -> bool {
        self.readable && self.unsent.is_none()
    }

    /// `None` at the end of the stream. At an urgent mark there are no bytes, and more to come.
    #[inline]
    pub fn read<'a>(
        &mut self,
        buffer: &'a mut Buffer,
        totals: &mut Totals,
    ) -> io::Result<Option<&'a [u8]>> {
        let room = totals.room();
        self.readable = false;
        totals.reads += 1;
        // recv(2).
        let bytes = match buffer.receive(&self.stream, room) {
            Ok([]) => return Ok(None),
            Err(error)
                if self.reads_until_eagain && stopped_at_urgent_mark(&self.stream, &error) =>
            {
                &[]
            }
            other => other?,
        };
        self.readable = bytes.len() == room || self.reads_until_eagain;
        totals.work.charge(bytes.len());
        Ok(Some(bytes))
    }

    /// The socket, for a caller that takes its bytes in another way, unless something other than
    /// plain data may be queued.
    pub fn plain_stream(&self) -> Option<&TcpStream> {
        (!self.reads_until_eagain).then_some(&self.stream)
    }

    pub fn note_drained(&mut self) {
        self.readable = false;
    }

    /// A short write proves the socket full, so an edge will come when it has room.
    #[inline]
    pub fn write_back(&mut self, bytes: &[u8], totals: &mut Totals) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        totals.writes += 1;
        // send(2) with MSG_NOSIGNAL. It is inlined, since returns are mispredicted after a system call.
        let sent = match net::send(&self.stream, bytes, false) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        if sent < bytes.len() {
            self.keep(&bytes[sent..], totals);
        }
        Ok(())
    }

    pub fn keep(&mut self, bytes: &[u8], totals: &mut Totals) {
        totals.unsent.add(bytes.len());
        self.unsent = Some(Box::new(Unsent { bytes: bytes.into(), sent_bytes: 0 }));
    }

    #[inline]
    pub fn send_unsent(&mut self, totals: &mut Totals) -> io::Result<()> {
        if let Some(unsent) = &mut self.unsent {
            totals.writes += 1;
            unsent.sent_bytes +=
                net::send(&self.stream, &unsent.bytes[unsent.sent_bytes..], false)?;
            if unsent.sent_bytes == unsent.bytes.len() {
                self.drop_unsent(totals);
            }
        }
        Ok(())
    }

    pub fn drop_unsent(&mut self, totals: &mut Totals) {
        totals.unsent.remove(self.unsent.take().map_or(0, |unsent| unsent.bytes.len()));
    }
}
