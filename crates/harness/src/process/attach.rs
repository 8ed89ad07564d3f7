//! `--attach`: a server that someone else started, and that is only looked at.

use std::net::SocketAddr;

use onecore_linux::process::Stat;
use onecore_model::plan::Attached;

use crate::process::output::Tail;
use crate::process::processes::Processes;
use crate::process::{Launch, Problem, Refusal, Server};

pub fn attach(
    launch: &Launch,
    &Attached { ref address, pid }: &Attached,
) -> Result<Server, Refusal> {
    launch.impossibility().map_or(Ok(()), Err)?;
    Stat::read(pid).filter(|it| it.state != 'Z').ok_or(Problem::NoSuchProcess(pid))?;
    let address: SocketAddr = address.parse().map_err(|_| Problem::AddressNotStored)?;
    let mut server =
        Server::new(launch, address, Processes::attach(pid), Tail::follow(std::io::empty())?);
    server.look_for_children();
    match server.processes.listen_on(address.port()) {
        Some(false) => Err(Problem::NotItsPort { pid, port: address.port() }.into()),
        _ if server.processes.share_port(address.port()) => {
            Err(Problem::SharesItsPort(address.port()).into())
        }
        known => {
            server.may_be_forwarded = known.is_none();
            Ok(server)
        }
    }
}
