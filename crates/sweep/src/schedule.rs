//! Dividing the time among the cells. It is settled before measuring and never revised, so no
//! result can decide when to stop.

use std::time::Duration;

use onecore_contract::plan::{Method, Metric, Plan};
use onecore_contract::record::{Cpus, Scheduled};
use onecore_contract::workload::{Cell, Placement};

use crate::layout::Layout;

const MS: u64 = 1_000_000;

/// Short enough that the host rarely changes speed within a round, and long enough that
/// switching between servers hardly matters. Below this range, the scheduler has not settled and
/// a server with many threads looks dearer than it is.
const SLICE_NS: std::ops::RangeInclusive<u64> = 10 * MS..=30 * MS;

/// The clock of a thread that never sleeps moves in timer ticks, which a slice must dwarf.
pub const POLLING_SLICE_NS: u64 = *SLICE_NS.end();

/// Restarts are the samples, so time goes to them first, and only then to more rounds.
const RESTARTS: std::ops::RangeInclusive<u64> = 6..=40;
const USUAL_ROUNDS: std::ops::RangeInclusive<u64> = 1..=8;

/// The traffic for each server in a restart. Past this, a fresh sample tells more than a round.
const USUAL_TRAFFIC_NS: u64 = 100 * MS;

/// Guesses for before the pilot: starting a server, and opening a connection or using it once.
const START_NS: u64 = 15 * MS;
const CONNECT_NS: u64 = 80_000;
const ROUND_TRIP_NS: u64 = 12_000;
const BYTES_PER_NS: u64 = 3;

/// What the pilot learnt about a cell measured in slices.
#[derive(Clone, Copy, Debug)]
pub struct Pilot {
    /// The part of a restart that is not rounds.
    pub setup_ns: u64,
    pub round_ns: u64,
    /// The spread of one round's log ratios.
    pub noise: f64,
    pub client_bound: bool,
}

pub fn warmup_for(duration: Duration) -> Duration {
    (duration / 3).min(Duration::from_secs(1))
}

/// The length of a separate run that takes `total` with its start, warm-up and probe.
pub fn fit_run(total: Duration) -> Duration {
    let usable = total.saturating_sub(Duration::from_nanos(START_NS));
    let fitted = (usable * 2 / 3).max(usable.saturating_sub(Duration::from_millis(1200)));
    Duration::from_millis((fitted.as_millis() as u64).max(50))
}

/// The unmeasured traffic before a slice, which warms the caches.
pub fn lead_in_ns(slice_ns: u64) -> u64 {
    (slice_ns / 16).max(MS)
}

/// A slice goes on until every connection has had its round trips.
fn likely_slice_ns(cell: &Cell, slice_ns: u64) -> u64 {
    let round_trip_ns = ROUND_TRIP_NS + cell.size_bytes / BYTES_PER_NS + cell.work_ns;
    slice_ns.max(12 * cell.connections * round_trip_ns)
}

/// The rounds of a restart, where the budget allows and does not force more.
pub fn usual_rounds(scheduled: &Scheduled) -> u64 {
    let rounds = USUAL_TRAFFIC_NS / likely_slice_ns(&scheduled.cell, scheduled.slice_ns);
    rounds.clamp(*USUAL_ROUNDS.start(), *USUAL_ROUNDS.end())
}

