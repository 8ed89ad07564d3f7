//! A slice of a program that makes its own load: one short run of it.

use std::time::Duration;

use onecore_model::latency;
use onecore_model::plan::Entry;
use onecore_model::record::Slice;
use onecore_model::status::{Counter, Counters};
use onecore_model::units::show_duration;

use super::totals::Totals;
use crate::hosts::calls::RunToEnd;
use crate::hosts::{Context, Halt, unless_problems};

/// The part of `disk-load --json` that a trial keeps.
#[derive(serde::Deserialize)]
struct Summary {
    problems: Vec<String>,
    reads: u64,
    syscalls_per_read: Option<f64>,
    counts: Counters,
    #[serde(with = "latency::encoded")]
    histogram: Option<latency::Histogram>,
}

pub fn slice(cx: &mut Context<'_>, entry: &Entry, totals: &mut Totals) -> Result<(), Halt> {
    let [warmup, duration] = [cx.scheduled.warmup_ns, cx.scheduled.slice_ns]
        .map(|ns| show_duration(Duration::from_nanos(ns)));
    let arguments =
        ["--json", "--verify", "--warmup", &warmup, "--duration", &duration].map(Into::into);
    let call = RunToEnd {
        launch: cx.launch(entry),
        arguments: arguments.into(),
        watched: cx.watched(entry),
    };
    let ended = cx.testbed.server.call(call)??;
    let summary: Summary = serde_json::from_str(&ended.stdout).map_err(anyhow::Error::from)?;
    unless_problems(summary.problems.into_iter().map(Into::into).collect())?;

    let (mut counts, round_trips) = (summary.counts, summary.reads);
    let [wall_ns, server_cpu_ns] =
        [Counter::WallNs, Counter::CpuNs].map(|it| counts.take(it).unwrap_or(0));
    let p50_ns = summary.histogram.as_ref().map_or(0, |it| it.value_at_quantile(0.5));
    totals.trial.slices.push(Slice {
        round_trips,
        wall_ns,
        server_cpu_ns,
        p50_ns,
        ..Slice::default()
    });
    totals.watch.add(ended.clocks[0], ended.clocks[1], ended.cpu_ns);
    latency::accumulate(&mut totals.latency, summary.histogram);

    let syscalls = summary.syscalls_per_read.map(|each| (each * round_trips as f64) as u64);
    let usage = totals.trial.usage.get_or_insert_default();
    usage.round_trips += round_trips;
    usage.kernel.merge(&counts);
    usage.own.merge(&Counters::of(syscalls.map(|count| (Counter::Syscalls, count))));
    Ok(())
}
