//! Every trial meets a young process. So the one that was studied is kept, and measured again at the end.
//!
//! With `--runs`, after `--resume`, or for a server that cannot run twice at once, none is kept,
//! and the verdicts hold for one trial's length.

use std::time::{Duration, Instant};

use onecore_model::change;
use onecore_model::record::{Aged, Behaviour, Slice};
use onecore_model::stats::median;

use crate::hosts::calls::Freeze;
use crate::hosts::together::{self, WINDOW};
use crate::hosts::{Context, Halt, ServerProcess};
use crate::schedule::timing::warm_time;

/// So many windows give its cost at an age.
const WINDOWS: usize = 10;

pub struct Studied {
    pub process: ServerProcess,
    /// The last windows of its study.
    windows: Vec<Slice>,
}

/// How the cost has changed: the server's own, or as a share of the client's. A change of the host's
/// speed moves only one of the two, so the smaller counts.
fn cost_ratio(young: &[Slice], old: &[Slice]) -> f64 {
    let change = |cost: fn(&Slice) -> f64| {
        let [young, old] = [young, old]
            .map(|it| Vec::from_iter(it.iter().rev().take(WINDOWS).map(|it| cost(it).ln())));
        change::between(&young, &old).unwrap_or(0.0)
    };
    let changes = [
        change(Slice::server_cpu_us),
        change(|it| it.server_cpu_ns as f64 / it.client_cpu_ns as f64),
        0.0,
    ];
    median(&changes).map_or(1.0, f64::exp)
}

impl Studied {
    pub fn keep(
        cx: &mut Context<'_>,
        process: ServerProcess,
        mut windows: Vec<Slice>,
    ) -> anyhow::Result<Self> {
        cx.testbed.disconnect(process.id)?;
        windows.drain(..windows.len().saturating_sub(WINDOWS));
        let studied = Self { process, windows };
        studied.set_resting(cx, true).map(|()| studied)
    }

    /// One that would disturb the trials is frozen while it rests.
    pub fn set_resting(&self, cx: &mut Context<'_>, is_resting: bool) -> anyhow::Result<()> {
        let ServerProcess { id, behaviour, .. } = self.process;
        let disturbs = behaviour.polls || behaviour.works_in_background || behaviour.follows_clock;
        cx.testbed.server.call(Freeze { id, frozen: is_resting && disturbs })
    }

    pub fn measure_again(&self, cx: &mut Context<'_>) -> Result<Aged, Halt> {
        self.set_resting(cx, false)?;
        self.process.connect(cx, 0)?;
        let (began, age_ns) = (Instant::now(), self.process.started_at.elapsed().as_nanos() as u64);
        let mut windows = Vec::new();
        // It has rested, and new connections can make a runtime compile its code again.
        let most = warm_time(cx.plan, &self.process.behaviour).max(Duration::from_secs(1));
        while windows.len() < WINDOWS
            || (cost_ratio(&self.windows, &windows) > 1.0 && began.elapsed() < most)
        {
            let driven = [(&self.process, 0, together::phase(WINDOW))];
            windows.push(together::window(cx, windows.len(), &driven)?.remove(0)?.slice);
        }
        cx.testbed.stop(self.process.id)?;
        let ratio = cost_ratio(&self.windows, &windows);
        Ok(Aged { age_ns, cost_ratio: due_to_age(ratio, self.process.behaviour) })
    }
}

/// A process rests within the last windows of its study, and not within the later ones. So one that
/// puts work off until a rest would seem to have become cheaper.
fn due_to_age(cost_ratio: f64, behaviour: Behaviour) -> f64 {
    if behaviour.works_in_background { cost_ratio.max(1.0) } else { cost_ratio }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_host_is_not_taken_for_age() {
        let windows = |(server_cpu_ns, client_cpu_ns)| {
            [Slice { round_trips: 1, server_cpu_ns, client_cpu_ns, ..Slice::default() }; WINDOWS]
        };
        let ratio = |old| (cost_ratio(&windows((100, 50)), &windows(old)) * 10.0).round() / 10.0;
        assert_eq!([(500, 50), (200, 100), (100, 100), (50, 50)].map(ratio), [5.0, 1.0, 1.0, 0.5]);
    }

    #[test]
    fn work_that_waits_for_a_rest_is_not_taken_for_a_fall_in_cost() {
        let deferring = Behaviour { works_in_background: true, ..Behaviour::default() };
        assert_eq!([0.7, 1.5].map(|ratio| due_to_age(ratio, deferring)), [1.0, 1.5]);
        assert_eq!(due_to_age(0.7, Behaviour::default()), 0.7);
    }
}
