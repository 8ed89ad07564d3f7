//! Every trial meets a young process. So the one that was studied is kept, and measured again at the end.

use std::time::Duration;

use onecore_contract::record::{Aged, Scheduled, Slice};
use onecore_stats::median;
use onecore_testbed::calls::Freeze;

use super::life::{Context, Halt, Life};
use super::warmup::warm;

/// The first half of it brings the server back from its rest.
const TRAFFIC: Duration = Duration::from_millis(800);

pub struct Studied {
    pub life: Life,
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
    /// One that would disturb the trials is frozen meanwhile.
    pub fn keep(cx: &mut Context<'_>, life: Life, cost: Cost) -> anyhow::Result<Self> {
        let habits = life.habits;
        cx.testbed.disconnect(life.id)?;
        let frozen = habits.polls || habits.works_in_background || habits.follows_clock;
        cx.testbed.server.call(Freeze { id: life.id, frozen })?;
        Ok(Self { life, scheduled: cx.scheduled.clone(), cost })
    }

    pub fn measure_again(&self, cx: &mut Context<'_>) -> Result<Aged, Halt> {
        cx.testbed.server.call(Freeze { id: self.life.id, frozen: false })?;
        self.life.connect(cx, 0)?;
        let age_ns = self.life.born.elapsed().as_nanos() as u64;
        let cost = Cost::of(&warm(cx, &self.life, TRAFFIC)?.windows);
        cx.testbed.stop(self.life.id)?;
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
