//! How each cell is to be measured, with the fewest restarts and with guesses for its cost.

use std::time::Duration;

use onecore_contract::plan::{Method, Metric, Plan};
use onecore_contract::record::{self, Cpus, Habits, Scheduled};
use onecore_contract::workload::{Cell, Placement};
use onecore_workload::{Driver, recipe};

use super::{MS, RESTARTS_MIN, lives, round_trips_each, warm_time};
use crate::layout::Layout;

/// Short enough that the host rarely changes speed within a round.
const SHORT_SLICE_NS: u64 = 8 * MS;

/// Server and client on different CPUs take longer to fall into step.
const SPLIT_SLICE_NS: u64 = 15 * MS;

/// With a lead-in of 1 ms, a server with many threads reads about 5% dearer than in a long run.
const LEAD_IN_NS: u64 = 4 * MS;

/// For a slice that starts with cold caches, or with a process of its own.
const LONG_SLICE_NS: u64 = 40 * MS;

/// The fewest messages in a slice at a fixed rate.
const PACED_MESSAGES_MIN: u64 = 10;

/// Guesses for before the pilot: starting a server, and opening a connection or using it once.
const START_NS: u64 = 15 * MS;
const CONNECT_NS: u64 = 80_000;
const ROUND_TRIP_NS: u64 = 8_000;
const BYTES_PER_NS: u64 = 2;

pub fn warmup_for(duration: Duration) -> Duration {
    (duration / 3).min(Duration::from_secs(1))
}

/// The length of a separate run that takes `total` with its start, warm-up and slowed slice.
pub fn fit_run(total: Duration) -> Duration {
    let usable = total.saturating_sub(Duration::from_nanos(START_NS));
    let fitted = (usable * 2 / 3).max(usable.saturating_sub(Duration::from_millis(1200)));
    Duration::from_millis((fitted.as_millis() as u64).max(50))
}

/// At a fixed rate, rounds up to a whole number of the gaps between messages.
fn whole_gaps(cell: &Cell, ns: u64, messages_min: u64) -> u64 {
    let Some(rate) = cell.rate.map(u128::from) else { return ns };
    let messages = (u128::from(ns) * rate).div_ceil(1_000_000_000).max(messages_min.into());
    (messages * 1_000_000_000 / rate) as u64
}

/// How long a stretch of traffic takes: its own length or the round trips that it must make, and
/// then the replies that are still in flight.
fn likely_ns(cell: &Cell, duration_ns: u64, round_trips_each: u64) -> u64 {
    if cell.is_paced() {
        return duration_ns;
    }
    let each_ns = ROUND_TRIP_NS + cell.size_bytes / BYTES_PER_NS + cell.work_ns;
    let ns = |count: u64| count.saturating_mul(each_ns).min(u64::MAX >> 12);
    (duration_ns + ns(cell.in_flight())).max(ns(round_trips_each * cell.connections))
}

pub struct Drafter<'a> {
    pub plan: &'a Plan,
    pub layout: Layout<'a>,
    /// What is known of the servers so far.
    pub servers: &'a [record::Server],
    /// The part of the budget that has been used.
    pub spent: Duration,
}

