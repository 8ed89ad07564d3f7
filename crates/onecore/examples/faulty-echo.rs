//! An echo server with one planted fault, to show that `onecore check` and the sweep catch it.
//!
//!     faulty-echo FAULT PORT
//!
//! With the fault `none` it is correct. It is also an ordinary black box for the tests.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, mpsc};
use std::thread::{sleep, spawn};
use std::time::Duration;

use onecore_linux::child::{Signal, signal};
use onecore_linux::net::wait_readable;
use socket2::SockRef;

/// Stands in for a single loop that something can block.
static LOOP: Mutex<()> = Mutex::new(());
static OPEN: AtomicUsize = AtomicUsize::new(0);
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static BYTES_READ: AtomicUsize = AtomicUsize::new(0);

const MOMENT: Duration = Duration::from_millis(200);

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, fault, port] = &args[..] else { anyhow::bail!("usage: faulty-echo FAULT PORT") };
    let fault: &'static str = fault.clone().leak();
    onecore_linux::limits::raise_descriptors();
    onecore_linux::interrupt::catch()?;
    match fault {
        "never-listens" => sleep(Duration::from_secs(3600)),
        "tells-secrets" => {
            eprintln!("{:?}", ["HOME", "SECRET"].map(std::env::var));
            return Ok(());
        }
        "floods-stderr" => (0..20_000).for_each(|line| eprintln!("complaint number {line}")),
        _ => {}
    }
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?))?;
    SockRef::from(&listener).listen(if fault == "short-backlog" { 5 } else { 4096 })?;
    SockRef::from(&listener).set_tcp_nodelay(fault != "two-writes")?;
    // As large as the kernel can make them by itself, if net.core.wmem_max allows.
    if matches!(fault, "never-read" | "hoards" | "takes-40-mib") {
        SockRef::from(&listener).set_send_buffer_size(2 << 20)?;
    }
    // Left to grow, it would go on taking bytes while the server is paused.
    if fault == "hoards" {
        SockRef::from(&listener).set_recv_buffer_size(256 << 10)?;
    }
    listener.set_nonblocking(true)?;
    while fault == "sigterm" || !onecore_linux::interrupt::requested() {
        wait_readable(
            [listener.as_fd()],
            Some(if fault == "idle" { Duration::ZERO } else { MOMENT / 4 }),
        )?;
        match listener.accept() {
            Ok((stream, _)) => {
                onecore_linux::thread::spawn_detached(256 << 10, move || serve(fault, stream))?;
                if fault == "short-backlog" {
                    sleep(MOMENT / 20);
                } else if fault == "accept-burst" {
                    miss_the_rest(&listener);
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) if fault == "descriptor-limit" => return Err(error.into()),
            Err(_) if fault == "spins-at-emfile" => {}
            Err(_) => sleep(MOMENT / 4),
        }
    }
    Ok(())
}

/// Takes one connection for each edge: the others that were already waiting are never served.
fn miss_the_rest(listener: &TcpListener) {
    let missed: Vec<_> = std::iter::from_fn(|| listener.accept().ok()).collect();
    match missed.len() {
        ..100 => missed.into_iter().for_each(|(stream, _)| drop(spawn(|| serve("none", stream)))),
        _ => std::mem::forget(missed),
    }
}

/// With `PAUSES` in the environment it stops itself once, and whoever set that lets it go on.
fn pause_if(now: bool) {
    static ONCE: Once = Once::new();
    if now && std::env::var_os("PAUSES").is_some() {
        ONCE.call_once(|| drop(signal(std::process::id(), Signal::STOP)));
    }
}

fn unbounded_writer(stream: &TcpStream) -> mpsc::Sender<Vec<u8>> {
    let (queue, queued) = mpsc::channel::<Vec<u8>>();
    let mut stream = stream.try_clone().expect("a spare descriptor");
    spawn(move || queued.iter().try_for_each(|bytes| stream.write_all(&bytes)));
    queue
}

fn serve(fault: &str, mut stream: TcpStream) {
    let (number, open) = (CONNECTIONS.fetch_add(1, Relaxed), OPEN.fetch_add(1, Relaxed));
    let (mut buffer, mut turn, mut streaming) = (vec![0; 16 << 10], None, false);
    let mut is_first = true;
    pause_if(fault == "idle" && number == 9);
    let queue = (fault == "hoards").then(|| unbounded_writer(&stream));
    let result = loop {
        let bytes = match stream.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok(bytes @ 1..) => &mut buffer[..bytes],
            other => break other,
        };
        // Only the first read, since a later one of a stream can have any length.
        let is_trigger = std::mem::take(&mut is_first) && bytes.len() == 77;
        pause_if(fault == "hoards" && BYTES_READ.fetch_add(bytes.len(), Relaxed) > 16 << 20);
        let has_more = |wait| wait_readable([stream.as_fd()], Some(wait)).is_ok_and(|[it]| it);
        match fault {
            "takes-40-mib" if BYTES_READ.fetch_add(bytes.len(), Relaxed) > 40 << 20 => break Ok(0),
            "echo" => bytes[0] ^= 1,
            "own-bytes" if open > 10 && bytes.len() > 5000 => bytes.rotate_left(4096),
            "half-close" if has_more(Duration::ZERO) && matches!(stream.peek(&mut [0]), Ok(0)) => {
                break Ok(0);
            }
            "urgent-data" if bytes == b"before" => sleep(Duration::from_secs(3600)),

            "burst" if open > 2048 && bytes.len() == 64 => continue,
            "fairness" | "never-read" => turn = turn.or_else(|| LOOP.lock().ok()),
            "hangs" if number > 0 && is_trigger => sleep(Duration::from_secs(3600)),
            "crashes" if is_trigger => {
                eprintln!("cannot bear 77 bytes");
                std::process::exit(9);
            }
            "two-writes" if bytes.len() > 1 => {
                let (first, second) = bytes.split_at(1);
                if stream.write_all(first).and_then(|()| stream.write_all(second)).is_ok() {
                    continue;
                }
            }
            "expensive" => onecore_linux::clock::Spinner::default().spin(200_000.0),
            _ => {}
        }
        let written = match (fault, &queue) {
            (_, Some(queue)) => queue.send(bytes.to_vec()).or(Ok(())),
            ("slow-reader", _) => SockRef::from(&stream)
                .send_with_flags(bytes, libc::MSG_DONTWAIT)
                .map(drop)
                .or(Ok(())),
            _ => stream.write_all(bytes),
        };
        if let Err(error) = written {
            break Err(error);
        }
        streaming |= fault == "fairness" && bytes.len() > 1000;
        if !(streaming && wait_readable([stream.as_fd()], Some(10 * MOMENT)).is_ok_and(|[it]| it)) {
            turn = None;
        }
    };
    OPEN.fetch_sub(1, Relaxed);
    if fault == "close-storm" && result.is_err() {
        std::mem::forget(stream);
    }
}
