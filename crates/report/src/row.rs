//! One server's figures in one cell. Its fields are the JSON keys and the CSV columns.

use onecore_contract::latency::{self, Histogram, Percentiles};
use onecore_contract::plan::Metric;
use onecore_contract::record::{Setup, Slice, Trial, Usage};
use onecore_contract::status::Counters;
use onecore_contract::workload::{Cell, Placement, Traffic};
use onecore_stats::{Estimate, Verdict, median};
use serde::Serialize;

/// What was not measured is `None`, never 0.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub server: String,
    pub connections: u64,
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

    #[serde(skip)]
    pub cell: Cell,
    /// Every valid trial's total, and whether it counted.
    #[serde(skip)]
    pub dots: Vec<(Slice, bool)>,
    #[serde(skip)]
    pub latency: Option<Histogram>,
    /// Each trial was disturbed, or nearly each, so the figures include disturbed ones.
    #[serde(skip)]
    pub disturbed: bool,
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
            verdict: Verdict::Unclear,
            ratio: None,
            ratio_metric,
            ratio_low: None,
            ratio_high: None,
            p99_ratio: None,
            p99_verdict: None,
            client_bound: false,
            trials: 0,
            trials_set_aside: 0,
            trials_late: 0,
            problem: None,
            speed: Speed::default(),
            causes: Causes::default(),
            cell,
            dots: Vec::new(),
            latency: None,
            disturbed: false,
        }
    }

    pub fn estimate(&self) -> Option<Estimate> {
        Some(Estimate { value: self.ratio?, interval: self.ratio_low.zip(self.ratio_high) })
    }

    /// Whether it failed or could not run, and so has no figures to trust.
    pub fn is_void(&self) -> bool {
        matches!(self.verdict, Verdict::Invalid | Verdict::Unsupported)
    }

    /// Fills in the figures from the trials that count.
    pub fn measure(&mut self, trials: &[&Trial]) {
        self.latency = merged(trials, |trial| &trial.latency);
        self.speed = Speed::of(trials, &self.cell, self.latency.as_ref());
        self.causes = Causes::of(trials, &self.cell, self.speed.cpu_us_per_round_trip);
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
    fn of(trials: &[&Trial], cell: &Cell, latency: Option<&Histogram>) -> Self {
        let totals: Vec<_> = trials.iter().map(|trial| trial.total()).collect();
        let middle = |figure: &dyn Fn(&Slice) -> f64| median(&finite(totals.iter().map(figure)));
        let of_client = |figure: Option<f64>| figure.filter(|_| cell.placement != Placement::Alone);
        let rates = finite(totals.iter().map(Slice::per_second));
        let sensitivities = trials.iter().filter_map(|trial| {
            let (slowed, before) = (trial.slowed?, trial.slices.last()?.per_second());
            let after = slowed.round_trips as f64 * 1e9 / slowed.wall_ns as f64;
            Some((before / after - 1.0) / slowed.share)
        });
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
            bytes_per_second: median(&rates).map(|rate| rate * cell.size_bytes as f64),
            cpu_us_per_round_trip: middle(&Slice::server_cpu_us),
            server_cores: middle(&|it| it.server_cpu_ns as f64 / it.wall_ns as f64),
            client_cpu_us_per_round_trip: of_client(middle(&|it| {
                it.client_cpu_ns as f64 / 1e3 / it.round_trips as f64
            })),
            client_busy: of_client(middle(&Slice::client_busy)),
            client_sensitivity: median(&finite(sensitivities)),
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
    fn of(trials: &[&Trial], cell: &Cell, cpu_us: Option<f64>) -> Self {
        let usages: Vec<&Usage> = trials.iter().filter_map(|trial| trial.usage.as_ref()).collect();
        let round_trips = Some(usages.iter().map(|usage| usage.round_trips).sum());
        let kernel: Counters = usages.iter().map(|usage| &usage.kernel).sum();
        let own: Counters = usages.iter().map(|usage| &usage.own).sum();
        let over = |a: Option<u64>, b: Option<u64>| {
            Some(a? as f64 / b? as f64).filter(|it| it.is_finite())
        };
        let each = |count| over(count, round_trips);
        // The kernel samples the split between user and system; only their sum is exact.
        let sampled_ns =
            kernel.get("user_ns").zip(kernel.get("system_ns")).map(|(user, system)| user + system);
        let part_of_cpu = |name| Some(cpu_us? * over(kernel.get(name), sampled_ns)?);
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
            user_us_per_round_trip: part_of_cpu("user_ns"),
            system_us_per_round_trip: part_of_cpu("system_ns"),
            syscalls_per_round_trip: each(own.get("syscalls")),
            context_switches_per_round_trip: each(kernel.get("context_switches")),
            messages_per_wakeup: over(round_trips, own.get("wakeups")),
            cycles_per_round_trip: each(kernel.get("cycles")),
            instructions_per_round_trip: each(kernel.get("instructions")),
            cache_misses_per_round_trip: each(kernel.get("cache_misses")),
            peak_memory_bytes: kernel.get("resident_bytes_peak"),
            submissions_per_call: over(own.get("submissions"), own.get("syscalls")),
            submission_queue_peak: own.get("submission_queue_peak"),
            completion_queue_peak: own.get("completion_queue_peak"),
            empty_pools_per_round_trip: each(own.get("empty_pools")),
            rearms_per_round_trip: each(own.get("rearms")),
            accept_queue_drops: kernel.get("accept_queue_drops"),
            from_device: each(kernel.get("device_read_bytes").filter(|_| cell.traffic.is_cold()))
                .map(|bytes| (bytes / cell.size_bytes as f64).min(1.0)),
            buffer_pool_hits: over(
                own.get("buffer_pool_hits"),
                own.get("buffer_pool_hits")
                    .zip(own.get("buffer_pool_fallbacks"))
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
