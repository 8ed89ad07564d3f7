//! One connection's requests and replies.
//!
//! Invariant: `answered <= issued` and `written <= issued`, in messages. Reading never waits for
//! writing, or a message larger than the socket buffers would deadlock.

use std::io::{ErrorKind, Write};

use mio::net::TcpStream;
use onecore_sys::buffer::Buffer;

use crate::protocol::{MessageId, Protocol};

pub const READ_BYTES: usize = 256 << 10;

pub struct Connection<P: Protocol> {
    /// Absent while the next message must open a new connection first.
    pub stream: Option<TcpStream>,
    pub connecting: bool,
    /// Counted over the whole client, for payloads and for problems.
    pub number: u32,
    pub issued: u64,
    pub answered: u64,
    /// When it last received something, or began to wait.
    pub heard_ns: u64,
    pub served: bool,
    written: u64,
    /// Of the message that is being written.
    written_bytes: usize,
    /// The socket is full, and will give an edge when it has room.
    blocked: bool,
    reader: P::Reader,
}

/// What a read found.
#[derive(Clone, Copy, Default)]
pub struct Heard {
    pub replies: u64,
    /// The server has said that it will close the connection.
    pub last: bool,
}

impl<P: Protocol> Connection<P> {
    pub fn new(number: u32) -> Self {
        Self {
            stream: None,
            connecting: false,
            number,
            issued: 0,
            answered: 0,
            heard_ns: 0,
            served: false,
            written: 0,
            written_bytes: 0,
            blocked: false,
            reader: P::Reader::default(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.answered < self.issued
    }

    /// Closes the socket. Whatever is unanswered will be sent again on the next one.
    pub fn hang_up(&mut self) {
        (self.stream, self.blocked) = (None, false);
        (self.written, self.written_bytes) = (self.answered, 0);
    }

    /// Writes the messages issued so far, each with a call of its own.
    #[inline]
    pub fn write(&mut self, protocol: &mut P, has_room: bool) -> Result<(), String> {
        self.blocked &= !has_room;
        let Some(stream) = self.stream.as_mut().filter(|_| !self.connecting) else { return Ok(()) };
        while self.written < self.issued && !self.blocked {
            let id = MessageId { connection: self.number, sequence: self.written };
            let (result, size) = protocol.with_request(id, |bytes| {
                (stream.write(&bytes[self.written_bytes..]), bytes.len())
            });
            match result {
                Ok(bytes) => self.written_bytes += bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(format!("cannot send message {}: {error}", id.sequence)),
            }
            self.blocked = self.written_bytes < size;
            if !self.blocked {
                (self.written, self.written_bytes) = (self.written + 1, 0);
            }
        }
        Ok(())
    }

    /// Reads and checks what has arrived. A short read proves the socket drained, unless the
    /// server has `closed` it: then no further edge would come to tell of that.
    #[inline]
    pub fn read(
        &mut self,
        protocol: &P,
        buffer: &mut Buffer,
        closed: bool,
    ) -> Result<Heard, String> {
        let mut heard = Heard::default();
        while let Some(stream) = &mut self.stream {
            let mut bytes = match buffer.receive(stream, READ_BYTES) {
                Ok([]) => return Err(self.lost("closed by the server")),
                Ok(received) => received,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(self.lost(&error.to_string())),
            };
            self.served = true;
            let drained = bytes.len() < READ_BYTES && !closed;
            while !bytes.is_empty() {
                if !self.is_waiting() {
                    return Err(self.surplus(bytes.len()));
                }
                let id = MessageId { connection: self.number, sequence: self.answered };
                let checked = protocol.check(&mut self.reader, id, bytes)?;
                bytes = &bytes[checked.used..];
                self.answered += u64::from(checked.whole);
                heard.replies += u64::from(checked.whole);
                heard.last |= checked.last;
            }
            if heard.last || drained {
                break;
            }
        }
        Ok(heard)
    }

    #[cold]
    fn lost(&self, how: &str) -> String {
        format!("{how} after {} whole replies", self.answered)
    }

    #[cold]
    fn surplus(&self, bytes: usize) -> String {
        format!(
            "{bytes} bytes too many, at offset 0 after the end of {} whole replies",
            self.answered
        )
    }
}
