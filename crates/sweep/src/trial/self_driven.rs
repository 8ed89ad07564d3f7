//! A slice of a program that makes its own load: one short run of it.

use std::time::Duration;

use onecore_contract::latency;
use onecore_contract::plan::Entry;
use onecore_contract::record::Slice;
use onecore_contract::status::{Counter, Counters};
use onecore_contract::units::show_duration;
use onecore_disk::Summary;
use onecore_testbed::calls::RunToEnd;

use super::life::{Context, Halt, unless_problems};
use super::tally::Tally;

pub fn slice(cx: &mut Context<'_>, entry: &Entry, tally: &mut Tally) -> Result<(), Halt> {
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
    unless_problems(summary.problems)?;

    let (mut counts, round_trips) = (summary.counts, summary.reads);
    let [wall_ns, server_cpu_ns] =
        [Counter::WallNs, Counter::CpuNs].map(|it| counts.take(it).unwrap_or(0));
    let p50_ns = summary.histogram.as_ref().map_or(0, |it| it.value_at_quantile(0.5));
    tally.trial.slices.push(Slice {
        round_trips,
        wall_ns,
        server_cpu_ns,
        p50_ns,
        ..Slice::default()
    });
    tally.watch.add(ended.clocks[0], ended.clocks[1], ended.cpu_ns);
    latency::accumulate(&mut tally.latency, summary.histogram);

    let syscalls = summary.syscalls_per_read.map(|each| (each * round_trips as f64) as u64);
    let usage = tally.trial.usage.get_or_insert_default();
    usage.round_trips += round_trips;
    usage.kernel.merge(&counts);
    usage.own.merge(&Counters::of(syscalls.map(|count| (Counter::Syscalls, count))));
    Ok(())
}
