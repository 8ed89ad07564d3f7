//! What the baseline is asked before the pilot: its capacity, for rates that are a share of that,
//! and the size of its messages.

use std::collections::HashMap;

use onecore_model::cell::Cell;
use onecore_model::plan::Plan;
use onecore_model::record::{Sampling, Scheduled, Trial};
use onecore_model::workload::floor;

use super::Sweep;
use crate::schedule::MS;

impl Sweep {
    /// Turns each percentage into a rate, the same for all servers, by measuring the baseline.
    pub fn fix_rates(&mut self, draft: &[Scheduled]) -> anyhow::Result<Vec<Cell>> {
        let (mut capacities, mut cells) = (HashMap::new(), Vec::new());
        for scheduled in draft {
            let mut cell = scheduled.cell;
            if let Some(percent) = cell.load_percent.filter(|_| scheduled.skipped.is_none()) {
                let closed = Cell { load_percent: None, ..cell };
                let capacity = match capacities.get(&closed) {
                    Some(&capacity) => capacity,
                    None => *capacities.entry(closed).or_insert(self.capacity(closed, scheduled)?),
                };
                cell.rate = capacity.map(|it: f64| round_rate(it * percent as f64 / 100.0));
                while self.plan.has_headroom()
                    && cell.load_percent > Some(1)
                    && self.is_batched(cell, scheduled)?
                {
                    cell.load_percent = cell.load_percent.map(|it| it / 2);
                    cell.rate = capacity
                        .zip(cell.load_percent)
                        .map(|(it, percent)| round_rate(it * percent as f64 / 100.0));
                }
            }
            cells.push(cell);
        }
        Ok(cells)
    }

    /// Whether the baseline comes close to being too busy for `--headroom`. Waking up may cost a
    /// server several times what a request does, so its capacity does not tell.
    fn is_batched(&mut self, cell: Cell, like: &Scheduled) -> anyhow::Result<bool> {
        if cell.rate.is_none() {
            return Ok(false);
        }
        let paced = Scheduled { cell, rounds: 4, slice_ns: 100 * MS, ..like.clone() };
        let total = self.try_baseline(&self.plan.clone(), paced)?.map(|it| it.total());
        let most = 0.75 * floor::UNBATCHED_CORES_MAX * cell.workers as f64;
        Ok(total.is_some_and(|it| it.server_cpu_ns as f64 > most * it.wall_ns as f64))
    }

    fn capacity(&mut self, cell: Cell, like: &Scheduled) -> anyhow::Result<Option<f64>> {
        let closed = Scheduled { cell, rounds: 7, slice_ns: 50 * MS, ..like.clone() };
        let trial = self.try_baseline(&self.plan.clone(), closed)?;
        let rates: Vec<_> =
            trial.iter().flat_map(|it| &it.slices).map(|it| it.per_second()).collect();
        Ok(onecore_model::stats::median(&rates))
    }

    /// Learns the size of the baseline's messages, for our own loops to be sent the like.
    pub fn size_floor(&mut self, scheduled: &mut Scheduled) -> anyhow::Result<()> {
        let brief = Scheduled {
            rounds: 1,
            slice_ns: scheduled.slice_ns.min(100 * MS),
            warmup_ns: 0,
            ..scheduled.clone()
        };
        let trial = self.try_baseline(&Plan { warmup_ns: Some(0), ..self.plan.clone() }, brief)?;
        let (request, reply) = trial.and_then(|it| it.wire_bytes).unwrap_or_default();
        scheduled.floor_bytes = floor::size(request, reply);
        Ok(())
    }

    /// One trial, which is not stored.
    fn try_baseline(&mut self, plan: &Plan, like: Scheduled) -> anyhow::Result<Option<Trial>> {
        let baseline = Vec::from_iter(plan.servers.iter().position(|it| it.name == plan.baseline));
        let scheduled = Scheduled { sampling: Sampling::Slices, long_run_ns: 0, ..like };
        Ok(self.try_out(plan, &[scheduled], &baseline)?.remove(0).0.pop())
    }
}

/// To three significant figures, and at least 1.
fn round_rate(per_second: f64) -> u64 {
    let rate = (per_second.round() as u64).max(1);
    let step = 10u64.pow(rate.ilog10().saturating_sub(2));
    (rate + step / 2) / step * step
}
