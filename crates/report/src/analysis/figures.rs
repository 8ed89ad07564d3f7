//! What one server's trials add up to, with no regard to any other's.

use onecore_model::cell::{Cell, Placement};
use onecore_model::latency::{self, Histogram, Percentiles};
use onecore_model::record::{Scheduled, Setup, Slice, Trial, Usage};
use onecore_model::stats::{mean, median, share_interval};
use onecore_model::status::{Counter, Counters};
use onecore_model::workload::recipe;
use serde::Serialize;

use super::client_limit::Sensitivity;
use super::evidence::{charged, cpu_us, outside_us};

/// Fewer timer ticks say too little of the split into user and system time.
const TICKS_MIN: f64 = 10.0;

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

/// In µs. The parts add up to the CPU for a round trip.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Time {
    /// Entering and leaving the kernel: each system call at the cost of an empty one.
    pub calls: f64,
    /// Waking threads and switching between them, with warm caches.
    pub switches: f64,
    /// User time, as the timer tick samples it. See [`own_us`].
    pub own: f64,
    /// The rest, which on a socket is mostly TCP.
    pub kernel: f64,
}

pub fn merged(trials: &[&Trial], field: fn(&Trial) -> &Option<String>) -> Option<Histogram> {
    let mut total = None;
    for text in trials.iter().filter_map(|trial| field(trial).as_deref()) {
        latency::accumulate(&mut total, latency::decode(text).ok());
    }
    total
}

pub fn finite(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.filter(|value| value.is_finite()).collect()
}

impl Speed {
    pub(crate) fn of(trials: &[&Trial], cell: &Cell, latency: Option<&Histogram>) -> Self {
        let totals: Vec<_> = trials.iter().map(|trial| trial.total()).collect();
        let middle = |figure: &dyn Fn(&Slice) -> f64| median(&finite(totals.iter().map(figure)));
        let of_client = |figure: Option<f64>| figure.filter(|_| cell.placement != Placement::Alone);
        // A slice at a fixed rate ends with the wait for its last replies, which is no time of falling behind.
        let rate = |trial: &&Trial| match cell
            .rate
            .zip(trial.pacing.filter(|it| !it.saturated && it.offered > 0))
        {
            Some((rate, pacing)) => {
                rate as f64 * (1.0 - pacing.unsent as f64 / pacing.offered as f64)
            }
            None => charged(trial).per_second(),
        };
        let rates = finite(trials.iter().map(rate));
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

/// The background work for a round trip that a median leaves out, since few trials have it. It is
/// taken for user time, as that of a compiler or a garbage collector is.
fn occasional_us(trials: &[&Trial]) -> Option<f64> {
    let each = finite(trials.iter().filter_map(|trial| outside_us(trial)));
    Some((mean(&each)? - median(&each)?).max(0.0))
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
        // The ticks also sampled user time that is not in `cpu_us`.
        let further_us = *padding_ns as f64 / 1e3 + occasional_us(trials).unwrap_or(0.0);
        let of_cpu = |share: f64| cpu_us.map(|us| (share * (us + further_us)).min(us));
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
