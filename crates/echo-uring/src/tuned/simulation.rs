//! Drives the echo logic against a simulated kernel that is as awkward as the real one may be:
//! short sends, resets, empty pools, late cancellations and receives that end for no reason.

use std::collections::VecDeque;

use onecore_ring::{Buffers, Shape, Span};

use super::echo::{Echo, PAUSE_BYTES, Policy};
use super::kernel::{Kernel, Next, Portion, Received};
use crate::options::Forward;

const FRUGAL_BYTES: usize = 256;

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
    receive: Option<Portion>,
    /// The receive was submitted in this turn, so it runs even if deferred ones do not.
    fresh: bool,
    cancelled: bool,
    forward: Option<(Span, Option<Buffers>)>,
    send: Option<Vec<u8>>,
}

struct Simulated {
    rng: fastrand::Rng,
    shape: Shape,
    policy: Policy,
    bundles: bool,
    memory: Vec<u8>,
    /// Offered buffers in ring order, and how much of the first is filled.
    offered: VecDeque<u16>,
    filled: usize,
    /// Zero-copy sends whose bytes the kernel may still read.
    loans: Vec<(Buffers, Span, Vec<u8>)>,
    sockets: Vec<Socket>,
    finished: usize,
    /// Turns in a row that left the deferred receives waiting.
    deferrals: usize,
}

impl Kernel for Simulated {
    fn receive(&mut self, slot: u32, portion: Portion) {
        let socket = &mut self.sockets[slot as usize];
        assert!(socket.open && socket.receive.replace(portion).is_none(), "two receives");
        socket.fresh = true;
    }

    fn cancel_receive(&mut self, slot: u32) {
        let socket = &mut self.sockets[slot as usize];
        socket.cancelled = socket.receive.is_some();
    }

    fn forward(&mut self, slot: u32, span: Span, loan: Option<Buffers>) {
        let socket = &mut self.sockets[slot as usize];
        assert!(
            socket.send.is_none() && socket.forward.replace((span, loan)).is_none(),
            "two sends"
        );
    }

    fn send(&mut self, slot: u32, bytes: &[u8]) {
        let socket = &mut self.sockets[slot as usize];
        assert!(
            socket.forward.is_none() && socket.send.replace(bytes.into()).is_none(),
            "two sends"
        );
    }

    fn close(&mut self, slot: u32) {
        let socket = std::mem::take(&mut self.sockets[slot as usize]);
        assert!(
            socket.open
                && socket.receive.is_none()
                && socket.forward.is_none()
                && socket.send.is_none()
        );
        assert!(socket.input.starts_with(&socket.output), "wrong bytes");
        assert!(socket.reset || socket.output.len() == socket.input.len(), "lost bytes");
        self.finished += 1;
    }

    fn offer(&mut self, buffer: u16) {
        assert!(!self.offered.contains(&buffer), "offered twice");
        self.offered.push_back(buffer);
    }