impl Drafter<'_> {
    pub fn draft(&self, cells: &[Cell]) -> Vec<Scheduled> {
        let placed: Vec<_> =
            cells.iter().map(|cell| (*cell, self.layout.place(self.plan, cell))).collect();
        let series =
            placed.iter().filter(|(_, cpus)| cpus.is_ok()).count().max(1) * self.plan.servers.len();
        let mut schedule: Vec<_> =
            placed.into_iter().map(|(cell, cpus)| self.cell(cell, cpus, series as u64)).collect();
        for group in lives(self.plan, &schedule) {
            let restarts = group.iter().map(|&at| schedule[at].restarts).min().unwrap_or(0);
            for &at in &group {
                schedule[at].restarts = restarts;
                schedule[at].restart_ns += self.life_ns(group.len()) / group.len() as u64;
            }
        }
        schedule
    }

    /// Each server's habits; none for a built-in one. One that has failed its check gets no
    /// verdict, so its timers may not cost the others their slices.
    fn habits(&self) -> impl Iterator<Item = Option<Habits>> {
        let pairs = self.plan.servers.iter().zip(self.servers);
        let habits = |it: &record::Server| {
            it.habits.filter(|_| it.failed_checks.is_empty()).unwrap_or_default()
        };
        pairs.map(move |(entry, it)| (!entry.is_built_in()).then(|| habits(it)))
    }

    /// Starting and warming all the servers, for so many cells.
    pub fn life_ns(&self, cells: usize) -> u64 {
        let warm_ns = |habits: Habits| {
            // The first cell's warm-up varies by a quarter, and each further cell gets a short one.
            let share =
                if self.plan.warmup_ns.is_some() { 0.0 } else { 0.2 + 0.3 * (cells - 1) as f64 };
            let deferred = if habits.defers_until_idle { 1.5 } else { 1.0 };
            ((warm_time(self.plan, &habits).as_secs_f64() + share) * deferred * 1e9) as u64
        };
        let starts_ns: u64 = self.servers.iter().map(|it| it.start_ns.max(START_NS)).sum();
        starts_ns + self.habits().flatten().map(warm_ns).sum::<u64>()
    }

    /// Work that follows the clock is overcharged when servers take turns. Work that waits for
    /// idleness would be done at every turn, which is fair to the CPU but not to speed.
    fn can_take_turns(&self, cell: &Cell, cpus: &Cpus) -> bool {
        let metric = self.plan.metric_of(cell);
        // An attached server cannot be frozen.
        let attaches = self.plan.servers.iter().any(|it| it.attached.is_some());
        let forbids = |it: Habits| {
            it.follows_clock
                || (it.defers_until_idle && metric != Metric::ServerCpu)
                || (attaches && (it.polls || it.works_in_background))
        };
        cell.idle == 0
            && metric != Metric::LatencyP99
            && !self.habits().flatten().any(forbids)
            && self.layout.holds(cell, cpus, self.plan.servers.len())
    }

    /// `series` is the number of cells times the number of servers.
    fn cell(&self, cell: Cell, cpus: Result<Cpus, String>, series: u64) -> Scheduled {
        let (skipped, cpus) = (cpus.clone().err(), cpus.unwrap_or_default());
        let mut it = Scheduled {
            cell,
            client_wait: self.layout.client_wait(self.plan, &cell, &cpus),
            cpus,
            separate: true,
            restarts: RESTARTS_MIN as u32,
            rounds: 1,
            slice_ns: 0,
            warmup_ns: 0,
            restart_ns: 0,
            skipped,
            client_engine: self.plan.client_engine.unwrap_or_default(),
            lead_in_ns: 0,
            long_run_ns: 0,
            floor_bytes: 0,
        };
        let connect_ns = cell.open_connections() * CONNECT_NS;
        match self.plan.method {
            Method::Runs { runs, duration_ns, warmup_ns } => {
                (it.restarts, it.slice_ns, it.warmup_ns) = (runs, duration_ns, warmup_ns);
            }
            Method::Slices { budget_ns } => {
                let share_ns = budget_ns.saturating_sub(self.spent.as_nanos() as u64) / series;
                match self.can_take_turns(&cell, &it.cpus) {
                    true => self.in_slices(&mut it, share_ns),
                    false => self.in_separate_runs(&mut it, share_ns, connect_ns),
                }
            }
        }
        it.warmup_ns = self.plan.warmup_ns.unwrap_or(it.warmup_ns);
        if it.separate {
            it.slice_ns = whole_gaps(&cell, it.slice_ns, 1);
            // Two halves show whether someone else's server drifts.
            it.rounds = if self.plan.has_black_box() && !cell.is_paced() { 2 } else { 1 };
        }
        if it.skipped.is_some() {
            it.restarts = 0;
        }

        let slice_ns = likely_ns(&cell, it.slice_ns, round_trips_each(&it));
        let slowed_ns = match (it.has_slowed_slices(), it.separate) {
            (false, _) => 0,
            (true, true) => likely_ns(&cell, (it.slice_ns / 8).min(200 * MS), 1),
            (true, false) => slice_ns,
        };
        let lead_in_ns = if it.lead_in_ns > 0 { likely_ns(&cell, it.lead_in_ns, 0) } else { 0 };
        let warmup_ns = likely_ns(&cell, it.warmup_ns, 1);
        it.restart_ns = self.plan.servers.len() as u64
            * (connect_ns + warmup_ns + lead_in_ns + slice_ns + slowed_ns + it.long_run_ns);
        it
    }

    fn in_slices(&self, it: &mut Scheduled, share_ns: u64) {
        let (cell, recipe) = (&it.cell, recipe(&it.cell));
        // A lead-in could hide a server's own pause, and would blur who pays for closing.
        let leads_in =
            !self.plan.has_black_box() && !cell.churn && recipe.driver != Driver::SelfDriven;
        let slice_ns = match cell.placement {
            _ if !leads_in || recipe.evicts() => LONG_SLICE_NS,
            Placement::Burst | Placement::Shared if !cell.is_paced() => SHORT_SLICE_NS,
            _ => SPLIT_SLICE_NS,
        };
        it.separate = false;
        it.slice_ns = whole_gaps(cell, slice_ns, PACED_MESSAGES_MIN);
        it.warmup_ns = if leads_in { MS } else { slice_ns / 4 };
        it.lead_in_ns = if leads_in { LEAD_IN_NS } else { 0 };
        if cell.is_paced() {
            it.long_run_ns =
                whole_gaps(cell, (share_ns / 20).clamp(50 * MS, 3000 * MS), PACED_MESSAGES_MIN);
        }
    }

    fn in_separate_runs(&self, it: &mut Scheduled, share_ns: u64, connect_ns: u64) {
        let setup_ns = connect_ns + self.life_ns(1) / self.plan.servers.len() as u64;
        let restarts = (share_ns / (1000 * MS + 2 * setup_ns)).clamp(RESTARTS_MIN, 12);
        let mut duration =
            fit_run(Duration::from_nanos((share_ns / restarts).saturating_sub(setup_ns)));
        // Most timers divide a second.
        if self.habits().flatten().any(|it| it.follows_clock) && self.plan.warmup_ns.is_none() {
            duration = Duration::from_secs(duration.as_secs().max(1));
        }
        it.restarts = restarts as u32;
        (it.slice_ns, it.warmup_ns) =
            (duration.as_nanos() as u64, warmup_for(duration).as_nanos() as u64);
    }
}

