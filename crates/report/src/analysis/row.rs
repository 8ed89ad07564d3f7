//! One server's figures in one cell. Its fields are the JSON keys and the CSV columns.

use std::collections::BTreeMap;

use onecore_model::cell::{Cell, ClientEngine, ClientWait, Placement, Traffic};
use onecore_model::latency::Histogram;
use onecore_model::plan::{Check, Metric};
use onecore_model::record::{Scheduled, Slice, Trial};
use onecore_model::stats::{Decision, Estimate, Verdict, median};
use serde::Serialize;

use super::doubt::Doubt;
use super::evidence::{cpu_us, outside_us};
use super::figures::{Causes, Speed, Time, finite, merged};
use super::judge::{Bound, Evidence};
use super::metrics::{Spec, spec};
use super::parts::{Part, PartsUs};
use super::service::Service;

/// What was not measured is `None`, never 0.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub server: String,
    pub connections: u64,
    #[serde(serialize_with = "null_if_zero")]
    pub size_bytes: u64,
    pub placement: Placement,
    pub traffic: Traffic,
    pub pipeline: u64,
    pub churn: bool,
    pub idle_connections: u64,
    pub work_us: f64,
    pub workers: u64,
    pub offered_per_second: Option<u64>,
    pub load_percent: Option<u64>,
    pub verdict: Verdict,
    pub ratio: Option<f64>,
    pub ratio_metric: Metric,
    pub ratio_low: Option<f64>,
    pub ratio_high: Option<f64>,
    /// The baseline's p99 over this server's, at fixed rates.
    pub p99_ratio: Option<f64>,
    pub p99_verdict: Option<Verdict>,
    pub client_bound: bool,
    pub trials: usize,
    pub trials_set_aside: usize,
    /// At a fixed rate, those in which the client fell behind its own schedule.
    pub trials_late: usize,
    pub problem: Option<String>,
    #[serde(flatten)]
    pub speed: Speed,
    #[serde(flatten)]
    pub causes: Causes,
    pub client_engine: Option<ClientEngine>,
    pub bound: Option<Bound>,
    pub doubts: Vec<Doubt>,
    /// For an unclear verdict, the budget for the whole run that would probably settle it.
    pub settle_budget_seconds: Option<u64>,
    pub warmup_seconds: Option<f64>,
    /// The share of the server's CPU that it used while it was not being driven.
    pub cpu_outside_slices: Option<f64>,
    /// The share of the long runs whose latencies were set aside because the host stood still.
    pub stalled_share: Option<f64>,
    #[serde(flatten)]
    pub service: Service,
    pub client_wait: Option<ClientWait>,
    /// The metric's own change against the baseline, as a share: 0.13 is 13% more of it.
    pub change: Option<f64>,
    pub change_low: Option<f64>,
    pub change_high: Option<f64>,
    /// For a server that is not built in: the greatest age at which it was measured.
    pub life_seconds: Option<f64>,
    /// Idempotent requests that were sent again, because the server closed a connection.
    pub retries: Option<u64>,
    pub gate: Option<Decision>,
    /// Replies that the protocol calls errors. The first on a connection ends the trial as invalid.
    pub error_replies: Option<usize>,
    /// The share of the keys that were looked up and not found.
    pub miss_share: Option<f64>,
    /// With `--headroom`: how often it makes each system call.
    pub calls_per_request: Option<serde_json::Value>,
    /// What was burnt on each message, and has been taken off the rate, the CPU and the ratios.
    pub padding_us: Option<f64>,
    /// The metric as it is shown: the baseline's figure, changed by `change`. Unlike a server's own
    /// median, it holds none of the host's changes of speed that the baseline's does not.
    pub paired_value: Option<f64>,
    pub time_us: Option<Time>,
    pub call_ns_to_lead: Option<f64>,
    pub checks: Option<BTreeMap<Check, Decision>>,
    /// From a profile: where it differs most from the baseline, and for one of our own servers all its parts.
    pub profile: Option<Vec<Part>>,
    pub parts_us: Option<PartsUs>,
    /// Its CPU is clearly not the baseline's.
    #[serde(skip)]
    pub cpu_differs: bool,
    /// The same as `ratio` and `paired_value`, for CPU.
    #[serde(skip)]
    pub cpu_ratio: Option<Estimate>,
    #[serde(skip)]
    pub paired_cpu_us: Option<f64>,
    /// For a gate: each metric against the baseline's, with disturbed trials where most were.
    #[serde(skip)]
    pub evidence: Vec<(Metric, Evidence)>,
    /// For a gate: the p99 of a typical trial, in µs.
    #[serde(skip)]
    pub p99_of_trials: Option<Estimate>,
    #[serde(skip)]
    pub round_trips: u64,
    /// The server is not built in.
    #[serde(skip)]
    pub is_outside: bool,
    /// It is known to run just what the baseline does.
    #[serde(skip)]
    pub is_copy: bool,
    #[serde(skip)]
    pub cell: Cell,
    /// Every valid trial's total, and whether it counted.
    #[serde(skip)]
    pub dots: Vec<(Slice, bool)>,
    #[serde(skip)]
    pub latency: Option<Histogram>,
}

