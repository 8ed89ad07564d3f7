//! The processes of one server: finding them, signalling them and learning that they have ended.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_linux::child::{self, Confinement, Group, Signal};
use onecore_linux::listeners::{self, Listener};
use onecore_linux::process::{self, Stat};

use crate::process::server::POLL_EVERY;
use crate::process::supervisor::{Stdin, Supervisor};

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it kills them all, unless they were attached to.
pub struct Processes {
    parent: Parent,
    /// As last seen.
    pub members: Vec<u32>,
    /// [`process::last_id`] at that time.
    seen_at: Option<u32>,
}

enum Parent {
    /// One of our servers, which start no processes.
    Ours(Group),
    Supervised(Supervisor),
    /// Someone else started it, so it is only looked at.
    Attached(u32),
}

impl Processes {
    /// The stderr of [`Processes::child`] is piped, and for one that `reports` its stdout too.
    pub fn spawn(
        mut command: Command,
        confinement: Confinement,
        reports: bool,
        stdin: Stdin,
    ) -> io::Result<Self> {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        command.stdout(if reports { Stdio::piped() } else { Stdio::null() });
        let parent = match reports {
            true => Parent::Ours(Group::spawn(command, confinement)?),
            false => Parent::Supervised(Supervisor::spawn(&command, confinement, stdin)?),
        };
        let mut processes = Self { parent, members: Vec::new(), seen_at: None };
        processes.members.push(processes.leader());
        Ok(processes)
    }

    pub fn attach(pid: u32) -> Self {
        Self { parent: Parent::Attached(pid), members: vec![pid], seen_at: None }
    }

    pub fn are_attached(&self) -> bool {
        matches!(self.parent, Parent::Attached(_))
    }

    /// Our own child, which holds the pipes.
    pub fn child(&mut self) -> &mut Child {
        match &mut self.parent {
            Parent::Ours(group) => &mut group.leader,
            Parent::Supervised(supervisor) => &mut supervisor.process,
            Parent::Attached(_) => unreachable!("only what we started has pipes"),
        }
    }

    /// The process that the command started.
    pub fn leader(&self) -> u32 {
        match &self.parent {
            Parent::Ours(group) => group.leader.id(),
            Parent::Supervised(supervisor) => supervisor.leader,
            Parent::Attached(pid) => *pid,
        }
    }

    /// Brings `members` up to date. That reads all of `/proc`, unless nothing has been started.
    pub fn look(&mut self) {
        if matches!(self.parent, Parent::Ours(_)) {
            return;
        }
        let now = process::last_id();
        if now.is_none() || now != self.seen_at {
            (self.members, self.seen_at) = (self.find(), now);
        }
    }

    fn find(&self) -> Vec<u32> {
        let found = match &self.parent {
            Parent::Supervised(supervisor) => process::descendants(supervisor.process.id()),
            Parent::Attached(pid) => {
                // It may be the shell that we run under.
                let own = std::process::id();
                let ours = process::descendants(own);
                let mut all = process::descendants(*pid);
                all.retain(|(pid, _)| *pid != own && !ours.iter().any(|it| it.0 == *pid));
                all.extend(Stat::read(*pid).map(|stat| (*pid, stat)));
                all
            }
            Parent::Ours(group) => process::family(group.leader.id()),
        };
        found.into_iter().map(|(pid, _)| pid).collect()
    }

    /// Every thread of `members`: its process's id, and its own.
    pub fn threads(&self) -> impl Iterator<Item = (u32, u32)> {
        let of = |&pid| process::threads(pid).into_iter().map(move |tid| (pid, tid));
        self.members.iter().flat_map(of)
    }

    /// Whether any of them listens on `port`. `None` where `/proc` does not let us see, or they are
    /// in another network namespace.
    pub fn listen_on(&self, port: u16) -> Option<bool> {
        let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let ours = namespace(std::process::id());
        let is_visible = ours.is_some() && self.members.iter().all(|&pid| namespace(pid) == ours);
        Some(self.ports().contains(&port)).filter(|&holds| holds || is_visible)
    }

    /// Those that they listen on, in rising order.
    pub fn ports(&self) -> Vec<u16> {
        let held = self.descriptors();
        let own = listeners::tcp().into_iter().filter(|it| held.contains(&it.socket));
        Vec::from_iter(BTreeSet::from_iter(own.map(|it| it.port)))
    }

