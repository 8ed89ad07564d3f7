//! The three ways of keeping reads in flight. Each runs until its reader says to stop.

use std::fs::File;
use std::os::unix::fs::FileExt;

use onecore_linux::clock::now_ns;
use onecore_linux::memory::Mapping;
use onecore_linux::reads::{Aio, ReadQueue, Slots};
use onecore_linux::ring::{Feature, Reads, Registered, Setup, Support, TaskRun};
use onecore_model::exit::unsupported;

use crate::reader::Reader;
use crate::{Args, Engine};

/// One thread's part. Returns its system calls per read.
pub fn run(args: &Args, file: &File, reader: &mut Reader<'_>) -> anyhow::Result<f64> {
    let (depth, size) = (args.depth as usize, args.size as usize);
    match args.engine {
        Engine::Threads => blocking(file, size, reader),
        Engine::Aio => {
            let queue = Aio::new(file.try_clone()?, depth, size).map_err(|error| {
                unsupported(format!("io_setup failed: {error}; raise fs.aio-max-nr, or allow AIO in the seccomp profile"))
            })?;
            queued(queue, depth, reader)
        }
        Engine::Uring => queued(ring(args, file.try_clone()?)?, depth, reader),
    }
}

fn blocking(file: &File, size: usize, reader: &mut Reader<'_>) -> anyhow::Result<f64> {
    let mut memory = Mapping::new(size)?;
    let (block, mut now) = (memory.slice_mut(0..size), now_ns());
    while let Some(offset) = reader.next_offset() {
        let result = file.read_at(block, offset);
        let started = std::mem::replace(&mut now, now_ns());
        reader.finished(offset, result.map(|bytes| &block[..bytes]), now - started);
    }
    Ok(1.0)
}

fn queued(mut queue: impl ReadQueue, depth: usize, reader: &mut Reader<'_>) -> anyhow::Result<f64> {
    // Each slot's offset and starting time.
    let mut reads = vec![(0, 0); depth];
    let mut free: Vec<_> = (0..depth).map(|slot| (slot, 0)).collect();
    let (mut in_flight, mut started) = (0, 0u64);
    loop {
        let now = now_ns();
        for (slot, _) in free.drain(..) {
            let Some(offset) = reader.next_offset() else { break };
            reads[slot] = (offset, now);
            queue.start(slot, offset);
            (in_flight, started) = (in_flight + 1, started + 1);
        }
        if in_flight == 0 {
            return Ok(queue.syscalls() as f64 / started.max(1) as f64);
        }
        queue.wait(&mut free)?;
        in_flight -= free.len();
        let now = now_ns();
        for &(slot, result) in &free {
            let bytes = usize::try_from(result)
                .map_err(|_| std::io::Error::from_raw_os_error(-result as i32));
            reader.finished(
                reads[slot].0,
                bytes.map(|bytes| &queue.slots().block(slot)[..bytes]),
                now - reads[slot].1,
            );
        }
    }
}

fn ring(args: &Args, file: File) -> anyhow::Result<Reads> {
    let support = Support::probe()?;
    support.require(Feature::DeferTaskRun, "use --engine aio")?;
    let setup = Setup {
        submission_entries: args.depth as u32,
        completion_entries: 2 * args.depth as u32,
        task_run: args.ring.sqpoll.map_or(TaskRun::Defer, TaskRun::Poller),
        registered_ring: true,
        polls_devices: args.ring.iopoll,
    };
    let registered =
        Registered { buffers: args.ring.registered_buffers, file: args.ring.registered_files };
    Reads::new(file, Slots::new(args.depth as usize, args.size as usize)?, setup, registered)
}
