//! What a server has used so far: all of its threads and all of its child processes.

use std::time::Duration;

use onecore_contract::record::Usage;
use onecore_contract::status::{Counters, Status};
use onecore_sys::child::Signal;
use onecore_sys::perf::{Counter, Event};
use onecore_sys::process::{self, Stat};
use onecore_sys::{clock, machine};
use serde::{Deserialize, Serialize};

use crate::Server;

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
        let switches = own.0.remove("context_switches").map(|count| ("context_switches", count));
        let receives = workers.iter().filter_map(|worker| worker.get("receives"));
        Usage {
            round_trips,
            kernel: self.kernel.since(&earlier.kernel).with(switches),
            worker_receives: receives.filter(|_| workers.len() > 1).collect(),
            own,
            setup: None,
        }
    }
}

impl Server {
    /// Brings the list of its processes up to date. That reads all of `/proc`, so it is kept
    /// apart from [`Server::cpu_ns`]. Built-in servers start no processes.
    pub fn look_for_children(&mut self) {
        if self.status.is_none() {
            self.members = process::family(self.pid()).into_iter().map(|(pid, _)| pid).collect();
        }
    }

    /// Exact while the server sleeps; a running thread may lag by a clock tick.
    pub fn cpu_ns(&self) -> u64 {
        let reaped_ns = |pid| match self.status {
            Some(_) => 0,
            None => Stat::read(pid).map_or(0, |stat| stat.reaped_ns),
        };
        let of_process = |&pid: &u32| clock::process_cpu_ns(pid).unwrap_or(0) + reaped_ns(pid);
        self.members.iter().map(of_process).sum()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.members.iter().filter_map(|&pid| process::resident_bytes(pid)).sum()
    }

    pub fn descriptors(&self) -> usize {
        self.members.iter().map(|&pid| process::descriptors(pid).len()).sum()
    }

    /// The server must not be frozen, since a built-in one has to answer.
    pub fn read(&mut self) -> Reading {
        self.look_for_children();
        let mut kernel = Counters::default();
        for &pid in &self.members {
            let Ok((user_ns, system_ns)) = clock::process_user_and_system_ns(pid) else { continue };
            let switches = self.status.is_none().then(|| process::context_switches(pid));
            let read = process::device_read_bytes(pid).map(|bytes| ("device_read_bytes", bytes));
            kernel.merge(&Counters::default().with(read));
            let times = [("user_ns", user_ns), ("system_ns", system_ns)];
            kernel.merge(
                &Counters::default().with(times).with(switches.map(|n| ("context_switches", n))),
            );
        }
        let peak = self.members.iter().filter_map(|&pid| process::peak_resident_bytes(pid)).sum();
        let hardware = self.hardware.iter().filter_map(|(name, it)| Some((*name, it.read().ok()?)));
        let kernel = kernel
            .with([("resident_bytes_peak", peak)])
            .with(machine::accept_queue_drops().map(|drops| ("accept_queue_drops", drops)))
            .with(hardware);
        Reading { kernel, workers: self.own_counters().unwrap_or_default() }
    }

    fn own_counters(&self) -> Option<Vec<Counters>> {
        let status = self.status.as_ref()?;
        self.group.signal(Signal::USR1);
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

    /// Where the host has none, or hides them, the figures are simply absent.
    pub(crate) fn open_hardware_counters(&mut self) {
        self.look_for_children();
        let threads: Vec<_> = self.members.iter().flat_map(|&pid| process::threads(pid)).collect();
        let events = [
            ("cycles", Event::Cycles),
            ("instructions", Event::Instructions),
            ("cache_misses", Event::CacheMisses),
        ];
        let open = |(name, event)| Some((name, Counter::open(event, &threads).ok()?));
        self.hardware = events.into_iter().filter_map(open).collect();
    }
}
