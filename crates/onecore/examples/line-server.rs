//! A server of lines, with one trait of real services that a benchmark can stumble over.
//!
//!     line-server MANNER PORT
//!
//! | Manner | What it does |
//! |---|---|
//! | `greets` | Speaks first, and answers each line after 20 ms |
//! | `two-lines` | Answers with two lines |
//! | `login` | Answers `-NOAUTH` until it has been sent a line with `s3cret-word` |
//! | `loading` | Answers `-LOADING` for its first 4 s |
//! | `unique` | Answers `-ERR` to a line that it has seen before |
//! | `reads-stdin` | Ends when its stdin does |
//! | `unix` | Listens on a Unix socket alone |
//! | `warming` | Speaks HTTP, and answers 503 for its first 4 s |
//! | `unhealthy` | Speaks HTTP, and for its first second answers `/health` with 404 and dies of anything else |

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Mutex;
use std::time::{Duration, Instant};

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, manner, port] = &args[..] else { anyhow::bail!("usage: line-server MANNER PORT") };
    let (manner, started) = (&*manner.clone().leak(), Instant::now());
    if manner == "reads-stdin" {
        std::thread::spawn(|| std::process::exit(io::read_to_string(io::stdin()).is_err().into()));
    } else if manner == "unix" {
        let name = SocketAddr::from_abstract_name(format!("line-server-{}", std::process::id()))?;
        UnixListener::bind_addr(&name)?.accept()?;
    }
    for stream in TcpListener::bind(("127.0.0.1", port.parse()?))?.incoming().flatten() {
        std::thread::spawn(move || serve(manner, started, &stream));
    }
    Ok(())
}

fn serve(manner: &str, started: Instant, mut stream: &TcpStream) -> io::Result<()> {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let http = |status| format!("HTTP/1.1 {status} \r\nContent-Length: 0\r\n\r\n");
    stream.set_nodelay(true)?;
    if manner == "greets" {
        stream.write_all(b"220 hello\r\n")?;
    }
    let mut is_known = false;
    for line in BufReader::new(stream).lines() {
        let (line, seconds) = (line?, started.elapsed().as_secs());
        is_known |= line.contains("s3cret-word");
        let reply = match manner {
            "warming" | "unhealthy" if !line.starts_with("GET") => continue,
            "warming" if seconds < 4 => http(503),
            "unhealthy" if seconds < 1 && line.contains("/health") => http(404),
            "unhealthy" if seconds < 1 => std::process::exit(1),
            "warming" | "unhealthy" => http(200),
            "two-lines" => "250-one\r\n250 two\r\n".into(),
            "login" if !is_known => "-NOAUTH Authentication required.\r\n".into(),
            "loading" if seconds < 4 => "-LOADING data\r\n".into(),
            "unique" if !SEEN.lock().is_ok_and(|mut it| it.insert(line)) => "-ERR again\r\n".into(),
            _ => "+OK\r\n".into(),
        };
        std::thread::sleep(Duration::from_millis(if manner == "greets" { 20 } else { 0 }));
        stream.write_all(reply.as_bytes())?;
    }
    Ok(())
}
