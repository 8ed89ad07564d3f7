//! The result of a stand-alone run, as JSON or as text.

use std::fmt;

use onecore_model::cell::{ClientEngine, ClientWait};
use onecore_model::latency::Percentiles;
use onecore_model::record::CLIENT_BUSY_MAX;
use onecore_model::units::{CpuList, counted, grouped, show_size};
use serde::Serialize;
use serde_json::Number;

use crate::pace::LATE_NS;
use crate::{Options, Outcome};

/// What was not measured is null, never 0.
#[derive(Serialize)]
pub struct Summary {
    pub valid: bool,
    problems: Vec<String>,
    round_trips: u64,
    round_trips_per_second: Option<f64>,
    bytes_per_second: Option<f64>,
    latency_us: Percentiles,
    connect_latency_us: Option<Percentiles>,
    offered_per_second: Option<Number>,
    saturated: Option<bool>,
    unsent: Option<u64>,
    sent_late: Option<u64>,
    duration_seconds: f64,
    client_cpu_us_per_round_trip: Option<f64>,
    client_busy: Option<f64>,
    target: String,
    connections: u64,
    idle_connections: u64,
    size_bytes: Option<u64>,
    pipeline: u64,
    churn: bool,
    engine: ClientEngine,
    wait: ClientWait,
    threads: u64,
    cpus: CpuList,
    reconnections: u64,
    retries: u64,
}

impl Summary {
    pub fn new(
        options: &Options,
        size_bytes: Option<u64>,
        rate: Option<f64>,
        outcome: Outcome,
        secrets: &onecore_model::private::Secrets,
    ) -> Self {
        let Outcome { round_trips, pacing, .. } = outcome;
        let mut problems = Vec::from_iter(outcome.problems.iter().map(|it| it.reveal(secrets)));
        let measured = problems.is_empty() && round_trips > 0;
        let figure = |value: f64| measured.then_some(value);
        let seconds = outcome.wall_ns as f64 / 1e9;
        let per_second = figure(round_trips as f64 / seconds);
        if let Some(pacing) = pacing.filter(|pacing| pacing.generator_late && problems.is_empty()) {
            problems.push(format!(
                "the generator was late: of {} messages, {} left over {} ms late with a connection \
                 free and {} were never sent; lower --rate, or give the client more --threads and --cpus",
                pacing.offered,
                pacing.late,
                LATE_NS / 1_000_000,
                pacing.unsent
            ));
        }
        if problems.is_empty() && !measured {
            problems.push("no round trip was made; raise --rate or --duration".into());
        }
        let threads = options.threads.min(options.cell.connections);
        Self {
            valid: problems.is_empty(),
            problems,
            round_trips,
            round_trips_per_second: per_second,
            bytes_per_second: per_second.zip(size_bytes).map(|(rate, size)| rate * size as f64),
            latency_us: outcome.latency.as_ref().map(Percentiles::of).unwrap_or_default(),
            connect_latency_us: outcome
                .connect_latency
                .filter(|it| !it.is_empty())
                .map(|it| Percentiles::of(&it)),
            offered_per_second: rate.and_then(|it| {
                if it.fract() == 0.0 { Some((it as u64).into()) } else { Number::from_f64(it) }
            }),
            reconnections: outcome.totals.reconnections,
            retries: outcome.totals.retries,
            saturated: pacing.map(|pacing| pacing.saturated),
            unsent: pacing.map(|pacing| pacing.unsent),
            sent_late: pacing.map(|pacing| pacing.late),
            duration_seconds: seconds,
            client_cpu_us_per_round_trip: figure(outcome.cpu_ns as f64 / 1e3 / round_trips as f64),
            client_busy: figure(outcome.busy_ns as f64 / outcome.wall_ns as f64),
            target: options.target.to_string(),
            connections: options.cell.connections,
            idle_connections: options.cell.idle,
            size_bytes,
            pipeline: options.cell.pipeline,
            churn: options.cell.churn,
            engine: options.engine,
            wait: options.wait,
            threads,
            cpus: options.cpus.iter().copied().take(threads as usize).collect(),
        }
    }

    /// It keeps the figures so far.
    pub fn interrupted(self) -> Self {
        Self { valid: false, problems: vec!["the run was interrupted".into()], ..self }
    }

    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size =
            self.size_bytes.map(|size| format!(" x {}", show_size(size))).unwrap_or_default();
        let Self { target, connections, threads, cpus, .. } = self;
        let connections = counted(*connections as usize, "connection");
        let threads = counted(*threads as usize, &format!("{} client thread", self.engine));
        write!(f, "{target}: {connections}{size}, {threads} on CPU {cpus}")?;
        if self.wait == ClientWait::Poll {
            write!(f, ", polling")?;
        }
        let Some(per_second) = self.round_trips_per_second else { return Ok(()) };
        let (total, seconds) = (grouped(self.round_trips), self.duration_seconds);
        write!(
            f,
            "\n  round trips  {}/s ({total} in {seconds:.2} s)",
            if per_second < 10.0 {
                format!("{per_second:.2}")
            } else {
                grouped(per_second.round() as u64)
            }
        )?;
        if let Some(bytes) = self.bytes_per_second {
            write!(f, ", {:.1} MiB/s", bytes / f64::from(1 << 20))?;
        }
        if let Some(offered) = &self.offered_per_second {
            write!(
                f,
                "\n  offered      {}/s",
                offered.as_u64().map_or(offered.to_string(), grouped)
            )?;
        }
        if self.saturated == Some(true) {
            write!(f, ", saturated: the latencies below are lower bounds")?;
        }
        write!(f, "\n  latency      {}", self.latency_us)?;
        if let Some(connect) = &self.connect_latency_us {
            write!(f, "\n  connecting   {}", connect)?;
        }
        if self.reconnections > 0 {
            write!(
                f,
                "\n  reconnected  {}, after the server closed; {} sent again",
                counted(self.reconnections as usize, "time"),
                counted(self.retries as usize, "request")
            )?;
        }
        if let Some((cpu_us, busy)) = self.client_cpu_us_per_round_trip.zip(self.client_busy) {
            write!(
                f,
                "\n  client       {cpu_us:.2} µs of CPU per round trip, {:.0}% busy",
                busy * 100.0
            )?;
            if busy > CLIENT_BUSY_MAX {
                write!(f, ": this may measure the client; try --engine uring, or more --cpus")?;
            }
        }
        Ok(())
    }
}
