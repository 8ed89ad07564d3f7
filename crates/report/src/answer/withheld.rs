//! Why some comparisons have no verdict, and what weakens the others.

use std::collections::{BTreeMap, BTreeSet};

use onecore_contract::units::counted;
use onecore_contract::workload::Placement;
use onecore_stats::Verdict;

use crate::analysis::Report;
use crate::doubt::Doubt;
use crate::row::Row;
use crate::show::{self, list};

pub fn sentences(report: &Report) -> Vec<String> {
    let contenders: Vec<_> = report.contenders().collect();
    let is_compared = |row: &&Row| {
        contenders.contains(&row.server.as_str()) && row.ratio.is_some() && !row.is_void()
    };
    let rows: Vec<_> = report.rows.iter().filter(is_compared).collect();
    let share = |count: usize| format!("{count} of {}", counted(rows.len(), "comparison"));
    let mut sentences = Vec::new();

    let limited = rows.iter().filter(|row| row.verdict == Verdict::ClientBound).count();
    if limited > 0 {
        let has_bursts = rows.iter().any(|row| row.placement == Placement::Burst);
        sentences.push(format!(
            "The client's own limit hides the result in {}; {}.",
            share(limited),
            if has_bursts {
                "bursts have no such limit"
            } else {
                "try --placements burst, or more client CPUs"
            }
        ));
    }

    let is_noisy = |row: &&&Row| {
        row.verdict == Verdict::Unclear && !row.doubts.iter().any(|it| it.withholds())
    };
    let noisy: Vec<_> = rows.iter().filter(is_noisy).collect();
    if !noisy.is_empty() {
        let remedy = match report.settle_budget_seconds() {
            Some(seconds) => {
                let which = if noisy.len() == 1 { "it" } else { "most of them" };
                format!("; --budget {} would probably settle {which}", show::budget(seconds))
            }
            None if noisy.iter().all(|row| row.ratio_low.is_none()) => {
                ", for want of undisturbed runs".into()
            }
            None => String::new(),
        };
        let verb = if noisy.len() == 1 { "is" } else { "are" };
        sentences
            .push(format!("{} {verb} too close or too noisy to call{remedy}.", share(noisy.len())));
    }

    let mut doubted = BTreeMap::<_, Vec<&Row>>::new();
    for row in &rows {
        // The notes say this once for the whole run.
        let doubts = row.doubts.iter().filter(|it| **it != Doubt::Attached);
        doubts.for_each(|doubt| doubted.entry(*doubt).or_default().push(row));
    }
    sentences.extend(doubted.into_iter().map(|(doubt, rows)| {
        let servers: BTreeSet<_> = rows.iter().map(|row| &row.server).collect();
        let servers =
            if servers.len() > 3 { counted(servers.len(), "server") } else { list(servers) };
        let place = match rows.chunk_by(|a, b| a.cell == b.cell).count() {
            1 => format!("at {}", rows[0].cell),
            count => format!("in {}", show::cells(count)),
        };
        let opening = if doubt.withholds() { "No verdict" } else { "A caution" };
        format!("{opening} on {servers} {place}: {}.", doubt.explanation())
    }));
    sentences
}
