//! Continuous traffic until a server's cost has stopped moving.

use std::time::{Duration, Instant};

use onecore_client::Phase;
use onecore_model::record::{Slice, Warmup};
use onecore_model::stats::mean;

use super::timing::warm_time;
use crate::measure::server::{Context, Halt, ServerProcess};

const WINDOW: Duration = Duration::from_millis(50);

/// The least warm-up for a further cell of one process.
const REWARM: Duration = Duration::from_millis(250);
/// A warm-up goes on this much longer than its least, if the cost keeps moving.
const EXTRA_MAX: Duration = Duration::from_secs(10);

const LEARN_MAX: Duration = Duration::from_secs(30);
/// A change of cost counts if it is this large, and this many standard errors.
const CHANGE_MIN: f64 = 0.12;
const CHANGE_ERRORS_MIN: f64 = 6.0;

/// How many points of the cost's course are kept in the records.
const POINTS_MAX: usize = 16;

pub struct Warmed {
    pub windows: Vec<Slice>,
    /// How many windows came before the last change of cost.
    pub settled_after: usize,
    /// How many windows after that held a round trip that took longer than a slice.
    pub pauses: usize,
}

/// The warm-up before a cell: a whole one after a start, and a short one for each further cell.
pub fn before_cell(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    rng: &mut fastrand::Rng,
) -> Result<Warmup, Halt> {
    // Of varying length, so that the slices do not always meet the same part of a cycle.
    let spread = if process.profile.follows_clock { Duration::from_secs(1) } else { REWARM };
    let first = warm_time(cx.plan, &process.profile) + spread.mul_f64(rng.f64());
    let (least, round_trips) = if process.warmed.is_zero() {
        (first, process.profile.settles_round_trips)
    } else {
        (REWARM, 0)
    };
    // On a busy machine the time alone would not be enough.
    let is_enough = |it: &Warmed| {
        it.is_settled() && it.windows.iter().sum::<Slice>().round_trips >= round_trips
    };
    Ok(drive(cx, process, least, least + EXTRA_MAX, is_enough)?.record())
}

/// Traffic for `least`, and on until the cost has stopped moving.
pub fn warm(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    least: Duration,
) -> Result<Warmed, Halt> {
    drive(cx, process, least, least + EXTRA_MAX, Warmed::is_settled)
}

/// The same for a first process, from which all later ones learn how long to go on.
pub fn learn(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    least: Duration,
) -> Result<Warmed, Halt> {
    if cx.plan.warmup_ns.is_some() {
        return warm(cx, process, least);
    }
    drive(cx, process, least, least.max(LEARN_MAX), |it| {
        is_past_plateaus(it.settled_after, it.windows.len())
    })
}

/// A compiler that works beside the server holds its cost at one level for seconds, far above the
/// last. So a server that has a warm-up at all must stay steady for as long as it took, and longer.
fn is_past_plateaus(after: usize, windows: usize) -> bool {
    let [settling, all] = [after, windows].map(|count| WINDOW * count as u32);
    settling <= Duration::from_millis(500) || all >= (2 * settling).max(Duration::from_secs(9))
}

/// As fast as the server answers, whatever the cell's rate: compilers and heaps go by the count.
fn drive(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    least: Duration,
    most: Duration,
    is_enough: impl Fn(&Warmed) -> bool,
) -> Result<Warmed, Halt> {
    let phase = Phase { duration: WINDOW, record: true, ..Phase::default() };
    let (began, mut windows, mut paused) = (Instant::now(), Vec::new(), Vec::new());
    loop {
        let measured = process.drive(cx, phase)?;
        let slice = measured.slice();
        let longest_ns = measured.outcome.latency.as_ref().map_or(0, |it| it.max());
        let is_long = longest_ns > (5 * slice.p50_ns).max(WINDOW.as_nanos() as u64 / 2);
        paused.push(is_long && !process.was_disturbed(cx, &measured));
        windows.push(slice);
        if began.elapsed() < least {
            continue;
        }
        let settled_after = last_change(&windows.iter().map(log_cost).collect::<Vec<_>>());
        let pauses = paused[settled_after..].iter().filter(|&&it| it).count();
        let warmed = Warmed { windows, settled_after, pauses };
        if is_enough(&warmed) || began.elapsed() > most {
            return Ok(warmed);
        }
        windows = warmed.windows;
    }
}

/// The last third must be steady.
fn is_settled(after: usize, windows: usize) -> bool {
    3 * after <= 2 * windows
}

/// The client does the same work for every round trip, so its CPU is a unit that follows the
/// host's changes of speed.
fn log_cost(window: &Slice) -> f64 {
    (window.server_cpu_ns.max(1) as f64 / window.client_cpu_ns.max(1) as f64).ln()
}

/// Where the last steady stretch starts. It cuts at the clearest change, and then looks again at
/// what follows.
fn last_change(costs: &[f64]) -> usize {
    let clarity = |at: usize| {
        let parts = <[_; 2]>::from(costs.split_at(at));
        let means = [mean(parts[0])?, mean(parts[1])?];
        let squares =
            |side: usize| parts[side].iter().map(|it| (it - means[side]).powi(2)).sum::<f64>();
        let variance = (squares(0) + squares(1)) / (costs.len() - 2) as f64;
        let error = (variance * parts.iter().map(|it| 1.0 / it.len() as f64).sum::<f64>()).sqrt();
        let change = (means[0] - means[1]).abs();
        (change > CHANGE_MIN && change > CHANGE_ERRORS_MIN * error).then_some((at, change / error))
    };
    // A lone pause at the very end is no change.
    let cuts = 1..costs.len().saturating_sub(2);
    let clearest = cuts.filter_map(clarity).max_by(|a, b| a.1.total_cmp(&b.1));
    clearest.map_or(0, |(at, _)| at + last_change(&costs[at..]))
}

impl Warmed {
    fn is_settled(&self) -> bool {
        is_settled(self.settled_after, self.windows.len())
    }

    pub fn record(&self) -> Warmup {
        let parts = self.windows.chunks(self.windows.len().div_ceil(POINTS_MAX));
        let cost_ns = |part: &[Slice]| (part.iter().sum::<Slice>().server_cpu_us() * 1e3) as u64;
        Warmup {
            wall_ns: self.windows.iter().sum::<Slice>().wall_ns,
            unsettled: !self.is_settled(),
            cpu_ns_per_round_trip: parts.map(cost_ns).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(cost: impl Fn(usize) -> f64) -> usize {
        let mut rng = fastrand::Rng::with_seed(3);
        last_change(
            &(0..60).map(|at| (cost(at) * (0.95 + 0.1 * rng.f64())).ln()).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn steps_and_slopes_are_changes_but_noise_and_regular_pauses_are_not() {
        assert_eq!(found(|_| 1.0), 0);
        assert_eq!(found(|at| if at % 7 == 3 { 3.0 } else { 1.0 }), 0);
        assert_eq!(found(|at| if at < 9 { 4.0 } else { 1.0 }), 9);
        assert_eq!(found(|at| [3.0, 1.0, 1.0, 1.0, 1.3, 1.3][at / 10]), 40);
        assert!(!is_settled(found(|at| 1.03f64.powi(at as i32)), 60));
    }

    #[test]
    fn a_level_that_follows_a_warm_up_is_not_trusted_at_once() {
        let cases = [(0, 60), (38, 60), (38, 180), (110, 180), (110, 220)];
        assert_eq!(
            cases.map(|(after, windows)| is_past_plateaus(after, windows)),
            [true, false, true, false, true]
        );
    }
}
