//! A run's rows, and the ways to go through them.

mod answer;
pub mod capacity;
mod client_limit;
pub mod comparisons;
pub mod doubt;
mod evidence;
pub mod figures;
pub mod gate;
pub mod judge;

pub mod metrics;
pub mod parts;
pub mod profile;
pub mod row;
mod series;
pub mod service;
pub mod time;

use std::collections::{BTreeSet, HashMap, HashSet};

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::{CONTROL, Check};
use onecore_model::record::{Run, Scheduled, Trial, Warmup};
use onecore_model::stats::Decision;
use onecore_model::store::Records;
use onecore_model::workload::recipe;

use self::gate::Gate;
use self::profile::{Comparison, Sampled};
use crate::analysis::comparisons::Analysis;
use crate::analysis::row::Row;

pub struct Report {
    pub run: Run,
    pub baseline: String,
    /// By cell in the schedule's order, and within each by server in the plan's.
    pub rows: Vec<Row>,
    /// The same for the servers that are measured only to explain those.
    pub(crate) references: Vec<Row>,
    /// The reasons for which any trial was set aside.
    pub(crate) set_aside_for: BTreeSet<String>,
    pub(crate) gate: Option<Gate>,
    pub(crate) unfinished: bool,
    pub(crate) trials_file: String,
    /// The first warm-up after each start of a server, where its course was recorded.
    pub(crate) warmups: Vec<(String, Cell, Warmup)>,
}

impl Report {
    pub fn new(records: &Records) -> Self {
        Self::against(records, &records.run.plan.baseline)
    }

    /// With another of the run's servers as the baseline.
    pub fn against(records: &Records, baseline: &str) -> Self {
        let schedule = &records.run.schedule;
        let padding: HashMap<_, _> = schedule.iter().map(|it| (it.cell, it.padding_ns)).collect();
        let corrected = records.trials.iter().map(|it| evidence::corrected(it, padding[&it.cell]));
        let (corrected, mut trials) = (Vec::from_iter(corrected), HashMap::<_, Vec<&Trial>>::new());
        for trial in &corrected {
            trials.entry((trial.cell, trial.server.as_str())).or_default().push(trial);
        }
        let analysis = Analysis { run: &records.run, baseline, trials };
        let ranked = records.run.plan.ranked();
        let all = schedule.iter().flat_map(|scheduled| analysis.cell(scheduled));
        let (mut rows, references): (Vec<_>, _) =
            all.partition(|row| ranked.clone().any(|it| it.name == row.server));

        answer::raise_capacities(&mut rows);
        let short = |(scheduled, rows): (&Scheduled, &[Row])| {
            rows.iter().any(|row| !row.has_problem() && row.trials < scheduled.restarts as usize)
        };
        let cells = rows.chunks(ranked.count().max(1));
        let unfinished = schedule.is_empty() || schedule.iter().zip(cells).any(short);
        let gate = Gate::judge(&records.run, baseline, &mut rows, unfinished);
        profile::explain(&records.run, baseline, &mut rows);
        Self {
            gate,
            run: records.run.clone(),
            baseline: baseline.into(),
            set_aside_for: records.trials.iter().filter_map(|it| it.set_aside.clone()).collect(),
            unfinished,
            trials_file: records.trials_file.clone(),
            warmups: first_warmups(&records.trials),
            rows,
            references,
        }
    }

    /// The cell and the servers to profile: after a gate has failed on CPU those that show it, and
    /// otherwise all of them, if that `is_asked` for.
    pub fn to_profile(&self, is_asked: bool) -> Option<(Scheduled, Vec<String>)> {
        let outcomes = self.gate.iter().flat_map(|gate| &gate.outcomes);
        let failed = Vec::from_iter(
            outcomes.filter(|it| (it.check, it.decision) == (Check::Cpu, Decision::Fail)),
        );
        let typical = self.typical_cell().first().filter(|_| is_asked).map(|row| row.cell);
        let cell = failed.first().and_then(|outcome| outcome.cell).or(typical)?;
        let is_wanted = |row: &&Row| {
            let is_named = is_asked
                || row.server == self.baseline
                || failed.iter().any(|it| it.server == row.server);
            row.cell == cell && row.server != CONTROL && !row.has_problem() && is_named
        };
        let servers =
            Vec::from_iter(self.rows.iter().filter(is_wanted).map(|row| row.server.clone()));
        let scheduled = self.run.schedule.iter().find(|it| it.cell == cell)?;
        (cell.placement != Placement::Alone && !servers.is_empty())
            .then(|| (scheduled.clone(), servers))
    }

    /// Whether its profile is by function. Beside one of our own servers it is by part of the kernel.
    pub(crate) fn has_own_functions(&self, row: &Row) -> bool {
        row.is_outside && self.row(row.cell, &self.baseline).is_some_and(|it| it.is_outside)
    }

