//! A client connection with a byte stream of its own, checked as it comes back.

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use onecore_model::units::show_duration;
use socket2::{Domain, SockRef, Socket, Type};

/// Every stream repeats after this many bytes: a prime, so no buffer size lines up with it.
const PERIOD: usize = 1_048_573;
const CHUNK_BYTES: usize = 256 << 10;

/// One period and a little more, so that any chunk is contiguous.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; PERIOD];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes.extend_from_within(..CHUNK_BYTES);
    bytes
});

pub struct Peer {
    pub stream: TcpStream,
    number: u32,
    planned: usize,
    sent: usize,
    received: usize,
}

impl Peer {
    pub fn connect(
        address: SocketAddr,
        number: u32,
        timeout: Duration,
        prepare: impl FnOnce(&Socket) -> io::Result<()>,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_tcp_nodelay(true)?;
        prepare(&socket)?;
        socket.connect_timeout(&address.into(), timeout)?;
        socket.set_nonblocking(true)?;
        Ok(Self { stream: socket.into(), number, planned: 0, sent: 0, received: 0 })
    }

    /// Each connection starts at a place of its own in the pattern.
    fn bytes(&self, position: usize, len: usize) -> &'static [u8] {
        let start = (self.number as usize * 7919 + position) % PERIOD;
        &PATTERN[start..start + len.min(CHUNK_BYTES)]
    }

    /// Adds to what is to be sent.
    pub fn plan(&mut self, bytes: usize) {
        self.planned += bytes;
    }

    /// Gives up on what has not been sent yet.
    pub fn plan_no_more(&mut self) {
        self.planned = self.sent;
    }

    pub fn sent(&self) -> usize {
        self.sent
    }

    pub fn is_settled(&self) -> bool {
        self.received == self.planned
    }

    /// One write of up to `most` planned bytes, without waiting. Returns how many were taken.
    pub fn send(&mut self, most: usize) -> anyhow::Result<usize> {
        self.send_with(most, 0)
    }

    pub fn send_with(&mut self, most: usize, flags: i32) -> anyhow::Result<usize> {
        let bytes = self.bytes(self.sent, most.min(self.planned - self.sent));
        if bytes.is_empty() {
            return Ok(0);
        }
        let sent =
            match SockRef::from(&self.stream).send_with_flags(bytes, flags | libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                other => other.map_err(|error| self.problem(error))?,
            };
        self.sent += sent;
        Ok(sent)
    }

    /// Plans a small message and sends it.
    pub fn say(&mut self, bytes: usize) -> anyhow::Result<()> {
        self.plan(bytes);
        self.send(bytes).map(drop)
    }

    /// One read, without waiting. Returns how many bytes came, all of them right.
    pub fn receive(&mut self, buffer: &mut [u8]) -> anyhow::Result<usize> {
        let got = match self.stream.read(buffer) {
            Ok(0) => return Err(self.problem("closed by the server")),
            Ok(bytes) => &buffer[..bytes],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(0),
            Err(error) => return Err(self.problem(error)),
        };
        let expected = self.bytes(self.received, got.len().min(self.sent - self.received));
        if got != expected {
            let right = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
            let what =
                if right == expected.len() { "a byte that was never sent" } else { "a wrong byte" };
            bail!("connection {} got {what} at offset {}", self.number, self.received + right);
        }
        self.received += got.len();
        Ok(got.len())
    }

    /// Waits for the server's close. With `orderly`, neither bytes nor a reset may come first.
    pub fn await_close(&mut self, timeout: Duration, orderly: bool) -> anyhow::Result<()> {
        self.stream.set_nonblocking(false)?;
        self.stream.set_read_timeout(Some(timeout))?;
        loop {
            match self.stream.read(&mut [0; 4096]) {
                Ok(0) => return Ok(()),
                Ok(_) => ensure!(!orderly, self.problem("got bytes that were never sent")),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Err(
                        self.problem(format!("still open after {}", show_duration(timeout)))
                    );
                }
                Err(error) if orderly => return Err(self.problem(error)),
                Err(_) => return Ok(()),
            }
        }
    }

    /// Closes with a reset.
    pub fn reset(self) {
        let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
    }

    fn problem(&self, what: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(
            "connection {}: {what}, with {} of {} bytes echoed",
            self.number,
            self.received,
            self.sent
        )
    }
}

/// Sends what is planned and receives what is owed, until all are settled or the server has been
/// silent for `timeout`. `before_write` gives the size of each write.
pub fn exchange(
    peers: &mut [Peer],
    timeout: Duration,
    mut before_write: impl FnMut() -> anyhow::Result<usize>,
) -> anyhow::Result<()> {
    let total = peers.len();
    let most = peers.iter().map(|peer| peer.planned - peer.received).max().unwrap_or(0);
    let mut buffer = vec![0; (most + 1).min(CHUNK_BYTES)];
    let mut open: Vec<_> = peers.iter_mut().filter(|peer| !peer.is_settled()).collect();
    let (began, mut last_received) = (Instant::now(), Instant::now());
    while !open.is_empty() {
        ensure!(!onecore_linux::interrupt::requested(), "interrupted");
        let (mut sent, mut received) = (0, 0);
        // A server that is slow but right gets fewer bytes, so that the check still ends soon.
        if began.elapsed() > timeout {
            open.iter_mut().filter(|peer| peer.sent > 0).for_each(|peer| peer.plan_no_more());
        }
        let overdue = last_received.elapsed() > timeout;
        for peer in &mut open {
            if peer.sent < peer.planned {
                sent += peer.send(before_write()?)?;
            }
            received += peer.receive(&mut buffer)?;
        }
        open.retain(|peer| !peer.is_settled());
        if received > 0 {
            last_received = Instant::now();
        } else if open.is_empty() {
            break;
        } else if overdue {
            let (waiting, silence) = (open.len(), show_duration(timeout));
            let first = open[0].problem(format!("no answer for {silence}"));
            return Err(if total == 1 {
                first
            } else {
                anyhow!("{waiting} of {total} are stuck; {first}")
            });
        } else if sent == 0 {
            onecore_linux::net::wait_readable(
                [open[0].stream.as_fd()],
                Some(Duration::from_millis(1)),
            )?;
        }
    }
    Ok(())
}
