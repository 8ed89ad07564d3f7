//! How each cell is to be measured, with the fewest restarts and with guesses for its cost.

use std::time::Duration;

use onecore_model::cell::Cell;
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{self, Behaviour, Cpus, Sampling, Scheduled};

use super::{MS, RESTARTS_MIN, START_NS, restart_groups, round_trips_each, runs, slices};
use crate::schedule::layout::Layout;
use crate::schedule::timing::{REWARM, behaviour_of, warm_time};

/// Guesses for before the pilot: opening a connection, and using it once.
const CONNECT_NS: u64 = 80_000;
const ROUND_TRIP_NS: u64 = 8_000;
const BYTES_PER_NS: u64 = 2;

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
        for group in restart_groups(self.plan, self.servers, &schedule) {
            let restarts = group.iter().map(|&at| schedule[at].restarts).min().unwrap_or(0);
            for &at in &group {
                schedule[at].restarts = restarts;
                let outside_ns = self.outside_startup_ns(group.len(), schedule[at].sampling);
                schedule[at].restart_ns +=
                    (outside_ns + START_NS * self.servers.len() as u64) / group.len() as u64;
            }
        }
        schedule
    }

    /// Those of the servers that are not built in. One that has failed its check gets no verdict, so
    /// its timers may not cost the others their slices.
    fn behaviours(&self) -> Vec<Behaviour> {
        let of = |it: &record::Server| {
            let own = behaviour_of(it, self.servers)?;
            Some(if it.failed_checks.is_empty() {
                own
            } else {
                Behaviour { runs_alone: own.runs_alone, ..Behaviour::default() }
            })
        };
        self.servers.iter().filter_map(of).collect()
    }

    /// Starting and warming those servers, for so many cells.
    pub fn outside_startup_ns(&self, cells: usize, sampling: Sampling) -> u64 {
        let behaviours = self.behaviours();
        let Some(behaviour) = behaviours.iter().max_by_key(|it| (it.follows_clock, it.period_ns))
        else {
            return 0;
        };
        let outside = self.servers.iter().filter(|it| it.behaviour.is_some());
        let (count, start_ns) =
            (behaviours.len() as u64, outside.map(|it| it.start_ns).max().unwrap_or(0));
        let spread_ns =
            if behaviour.follows_clock { behaviour.period_ns.max(1000 * MS) / 2 } else { 75 * MS };
        let rest_ns = spread_ns + REWARM.as_nanos() as u64 * (cells as u64 - 1);
        let warm_ns = warm_time(self.plan, behaviour).as_nanos() as u64;
        match sampling {
            // A warm-up that was set by hand is part of each cell.
            Sampling::Slices if self.plan.warmup_ns.is_some() => start_ns,
            Sampling::SeparateRuns if self.plan.warmup_ns.is_some() => count * start_ns,
            Sampling::SeparateRuns => count * (start_ns + warm_ns + rest_ns),
            // They are warmed on two CPUs or more.
            Sampling::Slices => start_ns + warm_ns.max(behaviour.settles_ns * count / 2) + rest_ns,
        }
    }

    /// `series` is the number of cells times the number of servers.
    fn cell(&self, cell: Cell, cpus: Result<Cpus, String>, series: u64) -> Scheduled {
        let (skipped, cpus) = (cpus.clone().err(), cpus.unwrap_or_default());
        let mut it = Scheduled {
            cell,
            client_wait: self.layout.client_wait(self.plan, &cell, &cpus),
            cpus,
            restarts: RESTARTS_MIN as u32,
            rounds: 1,
            skipped,
            client_engine: self.plan.client_engine.unwrap_or_default(),
            ..Scheduled::default()
        };
        let connect_ns = cell.open_connections() * CONNECT_NS;
        let (plan, behaviours, servers) = (self.plan, self.behaviours(), self.plan.servers.len());
        match plan.method {
            Method::Runs { runs, duration_ns, warmup_ns } => {
                runs::draft(&behaviours, &mut it, runs, duration_ns, warmup_ns)
            }
            Method::Slices { budget_ns } => {
                let share_ns = budget_ns.saturating_sub(self.spent.as_nanos() as u64) / series;
                if slices::are_fair(plan, &cell, &behaviours)
                    && self.layout.holds(&cell, &it.cpus, servers)
                {
                    slices::draft(plan, &mut it, !behaviours.is_empty(), share_ns);
                } else {
                    runs::fit(
                        plan,
                        &mut it,
                        &behaviours,
                        share_ns,
                        connect_ns
                            + START_NS
                            + self.outside_startup_ns(1, Sampling::SeparateRuns) / servers as u64,
                    );
                }
            }
        }
        it.warmup_ns = plan.warmup_ns.unwrap_or(it.warmup_ns);
        if it.skipped.is_some() {
            it.restarts = 0;
        }

        let slice_ns = likely_ns(&cell, it.slice_ns, round_trips_each(&it));
        let slowed_ns = if it.has_slowed_slices() {
            likely_ns(&cell, it.turn_ns().1, round_trips_each(&it))
        } else {
            0
        };
        let lead_in_ns = if it.lead_in_ns > 0 { likely_ns(&cell, it.lead_in_ns, 0) } else { 0 };
        let warmup_ns = likely_ns(&cell, it.warmup_ns, 1);
        it.restart_ns = servers as u64
            * (connect_ns + warmup_ns + lead_in_ns + slice_ns + slowed_ns + it.long_run_ns);
        it
    }
}