    fn withdraw(&mut self, offers: u16) {
        if offers > 0 {
            assert_eq!(usize::from(offers), self.offered.len(), "the ring's head is misjudged");
            self.offered.clear();
            self.filled = 0;
        }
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

    fn run_sends(&mut self, slot: usize, echo: &mut Echo) {
        let silent = self.policy.forward == Forward::Silent;
        // Under SQPOLL a send may be left for a later turn.
        let now = silent || self.rng.u8(..4) > 0;
        if let Some((span, loan)) = self.sockets[slot].forward.take_if(|_| now) {
            let mut bytes = Vec::new();
            self.copy(span, &mut bytes);
            let result = self.deliver(slot, &bytes);
            if !silent || result != span.len as i32 {
                echo.forwarded(slot as u32, result, self);
            }
            self.loans.extend(loan.map(|loan| (loan, span, bytes)));
        } else if let Some(bytes) = self.sockets[slot].send.take() {
            match self.deliver(slot, &bytes) {
                result if result == -libc::EAGAIN => self.sockets[slot].send = Some(bytes),
                result => echo.sent(slot as u32, result),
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

    fn run_receive(&mut self, slot: usize, echo: &mut Echo) {
        let socket = &self.sockets[slot];
        let Some(portion) = socket.receive else { return };
        let ending = |result| Received {
            result,
            buffer: None,
            kernel_keeps_buffer: false,
            still_armed: false,
        };
        let most = if portion == Portion::Frugal { FRUGAL_BYTES } else { 1 << self.rng.u8(4..14) };
        let received = match (socket.input.len() - socket.taken).min(most) {
            _ if socket.cancelled => ending(-libc::ECANCELED),
            _ if self.offered.is_empty() => ending(-libc::ENOBUFS),
            _ if socket.reset => ending(-libc::ECONNRESET),
            0 => ending(0),
            most => {
                let wanted = self.rng.usize(1..=most);
                let still_armed =
                    self.policy.multishot && portion == Portion::Whatever && self.rng.u8(..16) > 0;
                Received { still_armed, ..self.fill(slot, wanted) }
            }
        };
        if !received.still_armed {
            (self.sockets[slot].receive, self.sockets[slot].cancelled) = (None, false);
        }
        echo.received(slot as u32, received, self);
    }

    fn turn(&mut self, echo: &mut Echo) {
        let next = echo.flush(self);
        let defers = matches!(next, Next::SendFirst | Next::LineFirst);
        self.deferrals = if defers { self.deferrals + 1 } else { 0 };
        assert!(self.deferrals <= 2 * self.sockets.len() + 3, "deferred receives starve");
        // Only DEFER_TASKRUN can hold receives back.
        let defers = defers && (self.policy.rewind || self.rng.bool());
        // Silent sends report before the turn ends, but not always before the receives.
        let sends_first = self.rng.bool();
        for sending in [sends_first, !sends_first] {
            if sending {
                (0..self.sockets.len()).for_each(|slot| self.run_sends(slot, echo));
            } else {
                for slot in 0..self.sockets.len() {
                    if self.sockets[slot].fresh && self.rng.u8(..8) > 0 {
                        self.run_receive(slot, echo);
                    }
                }
                for _ in 0..self.rng.usize(..24) {
                    let slot = self.rng.usize(..self.sockets.len());
                    if !defers || self.sockets[slot].fresh {
                        self.run_receive(slot, echo);
                    }
                }
            }
        }
        self.sockets.iter_mut().for_each(|socket| socket.fresh = false);
        while !self.loans.is_empty() && self.rng.bool() {
            let (loan, span, sent) = self.loans.swap_remove(self.rng.usize(..self.loans.len()));
            let mut now = Vec::new();
            self.copy(span, &mut now);
            assert!(now == sent, "a buffer was reused while on loan");
            echo.loan_ended(loan);
        }
        echo.settle(self);
    }

    fn open(&mut self, slot: usize, bytes: usize, echo: &mut Echo) {
        let mut input = vec![0; bytes];
        self.rng.fill(&mut input);
        self.sockets[slot] = Socket { open: true, input, ..Socket::default() };
        echo.opened(slot as u32);
    }
}

fn simulated(seed: u64, sockets: usize, owed_bytes_max: usize) -> (Simulated, Echo) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let shape = Shape {
        buffers: 2 << rng.u8(..4),
        buffer_bytes: 256 << rng.u8(..3),
        incremental: rng.bool(),
    };
    let forward = [Forward::Silent, Forward::Confirmed, Forward::ZeroCopy][rng.usize(..3)];
    let rewind = shape.incremental && forward != Forward::ZeroCopy && rng.u8(..4) > 0;
    let policy = Policy { multishot: rng.u8(..4) > 0, forward, rewind, owed_bytes_max };
    let kernel = Simulated {
        bundles: rng.bool(),
        rng,
        shape,
        policy,
        memory: vec![0; shape.bytes() as usize],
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
            if kernel.finished == CONNECTIONS && kernel.loans.is_empty() {
                break;
            }
        }
        assert!(echo.is_clear(), "seed {seed} leaks");
    }
}

#[test]
fn peers_that_never_read_hold_bounded_memory_and_starve_nobody() {
    const HOARDERS: usize = 30;
    for seed in 0..100 {
        let limit = [50_000, usize::MAX / 2][seed as usize % 2];
        let (mut kernel, mut echo) = simulated(seed, HOARDERS + 1, limit);
        for slot in 0..=HOARDERS {
            kernel.open(slot, if slot < HOARDERS { 100_000 } else { 20_000 }, &mut echo);
            kernel.sockets[slot].stalled = slot < HOARDERS;
        }
        (0..3000).for_each(|_| kernel.turn(&mut echo));
        assert_eq!(kernel.finished, 1, "seed {seed} starves the reader");

        let held = kernel.sockets[..HOARDERS].iter().map(|socket| socket.taken);
        let pools = 3 * kernel.shape.bytes() as usize;
        assert!(held.clone().all(|bytes| bytes <= PAUSE_BYTES + pools), "seed {seed}");
        assert!(held.sum::<usize>() <= limit + pools + HOARDERS * 2 * FRUGAL_BYTES, "seed {seed}");
    }
}
