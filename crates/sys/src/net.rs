//! Socket calls that the standard library lacks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

/// How long to leave a listener alone after running out of descriptors or memory. The error
/// repeats for as long as the shortage lasts, so trying again at once would spin.
pub const ACCEPT_REST: Duration = Duration::from_millis(50);

/// One write. With `more`, a last partial segment waits for the bytes that are to follow.
#[inline]
pub fn send(socket: impl std::os::fd::AsFd, bytes: &[u8], more: bool) -> io::Result<usize> {
    use rustix::net::SendFlags;
    let flags = if more { SendFlags::MORE } else { SendFlags::empty() };
    Ok(rustix::net::send(socket, bytes, flags | SendFlags::NOSIGNAL)?)
}

/// Sleeps until one of `descriptors` is readable, a signal arrives or `timeout` passes, and
/// says which are readable.
pub fn wait_readable<const N: usize>(
    descriptors: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polled = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    match rustix::event::poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(polled.map(|fd| !fd.revents().is_empty())),
        Err(errno) => Err(errno.into()),
    }
}

/// Fixes a socket's source address but leaves the port to `connect`, which can reuse ports
/// across destinations where `bind` cannot.
pub fn bind_source(socket: &socket2::Socket, source: IpAddr) -> io::Result<()> {
    let on: libc::c_int = 1;
    // SAFETY: the option takes an int, and `on` outlives the call.
    crate::checked(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const on).cast(),
            size_of_val(&on) as libc::socklen_t,
        )
    })?;
    socket.bind(&SocketAddr::new(source, 0).into())
}
