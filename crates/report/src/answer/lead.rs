//! The one or two sentences under the headline: by how much, in percentages.

use onecore_contract::plan::Metric;
use onecore_stats::Verdict;

use super::contest::{Contest, by_interest};
use super::{service, standing, withheld};
use crate::analysis::Report;
use crate::notes;
use crate::show::{self, list};

/// A sentence names this many contenders at most.
const NAMED_MAX: usize = 3;

pub fn lead(report: &Report) -> Vec<String> {
    let servers = by_interest(report);
    let contests: Vec<_> = servers.iter().flatten().collect();
    let first = contests.iter().find(|it| it.verdicts() > 0);
    let second = contests
        .iter()
        .find(|it| it.is_mostly_decided() && first.is_some_and(|first| !it.is_beside(first)));

    let mut sentences = Vec::from_iter(failure(report));
    sentences.extend(service::brief_headroom(report));
    sentences.extend(first.map(|first| {
        let rate = if first.rows[0].cell.is_paced() { " at the same rate" } else { "" };
        let baseline = report.phrase(&report.baseline);
        format!("Against {baseline}{rate}, {}.", comparison(report, &named(&contests, first)))
    }));
    sentences.extend(service::brief_latency(report));
    sentences.extend(second.map(|second| {
        let place = show::capitalised(show::placement(second.rows[0].placement));
        format!("{place}, {}.", comparison(report, &[second]))
    }));
    match first {
        Some(_) => sentences.extend(client_limit(&contests)),
        None => sentences.extend(withheld::sentences(report).into_iter().rev()),
    }
    if sentences.is_empty() {
        sentences = notes::warnings(report);
    }
    sentences.truncate(2);
    sentences
}

/// Only its start, since it may quote the server's output.
fn failure(report: &Report) -> Option<String> {
    let row = report.rows.iter().find(|row| row.verdict == Verdict::Invalid)?;
    let problem = show::shortened(row.problem.as_deref()?.trim_end_matches('.'), 160);
    Some(format!("{} failed at {}: {problem}.", row.server, row.cell))
}

/// Of too many contenders, the user's own and those that differ: the best, and the worst.
fn named<'a>(all: &[&'a Contest<'a>], leading: &Contest<'_>) -> Vec<&'a Contest<'a>> {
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

fn comparison(report: &Report, contests: &[&Contest<'_>]) -> String {
    let part = |(at, contest): (usize, &&Contest<'_>)| {
        let spec = contest.spec();
        let (name, amount) = (report.phrase(contest.server()), span(contest));
        let scope = match (contest.verdicts(), contest.rows.len()) {
            (told, all) if told == all => String::new(),
            (told, all) => {
                format!(" (in {told} of {all}{})", if at == 0 { " workloads" } else { "" })
            }
        };
        match at {
            0 => format!("{name} {} {amount} {}{scope}", spec.verb, spec.noun),
            _ => format!("{name} {amount}{scope}"),
        }
    };
    list(contests.iter().enumerate().map(part))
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

fn client_limit(contests: &[&Contest<'_>]) -> Option<String> {
    let rates = || contests.iter().filter(|it| it.rows[0].ratio_metric == Metric::Throughput);
    let limited: usize = rates().map(|it| it.count(Verdict::ClientBound)).sum();
    let share =
        show::percent(limited as f64 / rates().map(|it| it.rows.len()).sum::<usize>() as f64);
    (limited > 0).then(|| {
        format!("In round trips a second, {share} of the comparisons name no winner, since the load client was the limit.")
    })
}
