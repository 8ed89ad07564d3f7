//! Signals as a readable descriptor, so that a loop checks for nothing while it serves.

use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use onecore_linux::net;
use onecore_model::exit;
use onecore_model::status::{Counter, Counters, Status};
use signal_hook::consts::{SIGCONT, SIGINT, SIGTERM, SIGUSR1};

/// One worker's view of SIGINT and SIGTERM (stop) and SIGUSR1 (print counters).
pub struct Control {
    worker: usize,
    reader: UnixStream,
    writer: UnixStream,
    stop: Arc<AtomicBool>,
    report: Arc<AtomicBool>,
}

impl Control {
    pub(crate) fn new(worker: usize) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let control = Self {
            worker,
            reader,
            writer: writer.try_clone()?,
            stop: Arc::default(),
            report: Arc::default(),
        };
        let (stop, report) = (&control.stop, &control.report);
        for (signal, flag) in [(SIGINT, stop), (SIGTERM, stop), (SIGUSR1, report)] {
            // Actions run in this order, so the flag is set before the byte is written.
            signal_hook::flag::register(signal, flag.clone())?;
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        // It only wakes the loop, which may have to make up for the stop before it.
        signal_hook::low_level::pipe::register(SIGCONT, writer)?;
        Ok(control)
    }

    /// From now on the descriptor also becomes readable after a cgroup's freezer or a debugger has
    /// held the process. The kernel treats those as pending signals, but delivers none.
    pub fn watch_freezes(&self) -> anyhow::Result<()> {
        let start = || {
            // Unlike most calls, a receive with a timeout is not restarted afterwards.
            let (mut writer, silent) = (self.writer.try_clone()?, UnixDatagram::unbound()?);
            silent.set_read_timeout(Some(Duration::from_secs(86_400)))?;
            thread::Builder::new().spawn(move || {
                while silent.recv(&mut [0]).is_err() && writer.write(&[0]).is_ok() {}
            })
        };
        start().map(drop).context(
            "cannot start a thread to watch for freezes; raise `ulimit -u` and `ulimit -n`",
        )
    }

    /// To be called when the descriptor is readable. Breaks when it is time to stop.
    pub fn answer(&self, counters: impl FnOnce() -> Counters) -> ControlFlow<()> {
        self.drain();
        self.respond(counters)
    }

    /// The first half of [`Control::answer`]. Any later signal makes the descriptor readable again.
    pub fn drain(&self) {
        while (&self.reader).read(&mut [0; 64]).is_ok_and(|bytes| bytes > 0) {}
    }

    /// The second half.
    pub fn respond(&self, counters: impl FnOnce() -> Counters) -> ControlFlow<()> {
        if self.report.swap(false, Ordering::SeqCst) {
            let counters = with_process_counters(self.worker, counters());
            // Nobody reading the counters is no reason to stop serving.
            let _ = announce(&Status::Counters { worker: self.worker, counters }, Duration::ZERO);
        }
        match self.stop.load(Ordering::SeqCst) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// The first worker speaks for the process, so that sums over workers count it once.
pub(crate) fn with_process_counters(worker: usize, counters: Counters) -> Counters {
    let switches = || (Counter::ContextSwitches, onecore_linux::process::own_context_switches());
    counters.and((worker == 0).then(switches))
}

/// A line that stdout has no room for within `timeout` is dropped, so that a full pipe can keep a
/// server neither from serving nor from stopping.
pub(crate) fn announce(status: &Status, timeout: Duration) -> anyhow::Result<()> {
    /// What a pipe that is writable takes without blocking.
    const PIPE_BUF: usize = 4096;
    let (line, mut stdout) = (serde_json::to_string(status)? + "\n", io::stdout().lock());
    for piece in line.as_bytes().chunks(PIPE_BUF) {
        if !net::wait_writable(stdout.as_fd(), timeout)? {
            break;
        }
        stdout.write_all(piece).and_then(|()| stdout.flush()).map_err(exit::from_stdout)?;
    }
    Ok(())
}
