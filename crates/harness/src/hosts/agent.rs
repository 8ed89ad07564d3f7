//! What one machine holds for the sweep: its servers, its clients and its files.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use anyhow::Context;
use onecore_client::Client;
use onecore_linux::cgroup::Quota;

use crate::hosts::fixtures::Fixtures;
use crate::hosts::stalls::StallWatch;
use crate::process::Server;
use crate::process::sampler::Sampler;
use crate::process::tracer::Tracer;

/// A number names a server, and the client that drives it. Dropping this stops the clients and
/// then the servers.
pub struct Agent {
    pub(crate) clients: HashMap<usize, Client>,
    pub(crate) servers: HashMap<usize, Server>,
    /// The servers that run only in their own slices.
    pub(crate) frozen: HashSet<usize>,
    pub(crate) child_watch: Option<(Sender<()>, JoinHandle<bool>)>,
    pub(crate) stall_watch: Option<StallWatch>,
    pub(crate) tracer: Option<Tracer>,
    pub(crate) samplers: HashMap<usize, Sampler>,
    pub(crate) fixtures: Fixtures,
    pub(crate) quota: Option<Quota>,
}

impl Agent {
    pub(crate) fn new() -> Self {
        onecore_linux::limits::raise_descriptors();
        crate::process::folder::remove_abandoned();
        Self {
            clients: HashMap::new(),
            servers: HashMap::new(),
            frozen: HashSet::new(),
            child_watch: None,
            stall_watch: None,
            tracer: None,
            samplers: HashMap::new(),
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
}
