//! Which CPUs there are, who runs where, and how each CPU spent its time.

use std::{fs, io};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the calling thread may run on, in rising order.
pub fn allowed() -> io::Result<Vec<usize>> {
    allowed_for(0)
}

/// The same in the kernel's own form.
pub fn allowed_set() -> io::Result<libc::cpu_set_t> {
    // SAFETY: `cpu_set_t` is plain data, for which all zeros is valid.
    let mut set: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes at most the size of `set`.
    crate::checked(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
    Ok(set)
}

/// The CPUs that thread `tid` may run on, in rising order.
pub fn allowed_for(tid: u32) -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(tid as i32))?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Confines the calling thread, and all that it starts later, to `cpus`. Does not allocate.
pub fn pin(cpus: &[usize]) -> io::Result<()> {
    pin_thread(0, cpus)
}

/// The same for any thread; 0 is the caller.
pub fn pin_thread(tid: u32, cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU) {
        set.set(cpu);
    }
    Ok(sched_setaffinity(rustix::process::Pid::from_raw(tid as i32), &set)?)
}

/// Puts the calling thread under `SCHED_BATCH`: on waking it preempts nobody.
pub fn schedule_as_batch() -> io::Result<()> {
    set_policy(0, libc::SCHED_BATCH)
}

/// Moves a thread to that policy or back, unless it has chosen another for itself.
pub fn set_batch(tid: u32, is_batch: bool) -> io::Result<()> {
    let [from, to] = if is_batch {
        [libc::SCHED_OTHER, libc::SCHED_BATCH]
    } else {
        [libc::SCHED_BATCH, libc::SCHED_OTHER]
    };
    // SAFETY: the call takes no memory.
    let policy = crate::checked(unsafe { libc::syscall(libc::SYS_sched_getscheduler, tid) })?;
    if policy == libc::c_long::from(from) { set_policy(tid, to) } else { Ok(()) }
}

fn set_policy(tid: u32, policy: libc::c_int) -> io::Result<()> {
    // SAFETY: `sched_param` is plain data, for which all zeros is valid and means priority 0.
    let param: libc::sched_param = unsafe { std::mem::zeroed() };
    // SAFETY: `param` outlives the call, which only reads it. The call is made directly, since
    // musl's wrapper always fails.
    crate::checked(unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, tid, policy, &raw const param)
    })
    .map(drop)
}

/// The same with the longest time slice, 100 ms, so that the timer tick does not take the CPU from
/// the thread either. Before Linux 6.12 the kernel ignores the slice.
pub fn schedule_as_long_batch() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: 100_000_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: `attributes` has the size that it declares, and outlives the call, which only reads it.
    crate::checked(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })
        .map(drop)
}

/// The other hardware threads of `cpu`'s core.
pub fn siblings(cpu: usize) -> Vec<usize> {
    let mut all =
        list_in(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    all.retain(|&other| other != cpu);
    all
}

/// The CPUs that a file of `/sys` lists, such as `0-3,8`.
pub fn list_in(path: &str) -> Vec<usize> {
    let list = fs::read_to_string(path).unwrap_or_default();
    let ranges = list.trim().split(',').filter_map(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

/// Time that CPUs did not spend on this machine's tasks, in steps of a clock tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unused {
    pub idle_ns: u64,
    /// In interrupt handlers, on kernels that do not bill that to the task that was running.
    pub interrupt_ns: u64,
    pub steal_ns: u64,
}

/// One reading of `/proc/stat`.
pub struct Times(String);

impl Times {
    pub fn read() -> io::Result<Self> {
        fs::read_to_string("/proc/stat").map(Self)
    }

    /// Whether the kernel bills interrupts to no task (`CONFIG_IRQ_TIME_ACCOUNTING`). Only such
    /// kernels ever see time in hard interrupts.
    pub fn counts_interrupts_apart(&self) -> bool {
        self.0.split_ascii_whitespace().nth(6).is_some_and(|ticks| ticks != "0")
    }

    /// The total over `cpus` since boot. A tickless kernel times idleness exactly but only
    /// samples busy time, so busy time is best derived from this.
    pub fn unused(&self, cpus: &[usize]) -> Unused {
        let mut total = Unused::default();
        for line in self.0.lines() {
            let mut fields = line.split_ascii_whitespace();
            let cpu = fields.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok());
            if cpu.is_some_and(|cpu| cpus.contains(&cpu)) {
                let ticks: Vec<u64> = fields.filter_map(|field| field.parse().ok()).collect();
                let ns = |at: usize| crate::clock::ticks_to_ns(ticks.get(at).copied().unwrap_or(0));
                total.idle_ns += ns(3) + ns(4);
                total.interrupt_ns +=
                    if self.counts_interrupts_apart() { ns(5) + ns(6) } else { 0 };
                total.steal_ns += ns(7);
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_time_sums_idle_and_iowait_of_the_named_cpus_only() {
        let stat = "cpu 9 9 9 9 9 9 9 9\ncpu0 1 1 1 10 2 0 0 3\ncpu1 1 1 1 70 0 0 0 5\ncpu10 1 1 1 7 0 0 0 1";
        let unused = Times(stat.into()).unused(&[0, 10]);
        assert_eq!(unused.idle_ns, crate::clock::ticks_to_ns(19));
        assert_eq!(unused.steal_ns, crate::clock::ticks_to_ns(4));
    }
}
