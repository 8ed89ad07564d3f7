//! Hardware counters for another process, in user and kernel mode together.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Cycles,
    Instructions,
    CacheMisses,
    /// Nanoseconds on a CPU; counted in software, so even a virtual machine has it.
    TaskClock,
}

/// The first version of `perf_event_attr`, which every kernel accepts.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sampling: [u64; 2],
    read_format: u64,
    flags: u64,
    unused: [u64; 2],
}

const READ_TIMES_ENABLED_AND_RUNNING: u64 = 0b11;
const INHERIT: u64 = 1 << 1;
const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;

/// One event, summed over some threads and all that they start later.
pub struct Counter(Vec<File>);

impl Counter {
    /// Fails where the host has no such counter or `kernel.perf_event_paranoid` hides the kernel.
    pub fn open(event: Event, threads: &[u32]) -> io::Result<Self> {
        let (kind, config) = match event {
            Event::Cycles => (0, 0),
            Event::Instructions => (0, 1),
            Event::CacheMisses => (0, 3),
            Event::TaskClock => (1, 1),
        };
        let attributes = Attributes {
            kind,
            size: size_of::<Attributes>() as u32,
            config,
            read_format: READ_TIMES_ENABLED_AND_RUNNING,
            flags: INHERIT,
            ..Attributes::default()
        };
        let open = |&tid: &u32| {
            let attributes = &raw const attributes;
            // SAFETY: `attributes` has the layout and the size that it declares.
            let fd = crate::checked(unsafe {
                libc::syscall(libc::SYS_perf_event_open, attributes, tid, -1, -1, CLOSE_ON_EXEC)
            })?;
            // SAFETY: the call has just made this descriptor, so nothing else owns it.
            Ok(unsafe { File::from_raw_fd(fd as i32) })
        };
        threads.iter().map(open).collect::<io::Result<_>>().map(Self)
    }

    /// The count so far, scaled up where the hardware was shared with other counters. It is an
    /// error if a thread ran only on cores that lack this counter.
    pub fn read(&self) -> io::Result<u64> {
        let one = |mut file: &File| {
            let mut words = [[0; 8]; 3];
            file.read_exact(words.as_flattened_mut())?;
            let [count, enabled, running] = words.map(|word| u128::from(u64::from_ne_bytes(word)));
            scaled(count, enabled, running).ok_or(io::Error::other("the counter never ran"))
        };
        self.0.iter().map(one).sum()
    }
}

fn scaled(count: u128, enabled: u128, running: u128) -> Option<u64> {
    if enabled == 0 { Some(0) } else { Some((count * enabled).checked_div(running)? as u64) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_never_ran_has_no_count() {
        assert_eq!(
            [scaled(5, 10, 5), scaled(0, 0, 0), scaled(0, 10, 0)],
            [Some(10), Some(0), None]
        );
    }

    #[test]
    #[ignore = "needs root, or kernel.perf_event_paranoid of 1 or less"]
    fn a_counter_follows_threads_started_later() {
        let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let counter = Counter::open(Event::TaskClock, &[tid]).unwrap();
        std::thread::spawn(|| while crate::clock::thread_cpu_ns() < 50_000_000 {}).join().unwrap();
        assert!(counter.read().unwrap() >= 45_000_000);
    }
}
