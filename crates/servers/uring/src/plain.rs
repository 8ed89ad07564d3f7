//! The textbook loop: multishot accept, a buffer per connection, one system call per turn.
//!
//! Invariant: each connection has exactly one request outstanding: a receive, a send or a wait for
//! room. We receive again only once all was sent, so sends cannot overtake each other and a slow
//! peer stalls itself and nobody else.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use onecore_linux::buffer::Buffer;
use onecore_linux::ring::{RingCounts, RoomWait};
use onecore_model::status::{Counter, Counters, Settings};
use onecore_server_common::{Control, EventLoop, Work, Worker};

/// Only the part that messages fill becomes resident.
const BUFFER_BYTES: usize = 64 << 10;

/// An accept that failed for want of descriptors would fail again at once.
static ACCEPT_DELAY: Timespec = Timespec::new().nsec(50_000_000);

/// What a completion answers. It travels in the entry's 64 bits of user data. A descriptor is
/// closed only when no request on it is left, so no completion can be meant for an earlier one.
#[derive(Clone, Copy)]
enum Token {
    Accept,
    AcceptDelay,
    Receive(RawFd),
    Send(RawFd),
    Room(RawFd),
    Control,
    Ignored,
}

impl Token {
    fn pack(self) -> u64 {
        match self {
            Self::Accept => 0,
            Self::AcceptDelay => 1 << 32,
            Self::Receive(fd) => 2 << 32 | fd as u64,
            Self::Send(fd) => 3 << 32 | fd as u64,
            Self::Control => 4 << 32,
            Self::Room(fd) => 5 << 32 | fd as u64,
            Self::Ignored => 6 << 32,
        }
    }

    fn unpack(bits: u64) -> Self {
        match bits >> 32 {
            0 => Self::Accept,
            1 => Self::AcceptDelay,
            2 => Self::Receive(bits as RawFd),
            3 => Self::Send(bits as RawFd),
            4 => Self::Control,
            5 => Self::Room(bits as RawFd),
            _ => Self::Ignored,
        }
    }
}

pub struct Server {
    ring: IoUring,
    /// Entries that are not yet in the submission queue, which may be too short for a turn's.
    queued: VecDeque<squeue::Entry>,
    listener: TcpListener,
    /// By descriptor.
    connections: Vec<Connection>,
    control: Control,
    work: Work,
    counts: Counts,
}

#[derive(Default)]
struct Connection {
    buffer: Buffer,
    filled_bytes: u32,
    sent_bytes: u32,
    room_wait: RoomWait,
}

impl EventLoop for Server {
    fn run(mut self) -> anyhow::Result<Counters> {
        self.accept();
        self.watch_control();
        let mut completions = Vec::<cqueue::Entry>::new();
        loop {
            self.submit_and_wait()?;
            completions.extend(self.ring.completion());
            self.counts.ring.reaped(completions.len(), self.ring.submission().cq_overflow());
            for completion in completions.drain(..) {
                let result = completion.result();
                match Token::unpack(completion.user_data()) {
                    Token::Accept => self.accepted(result, completion.flags()),
                    Token::AcceptDelay => self.accept(),
                    // A request that the kernel gave to a worker thread can meet a signal there.
                    Token::Receive(fd) if result == -libc::EINTR => self.next_request(fd),
                    Token::Receive(fd) => self.received(fd, result),
                    Token::Send(fd) => self.sent(fd, result),
                    Token::Room(fd) => self.next_request(fd),
                    Token::Control if self.control.answer(|| self.counts.counters()).is_break() => {
                        return Ok(self.counts.counters());
                    }
                    Token::Control => self.watch_control(),
                    Token::Ignored => {}
                }
            }
        }
    }
}

impl Server {
    pub fn new(Worker { listener, control, .. }: Worker, work: Work) -> anyhow::Result<Self> {
        // io_uring_setup(2) with IORING_SETUP_CQSIZE, and IORING_SETUP_SUBMIT_ALL so that one bad
        // entry does not hold up the rest. A turn of up to 4,096 connections fits in one call.
        let ring = IoUring::builder().setup_cqsize(8192).setup_submit_all().build(4096);
        let ring = ring.map_err(|error| onecore_linux::ring::refusal("io_uring_setup", &error))?;
        let (queued, connections, counts) = Default::default();
        Ok(Self { ring, queued, listener, connections, control, work, counts })
    }

