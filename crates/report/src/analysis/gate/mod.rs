//! `--fail-if-worse`. Each check is a small rule over the records, and a run passes only if all do.
//! docs/your-service.md gives the reasons.
//!
//! Where over half of the pairs of trials were disturbed, the gate uses them all, as `--headroom`
//! does. Other work meets both servers alike and is not in their CPU time, so it only widens the
//! interval.

pub mod outcome;
mod soak;
mod trials;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::{CONTROL, Check, Metric};
use onecore_model::record::Run;
use onecore_model::stats::{Decision, SAMPLES_MIN};

use self::outcome::{Obstacle, Outcome, Seen};
use self::soak::Soaks;
use self::trials::Rows;
use super::doubt::Doubt;
use super::row::Row;

/// A doubt that is still there after this many restarts will not go away.
const DOUBTED_RESTARTS_MAX: usize = 12;

pub struct Gate {
    pub limit: f64,
    pub decision: Decision,
    /// The furthest from passing comes first.
    pub outcomes: Vec<Outcome>,
    /// Measuring on would no longer change the decision.
    pub is_settled: bool,
}

/// Whether more traffic could settle what a soak has shown so far.
pub fn wants_longer_soak(run: &Run) -> bool {
    let contenders =
        run.plan.ranked().filter(|it| it.name != run.plan.baseline && it.name != CONTROL);
    let all = Vec::from_iter(
        contenders.flat_map(|it| Soaks::of(run, [&run.plan.baseline, &it.name]).checks()),
    );
    let decisions = all.iter().filter(|(check, (_, seen))| {
        !run.skipped_checks.contains(check)
            && matches!(seen, Seen::Pauses { .. } | Seen::Held { .. } | Seen::Growth { .. })
    });
    decisions.map(|it| it.1.0).max() == Some(Decision::Inconclusive)
}

impl Gate {
    /// Fills in each row's own decision too. `None` where the run has no limit.
    pub fn judge(run: &Run, baseline: &str, rows: &mut [Row], is_unfinished: bool) -> Option<Self> {
        let limit = run.fail_if_worse?;
        let mut outcomes = outcomes(run, baseline, rows, limit);
        let all = outcomes.clone();
        outcomes.retain(|it| !is_left_to_twin(run, it, &all));
        outcomes.sort_by(|a, b| distance_from_passing(run, b, a));
        for row in rows.iter_mut() {
            let own = outcomes.iter().filter(|it| {
                it.server == row.server && it.cell.is_none_or(|cell| cell == row.cell)
            });
            row.checks = Some(worst_of_each(own)).filter(|it| !it.is_empty());
            row.gate = row.checks.iter().flat_map(BTreeMap::values).copied().max();
        }
        let worst = outcomes.first().map_or(Decision::Inconclusive, |it| it.decision);
        // A run of a fixed length may not be judged before its end.
        let is_early = is_unfinished && !run.plan.until_decided && worst == Decision::Pass;
        let decision = if is_early { Decision::Inconclusive } else { worst };
        Some(Self { limit, decision, is_settled: is_settled(&outcomes, rows), outcomes })
    }

    pub fn checks(&self) -> BTreeMap<Check, Decision> {
        worst_of_each(self.outcomes.iter())
    }

    /// The worst outcome of each check for each server, in the order of the checks.
    pub fn by_check(&self) -> Vec<&Outcome> {
        let mut worst = Vec::from_iter(&self.outcomes);
        worst.sort_by_key(|it| (&it.server, it.check));
        worst.dedup_by_key(|it| (it.server.clone(), it.check));
        worst
    }
}

/// Of checks that pass, the user asked about those that are held to their limit, so those come first.
fn distance_from_passing(run: &Run, a: &Outcome, b: &Outcome) -> Ordering {
    let harm = |outcome: &Outcome| match (outcome.decision, outcome.seen) {
        (Decision::Pass, Seen::Change(loss)) if Some(loss.limit) == run.fail_if_worse => {
            (2, outcome.seen.harm().max(0.0))
        }
        (Decision::Pass, Seen::Change(_)) => (1, 0.0),
        (Decision::Pass, _) => (0, 0.0),
        _ => (0, outcome.seen.harm()),
    };
    let is_own_metric = |outcome: &Outcome| match (outcome.seen, outcome.cell) {
        (Seen::Change(loss), Some(cell)) => loss.metric == run.plan.metric_of(&cell),
        _ => false,
    };
    let ((a_rank, a_harm), (b_rank, b_harm)) = (harm(a), harm(b));
    (a.decision, a_rank)
        .cmp(&(b.decision, b_rank))
        .then(a_harm.total_cmp(&b_harm))
        .then(is_own_metric(a).cmp(&is_own_metric(b)))
}

