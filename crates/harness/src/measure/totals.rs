//! Adds up one trial as it is measured.

use onecore_model::latency::{self, Histogram};
use onecore_model::record::Trial;

use crate::hosts::Watch;
use crate::hosts::Watched;
use crate::hosts::calls::Measured;

#[derive(Default)]
pub struct Totals {
    pub trial: Trial,
    /// All since the warm-up, lead-ins included.
    pub round_trips: u64,
    pub latency: Option<Histogram>,
    pub watch: Watch,
    connect_latency: Option<Histogram>,
    /// The server's CPU clock when it was first read, and when last.
    cpu_ns: Option<(u64, u64)>,
    client_is_watched: bool,
    /// The CPU time of a proxy's upstream, and the time in which it used that.
    upstream_ns: Option<(u64, u64)>,
    /// Sent and received.
    wire_bytes: (u64, u64),
}

impl Totals {
    pub fn new(trial: Trial, watched: &Watched, client_is_watched: bool) -> Self {
        Self { trial, watch: Watch::new(watched), client_is_watched, ..Self::default() }
    }

    /// The server has had no traffic since its clock was last read.
    pub fn idled_until(&mut self, cpu_ns: u64) {
        let (first_ns, last_ns) = self.cpu_ns.unwrap_or((cpu_ns, cpu_ns));
        *self.trial.outside_cpu_ns.get_or_insert(0) += cpu_ns.saturating_sub(last_ns);
        self.cpu_ns = Some((first_ns, cpu_ns));
    }

    /// Accounts for any stretch of traffic.
    pub fn drove(&mut self, measured: &Measured) {
        let Measured { before, lead_in, outcome, after, .. } = measured;
        self.idled_until(before.cpu.server_ns);
        self.cpu_ns = self.cpu_ns.map(|(first_ns, _)| (first_ns, after.cpu.server_ns));
        self.round_trips += lead_in.round_trips + outcome.round_trips;
        self.trial.lookups += outcome.totals.lookups;
        self.trial.misses += outcome.totals.misses;
        self.trial.retries += lead_in.totals.retries + outcome.totals.retries;
        self.watch.add(before.clocks, after.clocks, measured.own_cpu_ns(self.client_is_watched));
        if let Some(ns) = after.cpu.since(before.cpu).upstream_ns {
            let (cpu_ns, wall_ns) = self.upstream_ns.unwrap_or_default();
            self.upstream_ns = Some((cpu_ns + ns, wall_ns + lead_in.wall_ns + outcome.wall_ns));
        }
        self.wire_bytes.0 += lead_in.totals.sent_bytes + outcome.totals.sent_bytes;
        self.wire_bytes.1 += lead_in.totals.received_bytes + outcome.totals.received_bytes;
    }

    /// The mean length of a request and of a reply.
    pub fn wire_bytes(&self) -> Option<(u64, u64)> {
        self.wire_bytes
            .0
            .checked_div(self.round_trips)
            .zip(self.wire_bytes.1.checked_div(self.round_trips))
    }

    /// Takes a stretch's latencies, and how it kept its rate, for the trial's.
    pub fn keep_latency(&mut self, measured: Measured) {
        (self.trial.pacing, self.trial.stalls) = (measured.outcome.pacing, measured.stalls);
        latency::accumulate(&mut self.latency, measured.outcome.latency);
        latency::accumulate(&mut self.connect_latency, measured.outcome.connect_latency);
    }

    pub fn whole_cpu_ns(&self) -> Option<u64> {
        self.cpu_ns.map(|(first_ns, last_ns)| last_ns.saturating_sub(first_ns))
    }

    pub fn finish(self) -> Trial {
        Trial {
            latency: self.latency.as_ref().and_then(latency::encode),
            connect_latency: self.connect_latency.as_ref().and_then(latency::encode),
            upstream_busy: self
                .upstream_ns
                .map(|(cpu_ns, wall_ns)| cpu_ns as f64 / wall_ns.max(1) as f64),
            disturbance: self.watch.disturbance(),
            set_aside: self
                .watch
                .reason_to_set_aside()
                .map(|it| it.to_string())
                .or(self.trial.set_aside),
            ..self.trial
        }
    }
}
