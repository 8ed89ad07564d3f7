//! Runs an engine, and measures a window in the middle of its work.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::Context;
use onecore_linux::{clock, interrupt, process};
use onecore_model::latency::{self, Histogram, Percentiles};
use onecore_model::status::{Counter, Counters};
use onecore_model::units::{grouped, show_size};
use serde::Serialize;

use crate::reader::{Reader, Signals};
use crate::{Args, Engine, engines};

/// How long a run goes on past its duration, if no read has finished.
const STALL_MS_MAX: u32 = 10_000;

/// What was not measured is null, never 0.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub valid: bool,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    pub engine: Engine,
    pub depth: u64,
    pub size_bytes: u64,
    pub direct: bool,
    pub reads: u64,
    pub iops: Option<f64>,
    pub latency_us: Percentiles,
    pub cpu_us_per_read: Option<f64>,
    pub syscalls_per_read: Option<f64>,
    /// The share of the bytes that came from a device, where the kernel counts that.
    pub from_device: Option<f64>,
    /// The raw counts over the measured time.
    pub counts: Counters,
    #[serde(with = "latency::encoded")]
    pub histogram: Option<Histogram>,
}

fn counts() -> io::Result<Counters> {
    let pid = std::process::id();
    let (user_ns, system_ns) = clock::process_user_and_system_ns(pid)?;
    let counts = [
        (Counter::CpuNs, clock::process_cpu_ns(pid)?),
        (Counter::WallNs, clock::now_ns()),
        (Counter::UserNs, user_ns),
        (Counter::SystemNs, system_ns),
        (Counter::ContextSwitches, process::own_context_switches()),
    ];
    Ok(Counters::of(counts)
        .and(process::device_read_bytes(pid).map(|it| (Counter::DeviceReadBytes, it))))
}

pub fn measure(args: &Args, file: &File, blocks: u64) -> anyhow::Result<Summary> {
    let signals = &Signals::default();
    let read = move || {
        let mut reader = Reader::new(args, signals, blocks);
        // The threads start together, or the first would starve the one that starts the rest.
        thread::park();
        let syscalls = engines::run(args, file, &mut reader);
        signals.stop.store(true, Relaxed);
        syscalls.map(|syscalls| (reader, syscalls))
    };
    let (counts, parts) = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, read);
        let wanted = if args.engine == Engine::Threads { args.depth } else { 1 };
        let threads: Vec<_> = (0..wanted).map(spawn).collect();
        signals.stop.store(threads.iter().any(Result::is_err), Relaxed);
        threads.iter().flatten().for_each(|handle| handle.thread().unpark());
        let counts = window(args, signals);
        signals.stop.store(true, Relaxed);
        let join = |thread: io::Result<thread::ScopedJoinHandle<'_, _>>| {
            thread
                .context("cannot start a thread; lower --depth")?
                .join()
                .expect("a reader panicked")
        };
        anyhow::Ok((counts?, threads.into_iter().map(join).collect::<anyhow::Result<Vec<_>>>()?))
    })?;

    let syscalls = parts[0].1;
    let (mut latency, mut problem) = (latency::coarse_histogram(), None);
    for (mut reader, _) in parts {
        reader.forget_warm_up();
        latency::merge(&mut latency, &reader.latency);
        problem = problem.or(reader.problem);
    }
    Ok(Summary::new(args, counts, latency, syscalls, problem))
}

fn window(args: &Args, signals: &Signals) -> io::Result<Counters> {
    let wait = |time: Duration| {
        let deadline = Instant::now() + time;
        while Instant::now() < deadline && !signals.stop.load(Relaxed) && !interrupt::requested() {
            thread::sleep(
                deadline.saturating_duration_since(Instant::now()).min(Duration::from_millis(100)),
            );
        }
    };
    // The warm-up is counted too, since it is all that there is to show after an early Ctrl-C.
    let mut before = counts()?;
    signals.counting.store(true, Relaxed);
    wait(args.warmup);
    if !interrupt::requested() {
        before = counts()?;
        signals.warm.store(true, Relaxed);
        wait(args.duration);
        // A device can stall for longer than a short run lasts.
        for _ in (0..STALL_MS_MAX).take_while(|_| !signals.measured.load(Relaxed)) {
            wait(Duration::from_millis(1));
        }
    }
    signals.counting.store(false, Relaxed);
    Ok(counts()?.since(&before))
}

impl Summary {
    fn new(
        args: &Args,
        counts: Counters,
        latency: Histogram,
        syscalls: f64,
        problem: Option<String>,
    ) -> Self {
        let reads = latency.len();
        let problem = problem.or((reads == 0).then(|| "no read finished; raise --duration".into()));
        let per_read = |name| {
            counts
                .count(name)
                .filter(|_| problem.is_none())
                .map(|count| count as f64 / reads as f64)
        };
        let from_device =
            per_read(Counter::DeviceReadBytes).map(|bytes| (bytes / args.size as f64).min(1.0));
        let warnings = [
            from_device.filter(|share| *share < 0.9).map(|share| {
                format!("this is no disk result: only {:.0}% of the bytes came from a device, and the rest from the page cache, tmpfs or holes in the file", share * 100.0)
            }),
            (args.engine == Engine::Aio && args.buffered).then(|| "buffered AIO is not asynchronous: each read happens within io_submit".into()),
        ];
        Self {
            valid: problem.is_none(),
            warnings: warnings.into_iter().flatten().collect(),
            engine: args.engine,
            depth: args.depth,
            size_bytes: args.size,
            direct: !args.buffered,
            reads,
            iops: per_read(Counter::WallNs).map(|ns| 1e9 / ns),
            latency_us: Percentiles::of(&latency),
            cpu_us_per_read: per_read(Counter::CpuNs).map(|ns| ns / 1e3),
            syscalls_per_read: problem.is_none().then_some(syscalls),
            from_device,
            histogram: Some(latency),
            problems: Vec::from_iter(problem),
            counts: counts.and(
                process::peak_resident_bytes(std::process::id())
                    .map(|it| (Counter::ResidentBytesPeak, it)),
            ),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (engine, mode) = (
            format!("{:?}", self.engine).to_lowercase(),
            if self.direct { "direct" } else { "buffered" },
        );
        write!(
            f,
            "{engine}: {mode} reads of {} at depth {}",
            show_size(self.size_bytes),
            self.depth
        )?;
        if let (Some(iops), Some(cpu_us), Some(syscalls)) =
            (self.iops, self.cpu_us_per_read, self.syscalls_per_read)
        {
            write!(f, "\n  reads    {}/s\n  latency  {}", grouped(iops as u64), self.latency_us)?;
            write!(f, "\n  CPU      {cpu_us:.2} µs and {syscalls:.2} system calls per read")?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\n  warning  {warning}"))
    }
}
