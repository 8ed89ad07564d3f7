//! One scenario's server, and what the scenario has noticed about it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use onecore_launch::{Launch, Refusal, Server};
use socket2::Socket;

use crate::peer::{Peer, exchange};
use crate::{Finding, Subject};

pub struct Session {
    pub server: Server,
    pub patience: Duration,
    pub short: bool,
    pub rng: fastrand::Rng,
    polls: bool,
    peers_made: u32,
    remarks: Vec<String>,
}

impl Session {
    pub fn start(subject: &Subject, descriptors: Option<u64>) -> Result<Self, Refusal> {
        let limit = onecore_sys::limits::raise_descriptors();
        let descriptors = descriptors.map(|wanted| wanted.min(limit));
        Ok(Self {
            server: Server::start(&Launch { descriptors, ..subject.launch.clone() })?,
            patience: subject.patience,
            short: subject.short,
            rng: fastrand::Rng::with_seed(1),
            polls: subject.polls,
            peers_made: 0,
            remarks: Vec::new(),
        })
    }

    pub fn finish(mut self, result: anyhow::Result<()>) -> Finding {
        let failure = result.err().map(|error| match self.server.post_mortem() {
            Some(found) => format!("{error:#}; {found}"),
            None => format!("{error:#}"),
        });
        self.server.terminate(Duration::from_millis(200));
        Finding { failure, remarks: self.remarks }
    }

    pub fn remark(&mut self, remark: String) {
        self.remarks.push(remark);
    }

    pub fn connect(&mut self) -> anyhow::Result<Peer> {
        self.connect_with(self.patience, |_| Ok(()))
    }

    /// `prepare` sets options that must be in place before the handshake.
    pub fn connect_with(
        &mut self,
        timeout: Duration,
        prepare: impl FnOnce(&Socket) -> std::io::Result<()>,
    ) -> anyhow::Result<Peer> {
        self.peers_made += 1;
        Peer::connect(self.server.address, self.peers_made, timeout, prepare)
            .with_context(|| format!("connection {} could not be made", self.peers_made))
    }

    /// `count` connections that have each been served once, so the server knows them all.
    pub fn crowd(&mut self, count: usize) -> anyhow::Result<Vec<Peer>> {
        let mut peers = Vec::new();
        while peers.len() < count {
            let first = peers.len();
            for _ in first..count.min(first + 50) {
                peers.push(self.connect()?);
            }
            self.ping(&mut peers[first..])?;
        }
        Ok(peers)
    }

    /// One small round trip on each.
    pub fn ping(&self, peers: &mut [Peer]) -> anyhow::Result<()> {
        peers.iter_mut().for_each(|peer| peer.plan(32));
        self.settle(peers)
    }

    /// Sends all that is planned and receives all that is owed.
    pub fn settle(&self, peers: &mut [Peer]) -> anyhow::Result<()> {
        exchange(peers, self.patience, || Ok(usize::MAX))
    }

    /// Remarks on a server that does not fall asleep. It gets several chances, since it may
    /// still be finishing earlier work.
    pub fn expect_sleep(&mut self, when: &str) {
        const WATCH: Duration = Duration::from_millis(250);
        let mut share = 0.0;
        for _ in (0..4).filter(|_| !self.polls) {
            self.server.look_for_children();
            let (before_ns, start) = (self.server.cpu_ns(), Instant::now());
            sleep(WATCH);
            share = self.server.cpu_ns().saturating_sub(before_ns) as f64
                / start.elapsed().as_nanos() as f64;
            if share < 0.05 {
                return;
            }
        }
        if !self.polls {
            self.remark(format!("it used {:.0}% of a CPU {when}", share * 100.0));
        }
    }
}