fn null_if_zero<S: serde::Serializer>(size: &u64, to: S) -> Result<S::Ok, S::Error> {
    (*size > 0).then_some(size).serialize(to)
}

impl Row {
    /// A row with no figures and no verdict yet.
    pub fn empty(server: &str, cell: Cell, ratio_metric: Metric) -> Self {
        Self {
            server: server.into(),
            connections: cell.connections,
            size_bytes: cell.size_bytes,
            placement: cell.placement,
            traffic: cell.traffic,
            pipeline: cell.pipeline,
            churn: cell.churn,
            idle_connections: cell.idle,
            work_us: cell.work_ns as f64 / 1e3,
            workers: cell.workers,
            offered_per_second: cell.rate,
            load_percent: cell.load_percent,
            ratio_metric,
            cell,
            ..Self::default()
        }
    }

    pub fn set_ratio(&mut self, ratio: Option<Estimate>) {
        let (spec, interval) = (self.spec(), ratio.and_then(|it| it.interval));
        self.ratio = ratio.map(|it| it.value);
        (self.ratio_low, self.ratio_high) = interval.unzip();
        self.change = self.ratio.map(|it| spec.change(it));
        let ends = interval.map(|(low, high)| (spec.change(low), spec.change(high)));
        (self.change_low, self.change_high) = ends.map(|(a, b)| (a.min(b), a.max(b))).unzip();
    }

    /// Fills in the figures that follow from the baseline's, once the ratios are known.
    pub fn pair_with(&mut self, baseline: &Self) {
        let paired = |figure: Option<f64>| figure.filter(|it| it.is_finite());
        let theirs = baseline.paired_value.zip(self.change);
        self.paired_value =
            paired(theirs.map(|(it, change)| it * (1.0 + change))).or(self.paired_value);
        let theirs = baseline.speed.cpu_us_per_round_trip.zip(self.cpu_ratio);
        self.paired_cpu_us =
            paired(theirs.map(|(us, ratio)| us / ratio.value)).or(self.paired_cpu_us);
    }

