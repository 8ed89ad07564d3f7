//! A TCP echo server on io_uring, for Linux 5.19 or later. Each connection has one buffer and one
//! request in flight, so sends cannot overtake each other and a slow peer stalls only itself.
//!
//! Copy it to `src/main.rs` of a new project, add the crates `io-uring` and `libc`, and run it:
//!
//!     cargo run --release 127.0.0.1:7777
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use io_uring::types::{Fd, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

/// What a completion answers: the top half of its user data. The descriptor is the bottom half.
const ACCEPT: u64 = 0;
const ACCEPT_AGAIN: u64 = 1 << 32;
const RECEIVE: u64 = 2 << 32;
const SEND: u64 = 3 << 32;

static ACCEPT_DELAY: Timespec = Timespec::new().nsec(50_000_000);

struct Connection {
    stream: TcpStream,
    /// The bytes of the last receive. Its capacity is the room for the next.
    buffer: Vec<u8>,
    sent: usize,
}

fn main() -> io::Result<()> {
    let listener = listen()?;
    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).build().user_data(ACCEPT);
    let (mut ring, mut queued) = (IoUring::new(4096)?, VecDeque::from([accept.clone()]));
    // By descriptor.
    let mut connections = Vec::<Option<Connection>>::new();
    loop {
        submit_and_wait(&mut ring, &mut queued);
        for completion in ring.completion() {
            let (fd, result) = (completion.user_data() as u32 as usize, completion.result());
            match completion.user_data() - fd as u64 {
                ACCEPT => {
                    // Without F_MORE the request has ended. After EMFILE a new one would fail at once.
                    if !cqueue::more(completion.flags()) {
                        queued.push_back(
                            opcode::Timeout::new(&ACCEPT_DELAY).build().user_data(ACCEPT_AGAIN),
                        );
                    }
                    let Ok(fd) = usize::try_from(result) else { continue };
                    // SAFETY: the kernel has just made this descriptor for us.
                    let stream = unsafe { TcpStream::from_raw_fd(result) };
                    // Otherwise a reply in two parts waits 40 ms for a delayed acknowledgement.
                    let _ = stream.set_nodelay(true);
                    connections.resize_with(connections.len().max(fd + 1), || None);
                    let connection =
                        Connection { stream, buffer: Vec::with_capacity(64 << 10), sent: 0 };
                    queued.push_back(connections[fd].insert(connection).next_request());
                }
                ACCEPT_AGAIN => queued.push_back(accept.clone()),
                // A receive is made only when all has been sent, so a half-close loses nothing. No
                // other request is in flight, so the buffer and the descriptor can go.
                _ if result <= 0 && result != -libc::EINTR => connections[fd] = None,
                request => {
                    let connection = connections[fd].as_mut().expect("it has a request in flight");
                    connection.completed(request, result.max(0) as usize);
                    queued.push_back(connection.next_request());
                }
            }
        }
    }
}

impl Connection {
    fn completed(&mut self, request: u64, bytes: usize) {
        if request == SEND {
            self.sent += bytes;
        } else {
            // SAFETY: the kernel has written that many bytes, within the capacity.
            unsafe { self.buffer.set_len(bytes) };
            self.sent = 0;
        }
    }

    /// A send may be short, and then the rest goes first.
    fn next_request(&mut self) -> squeue::Entry {
        let (fd, unsent) = (self.stream.as_raw_fd(), &self.buffer[self.sent..]);
        if unsent.is_empty() {
            let receive =
                opcode::Recv::new(Fd(fd), self.buffer.as_mut_ptr(), self.buffer.capacity() as u32);
            receive.build().user_data(RECEIVE | fd as u64)
        } else {
            opcode::Send::new(Fd(fd), unsent.as_ptr(), unsent.len() as u32)
                .build()
                .user_data(SEND | fd as u64)
        }
    }
}

/// The submission queue may be too short for a turn's entries. The rest wait for the next turn.
fn submit_and_wait(ring: &mut IoUring, queued: &mut VecDeque<squeue::Entry>) {
    let mut submissions = ring.submission();
    // SAFETY: an entry points to a static, or to heap memory that is left alone until it completes.
    while queued.front().is_some_and(|entry| unsafe { submissions.push(entry) }.is_ok()) {
        queued.pop_front();
    }
    drop(submissions);
    match ring.submit_and_wait(usize::from(queued.is_empty())) {
        Err(error)
            if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)) =>
        {
            // The kernel may still be using the buffers, so they must not be freed on the way out.
            eprintln!("io_uring_enter: {error}");
            std::process::exit(1)
        }
        _ => {}
    }
}

static LISTENER: AtomicI32 = AtomicI32::new(-1);

fn listen() -> io::Result<TcpListener> {
    let address =
        std::env::args().nth(1).ok_or(io::Error::other("give an address, like 127.0.0.1:7777"))?;
    let listener = TcpListener::bind(address)?;
    LISTENER.store(listener.as_raw_fd(), Relaxed);
    // SAFETY: `listen` takes no pointer, and the handler makes only calls that a handler may make.
    unsafe {
        // With a short backlog, a crowd that connects at once waits a second for the next try.
        libc::listen(listener.as_raw_fd(), libc::SOMAXCONN);
        libc::signal(libc::SIGTERM, exit as *const () as libc::sighandler_t);
    }
    Ok(listener)
}

/// The kernel ends a ring in the background, and until then its accept would keep the port bound.
extern "C" fn exit(_signal: libc::c_int) {
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::shutdown(LISTENER.load(Relaxed), libc::SHUT_RDWR);
        libc::_exit(0)
    }
}
