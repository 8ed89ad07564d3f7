//! Listening sockets, with the same options for every server.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

/// One listener for each of `workers`, all on the same port.
pub fn bind(address: SocketAddr, workers: usize) -> anyhow::Result<Vec<TcpListener>> {
    let listeners = || {
        // Binding alone first notices a leftover server, which SO_REUSEPORT would quietly join.
        let alone = listen(address, false)?;
        if workers == 1 {
            return Ok(vec![alone]);
        }
        let address = alone.local_addr()?;
        drop(alone);
        (0..workers).map(|_| listen(address, true)).collect()
    };
    listeners().map_err(|error: io::Error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the server that is there, or choose another port",
            io::ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address of this machine, such as 127.0.0.1:7777",
        };
        anyhow!("cannot listen on {address}: {error}; {remedy} with --listen")
    })
}

fn listen(address: SocketAddr, share_port: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(share_port)?;
    // Accepted sockets inherit this, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    // The kernel cuts this down to net.core.somaxconn.
    socket.listen(i32::MAX)?;
    Ok(socket.into())
}

/// The length of the accept queue.
pub fn backlog() -> u32 {
    let limit = onecore_linux::machine::sysctl("net.core.somaxconn");
    limit.and_then(|limit| limit.parse().ok()).unwrap_or(4096)
}