#[cfg(test)]
mod tests {
    use onecore_contract::host::Host;

    use super::*;

    fn drafted(flags: &str, habits: Habits) -> (Plan, Vec<Scheduled>) {
        let plan = crate::plan::from_flags(flags);
        let host = Host { cpus_allowed: "0-1".parse().unwrap(), ..Host::default() };
        let servers =
            vec![record::Server { habits: Some(habits), ..Default::default() }; plan.servers.len()];
        let layout = Layout { server_host: &host, client_hosts: &[], shares_kernel: true };
        let schedule = Drafter { plan: &plan, layout, servers: &servers, spent: Duration::ZERO }
            .draft(&plan.cells);
        (plan, schedule)
    }

    #[test]
    fn all_but_tails_and_idle_crowds_are_paired_in_slices() {
        let separate = |flags| drafted(flags, Habits::default()).1[0].separate;
        assert!(
            ![
                "--rates 5k",
                "--churn",
                "--metric latency_p50",
                "--traffic disk --sizes 4KiB --connections 8"
            ]
            .into_iter()
            .any(separate)
        );
        assert!(["--metric latency_p99", "--idle 10", "--runs 3"].into_iter().all(separate));
    }

    #[test]
    fn habits_decide_whether_servers_can_take_turns() {
        let separate = |habits| {
            let (_, schedule) = drafted(
                "--server 'x=x {port}' --connections 4 --sizes 64 --placements split,shared",
                habits,
            );
            schedule.iter().map(|it| it.separate).collect::<Vec<_>>()
        };
        assert_eq!(
            separate(Habits { works_in_background: true, ..Habits::default() }),
            [false, false]
        );
        assert_eq!(
            separate(Habits { defers_until_idle: true, ..Habits::default() }),
            [true, false]
        );
        assert_eq!(separate(Habits { follows_clock: true, ..Habits::default() }), [true, true]);
    }

    #[test]
    fn cells_share_a_life_only_where_a_server_needs_warming_and_is_started_alike() {
        let groups = |flags| {
            let (plan, schedule) = drafted(flags, Habits::default());
            lives(&plan, &schedule).len()
        };
        assert_eq!(
            ["", "--server 'x=x {port}'", "--server 'x=x {port} {size}'"].map(groups),
            [16, 2, 4]
        );
    }

    #[test]
    fn a_low_rate_gets_whole_gaps_and_a_deep_pipeline_a_true_estimate() {
        let (_, paced) = drafted("--rates 3 --duration 500ms", Habits::default());
        assert_eq!(paced[0].slice_ns / MS, 666);
        let (_, deep) =
            drafted("--connections 4 --sizes 1MiB --pipeline 1024 --budget 2s", Habits::default());
        assert!(crate::schedule::total(&deep).as_secs() > 100);
    }
}
