//! What one machine holds for the sweep: its servers, its clients and its files.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use onecore_launch::Server;
use onecore_load::Client;
use onecore_sys::cgroup::Quota;

use crate::fixtures::Fixtures;

/// A number names a server, and the client that drives it. Dropping this stops the clients and
/// then the servers.
pub struct Agent {
    pub(crate) clients: HashMap<usize, Client>,
    pub(crate) servers: HashMap<usize, Server>,
    /// The servers that run only in their own slices.
    pub(crate) frozen: HashSet<usize>,
    pub(crate) child_watch: Option<std::thread::JoinHandle<bool>>,
    pub(crate) fixtures: Fixtures,
    pub(crate) quota: Option<Quota>,
}

impl Agent {
    pub(crate) fn new() -> Self {
        onecore_sys::limits::raise_descriptors();
        Self {
            clients: HashMap::new(),
            servers: HashMap::new(),
            frozen: HashSet::new(),
            child_watch: None,
            fixtures: Fixtures::default(),
            quota: Quota::find(),
        }
    }

    pub(crate) fn server(&mut self, id: usize) -> anyhow::Result<&mut Server> {
        self.servers.get_mut(&id).context("no such server")
    }

    pub(crate) fn client(&mut self, id: usize) -> anyhow::Result<&mut Client> {
        self.clients.get_mut(&id).context("no such client")
    }

    /// The CPU time so far of all the server's processes, new ones included.
    pub(crate) fn cpu_ns(&mut self, id: usize) -> anyhow::Result<u64> {
        let server = self.server(id)?;
        server.look_for_children();
        Ok(server.cpu_ns())
    }
}
