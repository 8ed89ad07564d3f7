//! Socket calls that the standard library lacks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

/// How long to leave a listener alone after running out of descriptors or memory. The error
/// repeats for as long as the shortage lasts, so trying again at once would spin.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// One write. With `more`, a last partial segment waits for the bytes that are to follow.
#[inline]
pub fn send(socket: impl AsFd, bytes: &[u8], more: bool) -> io::Result<usize> {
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

/// Whether a receive that failed with `error` left bytes behind. At a TCP urgent mark it fails with
/// `EAGAIN` while any signal is pending, and no new edge comes for what lies beyond the mark.
#[cold]
pub fn stopped_at_urgent_mark(socket: impl AsFd, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
        && wait_readable([socket.as_fd()], Some(Duration::ZERO)).is_ok_and(|[readable]| readable)
}

/// SO_OOBINLINE: a TCP urgent byte is received like any other. Accepted sockets inherit it.
pub fn inline_urgent_data(socket: impl AsFd) -> io::Result<()> {
    socket2::SockRef::from(&socket).set_out_of_band_inline(true)
}

pub fn reset_on_close(socket: impl AsFd) -> io::Result<()> {
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))
}

/// Whether `descriptor` can be written to, or has failed, within `timeout`.
pub fn wait_writable(descriptor: BorrowedFd<'_>, timeout: Duration) -> io::Result<bool> {
    let mut polled = [PollFd::from_borrowed_fd(descriptor, PollFlags::OUT)];
    let timeout = timeout.try_into().ok();
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))? > 0)
}

/// Starts to connect. Until that is done, sends and receives would block; if it fails, they fail.
pub fn start_connecting(target: SocketAddr) -> io::Result<std::net::TcpStream> {
    use socket2::{Domain, Socket, Type};
    let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    start_connecting_with(socket, target)
}

/// The same with a non-blocking socket that the caller has set up.
pub fn start_connecting_with(
    socket: socket2::Socket,
    target: SocketAddr,
) -> io::Result<std::net::TcpStream> {
    match socket.connect(&target.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

fn set_option(
    socket: BorrowedFd<'_>,
    level: libc::c_int,
    name: libc::c_int,
    value: libc::c_int,
) -> io::Result<()> {
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the kernel reads `length` bytes of `value`, which outlives the call.
    crate::checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), length)
    })
    .map(drop)
}

/// Sends the acknowledgement that TCP is delaying, if there is one. With an even value,
/// `TCP_QUICKACK` goes on delaying later ones.
pub fn acknowledge(socket: BorrowedFd<'_>) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_QUICKACK, 2)
}

/// Fixes a socket's source address but leaves the port to `connect`, which can reuse ports
/// across destinations where `bind` cannot.
pub fn bind_source(socket: &socket2::Socket, source: IpAddr) -> io::Result<()> {
    set_option(socket.as_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)?;
    socket.bind(&SocketAddr::new(source, 0).into())
}
