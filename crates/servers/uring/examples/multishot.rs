//! A TCP echo server on io_uring with multishot receive and a buffer ring, for Linux 6.1 or later.
//!
//! Received bytes are copied out, and their buffer goes straight back to the ring. Sending from it
//! would save the copy, but then a few clients that do not read could hold every buffer.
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

use io_uring::types::{BufRingEntry, Fd, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

const BUFFERS: u16 = 256;
const BUFFER_BYTES: usize = 16 << 10;
/// A connection that holds this much receives no more, so a slow peer stalls only itself.
const WAITING_BYTES_MAX: usize = 64 << 10;
static DELAY: Timespec = Timespec::new().nsec(50_000_000);

/// What a completion answers. It travels in the entry's 64 bits of user data.
#[derive(Clone, Copy)]
enum Token {
    Accept,
    AcceptDelay,
    Receive(RawFd),
    Send(RawFd),
    Room(RawFd),
    Cancel,
}

impl Token {
    fn pack(self) -> u64 {
        match self {
            Self::Accept => 0,
            Self::AcceptDelay => 1 << 32,
            Self::Receive(fd) => 2 << 32 | fd as u64,
            Self::Send(fd) => 3 << 32 | fd as u64,
            Self::Room(fd) => 4 << 32 | fd as u64,
            Self::Cancel => 5 << 32,
        }
    }

    fn unpack(bits: u64) -> Self {
        match bits >> 32 {
            0 => Self::Accept,
            1 => Self::AcceptDelay,
            2 => Self::Receive(bits as RawFd),
            3 => Self::Send(bits as RawFd),
            4 => Self::Room(bits as RawFd),
            5 => Self::Cancel,
            kind => unreachable!("no token is of kind {kind}"),
        }
    }
}

fn main() -> io::Result<()> {
    let listener = listen()?;
    let accept =
        opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).build().user_data(Token::Accept.pack());
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(4096)?;
    let (mut buffers, mut queued) = (Buffers::register(&ring)?, VecDeque::from([accept.clone()]));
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
                Token::Cancel => continue,
                Token::Receive(fd) | Token::Send(fd) | Token::Room(fd) => fd,
            };
            let place = &mut connections[fd as usize];
            let connection = place.as_mut().expect("it stays while a request is in flight");
            match token {
                Token::Receive(_) => connection.received(&completion, &mut buffers),
                Token::Send(_) => connection.sent(result, &mut queued),
                Token::Room(_) => connection.is_sending = false,
                Token::Accept | Token::AcceptDelay | Token::Cancel => {}
            }
            connection.advance(&mut queued);
            // After a half-close this is only once all has been sent.
            if !connection.is_receiving && !connection.is_sending {
                *place = None;
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    /// One send is in flight at most, or a short one could be overtaken. It has these bytes.
    sending: Vec<u8>,
    waiting: Vec<u8>,
    /// A send is in flight, or the wait for room before the next.
    is_sending: bool,
    has_polled: bool,
    is_receiving: bool,
    has_ended: bool,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        // Otherwise a reply in two parts waits 40 ms for a delayed acknowledgement.
        let _ = stream.set_nodelay(true);
        let (sending, waiting, is_sending, has_polled, is_receiving, has_ended) =
            Default::default();
        Self { stream, sending, waiting, is_sending, has_polled, is_receiving, has_ended }
    }

    fn received(&mut self, completion: &cqueue::Entry, buffers: &mut Buffers) {
        let (result, flags) = (completion.result(), completion.flags());
        if let Some(id) = cqueue::buffer_select(flags) {
            buffers.empty(id, result.max(0) as usize, &mut self.waiting);
        }
        // An empty buffer ring ends the receive with ENOBUFS. That is no error: it is made again.
        self.is_receiving = cqueue::more(flags);
        self.has_ended |=
            result <= 0 && !matches!(-result, libc::ENOBUFS | libc::ECANCELED | libc::EINTR);
    }

    fn sent(&mut self, result: i32, queued: &mut VecDeque<squeue::Entry>) {
        if result == -libc::EAGAIN {
            return queued.push_back(await_room(self.stream.as_raw_fd(), &mut self.has_polled));
        }
        // A send may be short. After an error the bytes are dropped, and the receive ends too.
        self.sending.drain(..usize::try_from(result).unwrap_or(self.sending.len()));
        (self.is_sending, self.has_polled) = (false, false);
        self.has_ended |= result < 0;
    }

    fn advance(&mut self, queued: &mut VecDeque<squeue::Entry>) {
        let fd = self.stream.as_raw_fd();
        if self.sending.is_empty() {
            std::mem::swap(&mut self.sending, &mut self.waiting);
        }
        if !self.is_sending && !self.sending.is_empty() {
            let send = opcode::Send::new(Fd(fd), self.sending.as_ptr(), self.sending.len() as u32);
            queued.push_back(
                send.flags(libc::MSG_DONTWAIT).build().user_data(Token::Send(fd).pack()),
            );
            self.is_sending = true;
        }
        let (receive, is_wanted) =
            (Token::Receive(fd).pack(), !self.has_ended && self.waiting.len() < WAITING_BYTES_MAX);
        if is_wanted && !self.is_receiving {
            queued.push_back(opcode::RecvMulti::new(Fd(fd), 0).build().user_data(receive));
            self.is_receiving = true;
        } else if !is_wanted && self.is_receiving {
            queued.push_back(
                opcode::AsyncCancel::new(receive).build().user_data(Token::Cancel.pack()),
            );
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

/// Buffer group 0. Its memory is never freed.
struct Buffers {
    entries: *mut BufRingEntry,
    bytes: *mut u8,
    tail: u16,
}

impl Buffers {
    fn register(ring: &IoUring) -> io::Result<Self> {
        #[repr(align(4096))]
        struct Page([u8; BUFFERS as usize * size_of::<BufRingEntry>()]);
        let entries = Box::leak(Box::new(Page([0; _]))).0.as_mut_ptr().cast();
        let bytes = vec![0; usize::from(BUFFERS) * BUFFER_BYTES].leak().as_mut_ptr();
        // SAFETY: `entries` is page-aligned, and has room for them all.
        unsafe { ring.submitter().register_buf_ring_with_flags(entries as u64, BUFFERS, 0, 0) }?;
        let mut buffers = Self { entries, bytes, tail: 0 };
        (0..BUFFERS).for_each(|id| buffers.empty(id, 0, &mut Vec::new()));
        Ok(buffers)
    }

    /// Moves the first `filled` bytes of buffer `id` to `out`, and hands the buffer to the kernel.
    fn empty(&mut self, id: u16, filled: usize, out: &mut Vec<u8>) {
        // SAFETY: the buffer is ours until the new tail is published, and so is the entry.
        unsafe {
            let start = self.bytes.add(usize::from(id) * BUFFER_BYTES);
            out.extend_from_slice(std::slice::from_raw_parts(start, filled));
            let entry = &mut *self.entries.add(usize::from(self.tail % BUFFERS));
            entry.set_addr(start as u64);
            entry.set_len(BUFFER_BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            BufRingEntry::publish_tail(self.entries, self.tail);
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
