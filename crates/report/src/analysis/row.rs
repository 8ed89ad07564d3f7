//! One server's figures in one cell. Its fields are the JSON keys and the CSV columns.

use onecore_model::cell::{Cell, ClientEngine, ClientWait, Placement, Traffic};
use onecore_model::host::Host;
use onecore_model::latency::{self, Histogram, Percentiles};
use onecore_model::plan::Metric;
use onecore_model::record::{Scheduled, Setup, Slice, Trial, Usage};
use onecore_model::stats::{Estimate, Verdict, median, share_interval};
use onecore_model::status::{Counter, Counters};
use onecore_model::workload::recipe;
use serde::Serialize;

use super::gate::{Decision, Reason};
use crate::analysis::doubt::Doubt;
use crate::analysis::evidence::{Sensitivity, charged, cpu_us};
use crate::analysis::judge::Bound;
use crate::analysis::metrics::{Spec, spec};
use crate::analysis::service::Service;
use crate::analysis::time::{self, Time};

/// Fewer timer ticks say too little of the split into user and system time.
const TICKS_MIN: f64 = 10.0;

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
    /// The same as `ratio` and `paired_value`, for CPU.
    #[serde(skip)]
    pub cpu_ratio: Option<f64>,
    #[serde(skip)]
    pub paired_cpu_us: Option<f64>,
    #[serde(skip)]
    pub gate_reason: Option<Reason>,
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

/// Rates and costs are medians over the trials; percentiles are of their merged histograms.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Speed {
    pub round_trips_per_second: Option<f64>,
    pub round_trips_per_second_min: Option<f64>,
    pub round_trips_per_second_max: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub cpu_us_per_round_trip: Option<f64>,
    /// CPUs that the server kept busy.
    pub server_cores: Option<f64>,
    pub client_cpu_us_per_round_trip: Option<f64>,
    pub client_busy: Option<f64>,
    /// 1 if slowing the client slows the rate by as much, 0 if not at all.
    pub client_sensitivity: Option<f64>,
    pub saturated: Option<bool>,
    pub p50_us: Option<f64>,
    pub p90_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub p99_9_us: Option<f64>,
    pub connect_p50_us: Option<f64>,
    pub connect_p99_us: Option<f64>,
}

/// Why it came out so.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Causes {
    pub user_us_per_round_trip: Option<f64>,
    pub system_us_per_round_trip: Option<f64>,
    pub syscalls_per_round_trip: Option<f64>,
    pub context_switches_per_round_trip: Option<f64>,
    pub messages_per_wakeup: Option<f64>,
    pub cycles_per_round_trip: Option<f64>,
    pub instructions_per_round_trip: Option<f64>,
    pub cache_misses_per_round_trip: Option<f64>,
    pub peak_memory_bytes: Option<u64>,
    pub submissions_per_call: Option<f64>,
    pub submission_queue_peak: Option<u64>,
    pub completion_queue_peak: Option<u64>,
    pub empty_pools_per_round_trip: Option<f64>,
    pub rearms_per_round_trip: Option<f64>,
    pub accept_queue_drops: Option<u64>,
    /// For cold files and disk reads: the share of the bytes that really came from a device.
    pub from_device: Option<f64>,
    /// The share of files that io_uring read into a registered buffer.
    pub buffer_pool_hits: Option<f64>,
    pub setup_us_per_connection: Option<f64>,
    pub user_bytes_per_connection: Option<f64>,
    pub kernel_bytes_per_connection: Option<f64>,
    /// The least and the most that one worker did, as shares of the whole.
    pub worker_share_min: Option<f64>,
    pub worker_share_max: Option<f64>,
    /// The 99% interval of the system time, from the number of ticks that sampled it.
    pub system_us_per_round_trip_low: Option<f64>,
    pub system_us_per_round_trip_high: Option<f64>,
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
        let (spec, interval) = (Spec::of(self), ratio.and_then(|it| it.interval));
        self.ratio = ratio.map(|it| it.value);
        (self.ratio_low, self.ratio_high) = interval.unzip();
        self.change = self.ratio.map(|it| spec.change(it));
        let ends = interval.map(|(low, high)| (spec.change(low), spec.change(high)));
        (self.change_low, self.change_high) = ends.map(|(a, b)| (a.min(b), a.max(b))).unzip();
    }

    /// Fills in the figures that follow from the baseline's, once the ratios are known.
    pub fn pair_with(&mut self, baseline: &Self, host: &Host) {
        let paired = |figure: Option<f64>| figure.filter(|it| it.is_finite());
        let theirs = baseline.paired_value.zip(self.change);
        self.paired_value =
            paired(theirs.map(|(it, change)| it * (1.0 + change))).or(self.paired_value);
        let theirs = baseline.speed.cpu_us_per_round_trip.zip(self.cpu_ratio);
        self.paired_cpu_us = paired(theirs.map(|(us, ratio)| us / ratio)).or(self.paired_cpu_us);
        self.call_ns_to_lead = time::call_ns_to_lead(self, baseline, host);
    }

    /// A metric as tables and charts show it.
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        match metric {
            _ if metric == self.ratio_metric => self.paired_value,
            Metric::ServerCpu => self.paired_cpu_us,
            _ => (spec(metric).figure)(self),
        }
    }

    pub fn cpu_us(&self) -> Option<f64> {
        self.figure(Metric::ServerCpu)
    }

    pub fn set_gate(&mut self, reason: Option<Reason>) {
        (self.gate, self.gate_reason) = (reason.map(Reason::decision), reason);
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
        let (lookups, misses) =
            trials.iter().fold((0, 0), |sum, it| (sum.0 + it.lookups, sum.1 + it.misses));
        self.miss_share = (lookups > 0).then(|| misses as f64 / lookups as f64);
        self.latency = merged(trials, |trial| &trial.latency);
        self.speed = Speed::of(trials, &self.cell, self.latency.as_ref());
        self.causes = Causes::of(trials, scheduled, self.speed.cpu_us_per_round_trip, tick_ns);
        self.paired_value = (Spec::of(self).figure)(self);
        self.paired_cpu_us = self.speed.cpu_us_per_round_trip;

        let middle = |figure: fn(&Trial) -> Option<f64>| {
            median(&finite(trials.iter().filter_map(|it| figure(it))))
        };
        self.warmup_seconds = middle(|it| Some(it.warmup.as_ref()?.wall_ns as f64 / 1e9));
        self.cpu_outside_slices = middle(|it| {
            Some(
                it.outside_cpu_ns? as f64
                    / 1e3
                    / it.usage.as_ref()?.round_trips as f64
                    / cpu_us(it),
            )
        });
        let stalls = trials.iter().filter_map(|it| it.stalls.as_ref());
        let shares = stalls.map(|it| it.set_aside_ns as f64 / it.watched_ns as f64);
        self.stalled_share = onecore_model::stats::mean(&finite(shares));
    }
}

