//! One sentence for each contender, in percentages of the baseline.

use onecore_stats::Verdict;

use super::contest::{Contest, by_server};
use crate::analysis::Report;
use crate::metrics::Spec;
use crate::row::Row;
use crate::show::{self, list};

/// The best comes first.
pub fn sentences(report: &Report) -> Vec<String> {
    by_server(report).iter().filter_map(|contests| sentence(report, contests)).collect()
}

fn sentence(report: &Report, contests: &[Contest<'_>]) -> Option<String> {
    let subject = report.title(contests[0].server());
    let (mut baseline, mut clauses) = (Some(report.phrase(&report.baseline)), Vec::new());
    for Contest { rows, .. } in contests.iter().filter(|it| it.verdicts() > 0) {
        let alike = contests.iter().filter(|it| it.rows[0].ratio_metric == rows[0].ratio_metric);
        let place = match alike.count() {
            1 => String::new(),
            _ => format!(" {}", show::placement(rows[0].placement)),
        };
        clauses.push(clause(rows, baseline.take().as_deref()) + &place);
    }
    let last = clauses.pop()?;
    let earlier: String = clauses.iter().map(|clause| format!("{clause}, ")).collect();
    Some(format!("{subject} {earlier}{}{last}.", if earlier.is_empty() { "" } else { "and " }))
}

/// Such as `uses 7 to 24% less CPU than epoll in 6 of 8 cells and as much in 1`.
fn clause(rows: &[&Row], baseline: Option<&str>) -> String {
    let spec = Spec::of(rows[0]);
    let (noun, mut parts) = (spec.noun, Vec::new());
    for verdict in [Verdict::Better, Verdict::Worse, Verdict::Same] {
        let found: Vec<_> = rows.iter().copied().filter(|row| row.verdict == verdict).collect();
        if found.is_empty() {
            continue;
        }
        let (comparison, than) = spec.comparison(verdict);
        let amount =
            if verdict == Verdict::Same { String::new() } else { amount(&spec, &found) + " " };
        let object = match baseline {
            _ if !parts.is_empty() => String::new(),
            Some(baseline) => format!(" {noun} {than} {baseline}"),
            None => format!(" {noun}"),
        };
        let place = match (found.len(), rows.len()) {
            (count, all) if count == all => String::new(),
            (1, _) => format!(" at {}", found[0].cell),
            (count, all) if parts.is_empty() => format!(" in {count} of {all} cells"),
            (count, _) => format!(" in {}", show::cells(count)),
        };
        parts.push(format!("{amount}{comparison}{object}{place}"));
    }
    format!("{} {}", spec.verb, list(parts))
}

/// How far each is from the baseline, in whole percent.
pub fn percents(spec: &Spec, rows: &[&Row]) -> impl Iterator<Item = f64> + Clone {
    rows.iter().filter_map(|row| row.ratio).map(|it| (100.0 * spec.change(it).abs()).round())
}

/// A bound can only understate the difference.
pub fn amount(spec: &Spec, rows: &[&Row]) -> String {
    let changes = percents(spec, rows);
    let ends = [changes.clone().fold(f64::MAX, f64::min), changes.fold(0.0, f64::max)];
    let at_least = if rows.iter().any(|row| row.bound.is_some()) { "at least " } else { "" };
    format!("{at_least}{}%", show::span(ends.map(|it| it.to_string())))
}
