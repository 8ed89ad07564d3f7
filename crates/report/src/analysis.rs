//! From trials to ratios and verdicts. docs/method.md explains the rules.

use std::collections::HashMap;

use onecore_contract::latency;
use onecore_contract::plan::{CONTROL, Metric};
use onecore_contract::record::{CLIENT_BUSY_MAX, Outcome, Run, Scheduled, Trial};
use onecore_contract::store::Records;
use onecore_contract::workload::{Cell, Placement};
use onecore_stats::{Estimate, SAMPLES_MIN, Verdict, sample};

use crate::row::Row;

/// A client is the limit if more than this share of its slowing shows in the rate.
const CLIENT_SENSITIVITY_MAX: f64 = 0.5;

pub struct Report {
    pub run: Run,
    pub baseline: String,
    /// By cell in the schedule's order, and within each by server in the plan's.
    pub rows: Vec<Row>,
    /// For each server and reason, how many trials were set aside.
    pub(crate) set_aside: Vec<(String, String, usize)>,
    pub(crate) unfinished: bool,
}

impl Report {
    pub fn new(records: &Records) -> Self {
        Self::against(records, &records.run.plan.baseline)
    }

    /// With another of the run's servers as the baseline.
    pub fn against(records: &Records, baseline: &str) -> Self {
        let mut trials = HashMap::<_, Vec<&Trial>>::new();
        let mut set_aside = std::collections::BTreeMap::new();
        for trial in &records.trials {
            trials.entry((trial.cell, trial.server.as_str())).or_default().push(trial);
            if let Some(reason) = &trial.set_aside {
                *set_aside.entry((trial.server.clone(), reason.clone())).or_insert(0) += 1;
            }
        }
        let analysis = Analysis { run: &records.run, baseline, trials };
        let schedule = &records.run.schedule;
        let rows: Vec<_> = schedule.iter().flat_map(|scheduled| analysis.cell(scheduled)).collect();
        let short = |(scheduled, rows): (&Scheduled, &[Row])| {
            rows.iter().any(|row| !row.is_void() && row.trials < scheduled.restarts as usize)
        };
        let cells = rows.chunks(records.run.plan.servers.len().max(1));
        Self {
            run: records.run.clone(),
            baseline: baseline.into(),
            set_aside: set_aside
                .into_iter()
                .map(|((server, reason), count)| (server, reason, count))
                .collect(),
            unfinished: schedule.is_empty() || schedule.iter().zip(cells).any(short),
            rows,
        }
    }

    /// The rows of each cell.
    pub(crate) fn cells(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.cell == b.cell)
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &str> + Clone {
        self.run.plan.servers.iter().map(|entry| entry.name.as_str())
    }

    /// All but the baseline and its control.
    pub(crate) fn contenders(&self) -> impl Iterator<Item = &str> {
        self.servers().filter(|name| *name != self.baseline && *name != CONTROL)
    }

    /// The rows that share a placement and a metric, which is what one table can hold.
    pub(crate) fn groups(&self) -> Vec<Vec<&Row>> {
        group_by(&self.rows, |row| (row.placement, row.ratio_metric))
    }

    /// Whether any server besides the control was told to be the same, better or worse.
    pub fn has_verdict(&self) -> bool {
        let told =
            |row: &Row| matches!(row.verdict, Verdict::Same | Verdict::Better | Verdict::Worse);
        self.rows.iter().any(|row| row.server != CONTROL && told(row))
    }

    /// The rows that fail `--fail-if-worse`: worse by more than `margin` over their whole
    /// interval, or invalid.
    pub fn regressions(&self, margin: f64) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| match row.verdict {
            Verdict::Worse => row.ratio_high.is_some_and(|high| high < 1.0 - margin),
            verdict => verdict == Verdict::Invalid,
        })
    }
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

struct Analysis<'a> {
    run: &'a Run,
    baseline: &'a str,
    trials: HashMap<(Cell, &'a str), Vec<&'a Trial>>,
}

fn is_late(trial: &Trial) -> bool {
    trial.pacing.is_some_and(|pacing| pacing.generator_late)
}

fn counts(trial: &Trial) -> bool {
    trial.outcome == Outcome::Valid && trial.set_aside.is_none() && !is_late(trial)
}

impl<'a> Analysis<'a> {
    fn trials(&self, cell: Cell, server: &'a str) -> &[&'a Trial] {
        self.trials.get(&(cell, server)).map_or(&[], Vec::as_slice)
    }

