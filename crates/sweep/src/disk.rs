//! A trial of disk reads: one run of `disk-load`, which is its own client.

use std::time::Duration;

use onecore_contract::latency;
use onecore_contract::plan::Entry;
use onecore_contract::record::{Outcome, Slice, Trial, Usage};
use onecore_contract::status::Counters;
use onecore_contract::units::show_duration;
use onecore_disk::Summary;
use onecore_launch::Refusal;

use crate::agent::Request;
use crate::disturbance::Watch;
use crate::trial::{Restart, launch};

pub fn trial(restart: &mut Restart<'_>, entry: &Entry) -> anyhow::Result<Trial> {
    let scheduled = restart.scheduled;
    let launch = launch(entry, restart.plan, scheduled);
    let mut trial = Trial::new(scheduled.cell, restart.number, &entry.name);
    let cpus = &scheduled.cpus.server;
    let mut watch = Watch::new(cpus.0.clone(), restart.testbed.server_host.siblings_of(cpus).0);

    let [warmup, duration] =
        [scheduled.warmup_ns, scheduled.slice_ns].map(|ns| show_duration(Duration::from_nanos(ns)));
    let arguments =
        ["--json", "--verify", "--warmup", &warmup, "--duration", &duration].map(Into::into);
    let before = restart.clocks(&watch)?;
    let output: Result<String, Refusal> =
        restart.testbed.server.call(Request::ReadDisk(launch, arguments.into()))?;
    let after = restart.clocks(&watch)?;
    let summary = match output.map(|text| serde_json::from_str::<Summary>(&text)) {
        Ok(summary) => summary?,
        Err(refusal) => {
            return Ok(Trial {
                outcome: crate::trial::outcome_of(&refusal),
                problems: vec![refusal.problem],
                ..trial
            });
        }
    };
    if !summary.valid {
        return Ok(Trial { outcome: Outcome::Invalid, problems: summary.problems, ..trial });
    }

    let mut kernel = summary.counts;
    let [wall_ns, server_cpu_ns] =
        ["wall_ns", "cpu_ns"].map(|name| kernel.0.remove(name).unwrap_or(0));
    // The run was as busy throughout as in its measured part.
    watch.add(
        before,
        after,
        (after.since(before) as f64 * server_cpu_ns as f64 / wall_ns as f64) as u64,
    );
    let syscalls =
        summary.syscalls_per_read.map(|each| ("syscalls", (each * summary.reads as f64) as u64));
    trial.slices =
        vec![Slice { round_trips: summary.reads, wall_ns, server_cpu_ns, ..Slice::default() }];
    trial.usage = Some(Usage {
        round_trips: summary.reads,
        kernel,
        own: Counters::default().with(syscalls),
        ..Usage::default()
    });
    trial.latency = summary.histogram.as_ref().and_then(latency::encode);
    trial.disturbance = watch.disturbance();
    trial.set_aside = watch.reason_to_set_aside().map(Into::into);
    Ok(trial)
}
