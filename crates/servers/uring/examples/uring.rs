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
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use io_uring::types::{Fd, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

static DELAY: Timespec = Timespec::new().nsec(50_000_000);

/// What a completion answers. It travels in the entry's 64 bits of user data.
#[derive(Clone, Copy)]
enum Token {
    Accept,
    AcceptDelay,
    Receive(RawFd),
    Send(RawFd),
    Room(RawFd),
}

impl Token {
    fn pack(self) -> u64 {
        match self {
            Self::Accept => 0,
            Self::AcceptDelay => 1 << 32,
            Self::Receive(fd) => 2 << 32 | fd as u64,
            Self::Send(fd) => 3 << 32 | fd as u64,
            Self::Room(fd) => 4 << 32 | fd as u64,
        }
    }

    fn unpack(bits: u64) -> Self {
        match bits >> 32 {
            0 => Self::Accept,
            1 => Self::AcceptDelay,
            2 => Self::Receive(bits as RawFd),
            3 => Self::Send(bits as RawFd),
            4 => Self::Room(bits as RawFd),
            kind => unreachable!("no token is of kind {kind}"),
        }
    }
}

fn main() -> io::Result<()> {
    let listener = listen()?;
    let accept =
        opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).build().user_data(Token::Accept.pack());
    let (mut ring, mut queued) = (IoUring::new(4096)?, VecDeque::from([accept.clone()]));
    // By descriptor.
    let mut connections = Vec::<Option<Connection>>::new();
    loop {
        submit_and_wait(&mut ring, &mut queued);
        for completion in ring.completion() {
            let (token, result) = (Token::unpack(completion.user_data()), completion.result());
            let fd = match token {
                Token::Accept => {
                    // Without F_MORE the request has ended. After EMFILE a new one would fail at once.
                    if !cqueue::more(completion.flags()) {
                        let delay = opcode::Timeout::new(&DELAY).build();
                        queued.push_back(delay.user_data(Token::AcceptDelay.pack()));
                    }
                    if result < 0 {
                        continue;
                    }
                    // SAFETY: the kernel has just made this descriptor for us.
                    let stream = unsafe { TcpStream::from_raw_fd(result) };
                    connections.resize_with(connections.len().max(result as usize + 1), || None);
                    connections[result as usize] = Some(Connection::new(stream));
                    result
                }
                Token::AcceptDelay => {
                    queued.push_back(accept.clone());
                    continue;
                }
                Token::Receive(fd) | Token::Send(fd) | Token::Room(fd) => fd,
            };
            let place = &mut connections[fd as usize];
            match place.as_mut().and_then(|connection| connection.completed(token, result)) {
                Some(request) => queued.push_back(request),
                // No other request is in flight, so the buffer and the descriptor can go.
                None => *place = None,
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    /// The bytes of the last receive. Its capacity is the room for the next.
    buffer: Vec<u8>,
    sent: usize,
    has_polled: bool,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        // Otherwise a reply in two parts waits 40 ms for a delayed acknowledgement.
        let _ = stream.set_nodelay(true);
        Self { stream, buffer: Vec::with_capacity(64 << 10), sent: 0, has_polled: false }
    }

    /// Returns the next request, or `None` at the end. A receive is made only when all has been
    /// sent, so a half-close loses nothing.
    fn completed(&mut self, token: Token, result: i32) -> Option<squeue::Entry> {
        match token {
            Token::Send(fd) if result == -libc::EAGAIN => {
                return Some(await_room(fd, &mut self.has_polled));
            }
            Token::Receive(_) if result == -libc::EINTR => {}
            Token::Receive(_) | Token::Send(_) if result <= 0 => return None,
            Token::Receive(_) => {
                // SAFETY: the kernel has written that many bytes, within the capacity.
                unsafe { self.buffer.set_len(result as usize) };
                self.sent = 0;
            }
            Token::Send(_) => (self.sent, self.has_polled) = (self.sent + result as usize, false),
            Token::Accept | Token::AcceptDelay | Token::Room(_) => {}
        }
        Some(self.next_request())
    }

    /// A send may be short, and then the rest goes first.
    fn next_request(&mut self) -> squeue::Entry {
        let (fd, unsent) = (self.stream.as_raw_fd(), &self.buffer[self.sent..]);
        if unsent.is_empty() {
            let receive =
                opcode::Recv::new(Fd(fd), self.buffer.as_mut_ptr(), self.buffer.capacity() as u32);
            receive.build().user_data(Token::Receive(fd).pack())
        } else {
            let send = opcode::Send::new(Fd(fd), unsent.as_ptr(), unsent.len() as u32);
            send.flags(libc::MSG_DONTWAIT).build().user_data(Token::Send(fd).pack())
        }
    }
}

/// No send may wait: a ring's poll returns at once for a peer that has half-closed, so the send would
/// end up blocked on a worker thread. We poll once ourselves, and if that has not helped use a timer.
fn await_room(fd: RawFd, has_polled: &mut bool) -> squeue::Entry {
    let wait = match std::mem::replace(has_polled, true) {
        false => opcode::PollAdd::new(Fd(fd), libc::POLLOUT as u32).build(),
        true => opcode::Timeout::new(&DELAY).build(),
    };
    wait.user_data(Token::Room(fd).pack())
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
