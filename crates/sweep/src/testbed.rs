//! The machines of a sweep: one for the servers, and the same or others for the clients.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use onecore_contract::exit::usage;
use onecore_contract::host::Host;
use onecore_contract::plan::Plan;
use onecore_contract::record::Scheduled;
use onecore_contract::workload::Placement;
use onecore_load::{Options, Outcome, Phase};
use serde::de::DeserializeOwned;

use crate::agent::{Order, Request};
use crate::layout::{Layout, spread};
use crate::machine::{Link, Machine};
use crate::plan::Remote;

pub struct Testbed {
    pub server: Machine,
    pub server_host: Host,
    /// Empty where the load comes from the server's own machine.
    clients: Vec<Machine>,
    pub client_hosts: Vec<Host>,
    /// Where the servers listen.
    pub ip: IpAddr,
    /// How many of the cell's connections each client machine holds.
    shares: Vec<u64>,
}

impl Testbed {
    pub fn open(remote: &Remote) -> anyhow::Result<Self> {
        let open = |destination: &String| Link::open(destination, remote);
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
        Ok(Self {
            server_host: server.call(Request::Survey)?,
            client_hosts: clients
                .iter_mut()
                .map(|it| it.call(Request::Survey))
                .collect::<anyhow::Result<_>>()?,
            server,
            clients,
            ip,
            shares: Vec::new(),
        })
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout { server_host: &self.server_host, client_hosts: &self.client_hosts }
    }

    pub fn is_one_machine(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn order<T: DeserializeOwned>(&mut self, id: usize, order: Order) -> anyhow::Result<T> {
        self.server.call(Request::Server(id, order))
    }

    /// Asks every client machine that has a share at once, and then gathers the answers.
    fn ask_clients<T: DeserializeOwned>(
        &mut self,
        request: impl Fn(usize) -> Request,
    ) -> anyhow::Result<Vec<T>> {
        let machines = match self.clients.is_empty() {
            true => std::slice::from_mut(&mut self.server),
            false => &mut self.clients[..self.shares.len()],
        };
        machines
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, machine)| machine.send(request(index)))?;
        machines.iter_mut().map(Machine::receive).collect()
    }

    /// Opens the cell's connections to server `id`. Returns the problems, if any.
    pub fn connect(
        &mut self,
        id: usize,
        target: SocketAddr,
        plan: &Plan,
        scheduled: &Scheduled,
        seed: u64,
    ) -> anyhow::Result<Vec<String>> {
        let Scheduled { cell, cpus, .. } = scheduled;
        let machines = (self.clients.len() as u64).clamp(1, cell.connections);
        let share = |total: u64, index: usize| (total + index as u64) / machines;
        self.shares = (0..machines as usize).map(|index| share(cell.connections, index)).collect();
        let hosts = self.client_hosts.clone();
        let answers = self.ask_clients::<Result<(), Vec<String>>>(|index| {
            // The plan's CPUs are the first client machine's, and another may not have them.
            let lacking =
                |host: &&Host| !cpus.client.iter().all(|cpu| host.cpus_allowed.contains(cpu));
            let options = Options {
                target,
                connections: share(cell.connections, index),
                idle: share(cell.idle, index),
                threads: cpus.client_threads,
                cpus: hosts
                    .get(index)
                    .filter(lacking)
                    .map_or(cpus.client.0.clone(), |it| spread(it, &[])),
                batch: cell.placement == Placement::Shared,
                // A reply may have to wait for the work on every other message in flight.
                timeout: Duration::from_nanos(
                    plan.timeout_ns + cell.work_ns * cell.connections * cell.pipeline,
                ),
                pipeline: cell.pipeline,
                churn: cell.churn,
                seed: seed.wrapping_add(index as u64),
            };
            Request::Connect(id, options, *cell)
        })?;
        Ok(answers.into_iter().filter_map(Result::err).flatten().collect())
    }

    pub fn drive(&mut self, id: usize, phase: Phase) -> anyhow::Result<Outcome> {
        let shares = self.shares.clone();
        let parts = self.ask_clients::<Outcome>(|index| {
            let mut phase = phase;
            if let Some(rate) = &mut phase.rate {
                rate.per_second *= shares[index] as f64 / shares.iter().sum::<u64>() as f64;
            }
            Request::Drive(id, phase)
        })?;
        let mut total = Outcome::default();
        parts.into_iter().for_each(|part| total.merge(part));
        Ok(total)
    }

    /// Closes the connections to server `id`, and stops it.
    pub fn dismiss(&mut self, id: usize) -> anyhow::Result<()> {
        self.ask_clients::<bool>(|_| Request::Disconnect(id))?;
        self.order::<bool>(id, Order::Stop).map(drop)
    }
}
