//! Drives the echo logic against a simulated kernel that is as awkward as the real one may be:
//! short sends, resets, empty pools, late cancellations, receives that end for no reason, and a
//! completion queue that overflows. As on some kernels from 6.12 to 6.14, multishot completions
//! overtake single-shot ones.

use std::collections::VecDeque;

use onecore_linux::ring::{Buffers, Shape, Span};

use super::backlog::Chunk;
use super::echo::{Echo, Policy};
use super::kernel::{Kernel, Next, Own, ReceiveSize, Received};
use super::limit::PAUSE_BYTES;
use crate::options::Forward;

const SMALL_BYTES: usize = 256;
const BUSY_BYTES: usize = 512;

#[derive(Default)]
struct Socket {
    open: bool,
    /// All that the peer will send, of which `taken` has been received.
    input: Vec<u8>,
    taken: usize,
    output: Vec<u8>,
    reset: bool,
    /// The peer is not reading.
    stalled: bool,
    receive: Option<ReceiveSize>,
    /// The receive was submitted in this turn, so it runs even if deferred ones do not.
    fresh: bool,
    cancelled: bool,
    forward: Option<(Span, Option<Buffers>)>,
    forward_own: Option<Own>,
    send: Option<Chunk>,
    /// The buffer of a receive that may not wait.
    tried: Option<u16>,
    is_polled: bool,
}

impl Socket {
    fn is_receiving(&self) -> bool {
        self.receive.is_some() || self.tried.is_some() || self.is_polled
    }

    fn is_sending(&self) -> bool {
        self.forward.is_some() || self.forward_own.is_some() || self.send.is_some()
    }
}

enum Completion {
    /// With the bytes of a small receive.
    Received(u32, Received, Vec<u8>),
    Tried(u32, u16, i32),
    Readable(u32),
    Forwarded(u32, i32),
    Sent(u32, Chunk, i32),
    LoanEnded(Buffers),
}

struct Simulated {
    rng: fastrand::Rng,
    shape: Shape,
    policy: Policy,
    bundles: bool,
    memory: Vec<u8>,
    busy_buffers: Vec<Vec<u8>>,
    tries: usize,
    /// Offered buffers in ring order, and how much of the first is filled.
    offered: VecDeque<u16>,
    filled: usize,
    /// Zero-copy sends whose bytes the kernel may still read.
    loans: Vec<(Buffers, Span, Vec<u8>)>,
    sockets: Vec<Socket>,
    finished: usize,
    /// Turns in a row that left the deferred receives waiting.
    deferrals: usize,
    /// Only the first `queue_entries` are in the queue. The rest have overflowed, and wait.
    completions: VecDeque<Completion>,
    /// Those of single-shot receives, which join the others at the end of the turn.
    overtaken: Vec<Completion>,
    queue_entries: usize,
    overflows: usize,
}

impl Kernel for Simulated {
    fn receive(&mut self, slot: u32, size: ReceiveSize) {
        let socket = &mut self.sockets[slot as usize];
        assert!(socket.open && !socket.is_receiving(), "two receives");
        (socket.receive, socket.fresh) = (Some(size), true);
    }

    fn try_receive(&mut self, slot: u32, buffer: u16) {
        let socket = &mut self.sockets[slot as usize];
        assert!(socket.open && !socket.is_receiving(), "two receives");
        socket.tried = Some(buffer);
    }

    fn await_readable(&mut self, slot: u32) {
        let socket = &mut self.sockets[slot as usize];
        assert!(socket.open && !socket.is_receiving(), "two receives");
        socket.is_polled = true;
    }

    fn forward_own(&mut self, slot: u32, own: Own) {
        let socket = &mut self.sockets[slot as usize];
        assert!(!socket.is_sending(), "two sends");
        socket.forward_own = Some(own);
    }

    fn copy_own(&self, own: Own, from: usize, out: &mut Vec<u8>) {
        out.extend(&self.busy_buffers[usize::from(own.buffer)][from..own.len as usize]);
    }

    fn cancel_receive(&mut self, slot: u32) {
        let socket = &mut self.sockets[slot as usize];
        socket.cancelled = socket.receive.is_some();
    }

    fn forward(&mut self, slot: u32, span: Span, loan: Option<Buffers>) {
        let socket = &mut self.sockets[slot as usize];
        assert!(!socket.is_sending(), "two sends");
        socket.forward = Some((span, loan));
    }

