//! One server's comparisons by one metric, and which of them a reader wants first.

use onecore_contract::plan::Metric;
use onecore_stats::Verdict;

use crate::analysis::{Report, group_by};
use crate::doubt::Doubt;
use crate::metrics::Spec;
use crate::row::Row;

/// The rows of one contender that share a placement and a metric. There is at least one.
pub struct Contest<'a> {
    pub rows: Vec<&'a Row>,
    /// The server is the user's own, and not built in.
    pub is_own: bool,
}

impl<'a> Contest<'a> {
    pub fn server(&self) -> &'a str {
        &self.rows[0].server
    }

    pub fn spec(&self) -> Spec {
        Spec::of(self.rows[0])
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.rows.iter().filter(|row| row.verdict == verdict).count()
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
            let is_sound = row.verdict != Verdict::ClientBound
                && row.bound.is_none()
                && !row.doubts.iter().any(|it| it.withholds() || *it == Doubt::ControlDiffers);
            let ends = <[f64; 2]>::from(row.ratio_low.zip(row.ratio_high).filter(|_| is_sound)?);
            ends.into_iter().map(|it| self.spec().change(it).abs()).reduce(f64::max)
        };
        self.rows.iter().map(reach).try_fold(0.0, |most, it| Some(it?.max(most)))
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.rows[0].placement, it.rows[0].ratio_metric);
        key(self) == key(other)
    }
}

/// Each contender's contests. The best contender comes first.
pub fn by_server<'a>(report: &'a Report) -> Vec<Vec<Contest<'a>>> {
    let contenders: Vec<_> = report.contenders().collect();
    let compared = report
        .rows
        .iter()
        .filter(|row| contenders.contains(&row.server.as_str()) && !row.is_void());
    let mut servers = group_by(compared, |row| row.server.clone());
    let lead = |rows: &[&Row]| -> f64 {
        let ratios = rows.iter().filter(|row| row.has_verdict()).filter_map(|row| row.ratio);
        ratios.map(f64::ln).sum::<f64>() / rows.len() as f64
    };
    servers.sort_by(|a, b| lead(b).total_cmp(&lead(a)));
    let contest = |rows: Vec<&'a Row>| {
        let mut entries = report.run.plan.servers.iter();
        Contest { is_own: entries.any(|it| it.name == rows[0].server && !it.is_built_in()), rows }
    };
    let groups = |rows| group_by(rows, |row| (row.placement, row.ratio_metric));
    servers.into_iter().map(|it| groups(it).into_iter().map(contest).collect()).collect()
}

/// The same for a reader with no time: the user's own servers come before ours, and each server's
/// contests that have verdicts before those that have few. A proxy is judged by its CPU.
pub fn by_interest(report: &Report) -> Vec<Vec<Contest<'_>>> {
    let plan = &report.run.plan;
    let mut servers = by_server(report);
    servers.sort_by_key(|contests| !contests[0].is_own);
    for contests in &mut servers {
        contests.sort_by_key(|it| {
            let is_cpu = it.rows[0].ratio_metric == Metric::ServerCpu;
            let is_client_bound = it.count(Verdict::ClientBound) > 0;
            let undecided =
                (!it.is_mostly_decided()).then_some((it.verdicts() == 0, is_client_bound));
            (undecided, is_cpu != plan.upstream().is_some())
        });
    }
    servers
}