fn merged(trials: &[&Trial], field: fn(&Trial) -> &Option<String>) -> Option<Histogram> {
    let mut total = None;
    for text in trials.iter().filter_map(|trial| field(trial).as_deref()) {
        latency::accumulate(&mut total, latency::decode(text).ok());
    }
    total
}

fn finite(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.filter(|value| value.is_finite()).collect()
}

impl Speed {
    pub(crate) fn of(trials: &[&Trial], cell: &Cell, latency: Option<&Histogram>) -> Self {
        let totals: Vec<_> = trials.iter().map(|trial| trial.total()).collect();
        let middle = |figure: &dyn Fn(&Slice) -> f64| median(&finite(totals.iter().map(figure)));
        let of_client = |figure: Option<f64>| figure.filter(|_| cell.placement != Placement::Alone);
        let rates = finite(trials.iter().map(|it| charged(it).per_second()));
        let saturated =
            trials.iter().filter(|trial| trial.pacing.is_some_and(|it| it.saturated)).count();
        let latency = latency.map(Percentiles::of).unwrap_or_default();
        let connect = merged(trials, |it| &it.connect_latency)
            .as_ref()
            .map(Percentiles::of)
            .unwrap_or_default();
        Self {
            round_trips_per_second: median(&rates),
            round_trips_per_second_min: rates.iter().copied().reduce(f64::min),
            round_trips_per_second_max: rates.iter().copied().reduce(f64::max),
            bytes_per_second: median(&rates)
                .filter(|_| cell.size_bytes > 0)
                .map(|rate| rate * cell.size_bytes as f64),
            cpu_us_per_round_trip: median(&finite(trials.iter().map(|it| cpu_us(it)))),
            server_cores: middle(&|it| it.server_cpu_ns as f64 / it.wall_ns as f64),
            client_cpu_us_per_round_trip: of_client(middle(&|it| {
                it.client_cpu_ns as f64 / 1e3 / it.round_trips as f64
            })),
            client_busy: of_client(middle(&Slice::client_busy)),
            client_sensitivity: Sensitivity::of(trials).map(|it| it.value),
            saturated: cell
                .rate
                .filter(|_| !trials.is_empty())
                .map(|_| saturated * 2 >= trials.len()),
            p50_us: latency.p50,
            p90_us: latency.p90,
            p99_us: latency.p99,
            p99_9_us: latency.p99_9,
            connect_p50_us: connect.p50,
            connect_p99_us: connect.p99,
        }
    }
}

