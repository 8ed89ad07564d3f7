//! One server's comparisons in one table, and the choice that a table's comparisons lead to.

use onecore_model::stats::Verdict;

use super::{Finding, with_verdict};
use crate::analysis::doubt::Doubt;
use crate::analysis::metrics::Spec;
use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

/// A sentence names this many contenders at most.
const NAMED_MAX: usize = 3;

/// A smaller difference is no reason to change servers.
pub const WORTH_A_CHANGE: f64 = 0.05;

/// The rows of one contender that share a metric. There is at least one.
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
        self.rows[0].spec()
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        with_verdict(&self.rows, verdict).len()
    }

    pub fn is_mostly_better(&self) -> bool {
        2 * self.count(Verdict::Better) >= self.rows.len()
    }

    pub fn verdicts(&self) -> usize {
        self.rows.iter().filter(|row| row.has_verdict()).count()
    }

    /// How often it is confidently `verdict`, by enough to matter.
    pub fn clearly(&self, verdict: Verdict) -> usize {
        let matters = |row: &&&Row| row.least_change().is_some_and(|it| it > WORTH_A_CHANGE);
        with_verdict(&self.rows, verdict).iter().filter(matters).count()
    }

    /// The mean log ratio, in which a cell with no verdict counts as a tie.
    fn lead(&self) -> f64 {
        let ratios = self.rows.iter().filter(|row| row.has_verdict()).filter_map(|row| row.ratio);
        ratios.map(f64::ln).sum::<f64>() / self.rows.len() as f64
    }

    /// The largest change that each cell's interval leaves open, where that can be trusted.
    pub fn reaches(&self) -> impl Iterator<Item = Option<f64>> {
        self.rows.iter().map(|row| {
            let is_sound = row.has_exact_interval() && !row.doubts.contains(&Doubt::ControlDiffers);
            Some(row.change_low?.abs().max(row.change_high?.abs())).filter(|_| is_sound)
        })
    }

    /// If it is level with the baseline: within how much, and in how many cells that is known.
    pub fn level(&self) -> Option<(f64, usize)> {
        let near =
            Vec::from_iter(self.reaches().flatten().filter(|it| *it <= 2.0 * WORTH_A_CHANGE));
        let differs = self.clearly(Verdict::Better) + self.clearly(Verdict::Worse) > 0
            || self.lead().abs() > WORTH_A_CHANGE.ln_1p();
        let is_known = self.verdicts() > 0 && 4 * near.len() >= 3 * self.rows.len();
        (is_known && !differs).then(|| (near.iter().copied().fold(0.0, f64::max), near.len()))
    }
}

/// Each contender's comparison in a table. The best comes first.
pub fn of<'a>(report: &Report, table: &[&'a Row]) -> Vec<Comparison<'a>> {
    let compared =
        table.iter().copied().filter(|row| report.is_contender(row) && !row.has_problem());
    let comparison = |rows: Vec<&'a Row>| Comparison { is_own: rows[0].is_outside, rows };
    let mut all =
        Vec::from_iter(group_by(compared, |row| row.server.clone()).into_iter().map(comparison));
    all.sort_by(|a, b| b.lead().total_cmp(&a.lead()));
    all
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Advice {
    /// The first of the named contenders.
    Choose {
        everywhere: bool,
    },
    Stay {
        everywhere: bool,
    },
    Depends,
    /// A contender that the run cannot place may be the best.
    None,
}

pub struct Choice<'a> {
    pub advice: Advice,
    pub named: Vec<Comparison<'a>>,
    /// Those with no verdict at all, if the sentence has room for them.
    pub unclear: Vec<&'a str>,
}

/// `all` has the best first. `None` where none has a verdict.
pub fn choice<'a>(all: &[Comparison<'a>]) -> Option<Choice<'a>> {
    let (mut named, unclear): (Vec<_>, Vec<_>) =
        all.iter().cloned().partition(|it| it.verdicts() > 0);
    let best = named.first()?;
    let wins = named.iter().map(|it| it.clearly(Verdict::Better)).max().unwrap_or(0);
    let is_gain =
        |row: &&Row| row.verdict == Verdict::Better && row.ratio > Some(1.0 + WORTH_A_CHANGE);
    let has_gains = named.iter().any(|it| it.rows.iter().any(is_gain) && it.level().is_none());
    let is_placed =
        |it: &Comparison<'_>| 2 * it.verdicts() >= it.rows.len() || it.level().is_some();
    let advice = if best.lead() > WORTH_A_CHANGE.ln_1p() && best.is_mostly_better() {
        Advice::Choose { everywhere: best.clearly(Verdict::Worse) == 0 }
    } else if !all.iter().all(is_placed) {
        Advice::None
    } else if 2 * wins >= best.rows.len() {
        Advice::Depends
    } else {
        Advice::Stay { everywhere: wins == 0 && !has_gains }
    };
    // Of too many: the best, the user's own, and the worst.
    while named.len() > NAMED_MAX {
        let mut middle = (1..named.len() - 1).rev().chain([named.len() - 1]);
        named.remove(middle.find(|&at| !named[at].is_own).unwrap_or(named.len() - 2));
    }
    let has_room = named.len() + unclear.len() <= NAMED_MAX;
    let unclear = unclear.iter().map(Comparison::server).filter(|_| has_room).collect();
    Some(Choice { advice, named, unclear })
}

/// The comparisons of these tables that have a verdict.
pub fn changes<'a>(report: &Report, tables: &[Vec<&'a Row>]) -> Vec<Finding<'a>> {
    let of_table = |table: &Vec<&'a Row>| {
        let mut decided = of(report, table);
        decided.retain(|it| it.verdicts() > 0);
        Vec::from_iter(decided.chunks(NAMED_MAX).map(|it| Finding::Changes(it.to_vec())))
    };
    tables.iter().flat_map(of_table).collect()
}
