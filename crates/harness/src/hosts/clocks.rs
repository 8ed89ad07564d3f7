//! The clocks that show what else ran on a machine.

use onecore_linux::cgroup::Quota;
use onecore_linux::{clock, cpu};
use serde::{Deserialize, Serialize};

/// The CPUs of a server and its client, and the other hardware threads of their cores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watched {
    pub cpus: Vec<usize>,
    pub siblings: Vec<usize>,
}

/// One reading, summed over the watched CPUs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clocks {
    pub now_ns: u64,
    /// Idle, or in interrupt handlers that are billed to no task.
    pub unused_ns: u64,
    pub steal_ns: u64,
    pub siblings_unused_ns: u64,
    pub throttled: u64,
}

impl Clocks {
    pub(crate) fn read(watched: &Watched, quota: Option<&Quota>) -> std::io::Result<Self> {
        let times = cpu::Times::read()?;
        let (own, siblings) = (times.unused(&watched.cpus), times.unused(&watched.siblings));
        Ok(Self {
            now_ns: clock::now_ns(),
            unused_ns: own.idle_ns + own.interrupt_ns,
            steal_ns: own.steal_ns,
            siblings_unused_ns: siblings.idle_ns + siblings.steal_ns,
            throttled: quota.map_or(0, Quota::times_throttled),
        })
    }
}