impl Causes {
    pub(crate) fn of(
        trials: &[&Trial],
        Scheduled { cell, padding_ns, .. }: &Scheduled,
        cpu_us: Option<f64>,
        tick_ns: Option<u64>,
    ) -> Self {
        let usages: Vec<&Usage> = trials.iter().filter_map(|trial| trial.usage.as_ref()).collect();
        let round_trips = Some(usages.iter().map(|usage| usage.round_trips).sum());
        let kernel: Counters = usages.iter().map(|usage| &usage.kernel).sum();
        let own: Counters = usages.iter().map(|usage| &usage.own).sum();
        let over = |a: Option<u64>, b: Option<u64>| {
            Some(a? as f64 / b? as f64).filter(|it| it.is_finite())
        };
        let each = |count| over(count, round_trips);
        // The kernel samples the split between user and system; only their sum is exact.
        let sampled_ns = kernel
            .count(Counter::UserNs)
            .zip(kernel.count(Counter::SystemNs))
            .map(|(user, system)| user + system);
        let ticks = over(sampled_ns, tick_ns);
        let sampled_ns = sampled_ns.filter(|_| ticks.is_none_or(|it| it >= TICKS_MIN));
        // The ticks sampled the padding too, all of it as user time.
        let of_cpu =
            |share: f64| cpu_us.map(|us| (share * (us + *padding_ns as f64 / 1e3)).min(us));
        let system_share = over(kernel.count(Counter::SystemNs), sampled_ns);
        let system_us = system_share.and_then(of_cpu);
        let ends =
            system_share.zip(ticks).map(|(share, ticks)| share_interval(share, ticks).map(of_cpu));
        let per_connection = |field: fn(Setup) -> u64| {
            let totals = finite(usages.iter().filter_map(|usage| Some(field(usage.setup?) as f64)));
            median(&totals).map(|total| total / cell.open_connections() as f64)
        };
        let share = |pick: fn(&[u64]) -> Option<&u64>| {
            let of = |it: &&Usage| {
                over(pick(&it.worker_receives).copied(), Some(it.worker_receives.iter().sum()))
            };
            median(&finite(usages.iter().filter_map(of)))
        };
        Self {
            user_us_per_round_trip: cpu_us.zip(system_us).map(|(all, system)| all - system),
            system_us_per_round_trip: system_us,
            system_us_per_round_trip_low: ends.and_then(|it| it[0]),
            system_us_per_round_trip_high: ends.and_then(|it| it[1]),
            syscalls_per_round_trip: each(own.count(Counter::Syscalls)),
            context_switches_per_round_trip: each(kernel.count(Counter::ContextSwitches)),
            messages_per_wakeup: over(round_trips, own.count(Counter::Wakeups)),
            cycles_per_round_trip: each(kernel.count(Counter::Cycles)),
            instructions_per_round_trip: each(kernel.count(Counter::Instructions)),
            cache_misses_per_round_trip: each(kernel.count(Counter::CacheMisses)),
            peak_memory_bytes: kernel.count(Counter::ResidentBytesPeak),
            submissions_per_call: over(
                own.count(Counter::Submissions),
                own.count(Counter::Syscalls),
            ),
            submission_queue_peak: own.count(Counter::SubmissionQueuePeak),
            completion_queue_peak: own.count(Counter::CompletionQueuePeak),
            empty_pools_per_round_trip: each(own.count(Counter::EmptyPools)),
            rearms_per_round_trip: each(own.count(Counter::Rearms)),
            accept_queue_drops: kernel.count(Counter::AcceptQueueDrops),
            from_device: each(
                kernel
                    .count(Counter::DeviceReadBytes)
                    .filter(|_| recipe(cell).from_device_min.is_some()),
            )
            .map(|bytes| (bytes / cell.size_bytes as f64).min(1.0)),
            buffer_pool_hits: over(
                own.count(Counter::BufferPoolHits),
                own.count(Counter::BufferPoolHits)
                    .zip(own.count(Counter::BufferPoolFallbacks))
                    .map(|(hits, misses)| hits + misses),
            ),
            setup_us_per_connection: per_connection(|it| it.wall_ns).map(|ns| ns / 1e3),
            user_bytes_per_connection: per_connection(|it| it.resident_bytes),
            kernel_bytes_per_connection: per_connection(|it| it.kernel_bytes),
            worker_share_min: share(|workers| workers.iter().min()),
            worker_share_max: share(|workers| workers.iter().max()),
        }
    }
}
