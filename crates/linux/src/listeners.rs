//! The listening sockets of this network namespace.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};

pub struct Listener {
    pub port: u16,
    /// The address and the port, in the kernel's own notation.
    pub local: String,
    /// As `/proc/PID/fd` names it.
    pub socket: String,
}

pub fn tcp() -> Vec<Listener> {
    const LISTEN: &str = "0A";
    let tables = ["tcp", "tcp6"]
        .map(|it| std::fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default());
    let listener = |line: &str| match Vec::from_iter(line.split_ascii_whitespace())[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] => Some(Listener {
            port: u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?,
            local: local.into(),
            socket: format!("socket:[{inode}]"),
        }),
        _ => None,
    };
    tables.iter().flat_map(|it| it.lines()).filter_map(listener).collect()
}

/// The Unix sockets that are listened on, as `/proc/PID/fd` names them.
pub fn unix() -> Vec<String> {
    const ACCEPTS: &str = "00010000";
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let socket = |line: &str| match Vec::from_iter(line.split_ascii_whitespace())[..] {
        [_, _, _, ACCEPTS, _, _, inode, ..] => Some(format!("socket:[{inode}]")),
        _ => None,
    };
    String::from_utf8_lossy(&table).lines().filter_map(socket).collect()
}

/// The connections that wait for a listener to accept them, and how many may.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub length: u32,
    pub backlog: u32,
}

/// Asks the kernel by `sock_diag`, which unlike `/proc` knows the backlog and walks no connections.
pub struct AcceptQueues(OwnedFd);

impl AcceptQueues {
    pub fn new() -> std::io::Result<Self> {
        let protocol = Some(netlink::SOCK_DIAG);
        Ok(Self(rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, protocol)?))
    }

    /// That of the listener which gets a connection to `target`; of several, the fullest.
    pub fn at(&self, target: SocketAddr) -> Option<Queue> {
        let mut found = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            self.dump(family, target.port(), &mut found);
        }
        let is_reached = |ip: IpAddr| ip == target.ip() || ip.is_unspecified();
        let queues = found.into_iter().filter(|(ip, _)| is_reached(*ip)).map(|(_, queue)| queue);
        queues.min_by_key(|queue| queue.backlog.saturating_sub(queue.length))
    }

    fn dump(&self, family: i32, port: u16, found: &mut Vec<(IpAddr, Queue)>) -> Option<()> {
        const SOCK_DIAG_BY_FAMILY: [u8; 2] = 20u16.to_ne_bytes();
        const TCP_LISTEN: u32 = 10;
        // An `nlmsghdr`, then an `inet_diag_req_v2` that asks for the listeners on one port.
        let mut request = [0; 72];
        request[..4].copy_from_slice(&72u32.to_ne_bytes());
        request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY);
        request[6..8]
            .copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
        request[16..18].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8]);
        request[20..24].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
        request[24..26].copy_from_slice(&port.to_be_bytes());
        rustix::net::send(&self.0, &request, SendFlags::empty()).ok()?;

        let mut reply = [0; 8192];
        loop {
            let (bytes, _) = rustix::net::recv(&self.0, &mut reply, RecvFlags::empty()).ok()?;
            let mut rest = &reply[..bytes];
            while let Some(length) = rest.first_chunk() {
                let message = rest.split_off(..u32::from_ne_bytes(*length) as usize)?;
                // Any other kind of message ends the dump.
                message.get(4..6).filter(|kind| *kind == SOCK_DIAG_BY_FAMILY)?;
                found.extend(parse(message));
            }
        }
    }
}

/// A 16-byte `nlmsghdr`, and the `inet_diag_msg` after it.
fn parse(message: &[u8]) -> Option<(IpAddr, Queue)> {
    let number = |at: usize| Some(u32::from_ne_bytes(*message.get(at..)?.first_chunk()?));
    let ip: [u8; 16] = *message.get(24..)?.first_chunk()?;
    let ip = match i32::from(message[16]) {
        libc::AF_INET => Ipv4Addr::new(ip[0], ip[1], ip[2], ip[3]).into(),
        _ => Ipv6Addr::from(ip).to_canonical(),
    };
    Some((ip, Queue { length: number(72)?, backlog: number(76)? }))
}
