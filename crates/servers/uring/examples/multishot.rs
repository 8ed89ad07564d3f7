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
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use io_uring::types::{BufRingEntry, Fd, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

/// What a completion answers: the top half of its user data. The descriptor is the bottom half.
const ACCEPT: u64 = 0;
const ACCEPT_AGAIN: u64 = 1 << 32;
const RECEIVE: u64 = 2 << 32;
const SEND: u64 = 3 << 32;
const CANCEL: u64 = 4 << 32;

const BUFFERS: u16 = 256;
const BUFFER_BYTES: usize = 16 << 10;
/// A connection that holds this much receives no more, so a slow peer stalls only itself.
const WAITING_BYTES_MAX: usize = 64 << 10;
static ACCEPT_DELAY: Timespec = Timespec::new().nsec(50_000_000);

#[derive(Default)]
struct Echo {
    /// One send is in flight at most, or a short one could be overtaken. It has these bytes.
    sending: Vec<u8>,
    is_sending: bool,
    waiting: Vec<u8>,
    is_receiving: bool,
    has_ended: bool,
}

fn main() -> io::Result<()> {
    let listener = listen()?;
    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).build().user_data(ACCEPT);
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(4096)?;
    let (mut buffers, mut queued) = (Buffers::register(&ring)?, VecDeque::from([accept.clone()]));
    // By descriptor.
    let mut connections = Vec::<Option<(TcpStream, Echo)>>::new();
    loop {
        submit_and_wait(&mut ring, &mut queued);
        for completion in ring.completion() {
            let (fd, result) = (completion.user_data() as u32 as usize, completion.result());
            match (completion.user_data() - fd as u64, connections.get_mut(fd)) {
                (ACCEPT, _) => {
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
                    connections[fd]
                        .insert((stream, Echo::default()))
                        .1
                        .advance(result, &mut queued);
                }
                (ACCEPT_AGAIN, _) => queued.push_back(accept.clone()),
                (request @ (RECEIVE | SEND), Some(Some((_, echo)))) => {
                    if request == SEND {
                        echo.sent(result)
                    } else {
                        echo.received(&completion, &mut buffers)
                    }
                    echo.advance(fd as i32, &mut queued);
                    // After a half-close this is only once all has been sent.
                    if !echo.is_receiving && !echo.is_sending {
                        connections[fd] = None;
                    }
                }
                _ => {}
            }
        }
    }
}

impl Echo {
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

    fn sent(&mut self, result: i32) {
        // A send may be short. After an error the bytes are dropped, and the receive ends too.
        self.sending.drain(..usize::try_from(result).unwrap_or(self.sending.len()));
        self.is_sending = false;
        self.has_ended |= result < 0;
    }

    fn advance(&mut self, fd: i32, queued: &mut VecDeque<squeue::Entry>) {
        if self.sending.is_empty() {
            std::mem::swap(&mut self.sending, &mut self.waiting);
        }
        if !self.is_sending && !self.sending.is_empty() {
            let send = opcode::Send::new(Fd(fd), self.sending.as_ptr(), self.sending.len() as u32);
            queued.push_back(send.build().user_data(SEND | fd as u64));
            self.is_sending = true;
        }
        let (receive, wanted) =
            (RECEIVE | fd as u64, !self.has_ended && self.waiting.len() < WAITING_BYTES_MAX);
        match (self.is_receiving, wanted) {
            (false, true) => {
                queued.push_back(opcode::RecvMulti::new(Fd(fd), 0).build().user_data(receive))
            }
            (true, false) => {
                queued.push_back(opcode::AsyncCancel::new(receive).build().user_data(CANCEL))
            }
            _ => {}
        }
        self.is_receiving |= wanted;
    }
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
