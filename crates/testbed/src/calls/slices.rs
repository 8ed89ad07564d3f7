//! Calls that send traffic, and read the clocks around it.

use std::time::Duration;

use onecore_contract::record::{Slice, Stalls};
use onecore_contract::workload::ClientEngine;
use onecore_launch::{Launch, Refusal};
use onecore_load::{Options, Outcome, Phase};
use onecore_sys::process;
use onecore_workload::{Exchange, Fixture};
use serde::{Deserialize, Serialize};

use crate::clocks::{Clocks, Watched};

/// The clocks at one end of a slice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub clocks: Clocks,
    pub server_cpu_ns: u64,
    pub upstream_cpu_ns: Option<u64>,
}

/// What is done around a slice, where server and client are on one machine.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    /// Unmeasured traffic first, which warms the caches.
    pub lead_in: Duration,
    /// Leave the host's stalls out of the latency.
    pub without_stalls: bool,
    /// See [`onecore_load::Client::acknowledge`].
    pub acknowledge: bool,
}

/// What a slice came to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    /// Before the lead-in.
    pub before: Mark,
    pub lead_in: Outcome,
    /// The server's CPU clock after the lead-in.
    pub start_cpu_ns: u64,
    pub outcome: Outcome,
    pub stalls: Option<Stalls>,
    pub after: Mark,
}

impl Measured {
    pub fn slice(&self) -> Slice {
        let Outcome { round_trips, wall_ns, cpu_ns, busy_ns, ref latency, .. } = self.outcome;
        Slice {
            round_trips,
            wall_ns,
            server_cpu_ns: self.after.server_cpu_ns.saturating_sub(self.start_cpu_ns),
            client_cpu_ns: cpu_ns,
            client_busy_ns: busy_ns,
            p50_ns: latency.as_ref().map_or(0, |it| it.value_at_quantile(0.5)),
            released_ns: 0,
        }
    }
}

/// A run of a program that makes its own load.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ended {
    pub stdout: String,
    pub clocks: [Clocks; 2],
    /// Its start and its warm-up included.
    pub cpu_ns: u64,
}

call! {
    /// The reply's error is a list of problems.
    Connect { id: usize, engine: ClientEngine, options: Options, exchange: Exchange } -> Result<(), Vec<String>>, |agent| {
        let client = onecore_load::connect(engine, &options, &exchange);
        Ok(client.map(|client| drop(agent.clients.insert(id, client))))
    }
}

call! {
    Disconnect { id: usize } -> (), |agent| {
        agent.clients.remove(&id);
        Ok(())
    }
}

call! {
    /// Drops `evict` from the page cache, reads the clocks and lets the server run.
    BeginSlice { id: usize, watched: Watched, evict: Option<Fixture> } -> Mark, |agent| {
        evict.map(|fixture| agent.fixtures.evict(fixture)).transpose()?;
        let upstream_cpu_ns = agent.server(id)?.upstream_cpu_ns();
        let server_cpu_ns = agent.cpu_ns(id)?;
        let clocks = Clocks::read(&watched, agent.quota.as_ref())?;
        if agent.frozen.contains(&id) {
            agent.server(id)?.thaw();
        }
        Ok(Mark { clocks, server_cpu_ns, upstream_cpu_ns })
    }
}

call! {
    Drive { id: usize, phase: Phase } -> Outcome, |agent| { Ok(agent.client(id)?.run(phase)) }
}

call! {
    EndSlice { id: usize, watched: Watched } -> Mark, |agent| {
        if agent.frozen.contains(&id) {
            agent.server(id)?.freeze();
        }
        let clocks = Clocks::read(&watched, agent.quota.as_ref())?;
        let server_cpu_ns = agent.cpu_ns(id)?;
        Ok(Mark { clocks, server_cpu_ns, upstream_cpu_ns: agent.server(id)?.upstream_cpu_ns() })
    }
}

call! {
    /// A whole slice, where server and client are on one machine. Anything slow is read before
    /// the lead-in, so that the slice starts with warm caches.
    RunSlice { begin: BeginSlice, phase: Phase, extras: Extras } -> Measured, |agent| {
        let (id, watched) = (begin.id, begin.watched.clone());
        let Extras { lead_in, without_stalls, acknowledge } = extras;
        let before = begin.execute(agent)?;
        let (lead_in, start_cpu_ns) = if lead_in.is_zero() {
            (Outcome::default(), before.server_cpu_ns)
        } else {
            let brief = Phase { duration: lead_in, round_trips_each: 0, record: false, ..phase };
            (agent.client(id)?.run(brief), agent.server(id)?.cpu_ns())
        };
        let (outcome, stalls) = match agent.client(id)? {
            _ if !lead_in.problems.is_empty() => (lead_in.clone(), None),
            client if without_stalls => crate::stalls::run_without(client, phase, &watched.cpus),
            client => (client.run(phase), None),
        };
        let after = EndSlice { id, watched }.execute(agent)?;
        if acknowledge {
            agent.client(id)?.acknowledge();
        }
        Ok(Measured { before, lead_in, start_cpu_ns, outcome, stalls, after })
    }
}

call! {
    /// Runs a program that makes its own load, with these further arguments.
    RunToEnd { launch: Launch, arguments: Vec<String>, watched: Watched } -> Result<Ended, Refusal>, |agent| {
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let launch = agent.fixtures.provide(launch);
        let before_ns = process::own_children_cpu_ns();
        let before = Clocks::read(&watched, agent.quota.as_ref())?;
        let stdout = launch.and_then(|it| onecore_launch::run_to_end(&it, &arguments));
        let clocks = [before, Clocks::read(&watched, agent.quota.as_ref())?];
        let cpu_ns = process::own_children_cpu_ns() - before_ns;
        Ok(stdout.map(|stdout| Ended { stdout, clocks, cpu_ns }))
    }
}
