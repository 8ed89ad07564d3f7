//! One server's comparisons by one metric, and which of them a reader wants first.

use onecore_model::plan::Metric;
use onecore_model::stats::Verdict;

use super::{Finding, with_verdict};
use crate::analysis::doubt::Doubt;
use crate::analysis::metrics::Spec;
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

/// A sentence names this many contenders at most.
const NAMED_MAX: usize = 3;

/// The rows of one contender that share a placement and a metric. There is at least one.
#[derive(Clone)]
pub struct Comparison<'a> {
    pub rows: Vec<&'a Row>,
    /// The server is the user's own, and not built in.
    pub is_own: bool,
}

impl<'a> Comparison<'a> {
    pub fn server(&self) -> &'a str {
        &self.rows[0].server
    }

    pub fn spec(&self) -> Spec {
        Spec::of(self.rows[0])
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        with_verdict(&self.rows, verdict).len()
    }

    pub fn verdicts(&self) -> usize {
        self.rows.iter().filter(|row| row.has_verdict()).count()
    }

    pub fn is_mostly_decided(&self) -> bool {
        2 * self.verdicts() >= self.rows.len()
    }

    /// The largest change that any cell's interval leaves open, if every interval can be trusted.
    pub fn change_max(&self) -> Option<f64> {
        let reach = |row: &&Row| {
            let is_sound = row.has_exact_interval() && !row.doubts.contains(&Doubt::ControlDiffers);
            let ends = <[f64; 2]>::from(row.ratio_low.zip(row.ratio_high).filter(|_| is_sound)?);
            ends.into_iter().map(|it| self.spec().change(it).abs()).reduce(f64::max)
        };
        self.rows.iter().map(reach).try_fold(0.0, |most, it| Some(it?.max(most)))
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        self.rows[0].table() == other.rows[0].table()
    }
}

/// Each contender's comparisons. The best contender comes first.
fn by_server<'a>(report: &'a Report) -> Vec<Vec<Comparison<'a>>> {
    let compared = report.rows.iter().filter(|row| report.is_contender(row) && !row.has_problem());
    let mut servers = group_by(compared, |row| row.server.clone());
    let lead = |rows: &[&Row]| -> f64 {
        let ratios = rows.iter().filter(|row| row.has_verdict()).filter_map(|row| row.ratio);
        ratios.map(f64::ln).sum::<f64>() / rows.len() as f64
    };
    servers.sort_by(|a, b| lead(b).total_cmp(&lead(a)));
    let comparison = |rows: Vec<&'a Row>| {
        let mut entries = report.run.plan.servers.iter();
        Comparison {
            is_own: entries.any(|it| it.name == rows[0].server && !it.is_built_in()),
            rows,
        }
    };
    let groups = |rows| group_by(rows, Row::table);
    servers.into_iter().map(|it| groups(it).into_iter().map(comparison).collect()).collect()
}

/// The same for a reader with no time: the user's own servers come before ours, and each server's
/// comparisons that have verdicts before those that have few. A proxy is judged by its CPU.
pub fn by_interest(report: &Report) -> Vec<Comparison<'_>> {
    let plan = &report.run.plan;
    let mut servers = by_server(report);
    servers.sort_by_key(|comparisons| !comparisons[0].is_own);
    for comparisons in &mut servers {
        comparisons.sort_by_key(|it| {
            let is_cpu = it.rows[0].ratio_metric == Metric::ServerCpu;
            let is_client_bound = it.count(Verdict::ClientBound) > 0;
            let undecided =
                (!it.is_mostly_decided()).then_some((it.verdicts() == 0, is_client_bound));
            (undecided, is_cpu != plan.upstream().is_some())
        });
    }
    servers.concat()
}

/// The comparisons in the table of `leading` that have verdicts. Of too many, the user's own and
/// those that differ: the best, and the worst.
pub fn named<'a>(all: &[Comparison<'a>], leading: &Comparison<'_>) -> Vec<Comparison<'a>> {
    let mut named = all.to_vec();
    named.retain(|it| it.is_beside(leading) && it.verdicts() > 0);
    let tests: [fn(&Comparison<'_>) -> bool; 2] =
        [|it| it.is_own, |it| it.verdicts() > it.count(Verdict::Same)];
    for test in tests {
        if named.len() > NAMED_MAX && named.iter().filter(|it| test(it)).count() > 1 {
            named.retain(test);
        }
    }
    if named.len() > NAMED_MAX {
        named.drain(NAMED_MAX - 1..named.len() - 1);
    }
    named
}

/// The servers in the table of `named` that are unclear throughout, if the sentence has room for them.
pub fn unclear_beside<'a>(all: &[Comparison<'a>], named: &[Comparison<'_>]) -> Vec<&'a str> {
    let beside = all.iter().filter(|it| it.is_beside(&named[0]));
    let unclear = beside.filter(|it| it.count(Verdict::Unclear) == it.rows.len());
    let servers = Vec::from_iter(unclear.map(Comparison::server));
    if named.len() + servers.len() <= NAMED_MAX { servers } else { Vec::new() }
}

/// Every comparison that has a verdict, table by table.
pub fn changes(report: &Report) -> Vec<Finding<'_>> {
    let (all, mut found) = (by_server(report).concat(), Vec::new());
    for table in report.groups() {
        let mut decided = all.clone();
        decided.retain(|it| it.rows[0].table() == table[0].table() && it.verdicts() > 0);
        found.extend(decided.chunks(NAMED_MAX).map(|it| Finding::Changes(it.to_vec())));
    }
    found
}
