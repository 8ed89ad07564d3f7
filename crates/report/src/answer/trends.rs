//! Sentences on how the verdicts change along an axis, and on why.

use std::time::Duration;

use onecore_contract::plan::CONTROL;
use onecore_contract::units::{grouped, show_duration, show_size};
use onecore_contract::workload::{Cell, ClientWait, Placement};
use onecore_stats::Verdict;
use onecore_workload::axes::{self, Axis};

use crate::analysis::{Report, group_by};
use crate::capacity::capacities;
use crate::metrics::spec;
use crate::row::Row;
use crate::sections::typical_cell;
use crate::show::{self, list};

/// Each contender's rows along one axis with the others held, in rising order.
fn along(report: &Report, Axis { value, without, .. }: Axis) -> Vec<Vec<&Row>> {
    let told = |row: &&Row| {
        row.server != CONTROL && row.ratio_low.is_some() && row.verdict != Verdict::ClientBound
    };
    let mut series =
        group_by(report.rows.iter().filter(told), |row| (without(row.cell), row.server.clone()));
    series.iter_mut().for_each(|rows| rows.sort_by_key(|row| value(&row.cell)));
    series.retain(|rows| rows.len() > 2);
    series
}

/// At what cost per message a lead vanishes.
pub fn work(report: &Report) -> impl Iterator<Item = String> {
    let series = along(report, axes::WORK);
    series.into_iter().filter(|rows| rows[0].verdict == Verdict::Better).map(|rows| {
        let work = |row: &Row| show_duration(Duration::from_nanos(row.cell.work_ns));
        let leading = rows.iter().rposition(|row| row.verdict == Verdict::Better).unwrap_or(0);
        let end = match rows.get(leading + 1) {
            Some(next) if next.verdict == Verdict::Unclear => {
                format!("can no longer be told at {}", work(next))
            }
            Some(next) => format!("has vanished at {}", work(next)),
            None => "does not vanish in this run".into(),
        };
        let (last, placement) = (rows[leading], show::placement(rows[0].placement));
        let lead = show::percent(spec(last.ratio_metric).change(last.ratio.unwrap_or(1.0)).abs());
        format!(
            "At {} {placement}, the lead of {} is {lead} with {} of work per message, and {end}.",
            (axes::WORK.without)(last.cell),
            last.server,
            work(last)
        )
    })
}

/// Where the winner changes as messages grow.
pub fn sizes(report: &Report) -> impl Iterator<Item = String> {
    along(report, axes::SIZE).into_iter().filter_map(|rows| {
        let told: Vec<_> = rows.iter().filter(|row| row.verdict != Verdict::Unclear).collect();
        let stretch = |run: &[&&Row]| {
            let (first, last) =
                (show_size(run[0].size_bytes), show_size(run[run.len() - 1].size_bytes));
            let sizes = if run.len() == 1 {
                format!("at {first}")
            } else {
                format!("from {first} to {last}")
            };
            format!(
                "{}{} {sizes}",
                if run[0].verdict == Verdict::Same { "the " } else { "" },
                run[0].verdict.name()
            )
        };
        let stretches: Vec<_> = told.chunk_by(|a, b| a.verdict == b.verdict).map(stretch).collect();
        let (first, placement) = (rows[0], show::placement(rows[0].placement));
        (stretches.len() > 1).then(|| {
            format!(
                "Size matters with {} connections{} {placement}: {} is {}.",
                first.connections,
                first.cell.traits().iter().map(|it| format!(" ({it})")).collect::<String>(),
                first.server,
                list(stretches)
            )
        })
    })
}

