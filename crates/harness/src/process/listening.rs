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

/// With nobody listening, a socket can end up connected to itself.
fn listens(address: SocketAddr) -> bool {
    let probe = TcpStream::connect_timeout(&address, Duration::from_millis(200));
    probe.and_then(|it| it.local_addr()).is_ok_and(|from| from != address)
}

impl Server {
    /// Returns once it accepts connections.
    pub fn await_listening(&mut self, launch: &Launch) -> Result<(), Refusal> {
        let deadline = Instant::now() + launch.start_timeout;
        while !self.processes.are_attached() && !self.is_listening(launch)? {
            if let Some(status) = self.exit_status() {
                return Err(early_end(launch, status, &self.stderr));
            } else if Instant::now() > deadline || interrupt::requested() {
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
