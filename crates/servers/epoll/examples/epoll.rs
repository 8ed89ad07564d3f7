//! A TCP echo server on edge-triggered epoll. An edge is reported once, so whenever we stop before
//! the kernel says `EAGAIN`, remembering to come back is our job.
//!
//! Copy it to `src/main.rs` of a new project, add the
//! crates `libc` and `mio` (features `net` and `os-poll`), and run it:
//!
//!     cargo run --release 127.0.0.1:7777
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

const LISTENER: Token = Token(usize::MAX);
/// A client that streams without pause then waits for the others.
const READS_PER_TURN: usize = 4;

struct Connection {
    stream: TcpStream,
    /// The rest of a short write. Nothing is read until it has gone, so a slow peer stalls itself.
    unsent: Vec<u8>,
    /// A short read usually proves the socket empty, which saves a call. It does not once the end of
    /// the stream, an error or urgent data is queued, because no further edge will tell of those.
    reads_until_eagain: bool,
    /// It is on the list for this turn.
    is_ready: bool,
}

fn main() -> io::Result<()> {
    let listener = listen()?;
    listener.set_nonblocking(true)?;
    let (mut listener, mut poll) = (mio::net::TcpListener::from_std(listener), Poll::new()?);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;

    // By descriptor.
    let mut connections = Vec::<Option<Connection>>::new();
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; 256 << 10]);
    let (mut ready, mut must_accept) = (Vec::new(), false);
    loop {
        let retry = must_accept.then_some(Duration::from_millis(50));
        match poll.poll(&mut events, if ready.is_empty() { retry } else { Some(Duration::ZERO) }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }

        for event in &events {
            let Token(fd) = event.token();
            must_accept |= event.token() == LISTENER;
            if let Some(Some(connection)) = connections.get_mut(fd) {
                connection.reads_until_eagain |=
                    event.is_read_closed() || event.is_error() || event.is_priority();
                if !std::mem::replace(&mut connection.is_ready, true) {
                    ready.push(fd);
                }
            }
        }
        ready.retain(|&fd| {
            let connection = connections[fd].as_mut().expect("only a turn closes a connection");
            match connection.echo(&mut buffer) {
                Ok(is_unfinished) => connection.is_ready = is_unfinished,
                Err(error) if error.kind() == ErrorKind::WouldBlock => connection.is_ready = false,
                Err(_) => connections[fd] = None,
            }
            connections[fd].as_ref().is_some_and(|connection| connection.is_ready)
        });
        if must_accept {
            // After EMFILE clients are still waiting, and no new edge will come for them.
            must_accept = accept(&listener, &poll, &mut connections)
                .is_err_and(|it| it.kind() != ErrorKind::WouldBlock);
        }
    }
}

/// One edge may stand for many clients, so this goes on until an error.
fn accept(
    listener: &mio::net::TcpListener,
    poll: &Poll,
    connections: &mut Vec<Option<Connection>>,
) -> io::Result<()> {
    loop {
        let (mut stream, _) = listener.accept()?;
        // Otherwise a reply in two parts waits 40 ms for a delayed acknowledgement.
        stream.set_nodelay(true)?;
        // Being writable makes an edge only after a short write, so one registration is enough.
        let (fd, all) = (
            stream.as_raw_fd() as usize,
            Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY,
        );
        poll.registry().register(&mut stream, Token(fd), all)?;
        connections.resize_with(connections.len().max(fd + 1), || None);
        connections[fd] = Some(Connection {
            stream,
            unsent: Vec::new(),
            reads_until_eagain: false,
            is_ready: false,
        });
    }
}

impl Connection {
    /// Returns whether the turn ended with more to read. Any error but `WouldBlock` is the end.
    fn echo(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        while !self.unsent.is_empty() {
            let sent = self.stream.write(&self.unsent)?;
            self.unsent = self.unsent.split_off(sent);
        }
        for _ in 0..READS_PER_TURN {
            // Nothing is unsent here, so a peer that has half-closed has had all its bytes.
            let read @ 1.. = self.stream.read(buffer)? else {
                return Err(ErrorKind::UnexpectedEof.into());
            };
            let sent = match self.stream.write(&buffer[..read]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                other => other?,
            };
            self.unsent.extend_from_slice(&buffer[sent..read]);
            if sent < read || (read < buffer.len() && !self.reads_until_eagain) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn listen() -> io::Result<TcpListener> {
    let address =
        std::env::args().nth(1).ok_or(io::Error::other("give an address, like 127.0.0.1:7777"))?;
    let listener = TcpListener::bind(address)?;
    // SAFETY: `listen` takes no pointer, and the handler makes only calls that a handler may make.
    unsafe {
        // With a short backlog, a crowd that connects at once waits a second for the next try.
        libc::listen(listener.as_raw_fd(), libc::SOMAXCONN);
        libc::signal(libc::SIGTERM, exit as *const () as libc::sighandler_t);
    }
    Ok(listener)
}

extern "C" fn exit(_signal: libc::c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(0) }
}
