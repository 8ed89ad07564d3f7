//! The one step in which the loop's variants differ: what becomes of the bytes of a read.

use std::io;

use mio::net::TcpStream;

use crate::connection::Shared;

/// The plain loop writes them back at once.
pub struct AtOnce;

/// Each variant is compiled into a loop of its own, so the plain one pays nothing for the others.
pub trait Replies {
    /// Echoes up to `room` bytes without reading them, and returns those that the socket did not
    /// take. `None` leaves them to an ordinary read.
    #[inline]
    fn forward(
        &mut self,
        _key: usize,
        _stream: &TcpStream,
        _room: usize,
        _shared: &mut Shared,
    ) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    #[inline]
    fn note_read(&mut self, _key: usize, _bytes: usize) {}

    /// Whether the last reply of connection `key`'s turn is to wait until the others have had theirs.
    #[inline]
    fn put_off(&mut self, _key: usize) -> bool {
        false
    }

    /// The next connection whose reply was put off.
    #[inline]
    fn next_due(&mut self) -> Option<usize> {
        None
    }
}

impl Replies for AtOnce {}