    /// Each profiled contender's stacks, beside the baseline's.
    pub(crate) fn profiles(&self) -> impl Iterator<Item = (&Row, Comparison<'_>)> {
        self.rows.iter().filter(|row| self.is_contender(row)).filter_map(|row| {
            let theirs = Sampled::of(&self.run, self.row(row.cell, &self.baseline)?)?;
            Some((row, Comparison::new(theirs, Sampled::of(&self.run, row)?)))
        })
    }

    /// `None` where the run has no limit.
    pub fn gate(&self) -> Option<Decision> {
        self.gate.as_ref().map(|it| it.decision)
    }

    pub fn is_gate_settled(&self) -> bool {
        self.gate.as_ref().is_some_and(|it| it.is_settled)
    }

    /// Whether a gate found that the builds' replies differ.
    pub fn replies_differ(&self) -> bool {
        let mut outcomes = self.gate.iter().flat_map(|it| &it.outcomes);
        outcomes
            .any(|it| matches!(it.seen, gate::outcome::Seen::Replies { difference: Some(_), .. }))
    }

    /// Whether `--headroom` has a figure for every server, or was not asked for.
    pub fn has_headroom_answer(&self) -> bool {
        let is_told = |server| {
            self.rows
                .iter()
                .any(|it| it.server == server && it.service.io_uring_saving_max.is_some())
        };
        !self.run.plan.has_headroom() || self.servers().filter(|it| *it != CONTROL).all(is_told)
    }

    /// The rows of each cell.
    pub(crate) fn cells(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.cell == b.cell)
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &str> + Clone {
        self.run.plan.ranked().map(|entry| entry.name.as_str())
    }

    /// All but the baseline and its control.
    pub(crate) fn contenders(&self) -> impl Iterator<Item = &str> {
        self.servers().filter(|name| *name != self.baseline && *name != CONTROL)
    }

    /// The rows that share a placement and a metric, which is what one table can hold.
    pub(crate) fn groups(&self) -> Vec<Vec<&Row>> {
        group_by(&self.rows, Row::table)
    }

    /// Whether any of those holds more than one cell.
    pub(crate) fn has_grid(&self) -> bool {
        self.groups().iter().any(|rows| rows.len() > self.servers().count())
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.run.plan.attaches()
    }

    pub(crate) fn is_contender(&self, row: &Row) -> bool {
        row.server != self.baseline && row.server != CONTROL
    }

    /// Whether it is a contender's row that has a ratio.
    pub(crate) fn is_compared(&self, row: &Row) -> bool {
        self.is_contender(row) && row.ratio.is_some() && !row.has_problem()
    }

    pub(crate) fn row(&self, cell: Cell, server: &str) -> Option<&Row> {
        self.rows.iter().find(|it| it.cell == cell && it.server == server)
    }

    /// Of the summary's cells, the measured one nearest to 256 x 64 B.
    pub(crate) fn typical_cell(&self) -> &[Row] {
        let answer = self.answer();
        let measured = answer.iter().filter(|row| !row.dots.is_empty());
        let cell = measured.min_by_key(|row| row.distance_from_typical()).map(|row| row.cell);
        self.cells().find(|rows| Some(rows[0].cell) == cell).unwrap_or_default()
    }

    pub(crate) fn is_plain_ring(&self, server: &str) -> bool {
        let mut entries = self.run.plan.servers.iter();
        entries.any(|it| it.name == server && it.command == ["echo-uring"])
    }

    /// What a sentence calls a server: a built-in one by what it is, and any other by its name.
    pub(crate) fn title<'a>(&self, server: &'a str) -> &'a str {
        let plan = &self.run.plan;
        let built_in = plan.cells.first().map_or(&[][..], |cell| recipe(cell).servers.built_in);
        let known =
            built_in.iter().find(|it| it.name == server && plan.servers.contains(&it.entry()));
        known.map_or(server, |it| it.title)
    }

    /// The same within a sentence, where only a name keeps its capital.
    pub(crate) fn phrase(&self, server: &str) -> String {
        match self.title(server) {
            name if name == server || name.starts_with("Linux") => name.into(),
            title => title.to_lowercase(),
        }
    }
}

/// Cells may share a start, and trials are stored in the order in which they ran.
fn first_warmups(trials: &[Trial]) -> Vec<(String, Cell, Warmup)> {
    let mut seen = HashSet::new();
    let first = trials.iter().filter(|it| seen.insert((&it.server, it.restart)));
    let course = |trial: &Trial| {
        let warmup = trial.warmup.clone().filter(|it| it.cpu_ns_per_round_trip.len() > 2)?;
        Some((trial.server.clone(), trial.cell, warmup))
    };
    first.filter_map(course).collect()
}

/// Groups in order of first appearance.
pub(crate) fn group_by<'a, K: Eq + std::hash::Hash>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&Row) -> K,
) -> Vec<Vec<&'a Row>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<_>>::new());
    for row in rows {
        let place = *places.entry(key(row)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(row);
    }
    groups
}
