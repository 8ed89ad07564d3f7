//! Keeps a server off its CPU while the client queues a burst of requests.
//!
//! A thread spins on that CPU. The server runs under `SCHED_BATCH`, so it does not preempt the
//! thread when a request wakes it. This needs no privilege, but the scheduler may still let the
//! server in during a long hold, so whoever times a burst must count the server's CPU time too.
//!
//! From Linux 6.12 the thread has a time slice of 100 ms, so the timer tick does not preempt it
//! either. A server that polls cannot be held.
//!
//! A message too large for the socket's buffers is finished after the release. The server may then
//! wait for the client, so beyond its CPU time it is charged only while the client was idle.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::{self, Thread};

use onecore_linux::clock::thread_cpu_ns;
use onecore_linux::cpu;

#[derive(Default)]
struct Shared {
    /// The number of the hold that the client wants, or 0 for none.
    wanted: AtomicU64,
    /// The number of the last hold that began.
    begun: AtomicU64,
    /// The thread's CPU time when it last began to hold.
    cpu_ns: AtomicU64,
    dropped: AtomicBool,
}

pub struct Hold {
    shared: Arc<Shared>,
    thread: Thread,
    count: u64,
}

impl Hold {
    pub fn new(cpu: usize) -> io::Result<Self> {
        let (shared, (placed, result)) = (Arc::<Shared>::default(), mpsc::channel());
        let theirs = shared.clone();
        let handle = thread::Builder::new().name("hold".into()).spawn(move || {
            let _ = placed.send(cpu::pin(&[cpu]).and_then(|()| cpu::schedule_as_long_batch()));
            occupy(&theirs);
        })?;
        let hold = Self { shared, thread: handle.thread().clone(), count: 0 };
        result.recv().map_err(io::Error::other)?.map(|()| hold)
    }

    /// Returns once the thread has the CPU.
    pub fn begin(&mut self) {
        self.count += 1;
        self.shared.wanted.store(self.count, Release);
        self.thread.unpark();
        while self.shared.begun.load(Acquire) != self.count {
            std::hint::spin_loop();
        }
    }

    pub fn release(&self) {
        self.shared.wanted.store(0, Release);
    }

    /// The CPU time that holding has taken so far. Reading it takes a hold of its own.
    pub fn cpu_ns(&mut self) -> u64 {
        self.begin();
        self.release();
        self.shared.cpu_ns.load(Relaxed)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shared.dropped.store(true, Relaxed);
        self.release();
        self.thread.unpark();
    }
}

/// Nothing but parking may follow a release, since the server is already being timed.
fn occupy(shared: &Shared) {
    while !shared.dropped.load(Relaxed) {
        let number = shared.wanted.load(Acquire);
        if number == 0 {
            thread::park();
            continue;
        }
        shared.cpu_ns.store(thread_cpu_ns(), Relaxed);
        shared.begun.store(number, Release);
        // No `spin_loop` hint: a hypervisor takes it as leave to run another guest.
        while shared.wanted.load(Acquire) == number {}
    }
}
