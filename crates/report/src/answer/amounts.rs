//! By how much some contenders differ from the baseline, as one clause in percentages.

use onecore_stats::Verdict;

use super::contest::Contest;
use super::standing;
use crate::analysis::Report;

/// A sentence names this many contenders at most.
const NAMED_MAX: usize = 3;

/// Of too many contenders, the user's own and those that differ: the best, and the worst.
pub fn named<'a>(all: &[&'a Contest<'a>], leading: &Contest<'_>) -> Vec<&'a Contest<'a>> {
    let mut named = all.to_vec();
    named.retain(|it| it.is_beside(leading) && it.verdicts() > 0);
    let tests: [fn(&Contest<'_>) -> bool; 2] =
        [|it| it.is_own, |it| it.verdicts() > it.count(Verdict::Same)];
    for test in tests {
        if named.len() > NAMED_MAX && named.iter().filter(|it| test(it)).count() > 1 {
            named.retain(|it| test(it));
        }
    }
    if named.len() > NAMED_MAX {
        named.drain(NAMED_MAX - 1..named.len() - 1);
    }
    named
}

/// Such as `a serves 4 to 17% more round trips than epoll, and b 12 to 44% fewer`.
pub fn comparison(report: &Report, contests: &[&Contest<'_>]) -> String {
    let part = |(at, contest): (usize, &&Contest<'_>)| {
        let spec = contest.spec();
        let (name, amount) = (report.phrase(contest.server()), span(contest));
        let scope = match (contest.verdicts(), contest.rows.len()) {
            (told, all) if told == all => String::new(),
            (told, all) => format!(" (in {told} of {all} workloads)"),
        };
        let than = if amount == spec.same { "as" } else { "than" };
        let baseline = report.phrase(&report.baseline);
        match at {
            0 => format!("{name} {} {amount} {} {than} {baseline}{scope}", spec.verb, spec.noun),
            _ if at + 1 == contests.len() => format!("and {name} {amount}{scope}"),
            _ => format!("{name} {amount}{scope}"),
        }
    };
    Vec::from_iter(contests.iter().enumerate().map(part)).join(", ")
}

/// Such as `4 to 20% less`, or `from 6% less to 5% more`.
fn span(contest: &Contest<'_>) -> String {
    let spec = contest.spec();
    let with =
        |verdict| Vec::from_iter(contest.rows.iter().copied().filter(|it| it.verdict == verdict));
    let furthest = |verdict| {
        let rows = with(verdict);
        let most = standing::percents(&spec, &rows).reduce(f64::max)?;
        let or_more = if rows.iter().any(|it| it.bound.is_some()) { "at least " } else { "" };
        Some(format!("{or_more}{most}% {}", spec.comparison(verdict).0))
    };
    match (furthest(Verdict::Better), furthest(Verdict::Worse)) {
        (Some(better), Some(worse)) => format!("from {better} to {worse}"),
        (Some(far), None) | (None, Some(far)) if contest.count(Verdict::Same) > 0 => {
            let is_bound = contest.rows.iter().any(|it| it.bound.is_some());
            if is_bound { format!("from {} to {far}", spec.same) } else { format!("up to {far}") }
        }
        (Some(_), None) => {
            format!("{} {}", standing::amount(&spec, &with(Verdict::Better)), spec.better)
        }
        (None, Some(_)) => {
            format!("{} {}", standing::amount(&spec, &with(Verdict::Worse)), spec.worse)
        }
        (None, None) => spec.same.into(),
    }
}
