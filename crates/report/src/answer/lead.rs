//! The one or two sentences under the page's title.

use onecore_stats::Verdict;

use super::contest::{Contest, by_interest};
use super::{amounts, service, withheld};
use crate::analysis::Report;
use crate::notes;
use crate::show;

pub fn lead(report: &Report) -> Vec<String> {
    let servers = by_interest(report);
    let contests: Vec<_> = servers.iter().flatten().collect();
    let first = contests.iter().find(|it| it.verdicts() > 0);
    let second = contests
        .iter()
        .find(|it| it.is_mostly_decided() && first.is_some_and(|first| !it.is_beside(first)));

    let mut sentences = Vec::from_iter(failure(report));
    sentences.extend(service::brief_headroom(report));
    sentences.extend(service::brief_latency(report));
    sentences.extend(first.map(|it| show::meaning(it.rows[0].placement).into()));
    sentences.extend(second.map(|second| {
        let place = show::capitalised(show::placement(second.rows[0].placement));
        format!("{place}, {}.", amounts::comparison(report, &[second]))
    }));
    match first {
        Some(first) => sentences.extend(client_limit(first)),
        None => sentences.extend(withheld::sentences(report).into_iter().rev()),
    }
    if sentences.is_empty() {
        sentences = notes::warnings(report);
        sentences.extend(report.rows.first().map(|it| show::meaning(it.placement).into()));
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

fn client_limit(contest: &Contest<'_>) -> Option<String> {
    let (limited, all) = (contest.count(Verdict::ClientBound), contest.rows.len());
    (limited > 0).then(|| format!("In {limited} of {all} workloads the load client was the limit."))
}
