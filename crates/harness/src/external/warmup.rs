//! The warm-up after each start. The study has found how long it must be, so the host's noise
//! cannot stretch it.
//!
//! All servers get the same, since one that got less would be behind in every restart. It lasts as
//! long as the slowest took to settle, and for a quarter more round trips.

use std::time::{Duration, Instant};

use onecore_model::record::{Slice, Warmup};

use crate::hosts::together::{self, WINDOW};
use crate::hosts::{Context, Halt, ServerProcess};
use crate::schedule::timing::{REWARM, warm_time};

/// On a busy machine the time alone is not enough, but a much slower server need not catch up.
const STRETCH_MAX: u32 = 3;

/// How many points of the cost's course are kept in the records.
const POINTS_MAX: usize = 16;

/// Warms the servers together and equally long: wholly after a start, and briefly for a further cell.
pub fn warm(
    cx: &mut Context<'_>,
    all: &[&ServerProcess],
    rng: &mut fastrand::Rng,
) -> anyhow::Result<Vec<Result<Warmup, Halt>>> {
    let (mut least, mut round_trips) = (REWARM, 0);
    if let Some(behaviour) = all.iter().find(|it| it.warmed.is_zero()).map(|it| it.behaviour) {
        // Of varying length, so that the slices do not always meet the same part of a cycle.
        let cycle_ns = all
            .iter()
            .filter(|it| it.behaviour.follows_clock)
            .map(|it| it.behaviour.period_ns.max(1_000_000_000));
        let spread = cycle_ns.max().map_or(2 * WINDOW, Duration::from_nanos);
        least = warm_time(cx.plan, &behaviour) + spread.mul_f64(rng.f64());
        round_trips = behaviour.settles_round_trips + behaviour.settles_round_trips / 4;
    }
    let most = least * STRETCH_MAX * all.len().div_ceil(cx.spread_cpus().len().max(2)) as u32;
    let mut courses: Vec<Result<Vec<Slice>, Halt>> = all.iter().map(|_| Ok(Vec::new())).collect();
    let began = Instant::now();
    for number in 0.. {
        let living =
            courses.iter_mut().zip(all).enumerate().filter(|(_, (course, _))| course.is_ok());
        let (living, driven): (Vec<_>, Vec<_>) = living
            .map(|(place, (course, it))| (course, (*it, place, together::phase(WINDOW))))
            .unzip();
        for (course, window) in living.into_iter().zip(together::window(cx, number, &driven)?) {
            match (&mut *course, window) {
                (Ok(windows), Ok(window)) => windows.push(window.slice),
                (_, window) => *course = window.map(|_| Vec::new()),
            }
        }
        let is_enough =
            courses.iter().flatten().all(|it| it.iter().sum::<Slice>().round_trips >= round_trips);
        if driven.is_empty() || began.elapsed() > if is_enough { least } else { most } {
            break;
        }
    }
    let finish = |(course, process): (Result<Vec<Slice>, Halt>, &&ServerProcess)| {
        let windows = course?;
        together::go_home(cx, process)?;
        let cost_ns = |part: &[Slice]| (part.iter().sum::<Slice>().server_cpu_us() * 1e3) as u64;
        Ok(Warmup {
            wall_ns: windows.iter().sum::<Slice>().wall_ns,
            unsettled: process.behaviour.is_unsettled,
            cpu_ns_per_round_trip: windows
                .chunks(windows.len().div_ceil(POINTS_MAX))
                .map(cost_ns)
                .collect(),
        })
    };
    Ok(courses.into_iter().zip(all).map(finish).collect())
}
