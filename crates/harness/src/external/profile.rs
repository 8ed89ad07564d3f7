//! Learns what someone else's server does besides answering, in one process before any is measured.

use std::time::Duration;

use onecore_client::Phase;
use onecore_model::record::{Profile, Slice};

use super::timing::study_time;
use crate::external::ageing::Cost;
use crate::external::warmup::{Warmed, learn};
use crate::hosts::calls::{IDLE_STEP, IDLE_STEP_CPU_NS, LostChildren, WatchChildren, WatchIdle};
use crate::measure::server::{Context, Halt, ServerProcess};
use crate::process::{Problem, Refusal};
use crate::schedule::MS;

/// A little over a second, which is the longest period of a timer that is looked for.
const GAP_STEPS: usize = 100;

/// Work that was put off is followed for this many gaps at most.
const GAPS_MAX: usize = 12;

/// Also returns what a round trip cost once it had settled.
pub fn study(cx: &mut Context<'_>, process: &ServerProcess) -> Result<(Profile, Cost), Halt> {
    process.connect(cx, 0)?;
    let duration = Duration::from_millis(200);
    cx.testbed.server.call(WatchChildren { id: process.id })?;
    process.drive(cx, Phase { duration, round_trips_each: 10, ..Phase::default() })?;
    if cx.testbed.server.call(LostChildren {})? {
        return Err(Refusal::from(Problem::ChildrenNotCounted).into());
    }
    let warmed = learn(cx, process, study_time(cx.plan).saturating_sub(duration))?;
    let profile = profile(cx, process, &warmed)?;
    process.confirm(cx)?;
    Ok((profile, Cost::of(&warmed.windows[warmed.settled_after..])))
}

fn profile(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    warmed: &Warmed,
) -> Result<Profile, Halt> {
    let settling: Slice = warmed.windows[..warmed.settled_after].iter().sum();
    let mut profile = Profile {
        settles_ns: settling.wall_ns,
        settles_round_trips: settling.round_trips,
        greets: process.profile.greets,
        ..Profile::default()
    };

    // What it does after traffic, and then what it does for no reason.
    let mut after = watch(cx, process, GAP_STEPS)?;
    let mut idle = watch(cx, process, GAP_STEPS)?;
    let driven: Slice = warmed.windows.iter().sum();
    let is_finishing = |after: &[u64], idle: &[u64]| {
        busy_share(&after[after.len() - 3..]) > 0.8
            && busy_share(&idle[..3]) > 0.8
            && after.iter().sum::<u64>() < 2 * driven.wall_ns
    };
    while is_finishing(&after, &idle) && after.len() < GAPS_MAX * GAP_STEPS {
        after.append(&mut idle);
        idle = watch(cx, process, GAP_STEPS)?;
    }
    let follows_traffic = driven.server_cpu_ns as f64
        > 2.0 * busy_share(&idle) * driven.wall_ns as f64
        && 20 * driven.server_cpu_ns > driven.client_cpu_ns;
    if process.may_be_forwarded && !follows_traffic {
        return Err(Refusal::from(Problem::CpuIgnoresTraffic).into());
    }
    profile.polls = busy_share(&idle) > 0.8;
    if profile.polls {
        return Ok(profile);
    }
    let extra_ns = after.iter().sum::<u64>().saturating_sub(idle.iter().sum());
    profile.follows_clock =
        busy_share(&idle) > 0.005 || warmed.pauses >= 2 || pauses_after_rest(cx, process, &driven)?;
    if !profile.follows_clock {
        profile.defers_until_idle = extra_ns * 20 > driven.server_cpu_ns;
        let delay_steps = background_delay(cx, process, extra_ns > MS)?;
        profile.works_in_background = delay_steps.is_some() || profile.defers_until_idle;
        profile.background_delay_ns =
            delay_steps.map_or(0, |it| it as u64 * IDLE_STEP.as_nanos() as u64);
    }
    Ok(profile)
}

fn watch(cx: &mut Context<'_>, process: &ServerProcess, steps: usize) -> anyhow::Result<Vec<u64>> {
    cx.testbed.server.call(WatchIdle { id: process.id, steps })
}

fn busy_share(steps: &[u64]) -> f64 {
    steps.iter().sum::<u64>() as f64 / (steps.len() as u128 * IDLE_STEP.as_nanos()) as f64
}

/// A server that looks at the clock only when it has a request pauses at the start of every slice.
fn pauses_after_rest(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    driven: &Slice,
) -> Result<bool, Halt> {
    let usual_ns = driven.server_cpu_ns / driven.round_trips.max(1);
    let mut pauses = || {
        let first = process.drive(cx, Phase::default())?.slice();
        let paused = first.server_cpu_ns > 5 * usual_ns * first.round_trips + 2 * MS;
        if paused {
            watch(cx, process, GAP_STEPS / 3)?;
        }
        Ok::<_, Halt>(paused)
    };
    Ok(pauses()? && pauses()?)
}

/// How many steps to wait for the work that follows a burst of traffic, if any does. The second
/// burst comes straight after the first one's work, so it shows a timer's whole period.
fn background_delay(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    suspected: bool,
) -> Result<Option<usize>, Halt> {
    const BURST_STEPS: usize = 3;
    let burst = Phase { duration: IDLE_STEP * BURST_STEPS as u32, ..Phase::default() };
    let mut longest = None;
    for _ in 0..2 {
        process.drive(cx, burst)?;
        let mut began = None;
        for step in 0..if suspected { GAP_STEPS } else { GAP_STEPS / 8 } {
            match (watch(cx, process, 1)?[0] > IDLE_STEP_CPU_NS, began) {
                (true, None) => began = Some(step),
                (false, Some(_)) => break,
                _ => {}
            }
        }
        longest = longest.max(began);
    }
    Ok(longest.map(|steps| (steps + BURST_STEPS) * 5 / 4))
}
