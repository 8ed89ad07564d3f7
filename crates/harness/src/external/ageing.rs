//! Every trial meets a young process. So the one that was studied is kept, and measured again at the end.

use std::time::Duration;

use onecore_model::plan::Entry;
use onecore_model::record::{Aged, Scheduled, Slice};
use onecore_model::stats::median;

use super::ready;
use super::timing::warm_time;
use crate::external::warmup::warm;
use crate::hosts::calls::Freeze;
use crate::measure::server::{Context, Halt, ServerProcess};

/// The first half of it brings the server back from its rest.
const TRAFFIC: Duration = Duration::from_millis(800);

pub struct Studied {
    pub process: ServerProcess,
    /// The cell that it was studied in.
    pub scheduled: Scheduled,
    cost: Cost,
}

/// CPU per round trip: the server's own, and as a share of the client's.
#[derive(Clone, Copy)]
pub struct Cost([f64; 2]);

impl Cost {
    /// Of the last half of `windows`.
    pub fn of(windows: &[Slice]) -> Self {
        let middle = |cost: fn(&Slice) -> f64| {
            median(&Vec::from_iter(windows[windows.len() / 2..].iter().map(cost)))
                .unwrap_or(f64::NAN)
        };
        Self([
            middle(Slice::server_cpu_us),
            middle(|it| it.server_cpu_ns as f64 / it.client_cpu_ns as f64),
        ])
    }

    /// A change of the host's speed moves only one of the two, so the smaller change counts.
    fn over(self, earlier: Self) -> f64 {
        let [own, relative] = [0, 1].map(|at| self.0[at] / earlier.0[at]);
        median(&[own, relative, 1.0]).filter(|it| it.is_finite()).unwrap_or(1.0)
    }
}

impl Studied {
    /// One that would disturb the trials is frozen meanwhile. One that cannot run twice at once, for a
    /// lock or a second port, is stopped after all, and the verdicts then cover a shorter time.
    pub fn keep(
        cx: &mut Context<'_>,
        entry: &Entry,
        process: ServerProcess,
        cost: Cost,
    ) -> anyhow::Result<Option<Self>> {
        let ServerProcess { id, profile, .. } = process;
        cx.testbed.disconnect(id)?;
        let frozen = profile.polls || profile.works_in_background || profile.follows_clock;
        cx.testbed.server.call(Freeze { id, frozen })?;
        let second =
            ready::start(cx, 0, cx.launch(entry), Some(profile)).and_then(|it| it.connect(cx, 0));
        cx.testbed.stop(0)?;
        match second {
            Ok(_) => Ok(Some(Self { process, scheduled: cx.scheduled.clone(), cost })),
            Err(Halt::Server(..)) => cx.testbed.stop(id).map(|()| None),
            Err(Halt::Sweep(error)) => Err(error),
        }
    }

    pub fn measure_again(&self, cx: &mut Context<'_>) -> Result<Aged, Halt> {
        cx.testbed.server.call(Freeze { id: self.process.id, frozen: false })?;
        self.process.connect(cx, 0)?;
        let age_ns = self.process.started_at.elapsed().as_nanos() as u64;
        // New connections can make a runtime compile its code again.
        let traffic = TRAFFIC.max(warm_time(cx.plan, &self.process.profile));
        let cost = Cost::of(&warm(cx, &self.process, traffic)?.windows);
        cx.testbed.stop(self.process.id)?;
        Ok(Aged { age_ns, cost_ratio: cost.over(self.cost) })
    }
}

#[cfg(test)]
mod tests {
    use super::Cost;

    #[test]
    fn a_slower_host_is_not_taken_for_age() {
        let young = Cost([10.0, 2.0]);
        assert_eq!(
            [[50.0, 10.0], [20.0, 2.0], [10.0, 1.0], [5.0, 1.0]].map(|it| Cost(it).over(young)),
            [5.0, 1.0, 1.0, 0.5]
        );
    }
}
