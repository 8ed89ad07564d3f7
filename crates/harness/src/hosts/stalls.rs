//! Finds the moments in which the host itself stood still, and sets their latencies aside.
//!
//! A thread on each CPU sleeps in short steps. If it wakes late, and not because it had to wait for
//! another task, then the CPU was not running at all. A server that burns CPU is another task, and
//! one that sleeps delays nobody, so the rule cannot see a server's own pauses.
//!
//! The latencies of a stall, and of as long again, are stored apart, unless that would be most of
//! the run. This needs `/proc/self/schedstat`, and both sides on one machine.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use onecore_client::{Client, Outcome, Phase};
use onecore_linux::clock::now_ns;
use onecore_linux::{cpu, process};
use onecore_model::latency;
use onecore_model::record::Stalls;

/// Each wake-up delays a message by some microseconds, so they must be rare among messages.
const STEP: Duration = Duration::from_millis(4);
const STALL_NS_MIN: u64 = 1_000_000;

/// Latencies are kept or set aside in windows of at least this length, and this many at most.
const WINDOW_MIN: Duration = Duration::from_millis(25);
const WINDOWS_MAX: u32 = 200;

/// Watches some CPUs until it is dropped.
pub struct StallWatch {
    stalls: Receiver<Range<u64>>,
    done: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl StallWatch {
    /// `None` where the kernel does not count the wait for a CPU, without which a stall cannot be
    /// told from a busy server.
    pub fn new(cpus: &[usize]) -> Option<Self> {
        let (done, (found, stalls)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let spawn = |&cpu| {
            let (done, found) = (done.clone(), found.clone());
            thread::Builder::new().spawn(move || watch(cpu, &done, &found)).ok()
        };
        let threads = (process::own_run_queue_wait_ns() > 0)
            .then(|| cpus.iter().filter_map(spawn).collect())?;
        Some(Self { stalls, done, threads })
    }

    /// Those since it was last asked.
    pub fn take(&self) -> Vec<Range<u64>> {
        self.stalls.try_iter().collect()
    }

    fn stop(&mut self) {
        self.done.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for StallWatch {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs a phase, and leaves the stalled windows out of its latency.
pub fn run_without(client: &mut Client, phase: Phase, cpus: &[usize]) -> (Outcome, Option<Stalls>) {
    let Some(mut watch) = StallWatch::new(cpus) else { return (client.run(phase), None) };
    let window = WINDOW_MIN.max(phase.duration / WINDOWS_MAX);
    let (mut outcome, windows) = client.run_in_intervals(Phase { interval: Some(window), ..phase });
    watch.stop();
    let (stalls, start_ns) = (watch.take(), outcome.start_ns);
    let window_ns = window.as_nanos() as u64;
    let stalled = stalled_windows(&stalls, start_ns, window_ns, windows.len());
    let (mut kept, mut aside) = (None, None);
    for (latency, &stalled) in windows.into_iter().zip(&stalled) {
        latency::accumulate(if stalled { &mut aside } else { &mut kept }, Some(latency));
    }
    outcome.latency = kept;
    let stalls = Stalls {
        watched_ns: outcome.wall_ns,
        set_aside_ns: window_ns * stalled.iter().filter(|&&it| it).count() as u64,
        latency: aside.as_ref().and_then(latency::encode),
    };
    (outcome, Some(stalls))
}

fn watch(cpu: usize, done: &AtomicBool, found: &Sender<Range<u64>>) {
    // A wait that ends between the two readings would be counted on the wrong side.
    let read = || loop {
        let (waited_ns, now_ns) = (process::own_run_queue_wait_ns(), now_ns());
        if process::own_run_queue_wait_ns() == waited_ns {
            return (now_ns, waited_ns);
        }
    };
    let pinned = cpu::pin(&[cpu]).is_ok();
    let mut before = read();
    while pinned && !done.load(Relaxed) {
        thread::sleep(STEP);
        let now = read();
        stall_between(before, now).into_iter().for_each(|stall| drop(found.send(stall)));
        before = now;
    }
}

/// A reading is the time, and how long the thread has waited for other tasks so far.
fn stall_between(before: (u64, u64), after: (u64, u64)) -> Option<Range<u64>> {
    let explained_ns = STEP.as_nanos() as u64 + after.1.saturating_sub(before.1);
    (after.0 - before.0 >= explained_ns + STALL_NS_MIN).then_some(before.0..after.0)
}

/// The backlog of a stall gets as long again to clear. If most windows are stalled, that is what
/// this host is like, and none is set aside.
fn stalled_windows(
    stalls: &[Range<u64>],
    start_ns: u64,
    window_ns: u64,
    count: usize,
) -> Vec<bool> {
    let stalled = |index: u64| {
        let (from, to) = (start_ns + index * window_ns, start_ns + (index + 1) * window_ns);
        stalls.iter().any(|stall| stall.start < to && 2 * stall.end - stall.start > from)
    };
    let found: Vec<_> = (0..count as u64).map(stalled).collect();
    if found.iter().filter(|&&it| it).count() * 2 > count { vec![false; count] } else { found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_takes_its_windows_and_those_of_its_backlog_but_never_most_of_a_run() {
        let stalled = |stall| {
            let found = stalled_windows(&[stall], 1000, 25, 20);
            (0..20).filter(|&at| found[at]).collect::<Vec<_>>()
        };
        assert_eq!(stalled(1105..1165), [4, 5, 6, 7, 8]);
        assert_eq!(stalled(1001..1006), [0]);
        assert_eq!(stalled(1000..1300), [0; 0]);
    }

    #[test]
    fn a_late_wake_up_is_a_stall_unless_another_task_had_the_cpu() {
        const MS: u64 = 1_000_000;
        assert_eq!(stall_between((0, 0), (300 * MS, MS)), Some(0..300 * MS));
        assert_eq!(stall_between((0, 0), (300 * MS, 296 * MS)), None);
        assert_eq!(stall_between((0, 0), (4 * MS, 0)), None);
    }
}
