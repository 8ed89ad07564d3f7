//! The end of a study: what each server does besides answering, seen once its traffic has stopped.

use std::time::Duration;

use onecore_client::Phase;
use onecore_model::record::Slice;
use onecore_model::stats::median;

use super::study::{Study, Subject};
use crate::hosts::calls::{IDLE_STEP, IDLE_STEP_CPU_NS, WatchIdle};
use crate::hosts::{Context, Halt, ServerProcess, together};
use crate::process::{Problem, Refusal};
use crate::schedule::MS;

/// A little over a second, which is the longest period of a timer that is looked for.
const GAP_STEPS: usize = 100;

/// Work with no traffic is followed for this many gaps to see that it lasts, and for this many
/// if it may have been put off.
const GAPS_TO_CONFIRM: usize = 3;
const GAPS_MAX: usize = 12;

/// A server that works or pauses by the clock for less than this share of the time is hardly
/// overcharged in slices.
const BY_CLOCK_MIN: f64 = 0.02;

const BUSY: f64 = 0.8;
const PAUSE_MIN: Duration = Duration::from_millis(25);

impl Study<'_> {
    pub fn watch_idle(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        self.each(cx, |it, cx| together::go_home(cx, &it.process))?;
        let ids = Vec::from_iter(self.subjects.iter().map(|it| it.process.id));
        // For each gap, each server's share of a CPU. The first holds what follows from the traffic.
        let mut gaps: Vec<Vec<f64>> = Vec::new();
        while !ids.is_empty() && (gaps.len() < 2 || self.is_still_working(&gaps)) {
            let used = cx.testbed.server.call(WatchIdle { ids: ids.clone(), steps: GAP_STEPS })?;
            gaps.push(used.iter().map(|steps| busy_share(steps)).collect());
        }
        let idle = |place: usize| gaps[1..].iter().map(|gap| gap[place]).fold(f64::MAX, f64::min);
        // Several that spin share the CPU.
        let all_idle = Vec::from_iter((0..ids.len()).map(idle));
        let spinning = all_idle.iter().filter(|share| **share > BUSY / ids.len() as f64).count();
        let mut places = 0..;
        self.each(cx, |it, cx| {
            let place = places.next().unwrap_or(0);
            let is_saturated = all_idle.iter().sum::<f64>() > BUSY;
            let idle = if is_saturated && idle(place) * spinning as f64 > BUSY {
                idle(place).max(1.0)
            } else {
                idle(place)
            };
            let extra = gaps.iter().map(|gap| (gap[place] - all_idle[place]).max(0.0)).sum::<f64>();
            it.soak.idle_cores = Some((idle * 1e4).round() / 1e4);
            if it.is_outside {
                it.learn_behaviour(cx, idle, (extra * gap().as_nanos() as f64) as u64)?;
            }
            it.process.confirm(cx)
        })
    }

    fn is_still_working(&self, gaps: &[Vec<f64>]) -> bool {
        let last = &gaps[gaps.len() - 1];
        let may_be_deferred =
            gap() * (gaps.len() as u32) < 2 * self.elapsed && gaps.len() < GAPS_MAX;
        let is_unconfirmed =
            gaps.len() < GAPS_TO_CONFIRM && last.iter().any(|share| *share > BY_CLOCK_MIN);
        is_unconfirmed || (may_be_deferred && last.iter().sum::<f64>() > BUSY)
    }
}

impl Subject<'_> {
    /// `idle` is its share of a CPU with no traffic, and `extra_ns` what it used before it came down to that.
    fn learn_behaviour(
        &mut self,
        cx: &mut Context<'_>,
        idle: f64,
        extra_ns: u64,
    ) -> Result<(), Halt> {
        let driven: Slice = self.windows.iter().sum();
        let follows_traffic = driven.server_cpu_ns as f64 > 2.0 * idle * driven.wall_ns as f64
            && 20 * driven.server_cpu_ns > driven.client_cpu_ns;
        if self.process.may_be_forwarded && !follows_traffic {
            return Err(Refusal::from(Problem::CpuIgnoresTraffic).into());
        }
        let (mut behaviour, period) = (self.process.behaviour, self.period_of_pauses());
        behaviour.polls |= idle > BUSY;
        if !behaviour.polls {
            behaviour.period_ns =
                period.filter(|it| it.as_secs() > 0).map_or(0, |it| it.as_nanos() as u64);
            behaviour.follows_clock = idle > BY_CLOCK_MIN
                || period.is_some()
                || pauses_after_rest(cx, &self.process, &driven)?;
        }
        if !behaviour.polls && !behaviour.follows_clock {
            behaviour.defers_until_idle = extra_ns * 20 > driven.server_cpu_ns;
            let delay_steps = background_delay(cx, &self.process, extra_ns > MS)?;
            behaviour.works_in_background = delay_steps.is_some() || behaviour.defers_until_idle;
            behaviour.background_delay_ns =
                delay_steps.map_or(0, |it| it as u64 * IDLE_STEP.as_nanos() as u64);
        }
        self.process.behaviour = behaviour;
        Ok(())
    }

    /// The mean time from one pause to the next, once it was warm, if they add up to anything.
    fn period_of_pauses(&self) -> Option<Duration> {
        let warm = Vec::from_iter(
            self.gaps
                .iter()
                .filter(|(at, _)| at.as_nanos() > self.process.behaviour.settles_ns.into()),
        );
        let usual = median(&Vec::from_iter(warm.iter().map(|(_, gap)| gap.as_secs_f64())))?;
        let pauses = Vec::from_iter(
            warm.iter().filter(|(_, gap)| *gap > PAUSE_MIN && gap.as_secs_f64() > 5.0 * usual),
        );
        let [first, .., last] = pauses[..] else { return None };
        let paused: Duration = pauses.iter().map(|(_, gap)| *gap).sum();
        (paused.div_duration_f64(warm.last()?.0) > BY_CLOCK_MIN)
            .then(|| (last.0 - first.0) / (pauses.len() as u32 - 1))
    }
}

fn gap() -> Duration {
    IDLE_STEP * GAP_STEPS as u32
}

fn watch(cx: &mut Context<'_>, process: &ServerProcess, steps: usize) -> anyhow::Result<Vec<u64>> {
    Ok(cx.testbed.server.call(WatchIdle { ids: vec![process.id], steps })?.concat())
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

/// How many steps to wait for the work that follows a burst of traffic, if any does. A burst that
/// comes straight after such work shows a timer's whole period. One within which the timer fires
/// shows nothing.
fn background_delay(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    suspected: bool,
) -> Result<Option<usize>, Halt> {
    const BURST_STEPS: usize = 3;
    let burst = Phase { duration: IDLE_STEP * BURST_STEPS as u32, ..Phase::default() };
    let mut longest = None;
    for _ in 0..3 {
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
