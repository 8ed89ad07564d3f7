//! The machines of a sweep: one for the servers, and the same or others for the clients.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use onecore_client::{Options, Outcome, Phase};
use onecore_model::cell::Cell;
use onecore_model::exit::usage;
use onecore_model::host::Host;
use onecore_model::private::Message;

use crate::hosts::calls::{
    BootId, Call, Connect, Disconnect, Drive, DriveTogether, EndSlice, Measured, RunSlice, Stop,
    Survey, UringClient,
};
use crate::hosts::link::Link;
use crate::hosts::machine::Machine;
use crate::plan::Remote;
use crate::schedule::layout::Layout;

pub struct Testbed {
    pub server: Machine,
    pub server_host: Host,
    /// Empty where the load comes from the server's own machine.
    clients: Vec<Machine>,
    pub client_hosts: Vec<Host>,
    /// The load comes from the server's own CPUs, though perhaps from another container.
    pub shares_kernel: bool,
    /// Where the servers listen.
    pub ip: IpAddr,
    /// How many of the cell's connections each client machine holds.
    shares: Vec<u64>,
}

impl Testbed {
    /// `timeout` is for logging in to each other machine.
    pub fn open(remote: &Remote, timeout: Duration) -> anyhow::Result<Self> {
        let open = |destination: &String| Link::open(destination, remote, timeout);
        let server = remote.server_host.as_ref().map(open).transpose()?;
        let clients =
            remote.client_host.iter().flatten().map(open).collect::<anyhow::Result<Vec<_>>>()?;
        let ip = match (&server, clients.first()) {
            (Some(link), _) => link.addresses.map(|(_, theirs)| theirs),
            (None, Some(link)) => link.addresses.map(|(ours, _)| ours),
            (None, None) => Some(Ipv4Addr::LOCALHOST.into()),
        };
        let ip = remote.server_address.or(ip);
        let ip = ip
            .ok_or_else(|| usage("ssh did not tell the server's address; give --server-address"))?;

        let mut clients: Vec<_> = clients.into_iter().map(Machine::Remote).collect();
        if server.is_some() && clients.is_empty() {
            clients.push(Machine::local());
        }
        let mut server = server.map_or_else(Machine::local, Machine::Remote);
        let boot_id = server.call(BootId {})?;
        let others = Machine::call_each(&mut clients, |_| BootId {})?;
        Ok(Self {
            shares_kernel: others.iter().all(|it| it.is_some() && *it == boot_id),
            server_host: server.call(Survey {})?,
            client_hosts: clients
                .iter_mut()
                .map(|it| it.call(Survey {}))
                .collect::<anyhow::Result<_>>()?,
            server,
            clients,
            ip,
            shares: Vec::new(),
        })
    }

    pub(crate) fn layout(&self) -> Layout<'_> {
        let Self { server_host, client_hosts, shares_kernel, .. } = self;
        Layout { server_host, client_hosts, shares_kernel: *shares_kernel }
    }

    pub fn is_one_machine(&self) -> bool {
        self.clients.is_empty()
    }

    /// Calls the first `count` client machines at once.
    fn call_clients<C: Call>(
        &mut self,
        count: usize,
        call: impl Fn(usize) -> C,
    ) -> anyhow::Result<Vec<C::Reply>> {
        let machines = match self.clients.is_empty() {
            true => std::slice::from_mut(&mut self.server),
            false => &mut self.clients[..count],
        };
        Machine::call_each(machines, call)
    }

    /// Why the io_uring client cannot run on every client machine, if it cannot.
    pub fn uring_client_problem(&mut self) -> anyhow::Result<Option<String>> {
        Ok(self.call_clients(self.clients.len(), |_| UringClient {})?.into_iter().flatten().next())
    }

    /// Divides the connections among the client machines, and opens them. `cpus` has each
    /// machine's. Returns the problems, if any.
    pub fn connect(
        &mut self,
        whole: &Connect,
        cpus: &[Vec<usize>],
    ) -> anyhow::Result<Vec<Message>> {
        let Options { cell: cell @ Cell { connections, idle, .. }, seed, .. } = whole.options;
        let machines = (self.clients.len() as u64).clamp(1, connections);
        let share = |total: u64, index: usize| (total + index as u64) / machines;
        self.shares = (0..machines as usize).map(|index| share(connections, index)).collect();
        let replies = self.call_clients(self.shares.len(), |index| {
            let options = Options {
                cell: Cell {
                    connections: share(connections, index),
                    idle: share(idle, index),
                    ..cell
                },
                cpus: cpus[index].clone(),
                seed: seed.wrapping_add(index as u64),
                first_seq: onecore_client::next_seq_block(),
                ..whole.options.clone()
            };
            Connect { options, ..whole.clone() }
        })?;
        Ok(replies.into_iter().filter_map(Result::err).flatten().collect())
    }

    pub fn drive(&mut self, id: usize, phase: Phase) -> anyhow::Result<Outcome> {
        let shares = self.shares.clone();
        let parts = self.call_clients(shares.len(), |index| {
            let mut phase = phase;
            if let Some(rate) = &mut phase.rate {
                rate.per_second *= shares[index] as f64 / shares.iter().sum::<u64>() as f64;
            }
            Drive { id, phase }
        })?;
        let mut total = Outcome::default();
        parts.into_iter().for_each(|part| total.merge(part));
        Ok(total)
    }

    /// Across machines they take turns.
    pub fn drive_together(&mut self, phases: Vec<(usize, Phase)>) -> anyhow::Result<Vec<Outcome>> {
        match self.is_one_machine() {
            true => self.server.call(DriveTogether { phases }),
            false => phases.into_iter().map(|(id, phase)| self.drive(id, phase)).collect(),
        }
    }

    /// Across machines there are no extras: caches would cool again during a call, and the clocks
    /// differ.
    pub fn slice(&mut self, slice: RunSlice) -> anyhow::Result<Measured> {
        if self.is_one_machine() {
            return self.server.call(slice);
        }
        let end = EndSlice { id: slice.begin.id, watched: slice.begin.watched.clone() };
        let before = self.server.call(slice.begin)?;
        Ok(Measured {
            before,
            lead_in: Outcome::default(),
            start: before.cpu,
            outcome: self.drive(end.id, slice.phase)?,
            stalls: None,
            after: self.server.call(end)?,
        })
    }

    pub fn disconnect(&mut self, id: usize) -> anyhow::Result<()> {
        self.call_clients(self.shares.len(), |_| Disconnect { id }).map(drop)
    }

    /// Closes the connections to server `id`, and stops it.
    pub fn stop(&mut self, id: usize) -> anyhow::Result<()> {
        self.disconnect(id)?;
        self.server.call(Stop { id })
    }
}
