//! Wall clocks, CPU clocks and a fine timer, all in nanoseconds.

mod spinner;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use rustix::thread::futex;
use rustix::time::{self, ClockId, Itimerspec, Timespec};

pub use self::spinner::Spinner;

const SECOND_NS: u64 = 1_000_000_000;

fn read(clock: ClockId) -> u64 {
    let now = time::clock_gettime(clock);
    now.tv_sec as u64 * SECOND_NS + now.tv_nsec as u64
}

/// The monotonic clock.
#[inline]
pub fn now_ns() -> u64 {
    read(ClockId::Monotonic)
}

/// CPU time used by the calling thread.
pub fn thread_cpu_ns() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// CPU time used by every thread of a process, past or present, io_uring's included.
pub fn process_cpu_ns(pid: u32) -> io::Result<u64> {
    read_process_clock(pid, ProcessClock::Exact)
}

/// A process's user and system time, as sampled at each timer tick. `/proc` rounds these down
/// to 10 ms, which would hide all the user time of a short-lived server.
pub fn process_user_and_system_ns(pid: u32) -> io::Result<(u64, u64)> {
    let user_ns = read_process_clock(pid, ProcessClock::SampledUser)?;
    Ok((user_ns, read_process_clock(pid, ProcessClock::SampledTotal)?.saturating_sub(user_ns)))
}

/// The low bits of a process's clock id. The C library offers only the last.
enum ProcessClock {
    SampledTotal = 0,
    SampledUser = 1,
    Exact = 2,
}

fn read_process_clock(pid: u32, which: ProcessClock) -> io::Result<u64> {
    let clock = !(pid as libc::clockid_t) << 3 | which as libc::clockid_t;
    let mut used = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `used` is a valid place for the result.
    crate::checked(unsafe { libc::clock_gettime(clock, &mut used) })?;
    Ok(used.tv_sec as u64 * SECOND_NS + used.tv_nsec as u64)
}

/// The period of the kernel's timer tick.
pub fn tick_ns() -> u64 {
    time::clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64
}

/// Converts the clock ticks that `/proc` counts in.
pub fn ticks_to_ns(ticks: u64) -> u64 {
    ticks * (SECOND_NS / rustix::param::clock_ticks_per_second())
}

/// The cost of a system call that does nothing: the best of many batches. They span 0.2 s,
/// because a shared host can be slow for much of that.
pub fn empty_syscall_ns() -> f64 {
    const CALLS: u32 = 1000;
    let batch = |_| {
        let start = now_ns();
        for _ in 0..CALLS {
            std::hint::black_box(rustix::process::getppid());
        }
        now_ns() - start
    };
    let end = now_ns() + SECOND_NS / 5;
    (0..).take_while(|_| now_ns() < end).map(batch).min().unwrap_or(0) as f64 / f64::from(CALLS)
}

/// The cost of waking a thread on the same CPU and switching to it, with the two system calls that
/// it takes: the best of many batches.
pub fn handover_ns(cpu: usize) -> io::Result<f64> {
    const BATCHES: u32 = 100;
    const TURNS: u32 = 100;
    let turn = &AtomicU32::new(0);
    let take = move |own: u32| {
        while turn.load(Acquire) != own {
            let _ = futex::wait(turn, futex::Flags::PRIVATE, 1 - own, None);
        }
        turn.store(1 - own, Release);
        let _ = futex::wake(turn, futex::Flags::PRIVATE, 1);
    };
    let batch = move |own| {
        let start = now_ns();
        (0..TURNS).for_each(|_| take(own));
        now_ns() - start
    };
    let best = move |own| (0..BATCHES).map(|_| batch(own)).min().unwrap_or(0);
    // The second thread inherits the first one's CPU, and the caller keeps its own.
    let pair = move || {
        crate::cpu::pin(&[cpu])?;

        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, move || best(1))?;
            Ok(best(0) as f64 / f64::from(2 * TURNS))
        })
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, pair)?.join().expect("it does not panic")
    })
}

/// A descriptor that becomes readable at a set time, free of timer slack and of epoll's
/// rounding to milliseconds. Each expiry is a new edge, so it never needs reading.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = time::TimerfdFlags::CLOEXEC | time::TimerfdFlags::NONBLOCK;
        Ok(Self(time::timerfd_create(time::TimerfdClockId::Monotonic, flags)?))
    }

    /// Rings when [`now_ns`] reaches `at_ns`, in place of any earlier setting.
    pub fn set(&self, at_ns: u64) -> io::Result<()> {
        let at = Timespec { tv_sec: (at_ns / SECOND_NS) as _, tv_nsec: (at_ns % SECOND_NS) as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value: at };
        time::timerfd_settime(&self.0, time::TimerfdTimerFlags::ABSTIME, &once)?;
        Ok(())
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