    fn send(&mut self, slot: u32, chunk: Chunk) {
        let socket = &mut self.sockets[slot as usize];
        assert!(!socket.is_sending(), "two sends");
        socket.send = Some(chunk);
    }

    fn close(&mut self, slot: u32) {
        let socket = std::mem::take(&mut self.sockets[slot as usize]);
        assert!(socket.open && !socket.is_receiving() && !socket.is_sending());
        assert!(socket.input.starts_with(&socket.output), "wrong bytes");
        assert!(socket.reset || socket.output.len() == socket.input.len(), "lost bytes");
        self.finished += 1;
    }

    fn offer(&mut self, buffer: u16) {
        assert!(!self.offered.contains(&buffer), "offered twice");
        self.offered.push_back(buffer);
    }

    fn copy(&self, span: Span, out: &mut Vec<u8>) {
        let places = span.offset as usize..(span.offset + span.len) as usize;
        out.extend(places.map(|at| self.memory[at % self.memory.len()]));
    }
}

impl Simulated {
    /// Returns how many bytes the peer took, or an error.
    fn deliver(&mut self, slot: usize, bytes: &[u8]) -> i32 {
        let socket = &mut self.sockets[slot];
        let taken =
            if self.rng.u8(..4) == 0 { self.rng.usize(..=bytes.len()) } else { bytes.len() };
        match taken {
            _ if socket.reset => -libc::ECONNRESET,
            _ if socket.stalled || taken == 0 => -libc::EAGAIN,
            _ => {
                socket.output.extend(&bytes[..taken]);
                taken as i32
            }
        }
    }

    fn run_sends(&mut self, slot: usize) {
        let skips_success = self.policy.forward == Forward::SkipSuccess;
        // Under SQPOLL a send may be left for a later turn.
        let now = skips_success || self.rng.u8(..4) > 0;
        if let Some((span, loan)) = self.sockets[slot].forward.take_if(|_| now) {
            let mut bytes = Vec::new();
            self.copy(span, &mut bytes);
            let result = self.deliver(slot, &bytes);
            if !skips_success || result != span.len as i32 {
                self.completions.push_back(Completion::Forwarded(slot as u32, result));
            }
            self.loans.extend(loan.map(|loan| (loan, span, bytes)));
        } else if let Some(own) = self.sockets[slot].forward_own.take() {
            let mut bytes = Vec::new();
            self.copy_own(own, 0, &mut bytes);
            let result = self.deliver(slot, &bytes);
            self.completions.extend(
                (result != own.len as i32).then_some(Completion::Forwarded(slot as u32, result)),
            );
        } else if let Some(chunk) = self.sockets[slot].send.take() {
            match self.deliver(slot, chunk.unsent()) {
                result if result == -libc::EAGAIN => self.sockets[slot].send = Some(chunk),
                result => self.completions.push_back(Completion::Sent(slot as u32, chunk, result)),
            }
        }
    }

    /// Moves up to `wanted` bytes of a socket's input into offered buffers.
    fn fill(&mut self, slot: usize, wanted: usize) -> Received {
        let (socket, size) = (&mut self.sockets[slot], self.shape.buffer_bytes as usize);
        let (buffer, mut moved) = (self.offered.front().copied(), 0);
        while let Some(&id) =
            self.offered.front().filter(|_| moved < wanted && (moved == 0 || self.bundles))
        {
            let (at, len) =
                (usize::from(id) * size + self.filled, (wanted - moved).min(size - self.filled));
            self.memory[at..at + len].copy_from_slice(&socket.input[socket.taken..][..len]);
            (socket.taken, moved, self.filled) =
                (socket.taken + len, moved + len, self.filled + len);
            if self.filled == size || !self.shape.incremental {
                self.offered.pop_front();
                self.filled = 0;
            }
        }
        Received {
            result: moved as i32,
            buffer,
            kernel_keeps_buffer: self.filled > 0,
            still_armed: false,
        }
    }

    fn run_busy(&mut self, slot: usize) {
        let socket = &mut self.sockets[slot];
        if socket.is_polled && self.rng.bool() {
            socket.is_polled = false;
            self.completions.push_back(Completion::Readable(slot as u32));
        }
        let Some(buffer) = socket.tried.take() else { return };
        let result = match (socket.input.len() - socket.taken).min(self.rng.usize(1..=BUSY_BYTES)) {
            _ if socket.reset => -libc::ECONNRESET,
            _ if self.rng.u8(..6) == 0 => -libc::EAGAIN,
            bytes => {
                self.busy_buffers[usize::from(buffer)] =
                    socket.input[socket.taken..][..bytes].into();
                socket.taken += bytes;
                bytes as i32
            }
        };
        self.tries += 1;
        self.overtaken.push(Completion::Tried(slot as u32, buffer, result));
    }

