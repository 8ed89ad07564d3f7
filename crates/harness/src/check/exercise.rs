//! One scenario's server, and what the scenario has noticed about it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use onecore_linux::listeners::AcceptQueues;
use onecore_model::private::Message;
use onecore_model::units::show_duration;
use socket2::Socket;

use crate::check::peer::{Peer, exchange};
use crate::check::{Finding, Subject};
use crate::process::{Launch, Refusal, Server};

/// A connect that takes longer has met a full accept queue, and has waited a second to retry.
pub const QUEUE_FULL: Duration = Duration::from_millis(900);

/// Below this, a listen backlog overflows in ordinary use.
const BACKLOG_MIN: u32 = 100;
pub const BACKLOG_HINT: &str = "give listen() a backlog of 1,024 or more";
pub const SPIN_HINT: &str =
    "wait for events with no timeout, and ask only for those that you can act on";
const SLOW_HINT: &str = "if the server is only slow, raise --deadline, or --timeout in a sweep";

pub struct Exercise {
    pub server: Server,
    pub timeout: Duration,
    pub short: bool,
    pub rng: fastrand::Rng,
    polls: bool,
    peers_made: u32,
    began: Instant,
    limit: Duration,
    /// Each with its hint.
    remarks: Vec<(String, &'static str)>,
}

impl Exercise {
    pub fn start(
        subject: &Subject,
        descriptors: Option<u64>,
        time_limit: Duration,
    ) -> Result<Self, Refusal> {
        let limit = onecore_linux::limits::raise_descriptors();
        let descriptors = descriptors.map(|wanted| wanted.min(limit));
        Ok(Self {
            server: Server::start(&Launch { descriptors, ..subject.launch.clone() })?,
            timeout: subject.timeout,
            short: subject.short,
            rng: fastrand::Rng::with_seed(1),
            polls: subject.polls,
            peers_made: 0,
            began: Instant::now(),
            limit: time_limit,
            remarks: Vec::new(),
        })
    }

    /// `usual_cause` is the hint for a failure that nothing else explains.
    pub fn finish(mut self, result: anyhow::Result<()>, usual_cause: &'static str) -> Finding {
        let backlog = AcceptQueues::new().ok().and_then(|it| it.at(self.server.address));
        let backlog = backlog.map(|it| it.backlog);
        let backlog = backlog.filter(|&it| it < BACKLOG_MIN && it < self.peers_made);
        let hint = match backlog {
            Some(_) => BACKLOG_HINT,
            None if self.keep_time().is_err() => SLOW_HINT,
            None => usual_cause,
        };
        let failure = result.err().and_then(|error| {
            let backlog = backlog.map(|it| format!("its listen backlog is only {it}").into());
            Message::join(
                [Some(Message::of(&error)), backlog, self.server.post_mortem()]
                    .into_iter()
                    .flatten(),
            )
        });
        self.server.terminate(Duration::from_millis(200));
        let (remarks, mut hints): (_, Vec<_>) = self.remarks.into_iter().unzip();
        hints.extend(failure.as_ref().map(|_| hint));
        hints.dedup();
        Finding { failure, remarks, hints }
    }

    pub fn remark(&mut self, remark: String, hint: &'static str) {
        self.remarks.push((remark, hint));
    }

    /// Fails once the scenario's time is up.
    pub fn keep_time(&self) -> anyhow::Result<()> {
        ensure!(
            self.began.elapsed() < self.limit,
            "it did not finish within {}",
            show_duration(self.limit)
        );
        Ok(())
    }

    pub fn connect(&mut self) -> anyhow::Result<Peer> {
        self.connect_with(self.timeout, |_| Ok(()))
    }

    /// `prepare` sets options that must be in place before the handshake.
    pub fn connect_with(
        &mut self,
        timeout: Duration,
        prepare: impl FnOnce(&Socket) -> std::io::Result<()>,
    ) -> anyhow::Result<Peer> {
        self.keep_time()?;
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
        self.keep_time()?;
        exchange(peers, self.timeout, || self.keep_time().map(|()| usize::MAX))
    }

    /// Writes to all without reading, until the server takes no more. Before each round, `limit`
    /// says how many bytes a peer may have sent in all.
    ///
    /// Time alone does not show that a server has stopped reading, since the machine may have been
    /// paused. So rounds are counted, and before the last the server must be asleep or have spun.
    pub fn fill(
        &mut self,
        peers: &mut [Peer],
        limit: impl Fn(&Self) -> usize,
    ) -> anyhow::Result<()> {
        const RETRY_AFTER: Duration = Duration::from_millis(2);
        const REFUSALS: u32 = 50;
        const SPIN_NS: u64 = 50_000_000;
        self.server.look_for_children();
        let (mut refusals, mut cpu_ns) = (0, self.server.cpu_ns());
        loop {
            let is_last = refusals >= REFUSALS
                && (self.server.is_asleep()
                    || self.server.cpu_ns() > cpu_ns + SPIN_NS
                    || RETRY_AFTER * refusals > self.timeout);
            let limit = limit(self);
            let round = peers.iter_mut().map(|peer| peer.send(limit.saturating_sub(peer.sent())));
            match round.sum::<anyhow::Result<usize>>()? {
                0 if is_last => return Ok(()),
                0 => {
                    refusals += 1;
                    sleep(RETRY_AFTER);
                }
                _ => (refusals, cpu_ns) = (0, self.server.cpu_ns()),
            }
        }
    }

    /// Remarks on a server that does not fall asleep. It gets several chances, since it may still be
    /// finishing earlier work. A time in which it was neither asleep nor given a CPU is no chance.
    pub fn expect_sleep(&mut self, when: &str, hint: &'static str) {
        const WATCH: Duration = Duration::from_millis(250);
        let (mut busy, mut chances) = (None, 4);
        while chances > 0 && !self.polls && self.keep_time().is_ok() {
            self.server.look_for_children();
            let (before_ns, start) = (self.server.cpu_ns(), Instant::now());
            sleep(WATCH);
            let share = self.server.cpu_ns().saturating_sub(before_ns) as f64
                / start.elapsed().as_nanos() as f64;
            // A small share alone is not enough: one that was given no CPU has used none either.
            if share >= 0.05 {
                (busy, chances) = (Some(share), chances - 1);
            } else if self.server.is_asleep() {
                return;
            }
        }
        if let Some(share) = busy {
            self.remark(format!("it used {:.0}% of a CPU {when}", share * 100.0), hint);
        }
    }
}