/// For each contender that leads under a client that sleeps: the cell in which that matters most, and
/// the same under one that polls. Exact figures come before bounds.
fn leads_by_wait(report: &Report) -> Vec<(&Row, &Row)> {
    let pair = |asleep: &'_ Row| {
        let cell = Cell { client_wait: Some(ClientWait::Poll), ..asleep.cell };
        report
            .rows
            .iter()
            .find(|it| it.cell == cell && it.server == asleep.server && it.has_verdict())
    };
    let leading = report.rows.iter().filter(|row| {
        row.cell.client_wait == Some(ClientWait::Sleep)
            && row.verdict == Verdict::Better
            && row.server != CONTROL
    });
    let mut pairs: Vec<_> = leading.filter_map(|row| Some((row, pair(row)?))).collect();
    let gain = |(asleep, polling): &(&Row, &Row)| {
        asleep.ratio.unwrap_or(1.0) / polling.ratio.unwrap_or(1.0)
    };
    pairs.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
    pairs.sort_by_key(|(asleep, polling)| asleep.bound.or(polling.bound).is_some());
    let mut seen = std::collections::HashSet::new();
    pairs.retain(|(row, _)| seen.insert(&row.server));
    pairs
}

fn lead_by_wait(report: &Report, (asleep, polling): (&Row, &Row)) -> String {
    let spec = spec(asleep.ratio_metric);
    let amount = |row: &Row| match row.verdict {
        Verdict::Same => spec.same.to_owned(),
        verdict => {
            format!("{} {}", super::standing::amount(&spec, &[row]), spec.comparison(verdict).0)
        }
    };
    format!(
        "At {}, {} {} {} {} than {} if the client sleeps, and {} if it polls",
        Cell { client_wait: None, ..asleep.cell },
        report.phrase(&asleep.server),
        spec.verb,
        amount(asleep),
        spec.noun,
        report.phrase(&report.baseline),
        amount(polling)
    )
}

/// How much of the largest lead belongs to the client's sleep.
pub fn brief_client_sleep(report: &Report) -> Option<String> {
    leads_by_wait(report).first().map(|&pair| lead_by_wait(report, pair))
}

/// The same for every contender.
pub fn client_sleep(report: &Report) -> impl Iterator<Item = String> {
    leads_by_wait(report).into_iter().map(|pair| lead_by_wait(report, pair) + ".")
}

pub fn capacity(report: &Report) -> Vec<String> {
    let slo = show_duration(Duration::from_nanos(report.run.plan.slo_ns));
    let mut capacities = capacities(report);
    capacities.retain(|it| it.server != CONTROL);
    let sentence = |same: &[crate::capacity::Capacity]| {
        let each = same.iter().map(|it| match it.highest_rate_within_slo {
            Some(rate) => format!(
                "{} {}{}/s",
                it.server,
                if it.lower_bound { "at least " } else { "" },
                grouped(rate)
            ),
            None if it.control_disagrees => {
                format!("{} unknown, since the control disagrees", it.server)
            }
            None => format!("{} none of those offered", it.server),
        });
        format!(
            "The highest rate with p99 under {slo} at {}: {}. One stall can move these a step, so they carry no verdict.",
            same[0].workload,
            list(each)
        )
    };
    capacities.chunk_by(|a, b| a.workload == b.workload).map(sentence).collect()
}

/// Puts the cost of a system call on this host beside the calls that each server makes.
pub fn system_calls(report: &Report) -> Option<String> {
    let rows = typical_cell(report);
    let calls = |row: &Row| row.causes.syscalls_per_round_trip;
    let baseline = rows.iter().find(|row| {
        row.verdict == Verdict::Baseline
            && matches!(row.placement, Placement::Burst | Placement::Shared)
            && !row.churn
    })?;
    let thriftiest = rows
        .iter()
        .filter(|row| row.verdict == Verdict::Better && calls(row).is_some())
        .min_by(|a, b| calls(a).partial_cmp(&calls(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    let saved = Some(calls(baseline)? - calls(thriftiest)?).filter(|saved| *saved > 1.0)?;
    let call_ns = report.run.host.empty_syscall_ns;
    let kind = report.run.host.syscall_price();
    Some(format!(
        "System calls are {kind} here, {call_ns:.0} ns when empty: at {} the {saved:.1} calls per round trip that {} saves are worth at least {} of the {} µs that {} spends. The dearer a host's calls, the better io_uring does there.",
        baseline.cell,
        thriftiest.server,
        show::percent(
            saved * call_ns / 1e3 / baseline.speed.cpu_us_per_round_trip.filter(|it| *it > 0.0)?
        ),
        show::number(baseline.speed.cpu_us_per_round_trip?),
        baseline.server,
    ))
}
