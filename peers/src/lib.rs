//! What the peers share, so that each has the same footing as onecore's own servers.

#[path = "../../crates/linux/src/clock/spinner.rs"]
mod spinner;

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use socket2::{Domain, Socket, Type};

use self::spinner::Spinner;

pub const BUFFER_BYTES: usize = 64 << 10;

/// How long to wait after a failed accept, which would otherwise fail again at once.
pub const ACCEPT_REST: Duration = Duration::from_millis(50);

fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Raises the descriptor limit, and returns the port in the first argument.
pub fn prepare() -> io::Result<u16> {
    let port = std::env::args().nth(1).and_then(|port| port.parse().ok());
    let port = port.ok_or_else(|| io::Error::other("give the port as the first argument"))?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(port)
}

/// Listens on loopback at that port, with our servers' socket options.
pub fn listener() -> io::Result<TcpListener> {
    let port = prepare()?;
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}

/// A vector whose spare capacity starts on a cache line, as our servers' buffers do. Its length
/// is the padding.
pub fn buffer() -> Vec<u8> {
    let mut buffer = Vec::<u8>::with_capacity(BUFFER_BYTES + 64);
    buffer.resize(buffer.as_ptr().align_offset(64), 0);
    buffer
}

/// The arguments that may follow the port: `epoll` or `uring`, and then the nanoseconds of work
/// for each message and its size, which for HTTP is 1. A runtime with one driver must be given that.
#[derive(Clone, Copy)]
pub struct Options {
    pub epoll: bool,
    work_ns_per_unit: f64,
}

impl Options {
    pub fn parse() -> io::Result<Self> {
        let words: Vec<_> = std::env::args().skip(2).collect();
        let number = |word: &str| word.parse::<f64>().map_err(io::Error::other);
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            [] => Ok(Self { epoll: false, work_ns_per_unit: 0.0 }),
            [driver @ ("epoll" | "uring"), work_ns, size] => Ok(Self {
                epoll: driver == "epoll",
                work_ns_per_unit: number(work_ns)? / number(size)?,
            }),
            _ => Err(io::Error::other("usage: PORT [epoll|uring WORK_NS SIZE]")),
        }
    }

    /// For a runtime that has no other driver.
    pub fn parse_for(driver: &str) -> io::Result<Self> {
        match std::env::args().nth(2) {
            Some(other) if other != driver => {
                Err(io::Error::other(format!("the driver is {driver}")))
            }
            _ => Self::parse(),
        }
    }

    /// Burns CPU for so many bytes received, or requests, just as onecore's own servers do.
    pub fn work(self, units: usize) {
        thread_local! {
            static SPINNER: RefCell<Spinner> = RefCell::default();
        }
        if self.work_ns_per_unit > 0.0 {
            SPINNER.with_borrow_mut(|spinner| spinner.spin(self.work_ns_per_unit * units as f64));
        }
    }
}