/// A schedule from guesses alone, with the fewest restarts. [`allocate`] then spends the budget.
pub fn draft(plan: &Plan, layout: Layout<'_>) -> Vec<Scheduled> {
    let placed: Vec<_> = plan.cells.iter().map(|cell| (*cell, layout.place(plan, cell))).collect();
    let servers = plan.servers.len() as u64;
    let series = placed.iter().filter(|(_, cpus)| cpus.is_ok()).count().max(1) as u64 * servers;
    let draft_one = |(cell, cpus): (Cell, Result<Cpus, String>)| {
        let (skipped, cpus) = (cpus.clone().err(), cpus.unwrap_or_default());
        let setup_ns = START_NS + cell.open_connections() * CONNECT_NS;
        let sliceable = !cell.churn
            && cell.placement != Placement::Alone
            && !cell.is_paced()
            && cell.idle == 0
            && plan.metric.is_none_or(|it| it != Metric::LatencyP99)
            && layout.holds(&cell, &cpus, plan.servers.len());
        let (separate, restarts, slice_ns, warmup_ns) = match plan.method {
            Method::Runs { runs, duration_ns, warmup_ns } => {
                (true, runs.into(), duration_ns, warmup_ns)
            }
            Method::Slices { budget_ns } if sliceable => {
                let slice_ns = (budget_ns / series / 30).clamp(*SLICE_NS.start(), *SLICE_NS.end());
                // On a shared core traffic is steady from its first turn, so the shortest will do,
                // unless files must be evicted before each slice.
                let brief = cell.placement == Placement::Shared && !cell.traffic.is_cold();
                let measured_ns = if brief { *SLICE_NS.start() } else { slice_ns };
                (false, *RESTARTS.start(), measured_ns, slice_ns / 2)
            }
            Method::Slices { budget_ns } => {
                let restarts =
                    (budget_ns / series / (1000 * MS + 2 * setup_ns)).clamp(*RESTARTS.start(), 12);
                let duration = fit_run(Duration::from_nanos(
                    (budget_ns / series / restarts).saturating_sub(setup_ns),
                ));
                (true, restarts, duration.as_nanos() as u64, warmup_for(duration).as_nanos() as u64)
            }
        };
        let traffic_ns = match separate {
            true => slice_ns + (slice_ns / 8).min(200 * MS),
            false => likely_slice_ns(&cell, slice_ns) * 3 / 2,
        };
        Scheduled {
            cell,
            cpus,
            separate,
            restarts: if skipped.is_some() { 0 } else { restarts as u32 },
            rounds: 1,
            slice_ns,
            warmup_ns,
            restart_ns: servers * (setup_ns + warmup_ns + traffic_ns),
            skipped,
        }
    };
    placed.into_iter().map(draft_one).collect()
}

fn cost_ns(scheduled: &Scheduled) -> u64 {
    u64::from(scheduled.restarts) * scheduled.restart_ns
}

/// How long the schedule should take.
pub fn total(schedule: &[Scheduled]) -> Duration {
    Duration::from_nanos(schedule.iter().map(cost_ns).sum())
}

/// Spends `budget` on the cells that have a pilot. Each first gets the fewest restarts, of one
/// round. The rest goes where it narrows the intervals most: a noisy cell gets up to four times
/// the share of a quiet one, and a client-bound one little, since more would buy no verdict.
pub fn allocate(schedule: &mut [Scheduled], pilots: &[Option<Pilot>], budget: Duration) {
    let telling: Vec<_> =
        pilots.iter().flatten().filter(|it| !it.client_bound).map(|it| it.noise).collect();
    let usual_noise = onecore_stats::median(&telling).unwrap_or(0.0).max(1e-3);
    let usual_ns = |scheduled: &Scheduled, pilot: &Pilot| {
        pilot.setup_ns + usual_rounds(scheduled) * pilot.round_ns
    };
    let weight = |scheduled: &Scheduled, pilot: &Pilot| {
        // The root tempers a pilot that is too short to know the noise well.
        let by_noise = (pilot.noise / usual_noise).sqrt().clamp(0.5, 2.0);
        let need = if pilot.client_bound { 0.1 } else { by_noise };
        // The sum of the cells' variances is least when time goes by the root of a sample's cost.
        need * (usual_ns(scheduled, pilot) as f64).sqrt()
    };
    for (scheduled, pilot) in schedule.iter_mut().zip(pilots) {
        if let Some(pilot) = pilot {
            scheduled.restart_ns = pilot.setup_ns + pilot.round_ns;
        }
    }
    let mut spare_ns = budget.saturating_sub(total(schedule)).as_nanos() as u64;
    let piloted = schedule.iter_mut().zip(pilots).filter_map(|(it, pilot)| Some((it, (*pilot)?)));
    let mut piloted: Vec<_> = piloted.collect();
    // The dearest go first, so that what their rounding takes or leaves is made up by the rest.
    piloted.sort_by_key(|(scheduled, _)| std::cmp::Reverse(scheduled.restart_ns));
    let mut weight_left: f64 = piloted.iter().map(|(it, pilot)| weight(it, pilot)).sum();
    for (scheduled, pilot) in piloted {
        let (least_ns, weight) = (cost_ns(scheduled), weight(scheduled, &pilot));
        let share_ns = least_ns + (spare_ns as f64 * weight / weight_left) as u64;
        let Pilot { setup_ns, round_ns, .. } = pilot;
        let restarts =
            (share_ns / usual_ns(scheduled, &pilot)).clamp(*RESTARTS.start(), *RESTARTS.end());
        let rounds = ((share_ns / restarts - setup_ns + round_ns / 3) / round_ns).max(1);
        (scheduled.restarts, scheduled.rounds) = (restarts as u32, rounds as u32);
        scheduled.restart_ns = setup_ns + rounds * round_ns;
        spare_ns = spare_ns.saturating_sub(cost_ns(scheduled) - least_ns);
        weight_left -= weight;
    }
}

