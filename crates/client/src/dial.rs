//! Opening the client's sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

/// One source address has about 28,000 ports, and finding a free one slows past half of them.
const CONNECTIONS_PER_SOURCE: u32 = 8192;

/// Connects and waits until it is done.
pub fn connect(target: SocketAddr, connection: u32, timeout: Duration) -> io::Result<TcpStream> {
    let socket = socket(target, connection)?;
    socket.connect_timeout(&target.into(), timeout)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}

/// Starts to connect. The socket becomes writable when that is done.
pub fn start_connecting(target: SocketAddr, connection: u32) -> io::Result<TcpStream> {
    onecore_linux::net::start_connecting_with(socket(target, connection)?, target)
}

/// Whether a socket that has become writable is connected.
pub fn finish_connecting(target: SocketAddr, stream: &TcpStream) -> anyhow::Result<()> {
    match stream.take_error() {
        Ok(Some(error)) | Err(error) => Err(explain(target, &error)),
        Ok(None) => Ok(()),
    }
}

/// Sends what goes just before a close. If the socket does not take it, the server has gone.
pub fn send_last(socket: impl std::os::fd::AsFd, bytes: &[u8]) {
    if !bytes.is_empty() {
        let _ = onecore_linux::net::send(socket, bytes, false);
    }
}

/// Why connecting failed, and what to do about it.
pub fn explain(target: SocketAddr, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::TimedOut => {
            "the server is not accepting; use fewer connections or a longer --timeout"
        }
        io::ErrorKind::AddrNotAvailable => {
            "no local port is left; widen net.ipv4.ip_local_port_range"
        }
        _ => "check that a server is listening there",
    };
    anyhow!("cannot connect to {target}: {error}; {remedy}")
}

fn socket(target: SocketAddr, connection: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    // Closing with a reset leaves nothing in TIME_WAIT to use up ports or slow the next server.
    socket.set_linger(Some(Duration::ZERO))?;
    if let Some(source) = source(target.ip(), connection) {
        onecore_linux::net::bind_source(&socket, source)?;
    }
    Ok(socket)
}

/// Spreads a crowd over 127.0.0.1, 127.0.0.2 and so on. `None` leaves the choice to the kernel.
fn source(target: IpAddr, connection: u32) -> Option<IpAddr> {
    let group = connection / CONNECTIONS_PER_SOURCE;
    let spread = target.is_ipv4() && target.is_loopback() && group > 0;
    spread.then(|| Ipv4Addr::from(Ipv4Addr::LOCALHOST.to_bits() + group).into())
}