    pub fn listen_on_unix_socket(&self) -> bool {
        let held = self.descriptors();
        listeners::unix().iter().any(|socket| held.contains(socket))
    }

    /// Whether other processes accept connections at their address too: with `SO_REUSEPORT`, or
    /// from the same socket. An ancestor that has handed the socket down does not count.
    pub fn share_port(&self, port: u16) -> bool {
        let held = self.descriptors();
        let on_port = listeners::tcp().into_iter().filter(|it| it.port == port);
        let (own, others): (Vec<Listener>, Vec<_>) =
            on_port.partition(|it| held.contains(&it.socket));
        let parent = |pid: &u32| Stat::read(*pid).map(|it| it.parent);
        let ancestors = Vec::from_iter(std::iter::successors(Some(self.leader()), parent));
        let sockets = Vec::from_iter(own.iter().map(|it| it.socket.clone()));
        let mut strangers = process::all().into_iter();
        others.iter().any(|other| own.iter().any(|it| it.local == other.local))
            || strangers.any(|pid| {
                !self.members.contains(&pid)
                    && !ancestors.contains(&pid)
                    && process::descriptors(pid).iter().any(|it| sockets.contains(it))
                    // It may have been started since the members were listed.
                    && !self.find().contains(&pid)
            })
    }

    pub fn descriptors(&self) -> Vec<String> {
        self.members.iter().flat_map(|&pid| process::descriptors(pid)).collect()
    }

    /// Watches until `stop` disconnects, and returns whether children ended without being waited for.
    pub fn watch_children(&self, stop: Receiver<()>) -> impl FnOnce() -> bool + Send + use<> {
        let root = match &self.parent {
            Parent::Supervised(supervisor) => supervisor.process.id(),
            _ => self.leader(),
        };
        move || {
            let family = || {
                HashMap::<_, _>::from_iter(
                    process::descendants(root)
                        .into_iter()
                        .chain(Stat::read(root).map(|it| (root, it))),
                )
            };
            let first = family();
            let mut seen = first.clone();
            while stop.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                seen.extend(family());
            }
            let last = family();
            // Every process has a page fault, so waiting for one always raises its parent's count.
            let never_waits = |pid| {
                first
                    .get(&pid)
                    .zip(last.get(&pid))
                    .is_some_and(|(then, now)| then.reaped_faults == now.reaped_faults)
            };
            seen.iter()
                .filter(|(pid, it)| !last.contains_key(pid) && never_waits(it.parent))
                .count()
                >= 3
        }
    }

    /// CPU time of those that have ended.
    pub fn reaped_ns(&self) -> u64 {
        let reaper = match &self.parent {
            Parent::Ours(_) => return 0,
            Parent::Supervised(supervisor) => Some(supervisor.process.id()),
            Parent::Attached(_) => None,
        };
        let all = self.members.iter().copied().chain(reaper);
        all.filter_map(Stat::read).map(|stat| stat.reaped_ns).sum()
    }

    /// Signals the members as last seen.
    pub fn signal(&self, signal: Signal) {
        match &self.parent {
            Parent::Ours(group) => group.signal(signal),
            Parent::Attached(_) => {}
            // The only failure is that one has ended, which callers learn by waiting.
            Parent::Supervised(_) => {
                self.members.iter().for_each(|&pid| drop(child::signal(pid, signal)))
            }
        }
    }

    /// How the leader ended, once none of them is left running.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        match &mut self.parent {
            Parent::Attached(_) => None,
            Parent::Ours(group) => group.leader.try_wait().ok()?,
            Parent::Supervised(supervisor) => supervisor.exit_status(),
        }
    }

    /// The same, but it waits where all of them are ending, since a client notices that first.
    pub fn await_exit(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        self.look();
        let is_ending = |(pid, tid)| Stat::of_thread(pid, tid).is_none_or(|stat| stat.is_exiting);
        while self.exit_status().is_none()
            && !self.are_attached()
            && self.threads().all(is_ending)
            && Instant::now() < deadline
        {
            sleep(POLL_EVERY);
        }
        self.exit_status()
    }
}