    /// One io_uring_enter(2): it submits what fits, and if that was all, waits for a completion
    /// with IORING_ENTER_GETEVENTS.
    fn submit_and_wait(&mut self) -> io::Result<()> {
        let mut submissions = self.ring.submission();
        // SAFETY: an entry points to a static or to its connection's buffer. That is on the heap,
        // so it stays put when `connections` grows, and it is neither used nor freed until the
        // request has completed or `drop` has cancelled it.
        while self.queued.front().is_some_and(|entry| unsafe { submissions.push(entry) }.is_ok()) {
            self.queued.pop_front();
        }
        self.counts.entered(submissions.len());
        // This publishes the queue's new tail.
        drop(submissions);
        let (submitter, wanted) = (self.ring.submitter(), usize::from(self.queued.is_empty()));
        let result = if self.ring.params().is_feature_no_iowait() {
            // IORING_ENTER_NO_IOWAIT, or this sleep counts as waiting for a disk.
            submitter.submit_with_args_and_flags(wanted, &SubmitArgs::new(), EnterFlags::NO_IOWAIT)
        } else {
            submitter.submit_and_wait(wanted)
        };
        match result.as_ref().map_err(io::Error::raw_os_error) {
            // A signal, or no room until completions are reaped: the next turn tries again.
            Ok(_) | Err(Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            Err(_) => result.map(drop),
        }
    }

    fn queue(&mut self, entry: squeue::Entry, token: Token) {
        self.queued.push_back(entry.user_data(token.pack()));
    }

    /// IORING_ACCEPT_MULTISHOT: one request completes once for every connection.
    fn accept(&mut self) {
        let accept = opcode::AcceptMulti::new(Fd(self.listener.as_raw_fd()));
        self.queue(accept.build(), Token::Accept);
    }

    fn accepted(&mut self, result: i32, flags: u32) {
        if result >= 0 {
            self.open(result);
        }
        // Without IORING_CQE_F_MORE the request has ended, and must be made again.
        match -result {
            _ if cqueue::more(flags) => {}
            ..=0 | libc::ECONNABORTED | libc::EINTR => self.accept(),
            _ => self.queue(opcode::Timeout::new(&ACCEPT_DELAY).build(), Token::AcceptDelay),
        }
    }

    fn open(&mut self, fd: RawFd) {
        self.counts.accepted += 1;
        if fd as usize >= self.connections.len() {
            self.connections.resize_with(fd as usize + 1, Connection::default);
        }
        let Ok(buffer) = Buffer::new(BUFFER_BYTES) else { return self.close(fd) };
        self.connections[fd as usize].buffer = buffer;
        self.next_request(fd);
    }

    fn received(&mut self, fd: RawFd, result: i32) {
        if result <= 0 {
            return self.close(fd);
        }
        self.work.charge(result as usize);
        let connection = &mut self.connections[fd as usize];
        (connection.filled_bytes, connection.sent_bytes) = (result as u32, 0);
        self.next_request(fd);
    }

    /// A send may be short, or find the socket full.
    fn sent(&mut self, fd: RawFd, result: i32) {
        let connection = &mut self.connections[fd as usize];
        if result == -libc::EAGAIN {
            let wait = connection.room_wait.entry(Fd(fd), squeue::Flags::empty());
            return self.queue(wait, Token::Room(fd));
        } else if result <= 0 {
            return self.close(fd);
        }
        connection.sent_bytes += result as u32;
        connection.room_wait = RoomWait::default();
        self.next_request(fd);
    }

    /// Sends what is unsent, or else receives.
    fn next_request(&mut self, fd: RawFd) {
        let Connection { ref mut buffer, filled_bytes, sent_bytes, .. } =
            self.connections[fd as usize];
        let start = buffer.as_mut_ptr();
        if sent_bytes < filled_bytes {
            self.counts.sends += 1;
            let unsent = start.wrapping_add(sent_bytes as usize);
            let send = opcode::Send::new(Fd(fd), unsent, filled_bytes - sent_bytes);
            self.queue(send.flags(libc::MSG_DONTWAIT).build(), Token::Send(fd));
        } else {
            self.counts.receives += 1;
            self.queue(
                opcode::Recv::new(Fd(fd), start, BUFFER_BYTES as u32).build(),
                Token::Receive(fd),
            );
        }
    }

    /// With IOSQE_CQE_SKIP_SUCCESS only a failure completes.
    fn close(&mut self, fd: RawFd) {
        self.connections[fd as usize] = Connection::default();
        self.queue(
            opcode::Close::new(Fd(fd)).build().flags(squeue::Flags::SKIP_SUCCESS),
            Token::Ignored,
        );
    }

    fn watch_control(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.control.as_fd().as_raw_fd()), libc::POLLIN as u32);
        self.queue(poll.build(), Token::Control);
    }
}

impl Drop for Server {
    /// The kernel tears a ring down in the background. Until then its requests would keep the port
    /// bound, and could write to buffers that we have freed.
    fn drop(&mut self) {
        self.queued.clear();
        self.queue(opcode::AsyncCancel2::new(CancelBuilder::any()).build(), Token::Ignored);
        // The cancelled requests end on the way back from the call. An empty one after it makes
        // sure that there is something to wait for, until nothing else completes.
        loop {
            self.submit_and_wait()
                .unwrap_or_else(|error| onecore_linux::ring::cannot_cancel(&error));
            if self.queued.is_empty() && self.ring.completion().count() <= 1 {
                return;
            }
            self.queue(opcode::Nop::new().build(), Token::Ignored);
        }
    }
}

pub fn settings() -> Settings {
    Settings::from_iter([
        ("mode".into(), "plain".into()),
        ("buffer_bytes".into(), BUFFER_BYTES.into()),
    ])
}

#[derive(Default)]
struct Counts {
    accepted: u64,
    receives: u64,
    sends: u64,
    ring: RingCounts,
}

impl Counts {
    fn entered(&mut self, submissions: usize) {
        let ring = &mut self.ring;
        (ring.enters, ring.wakeups) = (ring.enters + 1, ring.wakeups + 1);
        ring.submissions += submissions as u64;
        ring.submission_peak = ring.submission_peak.max(submissions);
    }

    fn counters(&self) -> Counters {
        let own = [
            (Counter::Accepted, self.accepted),
            (Counter::Receives, self.receives),
            (Counter::Sends, self.sends),
        ];
        self.ring.counters().and(own)
    }
}