    fn run_receive(&mut self, slot: usize) {
        let socket = &self.sockets[slot];
        let Some(size) = socket.receive else { return };
        let ending = |result| Received {
            result,
            buffer: None,
            kernel_keeps_buffer: false,
            still_armed: false,
        };
        let most = if size == ReceiveSize::Small { SMALL_BYTES } else { 1 << self.rng.u8(4..14) };
        let (multishot, mut own) = (self.policy.multishot && size == ReceiveSize::Any, Vec::new());
        let received = match (socket.input.len() - socket.taken).min(most) {
            _ if socket.cancelled => ending(-libc::ECANCELED),
            _ if self.offered.is_empty() && size == ReceiveSize::Any => ending(-libc::ENOBUFS),
            _ if socket.reset => ending(-libc::ECONNRESET),
            _ if !multishot && self.rng.u8(..32) == 0 => ending(-libc::EINTR),
            0 => ending(0),
            most if size == ReceiveSize::Small => {
                own.extend(&socket.input[socket.taken..][..self.rng.usize(1..=most)]);
                self.sockets[slot].taken += own.len();
                ending(own.len() as i32)
            }
            most => {
                // A multishot request ends with the completion that overflows.
                let has_room = self.completions.len() < self.queue_entries;
                let (wanted, still_armed) =
                    (self.rng.usize(1..=most), multishot && has_room && self.rng.u8(..16) > 0);
                Received { still_armed, ..self.fill(slot, wanted) }
            }
        };
        if !received.still_armed {
            (self.sockets[slot].receive, self.sockets[slot].cancelled) = (None, false);
        }
        let completion = Completion::Received(slot as u32, received, own);
        if multishot {
            self.completions.push_back(completion)
        } else {
            self.overtaken.push(completion)
        }
    }

    fn turn(&mut self, echo: &mut Echo) {
        let next = echo.flush(self);
        // After an overflow the ring always asks for completions.
        let defers =
            matches!(next, Next::SendFirst | Next::WaitersFirst) && self.completions.is_empty();
        self.deferrals = if defers { self.deferrals + 1 } else { 0 };
        assert!(self.deferrals <= 2 * self.sockets.len() + 3, "deferred receives starve");
        // Only DEFER_TASKRUN can hold receives back.
        let defers = defers && self.rng.bool();
        // Sends that skip completions report before the turn ends, but not always before the receives.
        let sends_first = self.rng.bool();
        for sending in [sends_first, !sends_first] {
            if sending {
                (0..self.sockets.len()).for_each(|slot| self.run_sends(slot));
            } else {
                for slot in 0..self.sockets.len() {
                    self.run_busy(slot);
                    if self.sockets[slot].fresh && self.rng.u8(..8) > 0 {
                        self.run_receive(slot);
                    }
                }
                for _ in 0..self.rng.usize(..24) {
                    let slot = self.rng.usize(..self.sockets.len());
                    if !defers || self.sockets[slot].fresh {
                        self.run_receive(slot);
                    }
                }
            }
        }
        self.completions.extend(self.overtaken.drain(..));
        self.sockets.iter_mut().for_each(|socket| socket.fresh = false);
        while !self.loans.is_empty() && self.rng.bool() {
            let (loan, span, sent) = self.loans.swap_remove(self.rng.usize(..self.loans.len()));
            let mut now = Vec::new();
            self.copy(span, &mut now);
            assert!(now == sent, "a buffer was reused while on loan");
            self.completions.push_back(Completion::LoanEnded(loan));
        }
        self.reap(echo);
    }

    fn reap(&mut self, echo: &mut Echo) {
        for _ in 0..self.queue_entries {
            match self.completions.pop_front() {
                Some(Completion::Received(slot, received, own)) => {
                    echo.received_small(slot, &own, self);
                    echo.received(slot, received, self);
                }
                Some(Completion::Tried(slot, buffer, result)) => echo.tried(slot, buffer, result),
                Some(Completion::Readable(slot)) => echo.readable(slot),
                Some(Completion::Forwarded(slot, result)) => echo.forwarded(slot, result, self),
                Some(Completion::Sent(slot, chunk, result)) => echo.sent(slot, chunk, result),
                Some(Completion::LoanEnded(loan)) => echo.loan_ended(loan),
                None => break,
            }
        }
        if self.completions.is_empty() {
            echo.settle();
        } else {
            self.overflows += 1;
        }
    }

