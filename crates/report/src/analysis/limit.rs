//! The rule of `--fail-if-worse`, for one comparison.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::stats::Verdict;

use super::doubt::Doubt;
use super::gate::{Loss, Reason};
use super::row::Row;

/// `speed` is for a verdict on CPU, which says nothing of a server that has become slower by sleeping.
pub fn judge(
    row: &Row,
    baseline: &Row,
    own: Option<Loss>,
    speed: Option<Loss>,
    limit: f64,
) -> Reason {
    let is_beyond = |it: &Loss| it.interval().is_some_and(|(least, _)| least > limit);
    let is_within = |it: &Loss| it.interval().is_some_and(|(_, most)| most <= limit);
    let doubt = row.doubts.iter().find(|it| it.withholds() && **it != Doubt::Disturbed);
    // The client's limit makes a server look slower, but may make its CPU or latency look either way.
    let is_one_sided = row.ratio_metric == Metric::Throughput && !row.cell.is_paced();
    let (can_fail, can_pass) = match (row.client_bound, baseline.client_bound) {
        (false, false) => (true, true),
        (own, theirs) => (is_one_sided && !own, is_one_sided && !theirs),
    };
    // Only undisturbed trials can show that the client does not hide a loss of throughput.
    let may_be_hidden = is_one_sided
        && row.cell.placement == Placement::Split
        && row.doubts.contains(&Doubt::Disturbed);
    if row.has_problem() || baseline.has_problem() {
        if row.verdict == Verdict::Invalid { Reason::Invalid } else { Reason::NotRun }
    } else if (row.speed.saturated, baseline.speed.saturated) == (Some(true), Some(false))
        && !row.client_bound
    {
        Reason::FellBehind
    } else if let Some(&doubt) = doubt {
        Reason::Doubted(doubt)
    } else if let Some(loss) = own.into_iter().chain(speed).find(is_beyond).filter(|_| can_fail) {
        Reason::Beyond(loss)
    } else if may_be_hidden {
        Reason::Doubted(Doubt::Disturbed)
    } else if let Some(loss) = own.filter(is_within).filter(|_| can_pass) {
        speed
            .filter(|it| it.value() > limit)
            .map_or(Reason::Within(loss), |it| Reason::Noisy(Some(it)))
    } else if can_fail && can_pass {
        Reason::Noisy(own)
    } else {
        Reason::ClientBound
    }
}
