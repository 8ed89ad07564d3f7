//! An HTTP server that is worse than `worse-http none 0` in one way, to show that a gate sees it.
//!
//!     worse-http FAULT AMOUNT PORT
//!
//! | Fault | What it does |
//! |---|---|
//! | `none` | Nothing |
//! | `costs` | Burns AMOUNT microseconds in each request |
//! | `sleeps` | Sleeps for AMOUNT microseconds in each request |
//! | `sleeps-rarely` | Does so in 2% of them |
//! | `drops` | Closes a connection that has been used, on one request in AMOUNT |
//! | `errs` | Answers one in AMOUNT with status 200 and a short error |
//! | `other-keys` | Answers with an error that is as long as the right reply |
//! | `pauses` | Stands still for 200 ms in every AMOUNT milliseconds |
//! | `stops` | Does so for 1.8 s |
//! | `pauses-by-count` | Stands still for 200 ms every AMOUNT requests |
//! | `spins` | Burns AMOUNT percent of a CPU whenever it has no traffic |
//! | `leaks` | Keeps AMOUNT bytes for each request |
//! | `leaks-descriptors` | Keeps a descriptor every AMOUNT requests |
//! | `hoards` | Holds AMOUNT MiB from its start |
//! | `fills` | Keeps 200 bytes for each request, up to AMOUNT MiB |

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::Duration;

use onecore_linux::clock::Spinner;

const PAUSE: Duration = Duration::from_millis(200);

static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// Every request reads it, so a writer stops them all.
static WORLD: RwLock<()> = RwLock::new(());

fn stand_still(time: Duration) {
    let _stopped = WORLD.write();
    sleep(time);
}

fn keep(bytes: u64) {
    black_box(vec![1u8; bytes as usize].leak());
}

fn in_background(fault: &str, amount: u64) {
    let period = Duration::from_millis(amount);
    loop {
        match fault {
            "pauses" | "stops" => {
                let pause = if fault == "stops" { 9 * PAUSE } else { PAUSE };
                sleep(period.saturating_sub(pause));
                stand_still(pause);
            }
            "spins" => {
                let before = REQUESTS.load(Relaxed);
                sleep(Duration::from_millis(300));
                while REQUESTS.load(Relaxed) == before {
                    Spinner::default().spin(1e4 * amount as f64);
                    sleep(Duration::from_micros(10 * (100 - amount)));
                }
            }
            _ => return,
        }
    }
}

fn reply(key: &str, bytes: usize) -> String {
    let body = format!("{{\"{key}\":\"{}\"}}", "x".repeat(bytes));
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn serve(mut stream: &TcpStream, fault: &str, amount: u64) -> io::Result<()> {
    let right = reply(if fault == "other-keys" { "error" } else { "items" }, 300);
    let (mut reader, mut line, mut spinner) =
        (BufReader::new(stream), String::new(), Spinner::default());
    let mut is_used = false;
    while reader.read_line(&mut line)? > 0 {
        if !line.ends_with("\r\n\r\n") {
            continue;
        }
        line.clear();
        drop(WORLD.read());
        let number = REQUESTS.fetch_add(1, Relaxed) + 1;
        let is_due = number.is_multiple_of(amount);
        match fault {
            "costs" => spinner.spin(1e3 * amount as f64),
            "sleeps" => sleep(Duration::from_micros(amount)),
            "sleeps-rarely" if number.is_multiple_of(50) => sleep(Duration::from_micros(amount)),
            "drops" if is_due && is_used => break,
            "errs" if is_due => {
                stream.write_all(reply("error", 2).as_bytes())?;
                continue;
            }
            "pauses-by-count" if is_due => stand_still(PAUSE),
            "leaks" => keep(amount),
            "fills" if 200 * number < amount << 20 => keep(200),
            "leaks-descriptors" if is_due => std::mem::forget(std::fs::File::open("/dev/null")),
            _ => {}
        }
        stream.write_all(right.as_bytes())?;
        is_used = true;
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, fault, amount, port] = &args[..] else {
        anyhow::bail!("usage: worse-http FAULT AMOUNT PORT")
    };
    let amount = amount.parse()?;
    keep(if fault == "hoards" { amount << 20 } else { 0 });
    let listener = TcpListener::bind(("127.0.0.1", port.parse()?))?;
    scope(|scope| {
        scope.spawn(|| in_background(fault, amount));
        for stream in listener.incoming().flatten() {
            scope.spawn(move || serve(&stream, fault, amount));
        }
    });
    Ok(())
}