#[cfg(test)]
mod tests {
    use onecore_contract::host::Host;

    use super::*;

    fn allocated(noises: [f64; 16], budget: Duration) -> Vec<Scheduled> {
        let pilot =
            |noise| Pilot { setup_ns: 200 * MS, round_ns: 250 * MS, noise, client_bound: false };
        allocated_after(noises.map(pilot), budget)
    }

    fn allocated_after(pilots: [Pilot; 16], budget: Duration) -> Vec<Scheduled> {
        let plan = crate::plan::Args::default().request().unwrap().plan;
        let host = Host { cpus_allowed: "0-1".parse().unwrap(), ..Host::default() };
        let mut schedule = draft(&plan, Layout { server_host: &host, client_hosts: &[] });
        allocate(&mut schedule, &pilots.map(Some), budget);
        schedule
    }

    #[test]
    fn noisy_cells_get_more_rounds_and_the_budget_is_kept() {
        let mut noises = [0.02; 16];
        noises[3] = 0.1;
        let schedule = allocated(noises, Duration::from_secs(180));
        let rounds = |at: usize| schedule[at].restarts * schedule[at].rounds;
        assert!(rounds(3) * 2 >= rounds(7) * 3, "{} and {}", rounds(3), rounds(7));
        assert!((174..=186).contains(&total(&schedule).as_secs()));
    }

    #[test]
    fn dear_cells_do_not_starve_the_cheap_ones() {
        let pilots = std::array::from_fn(|at| {
            let (setup_ms, round_ms) = [(130, 65), (140, 70), (250, 450), (800, 1900)][at % 4];
            let client_bound = at < 8;
            Pilot { setup_ns: setup_ms * MS, round_ns: round_ms * MS, noise: 0.05, client_bound }
        });
        let schedule = allocated_after(pilots, Duration::from_secs(160));
        for cheap in schedule[8..].iter().filter(|it| it.cell.connections <= 32) {
            assert!(cheap.restarts * cheap.rounds >= 48, "{cheap:?}");
        }
        assert!((155..=165).contains(&total(&schedule).as_secs()));
    }

    #[test]
    fn a_shared_core_gets_shorter_slices_than_a_split() {
        for scheduled in allocated([0.02; 16], Duration::from_secs(180)) {
            let shared = scheduled.cell.placement == Placement::Shared;
            assert_eq!(scheduled.slice_ns / MS, if shared { 10 } else { 30 });
        }
    }

    #[test]
    fn no_budget_buys_fewer_than_six_restarts() {
        let schedule = allocated([0.0; 16], Duration::ZERO);
        assert!(schedule.iter().all(|it| (it.restarts, it.rounds) == (6, 1)));
    }
}