    fn cell(&self, scheduled: &Scheduled) -> Vec<Row> {
        let cell = scheduled.cell;
        let servers = &self.run.plan.servers;
        let mut rows: Vec<_> =
            servers.iter().map(|entry| self.row(scheduled, &entry.name)).collect();
        let baseline = rows.iter().find(|row| row.server == self.baseline && !row.is_void());
        let Some(baseline_bound) = baseline.map(|row| row.client_bound) else { return rows };

        let has_control = rows.iter().any(|row| row.server == CONTROL && !row.is_void());
        let noise = |metric| {
            has_control
                .then(|| self.ratio(cell, CONTROL, &self.run.plan.baseline, metric))
                .flatten()
        };
        let control = noise(self.run.plan.metric_of(&cell));
        let p99_control = cell.rate.and_then(|_| noise(Metric::LatencyP99));
        for (row, entry) in rows.iter_mut().zip(servers).filter(|(row, _)| !row.is_void()) {
            if row.server == self.baseline {
                (row.verdict, row.ratio) = (Verdict::Baseline, (row.trials > 0).then_some(1.0));
                continue;
            }
            let bound = row.client_bound || baseline_bound;
            let judge = |ratio: Option<Estimate>, control| match ratio {
                _ if bound => Verdict::ClientBound,
                Some(ratio) => Verdict::of(ratio, control),
                None => Verdict::Unclear,
            };
            let ratio = self.ratio(cell, &entry.name, self.baseline, row.ratio_metric);
            (row.verdict, row.ratio) = (judge(ratio, control), ratio.map(|it| it.value));
            (row.ratio_low, row.ratio_high) = ratio.and_then(|it| it.interval).unzip();
            if cell.rate.is_some() && cell.placement != Placement::Shared {
                let ratio = self.ratio(cell, &entry.name, self.baseline, Metric::LatencyP99);
                (row.p99_verdict, row.p99_ratio) =
                    (Some(judge(ratio, p99_control)), ratio.map(|it| it.value));
            }
        }
        rows
    }

    /// A server's own figures, and any verdict that needs no comparison.
    fn row(&self, scheduled: &Scheduled, server: &'a str) -> Row {
        let cell = scheduled.cell;
        let trials = self.trials(cell, server);
        let mut row = Row::empty(server, cell, self.run.plan.metric_of(&cell));
        row.trials = trials.len();
        row.trials_set_aside = trials.iter().filter(|trial| trial.set_aside.is_some()).count();
        row.trials_late = trials.iter().filter(|trial| is_late(trial)).count();

        let checked = if server == CONTROL { &self.run.plan.baseline } else { server };
        let checks = self
            .run
            .servers
            .iter()
            .filter(|it| it.name == checked)
            .flat_map(|it| &it.failed_checks);
        let failed_check =
            checks.map(|failure| format!("it fails `onecore check`, in {failure}")).next();
        let failed = trials.iter().find(|trial| trial.outcome != Outcome::Valid);
        if let Some(reason) = &scheduled.skipped {
            (row.verdict, row.problem) = (Verdict::Unsupported, Some(reason.clone()));
        } else if let Some(trial) = failed {
            let unsupported = trial.outcome == Outcome::Unsupported;
            row.verdict = if unsupported { Verdict::Unsupported } else { Verdict::Invalid };
            row.problem = Some(failed_check.unwrap_or_else(|| trial.problems.join("; ")));
        } else {
            let kept: Vec<_> = trials.iter().copied().filter(|trial| counts(trial)).collect();
            row.disturbed = kept.len() < SAMPLES_MIN.min(trials.len());
            row.measure(if row.disturbed { trials } else { &kept });
            row.dots = trials.iter().map(|trial| (trial.total(), counts(trial))).collect();
            row.client_bound = is_client_bound(&row);
            if failed_check.is_some() {
                (row.verdict, row.problem) = (Verdict::Invalid, failed_check);
            }
        }
        row
    }

    /// Pairs the restarts in which both trials count. With too few of those, it takes them all
    /// and gives no interval, so that there is a figure but never a verdict.
    fn ratio(
        &self,
        cell: Cell,
        server: &'a str,
        baseline: &'a str,
        metric: Metric,
    ) -> Option<Estimate> {
        let baselines: HashMap<_, _> =
            self.trials(cell, baseline).iter().map(|it| (it.restart, *it)).collect();
        let (mut all, mut kept) = (Vec::new(), Vec::new());
        for trial in self.trials(cell, server) {
            let Some(baseline) = baselines.get(&trial.restart) else { continue };
            let sample = sample(costs(baseline, metric).into_iter().zip(costs(trial, metric)));
            all.extend(sample);
            kept.extend(sample.filter(|_| counts(trial) && counts(baseline)));
        }
        match kept.len() >= SAMPLES_MIN {
            true => Estimate::from_logs(&kept),
            false => {
                Estimate::from_logs(&all).map(|estimate| Estimate { interval: None, ..estimate })
            }
        }
    }
}

/// What each round cost by `metric`; lower is better. Latency has one figure for all rounds.
fn costs(trial: &Trial, metric: Metric) -> Vec<f64> {
    let quantile = |quantile| {
        let histogram = trial.latency.as_deref().and_then(|text| latency::decode(text).ok());
        Vec::from_iter(histogram.and_then(|it| latency::quantile_us(&it, quantile)))
    };
    match metric {
        Metric::Throughput => trial.slices.iter().map(|slice| 1.0 / slice.per_second()).collect(),
        Metric::ServerCpu => trial.slices.iter().map(|slice| slice.server_cpu_us()).collect(),
        Metric::LatencyP50 => quantile(0.5),
        Metric::LatencyP99 => quantile(0.99),
    }
}

/// The server's own load is no evidence: with less to batch it spends more on each message.
fn is_client_bound(row: &Row) -> bool {
    let busy = row.speed.client_busy.is_some_and(|busy| busy > CLIENT_BUSY_MAX);
    let sensitive = row.speed.client_sensitivity.is_some_and(|it| it > CLIENT_SENSITIVITY_MAX);
    match row.ratio_metric {
        _ if row.cell.is_paced() => {
            row.trials_late * 2 > row.trials || (busy && row.placement != Placement::Shared)
        }
        Metric::Throughput => busy || sensitive,
        Metric::LatencyP50 | Metric::LatencyP99 => busy,
        Metric::ServerCpu => false,
    }
}