    fn open(&mut self, slot: usize, bytes: usize, echo: &mut Echo) {
        let mut input = vec![0; bytes];
        self.rng.fill(&mut input);
        self.sockets[slot] = Socket { open: true, input, ..Socket::default() };
        echo.opened(slot as u32);
    }
}

fn simulated(seed: u64, sockets: usize, unsent_bytes_max: usize) -> (Simulated, Echo) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let shape = Shape {
        buffers: 2 << rng.u8(..4),
        buffer_bytes: 256 << rng.u8(..3),
        incremental: rng.bool(),
    };
    let forward = [Forward::SkipSuccess, Forward::Confirmed, Forward::ZeroCopy][rng.usize(..3)];

    let multishot = rng.u8(..4) > 0;
    let tries_busy = multishot && forward == Forward::SkipSuccess && rng.u8(..4) > 0;
    let policy = Policy { multishot, tries_busy, forward, unsent_bytes_max };
    let kernel = Simulated {
        bundles: rng.bool(),
        queue_entries: [2, 8, 1024][rng.usize(..3)],
        completions: VecDeque::new(),
        overtaken: Vec::new(),
        overflows: 0,
        rng,
        shape,
        policy,
        memory: vec![0; shape.bytes() as usize],
        busy_buffers: vec![Vec::new(); super::kernel::BUSY_BUFFERS.into()],
        tries: 0,
        offered: VecDeque::new(),
        filled: 0,
        loans: Vec::new(),
        sockets: (0..sockets).map(|_| Socket::default()).collect(),
        finished: 0,
        deferrals: 0,
    };
    (kernel, Echo::new(shape, policy))
}

#[test]
fn every_connection_gets_its_own_bytes_and_everything_is_given_back() {
    const CONNECTIONS: usize = 20;
    let (mut overflows, mut tries) = (0, 0);
    for seed in 0..300 {
        let (mut kernel, mut echo) = simulated(seed, 6, [2000, usize::MAX][seed as usize % 2]);
        let mut opened = 0;
        for turn in 0.. {
            assert!(turn < 100_000, "seed {seed} is stuck");
            let slot = kernel.rng.usize(..kernel.sockets.len());
            if !kernel.sockets[slot].open && opened < CONNECTIONS {
                let bytes = kernel.rng.usize(..40_000);
                kernel.open(slot, bytes, &mut echo);
                opened += 1;
            }
            kernel.sockets[slot].stalled = kernel.rng.u8(..4) == 0;
            kernel.sockets[slot].reset |= kernel.rng.u8(..) < 2;
            kernel.turn(&mut echo);
            if kernel.finished == CONNECTIONS
                && kernel.loans.is_empty()
                && kernel.completions.is_empty()
            {
                break;
            }
        }
        assert!(echo.is_clear(), "seed {seed} leaks");
        (overflows, tries) = (overflows + kernel.overflows, tries + kernel.tries);
    }
    assert!(tries > 1000, "busy connections had only {tries} receives");
    assert!(overflows > 1000, "the queue overflowed only {overflows} times");
}

#[test]
fn peers_that_never_read_hold_bounded_memory_and_starve_nobody() {
    const NON_READERS: usize = 30;
    for seed in 0..100 {
        let limit = [50_000, usize::MAX / 2][seed as usize % 2];
        let (mut kernel, mut echo) = simulated(seed, NON_READERS + 1, limit);
        for slot in 0..=NON_READERS {
            kernel.open(slot, if slot < NON_READERS { 100_000 } else { 20_000 }, &mut echo);
            kernel.sockets[slot].stalled = slot < NON_READERS;
        }
        // A tiny completion queue hands over little in each turn.
        let turns = if kernel.queue_entries == 2 { 12_000 } else { 3000 };
        (0..turns).for_each(|_| kernel.turn(&mut echo));
        assert_eq!(kernel.finished, 1, "seed {seed} starves the reader");

        let held = kernel.sockets[..NON_READERS].iter().map(|socket| socket.taken);
        let pools = 3 * kernel.shape.bytes() as usize;
        assert!(held.clone().all(|bytes| bytes <= PAUSE_BYTES + pools), "seed {seed}");
        assert!(
            held.sum::<usize>() <= limit + pools + NON_READERS * 2 * SMALL_BYTES,
            "seed {seed}"
        );
    }
}
