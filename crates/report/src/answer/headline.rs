//! The finding in one line, with no more in it than the verdicts bear out.

use onecore_contract::plan::CONTROL;
use onecore_stats::Verdict;

use super::contest::{Contest, by_interest};
use super::service;
use crate::analysis::Report;
use crate::doubt::Doubt;
use crate::metrics::Spec;
use crate::row::Row;
use crate::show::{self, list};

/// Servers that may be further apart than this are not called close.
const CLOSE_WITHIN: f64 = 0.15;

const NAMED_MAX: usize = 4;

pub fn headline(report: &Report) -> String {
    let servers = by_interest(report);
    let finding = failure(report)
        .or_else(|| service::headline(report))
        .or_else(|| field(report, &servers))
        .or_else(|| servers.iter().flatten().find_map(|contest| standing(report, contest)))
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

fn scope(holds_everywhere: bool) -> &'static str {
    if holds_everywhere { "" } else { " in most workloads" }
}

/// What can be said of the baseline against several others at once.
fn field(report: &Report, servers: &[Vec<Contest<'_>>]) -> Option<String> {
    let first = &servers.first()?[0];
    let (spec, baseline) = (first.spec(), &report.baseline);
    let beside = || servers.iter().flatten().filter(|it| it.is_beside(first));
    let leads = |others: &[&Contest<'_>], names: &str| {
        (others.len() > 1 && others.iter().all(|it| it.is_mostly(Verdict::Worse))).then(|| {
            let scope = scope(others.iter().all(|it| it.count(Verdict::Worse) == it.rows.len()));
            let Spec { verb, better, noun, .. } = spec;
            format!("{} {verb} {better} {noun} than {names}{scope}", report.title(baseline))
        })
    };
    let (all, own) = (Vec::from_iter(beside()), Vec::from_iter(beside().filter(|it| it.is_own)));
    let is_whole = all.len() == servers.len();
    let is_unbeaten = is_whole
        && all.len() > NAMED_MAX
        && all.iter().all(|it| it.is_mostly_decided() && it.count(Verdict::Better) == 0);
    leads(&own, &list(own.iter().map(|it| it.server())))
        .filter(|_| own.len() <= NAMED_MAX)
        .or_else(|| leads(&all, "every other server measured").filter(|_| is_whole))
        .or_else(|| {
            is_unbeaten.then(|| {
                format!("No server was found to beat {} in {}", report.phrase(baseline), spec.title)
            })
        })
}

fn standing(report: &Report, contest: &Contest<'_>) -> Option<String> {
    let (subject, baseline) = (report.title(contest.server()), report.phrase(&report.baseline));
    let (spec, cells) = (contest.spec(), contest.rows.len());
    let say = |verdict, scope: &str| {
        let (comparison, than) = spec.comparison(verdict);
        format!("{subject} {} {comparison} {} {than} {baseline}{scope}", spec.verb, spec.noun)
    };
    let slower = contest.rows.iter().filter(|row| row.doubts.contains(&Doubt::Slower)).count();
    if 2 * slower > cells {
        return Some(format!(
            "{subject} answers more slowly than {baseline}{}",
            scope(slower == cells)
        ));
    }
    let verdicts = [Verdict::Better, Verdict::Worse, Verdict::Same];
    if let Some(verdict) = verdicts.into_iter().find(|it| contest.is_mostly(*it)) {
        return Some(say(verdict, scope(contest.count(verdict) == cells)));
    }
    if let Some(change) = contest.change_max().filter(|it| *it <= CLOSE_WITHIN) {
        let percent = (100.0 * change).ceil();
        return Some(format!(
            "{subject} and {baseline} are close: within {percent}% in {}",
            spec.title
        ));
    }
    match verdicts.map(|it| contest.count(it) > 0) {
        [true, true, _] => Some(format!(
            "{subject} or {baseline}: the workload decides which {} {} {}",
            spec.verb, spec.better, spec.noun
        )),
        [true, ..] => Some(say(Verdict::Better, " in some workloads")),
        [_, true, _] => Some(say(Verdict::Worse, " in some workloads")),
        [.., true] => Some(say(Verdict::Same, " in some workloads")),
        _ => None,
    }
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
