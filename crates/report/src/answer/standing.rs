//! One sentence for each contender, in percentages of the baseline.

use onecore_contract::workload::Placement;
use onecore_stats::Verdict;

use crate::analysis::{Report, group_by};
use crate::metrics::{Spec, spec};
use crate::row::Row;
use crate::show::{self, list};

/// The best comes first.
pub fn sentences(report: &Report) -> Vec<String> {
    let contenders: Vec<_> = report.contenders().collect();
    let compared = report
        .rows
        .iter()
        .filter(|row| contenders.contains(&row.server.as_str()) && !row.is_void());
    let mut servers = group_by(compared, |row| row.server.clone());
    let lead = |rows: &[&Row]| -> f64 {
        rows.iter().filter(|row| row.has_verdict()).filter_map(|row| row.ratio).map(f64::ln).sum()
    };
    servers.sort_by(|a, b| lead(b).total_cmp(&lead(a)));
    servers.into_iter().filter_map(|rows| sentence(report, rows)).collect()
}

fn sentence(report: &Report, rows: Vec<&Row>) -> Option<String> {
    let subject = report.title(&rows[0].server);

    let groups = group_by(rows, |row| (row.placement, row.ratio_metric));
    let (mut baseline, mut clauses) = (Some(report.title(&report.baseline)), Vec::new());
    for rows in groups.iter().filter(|rows| rows.iter().any(|row| row.has_verdict())) {
        let alike = groups.iter().filter(|it| it[0].ratio_metric == rows[0].ratio_metric).count();
        let place = if alike > 1 {
            format!(" {}", show::placement(rows[0].placement))
        } else {
            String::new()
        };
        clauses.push(clause(rows, baseline.take()) + &place);
    }
    let last = clauses.pop()?;
    let earlier: String = clauses.iter().map(|clause| format!("{clause}, ")).collect();
    Some(format!("{subject} {earlier}{}{last}.", if earlier.is_empty() { "" } else { "and " }))
}

/// Such as `uses 7 to 24% less CPU than epoll in 6 of 8 cells and as much in 1`.
fn clause(rows: &[&Row], baseline: Option<&str>) -> String {
    let spec = spec(rows[0].ratio_metric);
    let noun = if rows[0].placement == Placement::Alone {
        spec.noun.replace("round trips", "reads")
    } else {
        spec.noun.into()
    };
    let kinds = [
        (Verdict::Better, spec.better, "than"),
        (Verdict::Worse, spec.worse, "than"),
        (Verdict::Same, spec.same, "as"),
    ];
    let mut parts = Vec::new();
    for (verdict, comparison, than) in kinds {
        let found: Vec<_> = rows.iter().copied().filter(|row| row.verdict == verdict).collect();
        if found.is_empty() {
            continue;
        }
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

/// A bound can only understate the difference.
fn amount(spec: &Spec, rows: &[&Row]) -> String {
    let changes =
        rows.iter().filter_map(|row| row.ratio).map(|it| (100.0 * spec.change(it).abs()).round());
    let (least, most) = (changes.clone().fold(f64::MAX, f64::min), changes.fold(0.0, f64::max));
    let at_least = if rows.iter().any(|row| row.bound.is_some()) { "at least " } else { "" };
    if least == most {
        format!("{at_least}{least}%")
    } else {
        format!("{at_least}{least} to {most}%")
    }
}
