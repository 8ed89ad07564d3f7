//! The facts about a machine that bear on its results. None of them names it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::units::{CpuList, counted};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub kernel: String,
    pub architecture: String,
    pub cpu_model: Option<String>,
    pub cpus_allowed: CpuList,
    /// The allowed CPUs' cores that have more than one hardware thread.
    pub smt_siblings: Vec<CpuList>,
    pub cgroup_quota_cpus: Option<f64>,
    pub governor: Option<String>,
    /// Null on bare metal, as far as can be told.
    pub virtualisation: Option<String>,
    /// By vulnerability, leaving out those that do not affect this CPU.
    pub mitigations: BTreeMap<String, String>,
    pub empty_syscall_ns: f64,
    /// What it costs to wake another thread and switch to it, besides the system calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context_switch_ns: Option<f64>,
    /// Whether cycles and instructions can be counted, kernel included.
    pub hardware_counters: bool,
    pub congestion_control: Option<String>,
    pub memory_gib: u64,
    pub limits: Limits,
    pub io_uring: IoUring,
    /// Where each allowed CPU is; empty if they are all alike.
    #[serde(default, skip_serializing_if = "is_default")]
    pub topology: Vec<CpuGroup>,
    /// The kernel bills interrupts to no task (`CONFIG_IRQ_TIME_ACCOUNTING`), so CPU figures
    /// leave out most of the network stack's receiving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irq_time_accounting: bool,
    /// The period of the timer tick, at which the kernel samples user and system time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tick_ns: Option<u64>,
}

/// CPUs of one core type that share a NUMA node and a last-level cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuGroup {
    pub cpus: CpuList,
    pub node: usize,
    /// Slower cores beside faster ones, such as Intel's E cores.
    pub efficiency_cores: bool,
}

/// Null where there is no limit or it cannot be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub descriptors: Option<u64>,
    pub locked_memory_bytes: Option<u64>,
    pub threads: Option<u64>,
    pub memory_maps: Option<u64>,
    pub accept_queue: Option<u64>,
    pub local_ports: Option<u64>,
    /// A cgroup's `pids.max`, which counts threads too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cgroup_tasks: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IoUring {
    /// Why it cannot be used, with the remedy.
    pub denied: Option<String>,
    pub features: BTreeMap<String, bool>,
}

impl Host {
    /// One line for the head of a report.
    pub fn headline(&self) -> String {
        format!(
            "{}, {}{}, Linux {}, empty system call {:.0} ns",
            self.cpu_model.as_deref().unwrap_or(&self.architecture),
            counted(self.cpus_allowed.len(), "CPU"),
            if self.virtualisation.is_some() { " (virtual)" } else { "" },
            self.kernel,
            self.empty_syscall_ns,
        )
    }

    /// An empty call costs about 100 ns without mitigations, and over 1,000 ns with the heaviest.
    pub fn syscall_price(&self) -> &'static str {
        match self.empty_syscall_ns {
            ..250.0 => "cheap",
            ..750.0 => "of middling cost",
            _ => "expensive",
        }
    }

    /// Without the facts that are measured, and so never come out quite the same.
    pub fn without_costs(&self) -> Self {
        Self { empty_syscall_ns: 0.0, context_switch_ns: None, ..self.clone() }
    }

    /// The other hardware threads of the cores that `cpus` are on.
    pub fn siblings_of(&self, cpus: &[usize]) -> CpuList {
        let cores =
            self.smt_siblings.iter().filter(|core| core.iter().any(|cpu| cpus.contains(cpu)));
        cores.flat_map(|core| core.iter().copied()).filter(|cpu| !cpus.contains(cpu)).collect()
    }
}