#[cfg(test)]
mod tests {
    use onecore_model::host::Host;

    use super::*;

    fn drafted(flags: &str, behaviour: Behaviour) -> (usize, Vec<Scheduled>) {
        let plan = crate::plan::from_flags(flags);
        let host = Host { cpus_allowed: "0-1".parse().unwrap(), ..Host::default() };
        let server = |name: &str| record::Server {
            behaviour: (name == "x").then_some(behaviour),
            ..Default::default()
        };
        let servers = Vec::from_iter(plan.servers.iter().map(|it| server(&it.name)));
        let layout = Layout { server_host: &host, client_hosts: &[], shares_kernel: true };
        let schedule = Drafter { plan: &plan, layout, servers: &servers, spent: Duration::ZERO }
            .draft(&plan.cells);
        (restart_groups(&plan, &servers, &schedule).len(), schedule)
    }

    #[test]
    fn all_but_tails_and_idle_crowds_are_paired_in_slices() {
        let separate =
            |flags| drafted(flags, Behaviour::default()).1[0].sampling == Sampling::SeparateRuns;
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
    fn behaviours_decide_whether_servers_can_take_turns() {
        let separate = |behaviour| {
            let (_, schedule) = drafted(
                "--server 'x=x {port}' --connections 4 --sizes 64 --placements split,shared",
                behaviour,
            );
            schedule.iter().map(|it| it.sampling == Sampling::SeparateRuns).collect::<Vec<_>>()
        };
        assert_eq!(
            separate(Behaviour { works_in_background: true, ..Behaviour::default() }),
            [false, false]
        );
        assert_eq!(
            separate(Behaviour { defers_until_idle: true, ..Behaviour::default() }),
            [true, false]
        );
        assert_eq!(
            separate(Behaviour { follows_clock: true, ..Behaviour::default() }),
            [true, true]
        );
    }

    #[test]
    fn cells_share_a_life_only_where_a_server_needs_warming_and_is_started_alike() {
        let groups = |flags| drafted(flags, Behaviour::default()).0;
        assert_eq!(
            ["", "--server 'x=x {port}'", "--server 'x=x {port} {size}'"].map(groups),
            [16, 1, 2]
        );
    }

    #[test]
    fn a_low_rate_gets_whole_gaps_and_a_deep_pipeline_a_true_estimate() {
        let (_, paced) = drafted("--rates 3 --duration 500ms", Behaviour::default());
        assert_eq!(paced[0].slice_ns / 1_000_000, 666);
        let (_, deep) = drafted(
            "--connections 4 --sizes 1MiB --pipeline 1024 --budget 2s",
            Behaviour::default(),
        );
        assert!(crate::schedule::total(&deep).as_secs() > 100);
    }
}
