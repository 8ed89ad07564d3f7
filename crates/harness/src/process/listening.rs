//! Waits for a server to listen, and finds its port if it has chosen that itself.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_linux::interrupt;
use onecore_model::status::Status;

use super::server::{POLL_EVERY, early_end};
use super::{Launch, Problem, Refusal, Server};

/// How long after its first port a server may take to open the others.
const FURTHER_PORTS_WAIT: Duration = Duration::from_millis(200);

/// A server that was told no port and has been idle for so long on a Unix socket will open no other.
const UNIX_SOCKET_WAIT: Duration = Duration::from_secs(3);

/// With nobody listening, a socket can end up connected to itself.
fn listens(address: SocketAddr) -> bool {
    let probe = TcpStream::connect_timeout(&address, Duration::from_millis(200));
    probe.and_then(|it| it.local_addr()).is_ok_and(|from| from != address)
}

impl Server {
    /// Returns once it accepts connections.
    pub fn await_listening(&mut self, launch: &Launch) -> Result<(), Refusal> {
        let deadline = Instant::now() + launch.start_timeout;
        let (mut looked_at, mut cpu_ns) = (Instant::now(), 0);
        while !self.processes.are_attached() && !self.is_listening(launch)? {
            self.note_leftovers();
            let is_late = Instant::now() > deadline;
            if is_late || looked_at.elapsed() > UNIX_SOCKET_WAIT {
                let before_ns = std::mem::replace(&mut cpu_ns, self.cpu_time().server_ns);
                let is_idle = cpu_ns.saturating_sub(before_ns) < 30_000_000;
                if (is_late || (is_idle && launch.entry.chooses_its_port()))
                    && self.ports().is_empty()
                    && self.processes.listen_on_unix_socket()
                {
                    return Err(Problem::OnlyUnixSocket.into());
                }
                looked_at = Instant::now();
            }
            if let Some(status) = self.exit_status() {
                return Err(early_end(launch, status, &self.stderr));
            } else if is_late || interrupt::requested() {
                let wanted = launch.port.or(Some(self.address.port()).filter(|it| *it != 0));
                let problem = Problem::NotListening {
                    wanted,
                    found: self.ports(),
                    timeout: launch.start_timeout,
                };
                return Err(self.stderr.after(problem.to_string()).into());
            }
            sleep(POLL_EVERY);
        }
        self.look_for_children();
        self.note_leftovers();
        // With a port of its own choice, it may have joined a copy that was running already.
        let port = self.address.port();
        if launch.entry.chooses_its_port() && self.processes.share_port(port) {
            return Err(Problem::SharesItsPort(port).into());
        }
        Ok(())
    }

    fn ports(&mut self) -> Vec<u16> {
        self.look_for_children();
        self.processes.ports()
    }

    fn is_listening(&mut self, launch: &Launch) -> Result<bool, Problem> {
        if let Some(status) = &self.status {
            let Ok(Status::Ready { listen, settings, .. }) = status.recv_timeout(POLL_EVERY) else {
                return Ok(false);
            };
            (self.address, self.settings) = (listen, settings);
            return Ok(true);
        }
        if self.address.port() == 0 {
            // Only a port that its own processes hold: another program may have the usual one.
            let Some(port) = self.find_port(launch.port)? else { return Ok(false) };
            self.address.set_port(port);
        }
        // A server that is told only the port may take `localhost` to be either address.
        let other = SocketAddr::new(Ipv6Addr::LOCALHOST.into(), self.address.port());
        let other = (self.address.ip() == Ipv4Addr::LOCALHOST).then_some(other);
        // Our own is tried again last, in case a server for both began to listen in between.
        let found = other.filter(|it| listens(*it) && !listens(self.address));
        self.address = found.unwrap_or(self.address);
        Ok(found.is_some() || listens(self.address))
    }

    fn find_port(&mut self, wanted: Option<u16>) -> Result<Option<u16>, Problem> {
        // Looking is slow, and the server needs the CPU.
        sleep(10 * POLL_EVERY);
        let ports = self.ports();
        if wanted.is_some() || ports.is_empty() {
            return Ok(wanted.filter(|port| ports.contains(port)));
        }
        sleep(FURTHER_PORTS_WAIT);
        match self.ports() {
            several if several.len() > 1 => Err(Problem::SeveralPorts(several)),
            ports => Ok(ports.first().copied()),
        }
    }
}
