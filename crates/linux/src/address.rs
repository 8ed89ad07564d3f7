//! From what a user types to a socket address.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, anyhow};

/// Of a name with several addresses, such as `localhost`, the first at which something listens.
pub fn resolve(text: &str) -> anyhow::Result<SocketAddr> {
    refuse_unix(text)?;
    let found = text
        .to_socket_addrs()
        .map_err(|error| anyhow!("{error}; write it like 127.0.0.1:7777 or [::1]:7777"))?;
    first_listening(found.collect()).context("that name has no address")
}

pub const ONLY_TCP: &str = "only TCP is measured; have the server listen on a TCP port too";

/// For the usual spellings of a Unix socket's address.
pub fn refuse_unix(text: &str) -> anyhow::Result<()> {
    let starts = ["unix:/", "unix:.", "unix:@", "http+unix:", "http://unix:/", "/", "./"];
    let is_unix = starts.iter().any(|start| text.trim().starts_with(start));
    anyhow::ensure!(!is_unix, "that is a path, as of a Unix socket, and {ONLY_TCP}");
    Ok(())
}

fn first_listening(mut found: Vec<SocketAddr>) -> Option<SocketAddr> {
    found.sort_by_key(SocketAddr::is_ipv6);
    let listens = |address: &&SocketAddr| {
        found.len() == 1 || TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok()
    };
    found.iter().find(listens).or(found.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_address_is_chosen_if_only_it_listens() {
        let refusing =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        refusing.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let both = vec![
            refusing.local_addr().unwrap().as_socket().unwrap(),
            listener.local_addr().unwrap(),
        ];
        assert_eq!(first_listening(both.clone()), Some(both[1]));
    }
}
