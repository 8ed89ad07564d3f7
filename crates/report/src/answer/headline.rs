//! The finding in one line, with no more in it than the verdicts bear out.

use onecore_contract::plan::CONTROL;
use onecore_stats::Verdict;

use super::contest::{Contest, by_interest};
use super::{amounts, service, trends};
use crate::analysis::Report;
use crate::doubt::Doubt;

use crate::row::Row;
use crate::show::{self, list};

/// Servers that may be further apart than this are not called close.
const CLOSE_WITHIN: f64 = 0.15;

const NAMED_MAX: usize = 4;

pub fn headline(report: &Report) -> String {
    let servers = by_interest(report);
    let contests: Vec<_> = servers.iter().flatten().collect();
    let finding = failure(report)
        .or_else(|| stall(report))
        .or_else(|| service::headline(report))
        .or_else(|| trends::brief_client_sleep(report))
        .or_else(|| contests.iter().find_map(|it| standing(report, it, &contests)))
        .unwrap_or_else(|| no_finding(report, &servers));
    if report.unfinished { format!("Unfinished run: {finding}") } else { finding }
}

/// A server that fails everywhere outranks any figure.
fn failure(report: &Report) -> Option<String> {
    let fails = |server: &&str| {
        let mut rows = report.rows.iter().filter(|row| row.server == *server);
        rows.clone().all(Row::is_void) && rows.any(|row| row.verdict == Verdict::Invalid)
    };
    let failed: Vec<_> = report.servers().filter(|it| *it != CONTROL).filter(fails).collect();
    match failed.len() {
        0 => None,
        1..=NAMED_MAX => Some(format!("{} failed, and could not be compared", list(failed))),
        count => Some(format!("{count} servers failed, and could not be compared")),
    }
}

/// A server's other figures are then those of the stall.
fn stall(report: &Report) -> Option<String> {
    // A comparison also has the doubts of its baseline, so that is looked at first.
    let stalled = report.rows.iter().filter(|it| it.doubts.contains(&Doubt::Stalls));
    let row = stalled.min_by_key(|it| it.verdict != Verdict::Baseline)?;
    let rate = show::number(row.speed.round_trips_per_second?);
    Some(format!(
        "{} stalls, and serves {rate} round trips a second at {}: {}",
        row.server,
        row.cell,
        Doubt::Stalls.explanation()
    ))
}

/// `contest` leads the sentence, and the others of its table follow.
fn standing(report: &Report, contest: &Contest<'_>, all: &[&Contest<'_>]) -> Option<String> {
    let (subject, baseline) = (report.title(contest.server()), report.phrase(&report.baseline));
    let cells = contest.rows.len();
    let slower = contest.rows.iter().filter(|row| row.doubts.contains(&Doubt::Slower)).count();
    if 2 * slower > cells {
        let scope = if slower == cells { "" } else { " in most workloads" };
        return Some(format!("{subject} answers more slowly than {baseline}{scope}"));
    }
    let named = amounts::named(all, contest);
    let close = contest.change_max().filter(|it| *it <= CLOSE_WITHIN && named.is_empty());
    if let Some(change) = close {
        let (within, title) = (show::percent_at_most(change), contest.spec().title);
        return Some(format!("{subject} and {baseline} are close: within {within} in {title}"));
    }
    let rate = if contest.rows[0].cell.is_paced() { ", at the same rate," } else { "" };
    (!named.is_empty())
        .then(|| format!("On this machine{rate} {}", amounts::comparison(report, &named)))
}

fn no_finding(report: &Report, servers: &[Vec<Contest<'_>>]) -> String {
    let rows = || servers.iter().flatten().flat_map(|it| &it.rows).filter(|it| it.ratio.is_some());
    let limited = rows().filter(|row| row.verdict == Verdict::ClientBound).count();
    let baseline = report.phrase(&report.baseline);
    match servers {
        _ if rows().next().is_none() => alone(report).unwrap_or("Nothing was compared".into()),
        _ if 2 * limited > rows().count() => {
            "The client was the limit, so this run cannot rank the servers".into()
        }
        [only] => {
            format!("This run cannot tell {} from {baseline}", report.phrase(only[0].server()))
        }
        _ => format!("This run cannot tell the other servers from {baseline}"),
    }
}

fn alone(report: &Report) -> Option<String> {
    let is_sound = |row: &&Row| {
        row.verdict == Verdict::Baseline && !row.doubts.iter().any(|it| it.withholds())
    };
    let costs = report.rows.iter().filter(is_sound).filter_map(|it| it.speed.cpu_us_per_round_trip);
    let ends = [costs.clone().reduce(f64::min)?, costs.reduce(f64::max)?].map(show::number);
    let subject = report.title(&report.baseline);
    Some(format!("{subject} uses {} µs of CPU for each round trip", show::span(ends)))
}