    /// A metric as tables and charts show it.
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        match metric {
            _ if metric == self.ratio_metric => self.paired_value,
            Metric::ServerCpu => self.paired_cpu_us,
            _ => self.own_figure(metric),
        }
    }

    /// With no regard to the baseline's.
    fn own_figure(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Throughput => self.speed.round_trips_per_second,
            Metric::ServerCpu => self.speed.cpu_us_per_round_trip,
            Metric::LatencyP50 => self.speed.p50_us,
            Metric::LatencyP99 => self.speed.p99_us,
            Metric::Memory => self.causes.peak_memory_bytes.map(|it| it as f64),
        }
    }

    /// That of its verdict. On a disk, round trips are reads.
    pub(crate) fn spec(&self) -> Spec {
        let spec = spec(self.ratio_metric);
        match (self.placement, self.ratio_metric) {
            (Placement::Alone, Metric::Throughput) => {
                Spec { heading: "Reads a second", noun: "reads", ..spec }
            }
            (Placement::Alone, Metric::ServerCpu) => {
                Spec { title: "CPU per read", heading: "Server CPU per read in µs", ..spec }
            }
            _ => spec,
        }
    }

    pub(crate) fn shown(&self) -> Option<String> {
        self.paired_value.map(self.spec().show)
    }

    pub fn cpu_us(&self) -> Option<f64> {
        self.figure(Metric::ServerCpu)
    }

    pub fn estimate(&self) -> Option<Estimate> {
        Some(Estimate { value: self.ratio?, interval: self.ratio_low.zip(self.ratio_high) })
    }

    /// The size of the change at the near end of its interval.
    pub fn least_change(&self) -> Option<f64> {
        Some(self.change_low?.max(-self.change_high?).max(0.0))
    }

    /// Whether it was told to be the same as the baseline, better or worse.
    pub fn has_verdict(&self) -> bool {
        matches!(self.verdict, Verdict::Same | Verdict::Better | Verdict::Worse)
    }

    /// The first doubt that leaves no verdict.
    pub fn withheld_by(&self) -> Option<Doubt> {
        self.doubts.iter().copied().find(|it| it.withholds())
    }

    pub fn is_withheld(&self) -> bool {
        self.withheld_by().is_some()
    }

    /// Whether its interval is the server's own: no bound, and not the client's.
    pub fn has_exact_interval(&self) -> bool {
        self.verdict != Verdict::ClientBound
            && self.bound.is_none()
            && !self.has_problem()
            && !self.is_withheld()
    }

    /// Rows that have this in common can share a table.
    pub fn table(&self) -> (Placement, Metric) {
        (self.placement, self.ratio_metric)
    }

    pub fn distance_from_typical(&self) -> (u64, u64) {
        (self.connections.abs_diff(256), self.size_bytes.abs_diff(64))
    }

    /// Whether it failed or could not run, and so has no figures to trust.
    pub fn has_problem(&self) -> bool {
        matches!(self.verdict, Verdict::Invalid | Verdict::Unsupported)
    }

    /// Fills in the figures from the trials that count.
    pub fn measure(&mut self, trials: &[&Trial], scheduled: &Scheduled, tick_ns: Option<u64>) {
        self.retries = Some(trials.iter().map(|it| it.retries).sum());
        self.round_trips = trials.iter().map(|it| it.total().round_trips).sum();
        let (lookups, misses) =
            trials.iter().fold((0, 0), |sum, it| (sum.0 + it.lookups, sum.1 + it.misses));
        self.miss_share = (lookups > 0).then(|| misses as f64 / lookups as f64);
        self.latency = merged(trials, |trial| &trial.latency);
        self.speed = Speed::of(trials, &self.cell, self.latency.as_ref());
        self.causes = Causes::of(trials, scheduled, self.speed.cpu_us_per_round_trip, tick_ns);
        self.paired_value = self.own_figure(self.ratio_metric);
        self.paired_cpu_us = self.speed.cpu_us_per_round_trip;

        let middle = |figure: fn(&Trial) -> Option<f64>| {
            median(&finite(trials.iter().filter_map(|it| figure(it))))
        };
        self.warmup_seconds = middle(|it| Some(it.warmup.as_ref()?.wall_ns as f64 / 1e9));
        self.cpu_outside_slices = middle(|it| Some(outside_us(it)? / cpu_us(it)));
        let stalls = trials.iter().filter_map(|it| it.stalls.as_ref());
        let shares = stalls.map(|it| it.set_aside_ns as f64 / it.watched_ns as f64);
        self.stalled_share = onecore_model::stats::mean(&finite(shares));
    }
}
