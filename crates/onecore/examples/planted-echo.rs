//! An echo server with one planted behaviour, to show that the sweep measures it as a long run would.
//!
//!     planted-echo BEHAVIOUR AMOUNT PORT
//!
//! | Behaviour | What it does |
//! |---|---|
//! | `none` | Nothing |
//! | `slow-start` | Its first AMOUNT messages cost 10 µs more |
//! | `ageing` | All after the first AMOUNT cost 10 µs more |
//! | `ages-by-clock` | All after AMOUNT milliseconds cost 100 µs more |
//! | `aborts` | Aborts after AMOUNT messages |
//! | `aborts-by-clock` | Aborts at the first message after AMOUNT milliseconds |
//! | `forks` | Starts a child for each message, and ignores SIGCHLD if AMOUNT is 1 |
//! | `pause-by-count` | Does 3 µs for each message in one go, every AMOUNT messages |
//! | `pause-by-clock` | Burns a fifth of every AMOUNT milliseconds in one go |
//! | `idle-work` | Does 3 µs for each message once it has been idle for AMOUNT milliseconds |
//! | `timer-work` | Does the same on another thread, every AMOUNT milliseconds |
//! | `sleeps` | Sleeps for AMOUNT microseconds in every turn of its loop |
//! | `widens` | Allows itself every CPU after AMOUNT messages |
//!
//! Its writes block, so it suits small messages only and fails `onecore check`.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use onecore_linux::clock::Spinner;

const LISTENER: Token = Token(usize::MAX);

/// Messages whose work has been put off.
static PENDING: AtomicU64 = AtomicU64::new(0);

fn do_pending_work() {
    Spinner::default().spin(3000.0 * PENDING.swap(0, Relaxed) as f64);
}

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, behaviour, amount, port] = &args[..] else {
        anyhow::bail!("usage: planted-echo BEHAVIOUR AMOUNT PORT")
    };
    let (behaviour, amount) = (behaviour.as_str(), amount.parse()?);
    let (period, born) = (Duration::from_millis(amount), Instant::now());
    if behaviour == "forks" && amount == 1 {
        #[allow(unsafe_code)]
        // SAFETY: ignoring a signal runs no handler.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN)
        };
    }
    if behaviour == "timer-work" {
        spawn(move || {
            loop {
                sleep(period);
                do_pending_work();
            }
        });
    }

    let (listener, mut poll) = (TcpListener::bind(("127.0.0.1", port.parse()?))?, Poll::new()?);
    listener.set_nonblocking(true)?;
    poll.registry().register(&mut SourceFd(&listener.as_raw_fd()), LISTENER, Interest::READABLE)?;
    let (mut events, mut streams, mut buffer) =
        (Events::with_capacity(1024), Vec::new(), vec![0; 64 << 10]);
    let (mut messages, mut spinner, mut next_pause) =
        (0, Spinner::default(), Instant::now() + period);
    loop {
        let timeout = (behaviour == "idle-work" && PENDING.load(Relaxed) > 0).then_some(period);
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            other => other?,
        }
        match behaviour {
            "idle-work" if events.is_empty() => do_pending_work(),
            "pause-by-count" if PENDING.load(Relaxed) >= amount => do_pending_work(),
            "pause-by-clock" if Instant::now() >= next_pause => {
                next_pause = Instant::now() + period;
                while Instant::now() < next_pause - period * 4 / 5 {}
            }
            "sleeps" => sleep(Duration::from_micros(amount)),
            _ => {}
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((stream, _)) = listener.accept() {
                    stream.set_nodelay(true)?;
                    let source = &mut SourceFd(&stream.as_raw_fd());
                    poll.registry().register(source, Token(streams.len()), Interest::READABLE)?;
                    streams.push(Some(stream));
                }
                continue;
            }
            let Some(stream) = &mut streams[event.token().0] else { continue };
            let bytes = stream.read(&mut buffer).unwrap_or(0);
            messages += 1;
            PENDING.fetch_add(1, Relaxed);
            match behaviour {
                "slow-start" if messages <= amount => spinner.spin(10_000.0),
                "ageing" if messages > amount => spinner.spin(10_000.0),
                "ages-by-clock" if born.elapsed() > period => spinner.spin(100_000.0),
                "aborts" if messages > amount => std::process::abort(),
                "aborts-by-clock" if born.elapsed() > period => std::process::abort(),
                "forks" => drop(std::process::Command::new("sleep").arg("0.005").status()),
                "widens" if messages == amount => {
                    onecore_linux::cpu::pin(&Vec::from_iter(0..1024))?
                }
                _ => {}
            }
            if bytes == 0 || stream.write_all(&buffer[..bytes]).is_err() {
                streams[event.token().0] = None;
            }
        }
    }
}
