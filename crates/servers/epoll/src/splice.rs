//! `--splice`: large messages go from the socket into a pipe and back, and are never copied.
//!
//! Invariant: the pipe is empty between calls. What a slow peer does not take is copied out, so no
//! peer can hold it, and one pipe made at the start serves every connection of the loop.

use std::io::{self, ErrorKind};

use anyhow::Context;
use mio::net::TcpStream;
use onecore_linux::buffer::Buffer;
use onecore_linux::pipe::Pipe;

use crate::connection::{BUFFER_BYTES, Connection, READS_PER_TURN, Totals, Turn};
use crate::server::Variant;

/// Below this, two copies cost less than the pipe and the further read that sees `EAGAIN`.
const LARGE_BYTES: usize = 16 << 10;

/// A large message often ends in a small read, so it takes several in a row to go back to copying.
const SMALL_READS_MAX: u8 = 4;

pub struct Spliced {
    pipe: Pipe,
    /// By key: how many more small reads are spliced. A read's size is known only afterwards, so
    /// the last ones are the guess.
    splices_left: Vec<u8>,
}

impl Spliced {
    pub fn new() -> anyhow::Result<Self> {
        let pipe = Pipe::new(BUFFER_BYTES).context(
            "cannot make a pipe of 256 KiB; raise `ulimit -n` or fs.pipe-user-pages-soft, or leave out --splice",
        )?;
        Ok(Self { pipe, splices_left: Vec::new() })
    }
    #[inline]
    fn note_read(&mut self, key: usize, bytes: usize) {
        if bytes >= LARGE_BYTES {
            self.splices_left.resize(self.splices_left.len().max(key + 1), 0);
            self.splices_left[key] = SMALL_READS_MAX;
        } else if let Some(left) = self.splices_left.get_mut(key) {
            *left = left.saturating_sub(1);
        }
    }

    /// Echoes bytes without reading them, and returns those that the socket did not take. `None`
    /// leaves them to an ordinary read.
    #[inline]
    fn forward(
        &mut self,
        key: usize,
        stream: &TcpStream,
        totals: &mut Totals,
    ) -> io::Result<Option<Vec<u8>>> {
        if self.splices_left.get(key).is_none_or(|&left| left == 0) {
            return Ok(None);
        }
        totals.reads += 1;
        let bytes = match self.pipe.fill_from(stream, totals.room()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            // 0 is also the answer at an urgent mark, so only a read can tell that the stream has ended.
            Ok(0) | Err(_) => return Ok(None),
            Ok(bytes) => bytes,
        };
        self.note_read(key, bytes);
        totals.work.charge(bytes);
        totals.writes += 1;
        // Whatever stopped this, the write of the rest meets it too.
        let sent = self.pipe.send_to(stream, bytes).unwrap_or(0);
        totals.reads += u64::from(sent < bytes);
        Ok(Some(self.pipe.take(bytes - sent)))
    }
}

impl Variant for Spliced {
    #[inline]
    fn echo(
        &mut self,
        key: usize,
        connection: &mut Connection,
        buffer: &mut Buffer,
        totals: &mut Totals,
    ) -> io::Result<Turn> {
        connection.send_unsent(totals)?;
        for _ in 0..READS_PER_TURN {
            if !connection.can_read() {
                return Ok(Turn::Waiting);
            }
            // A pipe can be full before the socket is drained, so only `EAGAIN` proves that.
            let forwarded = connection
                .plain_stream()
                .map_or(Ok(None), |stream| self.forward(key, stream, totals));
            if let Some(rest) = forwarded.inspect_err(|_| connection.note_drained())? {
                connection.write_back(&rest, totals)?;
                continue;
            }
            let Some(bytes) = connection.read(buffer, totals)? else { return Ok(Turn::Closed) };
            self.note_read(key, bytes.len());
            connection.write_back(bytes, totals)?;
        }
        Ok(Turn::Unfinished)
    }
}