fn is_settled(worst_first: &[Outcome], rows: &[Row]) -> bool {
    let judged = rows.iter().filter(|row| row.gate.is_some() && !row.has_problem());
    let restarts = judged.map(|row| row.trials).min().unwrap_or(usize::MAX);
    let may_change = |outcome: &Outcome| match outcome.seen {
        Seen::Change(_) | Seen::Objective { .. } | Seen::Retries { .. } => {
            outcome.decision == Decision::Inconclusive
        }
        Seen::Unknown(Obstacle::Doubted(_) | Obstacle::ClientBound | Obstacle::TooFewTrials) => {
            restarts < DOUBTED_RESTARTS_MAX
        }
        _ => false,
    };
    // Even a build that has failed should have its figures, above all if they are why.
    let has_failed = worst_first.first().is_some_and(|worst| {
        let is_by_figures = matches!(worst.seen, Seen::Change(_));
        let enough = if is_by_figures { 2 * SAMPLES_MIN } else { SAMPLES_MIN + 1 };
        worst.decision == Decision::Fail && restarts >= enough
    });
    has_failed || !worst_first.iter().any(may_change)
}

fn worst_of_each<'a>(
    worst_first: impl DoubleEndedIterator<Item = &'a Outcome>,
) -> BTreeMap<Check, Decision> {
    worst_first.rev().map(|it| (it.check, it.decision)).collect()
}

fn outcomes(run: &Run, baseline: &str, rows: &[Row], limit: f64) -> Vec<Outcome> {
    let (mut all, mut soaked) = (Vec::new(), Vec::new());
    for cell in rows.chunk_by(|a, b| a.cell == b.cell) {
        let find = |name: &str| cell.iter().find(|it| it.server == name);
        let Some(old) = find(baseline) else { continue };
        for new in cell.iter().filter(|it| it.server != baseline && it.server != CONTROL) {
            let outcome = |cell| {
                move |(check, (decision, seen))| Outcome {
                    check,
                    server: new.server.clone(),
                    cell,
                    decision,
                    seen,
                }
            };
            let pair = Rows { run, limit, old, new };
            // No flag lets a server through that could not be measured.
            if let Some(problem) =
                pair.problem(find(CONTROL).filter(|_| baseline == run.plan.baseline))
            {
                all.push(outcome(Some(new.cell))((Check::Failures, problem)));
                continue;
            }
            let mut found = Vec::from_iter(pair.checks().into_iter().map(outcome(Some(new.cell))));
            // A reader of a disk has no connections to soak.
            if new.placement != Placement::Alone && !soaked.contains(&&new.server) {
                soaked.push(&new.server);
                found.extend(Soaks::of(run, [baseline, &new.server]).checks().map(outcome(None)));
            }
            all.extend(found.into_iter().filter(|it| !run.skipped_checks.contains(&it.check)));
        }
    }
    all
}

/// What the client or the error of bursts hides is left to the same workload in another placement.
fn is_left_to_twin(run: &Run, outcome: &Outcome, all: &[Outcome]) -> bool {
    let is_hidden = |it: &Outcome| {
        matches!(
            it.seen,
            Seen::Unknown(Obstacle::ClientBound | Obstacle::Doubted(Doubt::BurstError))
        )
    };
    let subject = |it: &Outcome| {
        (
            it.check,
            it.server.clone(),
            it.cell.map(|cell| Cell { client_wait: None, ..cell.workload() }),
        )
    };
    // Another cell's throughput says nothing of a latency.
    let is_of_latency = |it: &Outcome| {
        let is_asked =
            |cell| matches!(run.plan.metric_of(&cell), Metric::LatencyP50 | Metric::LatencyP99);
        it.check == Check::Speed && it.cell.is_some_and(is_asked)
    };
    let tells = |it: &Outcome| {
        subject(it) == subject(outcome)
            && it.cell != outcome.cell
            && !is_hidden(it)
            && (is_of_latency(it) || !is_of_latency(outcome))
    };
    is_hidden(outcome) && all.iter().any(tells)
}
