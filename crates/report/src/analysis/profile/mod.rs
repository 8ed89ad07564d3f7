//! What the sampled stacks add to the rows.
//!
//! Samples give only shares. The measured CPU for a round trip gives their scale, so neither the
//! host's speed during the profile nor the cost of sampling gets into a figure.

mod functions;
mod kernel;

use onecore_model::plan::Check;
use onecore_model::record::Run;
use onecore_model::stacks::Stacks;
use onecore_model::stats::Decision;

pub use self::functions::Comparison;
use super::row::Row;

const PARTS_MAX: usize = 5;

/// How many standard deviations of the sampling a difference must reach. Hundreds of functions are
/// looked at, so two or three would be reached by chance.
const DEVIATIONS_MIN: f64 = 4.0;

/// The samples of the baseline and of the other server.
#[derive(Clone, Copy, Default)]
pub struct Counts(pub [u64; 2]);

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, Self([theirs, own]): Self) {
        self.0 = [self.0[0] + theirs, self.0[1] + own];
    }
}

/// The µs of a round trip that one sample of each stands for.
#[derive(Clone, Copy)]
pub struct Scale([f64; 2]);

impl Scale {
    pub fn us(self, counts: Counts) -> [f64; 2] {
        [0, 1].map(|at| counts.0[at] as f64 * self.0[at])
    }

    pub fn growth(self, counts: Counts) -> f64 {
        let [theirs, own] = self.us(counts);
        own - theirs
    }

    pub fn stands_out(self, counts: Counts) -> bool {
        let [theirs, own] = self.us(counts);
        (own - theirs).abs() > DEVIATIONS_MIN * (theirs * self.0[0] + own * self.0[1]).sqrt()
    }
}

/// A server's stacks beside its row.
#[derive(Clone, Copy)]
pub struct Sampled<'a> {
    stacks: &'a Stacks,
    cpu_us: f64,
    /// The share of its CPU in the profile that was padding.
    padding: f64,
}

impl<'a> Sampled<'a> {
    pub fn of(run: &'a Run, row: &Row) -> Option<Self> {
        let stacks = run.server(&row.server)?.stacks.as_ref()?.as_ref().ok()?;
        let padding_ns = 1e3 * row.padding_us.unwrap_or(0.0) * stacks.round_trips as f64;
        let padding = padding_ns / stacks.cpu_ns as f64;
        let is_usable = stacks.cell == row.cell && stacks.samples() > 0 && padding < 1.0;
        is_usable.then_some(Self { stacks, cpu_us: row.cpu_us()?, padding })
    }

    /// Where the kernel may not be sampled, the samples cover only some of the CPU.
    fn sample_us(self) -> f64 {
        let (stacks, samples) = (self.stacks, self.stacks.samples() as f64);
        let covered = samples * stacks.period_ns as f64 / stacks.cpu_ns as f64;
        let covered = if stacks.has_kernel() { 1.0 } else { covered.min(1.0) };
        self.cpu_us / (1.0 - self.padding) * covered / samples
    }
}

/// Fills in what the profile shows of each row of its cell.
pub fn explain(run: &Run, baseline: &str, rows: &mut [Row]) {
    for cell in rows.chunk_by_mut(|a, b| a.cell == b.cell) {
        let first = cell.iter().find(|row| row.server == baseline);
        let theirs = first.and_then(|row| Some((Sampled::of(run, row)?, row.is_outside)));
        let has_ours = cell.iter().any(|row| !row.is_outside);
        for row in cell {
            let Some(own) = Sampled::of(run, row) else { continue };
            row.parts_us = Some(own).filter(|_| has_ours).and_then(kernel::parts_us);
            let Some((theirs, is_outside)) = theirs.filter(|_| row.server != baseline) else {
                continue;
            };
            let has_failed =
                row.checks.iter().any(|checks| checks.get(&Check::Cpu) == Some(&Decision::Fail));
            row.profile = match row.is_outside && is_outside {
                true if row.cpu_differs || has_failed => Some(Comparison::new(theirs, own).parts()),
                true => Some(Vec::new()),
                false => kernel::differences([theirs, own], row.cpu_ratio),
            };
        }
    }
}
