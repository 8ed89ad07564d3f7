//! What the peers share, so that each has the same footing as onecore's own servers.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

pub const BUFFER_BYTES: usize = 64 << 10;

/// How long to wait after a failed accept, which would otherwise fail again at once.
pub const ACCEPT_REST: Duration = Duration::from_millis(50);

/// Listens on loopback, at the port in the first argument, with our servers' socket options.
pub fn listener() -> io::Result<TcpListener> {
    let port = std::env::args().nth(1).and_then(|port| port.parse().ok());
    let port = port.ok_or_else(|| io::Error::other("give the port as the only argument"))?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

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
