//! A port for `{port}`.
//!
//! Time passes before a server binds it. A port that the kernel had chosen could meanwhile go to
//! any other socket, and then the server would fail, or a stranger be measured in its place. So it
//! comes from outside the kernel's range, and sweeps keep off each other's by a lock.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use onecore_linux::machine::sysctl;

/// Servers that choose their own ports mostly stay below this.
const FIRST: u16 = 20_000;

pub struct Port {
    pub number: u16,
    /// An abstract socket: like a port it belongs to the network namespace, and goes with its process.
    _lock: UnixDatagram,
}

impl Port {
    pub fn reserve(ip: IpAddr) -> io::Result<Self> {
        let range = sysctl("net.ipv4.ip_local_port_range").unwrap_or_default();
        let lowest = range.split_whitespace().next().and_then(|it| it.parse::<u16>().ok());
        // A host that has widened the range leaves no choice.
        let end = lowest.filter(|&lowest| lowest > FIRST + 1000).unwrap_or(u16::MAX);
        let mut tries = 0;
        loop {
            tries += 1;
            match Self::take(ip, fastrand::u16(FIRST..end)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && tries < 1000 => {}
                taken => return taken,
            }
        }
    }

    fn take(ip: IpAddr, number: u16) -> io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("onecore-port-{number}"))?;
        let lock = UnixDatagram::bind_addr(&name)?;
        drop(TcpListener::bind((ip, number))?);
        Ok(Self { number, _lock: lock })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_nobody_has_bound_yet_is_not_given_out_twice() {
        let ip = IpAddr::from([127, 0, 0, 1]);
        let port = Port::reserve(ip).unwrap();
        let again = Port::take(ip, port.number).map(|it| it.number);
        assert_eq!(again.unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
