//! What a server has used so far: all of its threads and all of its child processes.
//!
//! The kernel samples user and system time at each timer tick, so only their sum is exact. One with
//! `CONFIG_IRQ_TIME_ACCOUNTING` bills interrupts to no task; the report then says so, and the
//! client's load is judged from its CPU's idle time.

use std::time::{Duration, Instant};

use onecore_linux::child::Signal;
use onecore_linux::perf::{self, Event};
use onecore_linux::process::{self, Stat};
use onecore_linux::{clock, machine};
use onecore_model::record::Usage;
use onecore_model::status::{Counter, Counters, Status};
use serde::{Deserialize, Serialize};

use crate::process::Server;

/// A loop that takes longer is waiting for its CPU, and its clock stands still meanwhile.
const LOOPS_WAIT_MAX: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuTime {
    pub server_ns: u64,
    /// That of a proxy's upstream, which is not charged to the proxy.
    pub upstream_ns: Option<u64>,
}

impl CpuTime {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            server_ns: self.server_ns.saturating_sub(earlier.server_ns),
            upstream_ns: self
                .upstream_ns
                .zip(earlier.upstream_ns)
                .map(|(now, then)| now.saturating_sub(then)),
        }
    }
}

/// Counts since the server started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    kernel: Counters,
    /// A built-in server's own counts, by worker.
    workers: Vec<Counters>,
}

impl Reading {
    pub fn since(self, earlier: &Self, round_trips: u64) -> Usage {
        let pairs = self.workers.into_iter().zip(&earlier.workers);
        let workers: Vec<_> = pairs.map(|(now, then)| now.since(then)).collect();
        let mut own: Counters = workers.iter().sum();
        // A server's own count of switches includes its threads that have ended.
        let switches =
            own.take(Counter::ContextSwitches).map(|count| (Counter::ContextSwitches, count));
        let receives = workers.iter().filter_map(|worker| worker.count(Counter::Receives));
        Usage {
            round_trips,
            kernel: self.kernel.since(&earlier.kernel).and(switches),
            worker_receives: receives.filter(|_| workers.len() > 1).collect(),
            own,
            setup: None,
        }
    }
}

impl Server {
    /// Brings the list of its processes up to date. That may read all of `/proc`, so it is kept
    /// apart from [`Server::cpu_ns`].
    pub fn look_for_children(&mut self) {
        self.processes.look();
    }

    /// Exact while the server sleeps; a running thread may lag by a clock tick.
    pub fn cpu_ns(&self) -> u64 {
        let living =
            self.processes.members.iter().filter_map(|&pid| clock::process_cpu_ns(pid).ok());
        living.sum::<u64>() + self.processes.reaped_ns()
    }

    /// Waits for a built-in server's loops to sleep, so that [`Server::cpu_ns`] is exact. Plain
    /// io_uring still has a receive to arm for each connection after its last reply has arrived.
    pub fn await_loops(&self) {
        let pid = self.processes.leader();
        // A single loop runs on the main thread.
        let threads = if self.workers > 1 { process::threads(pid) } else { vec![pid] };
        let is_running = |tid| Stat::of_thread(pid, tid).is_some_and(|it| it.state == 'R');
        let deadline = Instant::now() + LOOPS_WAIT_MAX;
        for &tid in threads.iter().take(self.workers + 1) {
            while is_running(tid) && Instant::now() < deadline {
                std::thread::yield_now();
            }
        }
    }

    /// [`Server::cpu_ns`] with any new processes, and for a proxy's upstream too.
    pub fn cpu_time(&mut self) -> CpuTime {
        let upstream_ns = self.upstream.as_mut().map(|it| it.cpu_time().server_ns);
        self.look_for_children();
        CpuTime { server_ns: self.cpu_ns(), upstream_ns }
    }

    /// No thread is running, waiting for a CPU or a disk, or stopped.
    pub fn is_asleep(&self) -> bool {
        let mut stats = self.processes.threads().filter_map(|(pid, tid)| Stat::of_thread(pid, tid));
        stats.all(|it| !matches!(it.state, 'R' | 'D' | 'T'))
    }

    pub fn resident_bytes(&self) -> u64 {
        self.processes.members.iter().filter_map(|&pid| process::resident_bytes(pid)).sum()
    }

    pub fn descriptors(&self) -> usize {
        self.processes.members.iter().map(|&pid| process::descriptor_count(pid)).sum()
    }

    /// The server must not be frozen, since a built-in one has to answer.
    pub fn read(&mut self) -> Reading {
        self.look_for_children();
        let mut kernel = Counters::default();
        for &pid in &self.processes.members {
            let Ok((user_ns, system_ns)) = clock::process_user_and_system_ns(pid) else { continue };
            let switches = self.status.is_none().then(|| process::context_switches(pid));
            let read =
                process::device_read_bytes(pid).map(|bytes| (Counter::DeviceReadBytes, bytes));
            kernel.merge(&Counters::of(read));
            let times = [(Counter::UserNs, user_ns), (Counter::SystemNs, system_ns)];
            kernel.merge(&Counters::of(times).and(switches.map(|n| (Counter::ContextSwitches, n))));
        }
        let peak = self
            .processes
            .members
            .iter()
            .filter_map(|&pid| process::peak_resident_bytes(pid))
            .sum();
        let hardware = self.hardware.iter().filter_map(|(name, it)| Some((*name, it.read().ok()?)));
        let kernel = kernel
            .and([(Counter::ResidentBytesPeak, peak)])
            .and(machine::accept_queue_drops().map(|drops| (Counter::AcceptQueueDrops, drops)))
            .and(hardware);
        Reading { kernel, workers: self.own_counters().unwrap_or_default() }
    }

    fn own_counters(&self) -> Option<Vec<Counters>> {
        let status = self.status.as_ref()?;
        self.processes.signal(Signal::USR1);
        let mut workers = vec![Counters::default(); self.workers];
        for _ in 0..self.workers {
            let Status::Counters { worker, counters } =
                status.recv_timeout(Duration::from_secs(5)).ok()?
            else {
                return None;
            };
            *workers.get_mut(worker)? = counters;
        }
        Some(workers)
    }

    /// They make each context switch more expensive. Where the host has none, the figures are absent.
    pub fn open_hardware_counters(&mut self) {
        self.look_for_children();
        let threads: Vec<_> = self.processes.threads().map(|(_, tid)| tid).collect();
        let events = [
            (Counter::Cycles, Event::Cycles),
            (Counter::Instructions, Event::Instructions),
            (Counter::CacheMisses, Event::CacheMisses),
        ];
        let open = |(name, event)| Some((name, perf::Counter::open(event, &threads).ok()?));
        self.hardware = events.into_iter().filter_map(open).collect();
    }
}
