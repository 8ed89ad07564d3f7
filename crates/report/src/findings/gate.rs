//! `--fail-if-worse`: what fails, and what could not be ruled out.

use onecore_model::plan::CONTROL;
use onecore_model::stats::{Estimate, Verdict};

use crate::analysis::Report;
use crate::analysis::comparisons::budget_seconds;
use crate::analysis::doubt::Doubt;
use crate::analysis::judge::effort_to_clear;
use crate::analysis::metrics::spec;
use crate::analysis::row::Row;
use crate::show;

/// A line for each comparison that fails, and for each that could not be told to pass.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

impl Report {
    /// The rows that fail `--fail-if-worse`: invalid, or worse by more than `margin` over their
    /// whole interval, in their own metric or in speed.
    pub fn regressions(&self, margin: f64) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| self.failure(row, margin).is_some())
    }

    /// The one budget that is advised: enough for the gate where there is one, and otherwise for
    /// most of the unclear comparisons.
    pub(crate) fn settle_budget_seconds(&self) -> Option<u64> {
        let rows = self.rows.iter().filter(|row| self.contenders().any(|it| it == row.server));
        let for_gate = |row: &Row| {
            let (threshold, ratio) = (1.0 - self.run.fail_if_worse?, row.estimate()?);
            let is_open =
                ratio.interval.is_some_and(|(low, high)| (low..high).contains(&threshold));
            budget_seconds(&self.run, effort_to_clear(ratio, threshold).filter(|_| is_open)?)
        };
        let mut budgets: Vec<_> =
            rows.clone().filter_map(|row| row.settle_budget_seconds).collect();
        budgets.sort_unstable();
        rows.filter_map(for_gate).max().or(budgets.get(budgets.len() / 2).copied())
    }

    pub fn gate(&self, margin: f64) -> Gate {
        let mut gate = Gate::default();
        for row in &self.rows {
            let line = |what| format!("{} at {} {}: {what}", row.server, row.cell, row.placement);
            match self.failure(row, margin) {
                Some(failure) => gate.failures.push(line(failure)),
                None => gate.warnings.extend(self.warning(row, margin).map(line)),
            }
        }
        gate
    }

    fn failure(&self, row: &Row, margin: f64) -> Option<String> {
        let is_beyond = |it: &Estimate| it.interval.is_some_and(|(_, high)| high < 1.0 - margin);
        let baseline =
            || self.rows.iter().find(|it| it.cell == row.cell && it.verdict == Verdict::Baseline);
        if row.verdict == Verdict::Invalid {
            return Some(row.verdict.to_string());
        } else if row.server == CONTROL {
            return None;
        } else if row.speed.saturated == Some(true)
            && !row.client_bound
            && baseline()?.speed.saturated == Some(false)
        {
            return Some("it fell behind a rate that the baseline kept".into());
        }
        let own = row
            .estimate()
            .filter(|_| row.verdict == Verdict::Worse)
            .map(|it| (row.ratio_metric, it));
        let (metric, ratio) = own.into_iter().chain(row.slowdown).find(|(_, it)| is_beyond(it))?;
        let at_most = if row.bound.is_some() { "at most " } else { "" };
        Some(format!("worse, {at_most}{:.2}x by {}", ratio.value, spec(metric).title))
    }

    fn warning(&self, row: &Row, margin: f64) -> Option<String> {
        if row.server == self.baseline || row.server == CONTROL {
            return None;
        }
        // A limited contender can only be better than it looks, but a limited baseline hides any loss.
        let baseline_is_limited = self
            .rows
            .iter()
            .any(|it| it.cell == row.cell && it.verdict == Verdict::Baseline && it.client_bound);
        let passes = row.ratio_low.is_some_and(|low| low >= 1.0 - margin);
        let grave = |it: &&Doubt| {
            it.withholds() || (**it == Doubt::ControlDiffers && row.verdict == Verdict::Unclear)
        };
        let doubt = row.doubts.iter().find(grave).or(row.doubts.first().filter(|_| passes));
        Some(match (row.estimate(), doubt) {
            _ if row.has_problem() => {
                format!("it could not run: {}", row.problem.as_deref().unwrap_or_default())
            }
            _ if baseline_is_limited || (row.client_bound && !passes) => {
                "the client was the limit; gate on --placements burst, or give the client more CPUs"
                    .into()
            }
            (_, Some(doubt)) => doubt.explanation().into(),
            _ if passes => return None,
            (Some(ratio @ Estimate { interval: Some(interval), .. }), None) => {
                let remedy = self
                    .settle_budget_seconds()
                    .map_or("no budget is likely to settle it".into(), |it| {
                        format!("--budget {} would probably settle it", show::budget(it))
                    });
                format!(
                    "{:.2}x, but anywhere in {}; {remedy}",
                    ratio.value,
                    show::interval(interval)
                )
            }
            _ => "too few trials could be paired with the baseline's".into(),
        })
    }
}
