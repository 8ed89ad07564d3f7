//! A TCP echo server with a thread for each connection.
//!
//! Copy it to `src/main.rs` of a new project, add the crate `libc`, and run it:
//!
//!     cargo run --release 127.0.0.1:7777
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

fn main() -> io::Result<()> {
    let listener = listen()?;
    loop {
        match listener.accept() {
            // If no thread can be started, the stream is dropped. That closes it, and no other.
            Ok((stream, _)) => {
                drop(thread::Builder::new().stack_size(64 << 10).spawn(|| echo(stream)))
            }
            // After EMFILE the client stays in the queue, so trying again at once would spin.
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    // Otherwise a reply in two parts waits 40 ms for a delayed acknowledgement.
    stream.set_nodelay(true)?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        match stream.read(&mut buffer) {
            // After a half-close too, all that came has been written back by now.
            Ok(0) => return Ok(()),
            // A `write` may be short. `write_all` goes on, and a slow peer blocks only this thread.
            Ok(read) => stream.write_all(&buffer[..read])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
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
