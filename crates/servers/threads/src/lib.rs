//! An echo server with one blocking thread per connection.
//!
//! A thread reads again only once it has written everything back, so a slow peer stalls its own
//! thread and nobody else. Fairness is the scheduler's job.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use onecore_linux::buffer::Buffer;
use onecore_linux::net::ACCEPT_RETRY_DELAY;
use onecore_linux::{net, thread};
use onecore_model::status::{Counter, Counters};
use onecore_server_common::{EventLoop, ServerArgs, Work, WorkArgs, Worker};

/// The echo loop needs under a page; the rest is room for a signal handler.
const STACK_BYTES: usize = 64 << 10;

/// Only the part that messages fill becomes resident.
const BUFFER_BYTES: usize = 64 << 10;

/// Connections accepted between two looks at the signals.
const ACCEPTS_PER_TURN: usize = 64;

/// A TCP echo server with one blocking thread per connection
#[derive(Debug, clap::Parser)]
#[command(
    name = "echo-threads",
    version,
    after_help = "\
Examples:
  echo-threads
  echo-threads --listen '[::1]:0' --cpus 2"
)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    work: WorkArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.work.settings();
    settings.extend([
        ("model".into(), "threads".into()),
        ("stack_bytes".into(), STACK_BYTES.into()),
        ("buffer_bytes".into(), BUFFER_BYTES.into()),
    ]);
    onecore_server_common::run(&args.server, settings, |worker| {
        worker.listener.set_nonblocking(true)?;
        Ok(Acceptor { worker, work: args.work.meter(), counts: Arc::default() })
    })
}

struct Acceptor {
    worker: Worker,
    work: Work,
    counts: Arc<Counts>,
}

impl EventLoop for Acceptor {
    /// Connections close when the process exits, which follows at once.
    fn run(self) -> anyhow::Result<Counters> {
        let Worker { listener, control, .. } = &self.worker;
        loop {
            let [signalled, _] = net::wait_readable([control.as_fd(), listener.as_fd()], None)?;
            self.counts.other_calls.fetch_add(1, Relaxed);
            if signalled && control.answer(|| self.counts.counters()).is_break() {
                return Ok(self.counts.counters());
            }
            self.accept();
        }
    }
}

impl Acceptor {
    fn accept(&self) {
        for _ in 0..ACCEPTS_PER_TURN {
            self.counts.other_calls.fetch_add(1, Relaxed);
            match self.worker.listener.accept() {
                Ok((stream, _)) => {
                    let started = self.start_thread(stream).is_ok();
                    let count = if started { &self.counts.accepted } else { &self.counts.refused };
                    count.fetch_add(1, Relaxed);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => return std::thread::sleep(ACCEPT_RETRY_DELAY),
            }
        }
    }

    /// On failure the stream is dropped, which closes that connection and no other.
    fn start_thread(&self, stream: TcpStream) -> io::Result<()> {
        let buffer = Buffer::new(BUFFER_BYTES)?;
        let (work, counts) = (self.work, self.counts.clone());
        thread::spawn_detached(STACK_BYTES, move || {
            // An error is the peer's doing and ends only its connection.
            let _ = echo(stream, buffer, work, &counts);
        })
    }
}

fn echo(
    mut stream: TcpStream,
    mut buffer: Buffer,
    mut work: Work,
    counts: &Counts,
) -> io::Result<()> {
    loop {
        counts.reads.fetch_add(1, Relaxed);
        let bytes = match buffer.receive(&stream, BUFFER_BYTES) {
            Ok([]) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        };
        work.charge(bytes.len());
        counts.writes.fetch_add(1, Relaxed);
        stream.write_all(bytes)?;
    }
}

/// Shared by one worker's threads, which all run on one CPU and so never contend.
#[derive(Default)]
struct Counts {
    accepted: AtomicU64,
    refused: AtomicU64,
    reads: AtomicU64,
    writes: AtomicU64,
    other_calls: AtomicU64,
}

impl Counts {
    /// `syscalls` leaves out what the C library does to start and end a thread.
    fn counters(&self) -> Counters {
        let [accepted, refused, reads, writes, other_calls] =
            [&self.accepted, &self.refused, &self.reads, &self.writes, &self.other_calls]
                .map(|count| count.load(Relaxed));
        Counters::of([
            (Counter::Accepted, accepted),
            (Counter::ThreadsNotStarted, refused),
            (Counter::Receives, reads),
            (Counter::Sends, writes),
            (Counter::Wakeups, reads),
            (Counter::Syscalls, reads + writes + other_calls),
        ])
    }
}
