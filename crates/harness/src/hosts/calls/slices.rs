//! Calls that send traffic, and read the clocks around it.

use std::time::Duration;

use anyhow::Context;
use onecore_client::{Client, Options, Outcome, Phase};
use onecore_linux::process;
use onecore_model::mix::Mix;
use onecore_model::private::Message;
use onecore_model::record::{Slice, Stalls};
use onecore_model::workload::{Exchange, Fixture};
use serde::{Deserialize, Serialize};

use crate::hosts::clocks::{Clocks, Watched};
use crate::process::{CpuTime, Launch, Refusal};

/// The clocks at one end of a slice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub clocks: Clocks,
    pub cpu: CpuTime,
}

/// What is done around a slice, where server and client are on one machine.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    /// Unmeasured traffic first, which warms the caches.
    pub lead_in: Duration,
    /// Read the server's clock only once its loops sleep.
    pub awaits_loops: bool,
    /// Leave the host's stalls out of the latency.
    pub without_stalls: bool,
    /// See [`onecore_client::Client::acknowledge`].
    pub acknowledge: bool,
}

/// What a slice came to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    /// Before the lead-in.
    pub before: Mark,
    pub lead_in: Outcome,
    /// After the lead-in.
    pub start: CpuTime,
    pub outcome: Outcome,
    pub stalls: Option<Stalls>,
    pub after: Mark,
}

impl Measured {
    /// The CPU time that the sweep's own programs took on the server's machine.
    pub fn own_cpu_ns(&self, has_client: bool) -> u64 {
        let client_ns: u64 =
            [&self.lead_in, &self.outcome].iter().map(|it| it.cpu_ns + it.spin_ns).sum();
        let CpuTime { server_ns, upstream_ns } = self.after.cpu.since(self.before.cpu);
        server_ns + upstream_ns.unwrap_or(0) + if has_client { client_ns } else { 0 }
    }

    pub fn slice(&self) -> Slice {
        let Outcome { round_trips, wall_ns, cpu_ns, busy_ns, ref latency, .. } = self.outcome;
        Slice {
            round_trips,
            wall_ns,
            server_cpu_ns: self.after.cpu.since(self.start).server_ns,
            client_cpu_ns: cpu_ns,
            client_busy_ns: busy_ns,
            p50_ns: latency.as_ref().map_or(0, |it| it.value_at_quantile(0.5)),
            seen_ns: 0,
            steady_ns: match self.outcome.steady_per_second {
                0.0 => 0,
                rate => (round_trips as f64 * 1e9 / rate) as u64,
            },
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
    Connect { id: usize, options: Options, exchange: Exchange } -> Result<(), Vec<Message>>, |agent| {
        let client = onecore_client::connect(&options, &exchange);
        Ok(client.map(|client| drop(agent.clients.insert(id, client))))
    }
}

call! {
    /// The flag that the server at `address` would answer with, if one was forgotten.
    OtherProtocol { address: std::net::SocketAddr, mix: Mix } -> Option<String>, |_| {
        Ok(onecore_client::other_protocol(address, &mix, "add --tls"))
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
        let cpu = agent.server(id)?.cpu_time();
        let clocks = Clocks::read(&watched, agent.quota.as_ref())?;
        if agent.frozen.contains(&id) {
            agent.server(id)?.thaw();
        }
        Ok(Mark { clocks, cpu })
    }
}

call! {
    Drive { id: usize, phase: Phase } -> Outcome, |agent| { Ok(agent.client(id)?.run(phase)) }
}

call! {
    DriveTogether { phases: Vec<(usize, Phase)> } -> Vec<Outcome>, |agent| {
        let all = phases.iter().map(|(id, phase)| Some((agent.clients.get(id)?, *phase)));
        Ok(Client::run_together(all.collect::<Option<Vec<_>>>().context("no such client")?))
    }
}

call! {
    EndSlice { id: usize, watched: Watched } -> Mark, |agent| {
        if agent.frozen.contains(&id) {
            agent.server(id)?.freeze();
        }
        let clocks = Clocks::read(&watched, agent.quota.as_ref())?;
        Ok(Mark { clocks, cpu: agent.server(id)?.cpu_time() })
    }
}

call! {
    /// A whole slice, where server and client are on one machine. Anything slow is read before
    /// the lead-in, so that the slice starts with warm caches.
    RunSlice { begin: BeginSlice, phase: Phase, extras: Extras } -> Measured, |agent| {
        let (id, watched) = (begin.id, begin.watched.clone());
        let Extras { lead_in, awaits_loops, without_stalls, acknowledge } = extras;
        let before = begin.execute(agent)?;
        let (lead_in, start) = if !lead_in.is_zero() {
            let brief = Phase { duration: lead_in, round_trips_each: 0, record: false, ..phase };
            let (outcome, server) = (agent.client(id)?.run(brief), agent.server(id)?);
            server.await_loops();
            (outcome, CpuTime { server_ns: server.cpu_ns(), ..before.cpu })
        } else {
            (Outcome::default(), before.cpu)
        };
        let (outcome, stalls) = match agent.client(id)? {
            _ if !lead_in.problems.is_empty() => (lead_in.clone(), None),
            client if without_stalls => crate::hosts::stalls::run_without(client, phase, &watched.cpus),
            client => (client.run(phase), None),
        };
        if awaits_loops {
            agent.server(id)?.await_loops();
        }
        let after = EndSlice { id, watched }.execute(agent)?;
        if acknowledge {
            agent.client(id)?.acknowledge();
        }
        Ok(Measured { before, lead_in, start, outcome, stalls, after })
    }
}

call! {
    /// Runs a program that makes its own load, with these further arguments.
    RunToEnd { launch: Launch, arguments: Vec<String>, watched: Watched } -> Result<Ended, Refusal>, |agent| {
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let launch = agent.fixtures.provide(launch);
        let before_ns = process::own_children_cpu_ns();
        let before = Clocks::read(&watched, agent.quota.as_ref())?;
        let stdout = launch.and_then(|it| crate::process::run_to_end(&it, &arguments));
        let clocks = [before, Clocks::read(&watched, agent.quota.as_ref())?];
        let cpu_ns = process::own_children_cpu_ns() - before_ns;
        Ok(stdout.map(|stdout| Ended { stdout, clocks, cpu_ns }))
    }
}
