//! The answer for this machine in plain sentences. Only verdicts feed it, never bare ratios.

use std::time::Duration;

use onecore_contract::plan::CONTROL;
use onecore_contract::units::{grouped, show_duration, show_size};
use onecore_contract::workload::{Cell, Placement};
use onecore_stats::Verdict;

use crate::analysis::{Report, group_by};
use crate::capacity::capacities;
use crate::row::Row;
use crate::sections::typical_cell;
use crate::show::{self, capitalised, list};

pub fn sentences(report: &Report) -> Vec<String> {
    let mut groups = report.groups();
    // What could be told comes first.
    groups.sort_by_key(|rows| {
        rows.iter().filter(|row| row.verdict == Verdict::ClientBound).count() * 100 / rows.len()
    });
    let mut sentences: Vec<_> = groups.iter().flat_map(|rows| group(report, rows)).collect();
    sentences.extend(
        work(report).chain(sizes(report)).chain(capacity(report)).chain(system_calls(report)),
    );
    if sentences.is_empty() {
        sentences.push(
            "Nothing was compared: no cell has figures for both the baseline and another server."
                .into(),
        );
    }
    sentences
}

fn group(report: &Report, rows: &[&Row]) -> Vec<String> {
    let (metric, placement) =
        (show::metric(rows[0].ratio_metric), show::placement(rows[0].placement));
    let contenders: Vec<_> = report.contenders().collect();
    let compared = |row: &&Row| {
        contenders.contains(&row.server.as_str()) && row.ratio.is_some() && !row.is_void()
    };
    let rows: Vec<_> = rows.iter().copied().filter(compared).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    if rows.iter().all(|row| row.verdict == Verdict::ClientBound) {
        return vec![format!(
            "{} this machine cannot tell the servers apart by {metric}: the client was the limit in every cell. More client CPUs, or a second host, would settle it.",
            capitalised(placement)
        )];
    }
    let mut servers = group_by(rows, |row| row.server.clone());
    let hidden = |rows: &mut Vec<&Row>| rows.iter().all(|row| row.verdict == Verdict::ClientBound);
    let hidden: Vec<_> =
        servers.extract_if(.., hidden).map(|rows| rows[0].server.clone()).collect();
    let hidden = (!hidden.is_empty()).then(|| {
        format!(
            "By the same measure nothing can be told of {}: the client was the limit.",
            list(&hidden)
        )
    });
    let lead = |rows: &[&Row]| {
        rows.iter()
            .filter(|it| it.verdict != Verdict::ClientBound)
            .filter_map(|it| it.ratio)
            .map(f64::ln)
            .sum::<f64>()
    };
    servers.sort_by(|a, b| lead(b).total_cmp(&lead(a)));
    let sentence = |(at, rows): (usize, &Vec<&Row>)| {
        let opening = if at == 0 {
            format!("By {metric} {placement}, against {}", report.baseline)
        } else {
            "By the same measure".into()
        };
        format!("{opening}, {} is {}.", rows[0].server, standing(rows))
    };
    servers.iter().enumerate().map(sentence).chain(hidden).collect()
}

/// Such as `better in 7 of 8 cells (1.10x to 1.31x) and unclear in 1 (4 x 64 B)`.
fn standing(rows: &[&Row]) -> String {
    let unjudged =
        rows.iter().all(|row| row.verdict != Verdict::Unclear || row.ratio_low.is_none());
    let unclear = if unjudged {
        "left unjudged for want of undisturbed runs"
    } else {
        "too close or too noisy to call"
    };
    let kinds = [
        (Verdict::Better, "better"),
        (Verdict::Worse, "worse"),
        (Verdict::Same, "the same within 3%"),
        (Verdict::Unclear, unclear),
        (Verdict::ClientBound, "hidden by the client's limit"),
    ];
    let mut parts = Vec::new();
    for (verdict, words) in kinds {
        let found: Vec<_> = rows.iter().filter(|row| row.verdict == verdict).collect();
        let ratios = found.iter().filter_map(|row| row.ratio);
        let Some((low, high)) = ratios.clone().reduce(f64::min).zip(ratios.reduce(f64::max)) else {
            continue;
        };
        let mut details = Vec::new();
        if matches!(verdict, Verdict::Better | Verdict::Worse) {
            let (low, high) = (show::ratio(low), show::ratio(high));
            details.push(if low == high {
                format!("{low}x")
            } else {
                format!("{low}x to {high}x")
            });
        }
        if found.len() <= 2 && rows.len() > 2 || rows.len() == 1 {
            details.push(list(found.iter().map(|row| format!("at {}", row.cell))));
        }
        let place = match (found.len(), rows.len()) {
            (1, 1) => String::new(),
            (2, 2) => " in both cells".into(),
            (count, all) if count == all => format!(" in all {all} cells"),
            (count, all) if parts.is_empty() => format!(" in {count} of {all} cells"),
            (count, _) => format!(" in {count}"),
        };
        let details =
            if details.is_empty() { String::new() } else { format!(" ({})", details.join(" ")) };
        parts.push(format!("{words}{place}{details}"));
    }
    list(parts)
}

/// Each contender's rows along one axis with the others held, in rising order.
fn along(report: &Report, value: fn(&Cell) -> u64, without: fn(Cell) -> Cell) -> Vec<Vec<&Row>> {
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
fn work(report: &Report) -> impl Iterator<Item = String> {
    let series = along(report, |cell| cell.work_ns, |cell| Cell { work_ns: 0, ..cell });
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
        let ratio = last.ratio.map(show::ratio).unwrap_or_default();
        format!(
            "At {} {placement}, the lead of {} is {ratio}x with {} of work per message, and {end}.",
            rows[0].cell,
            last.server,
            work(last)
        )
    })
}

/// Where the winner changes as messages grow.
fn sizes(report: &Report) -> impl Iterator<Item = String> {
    along(report, |cell| cell.size_bytes, |cell| Cell { size_bytes: 0, ..cell })
        .into_iter()
        .filter_map(|rows| {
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
            let stretches: Vec<_> =
                told.chunk_by(|a, b| a.verdict == b.verdict).map(stretch).collect();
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

fn capacity(report: &Report) -> Vec<String> {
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
fn system_calls(report: &Report) -> Option<String> {
    let rows = typical_cell(report);
    let calls = |row: &Row| row.causes.syscalls_per_round_trip;
    let baseline = rows.iter().find(|row| {
        row.verdict == Verdict::Baseline && row.placement == Placement::Shared && !row.churn
    })?;
    let thriftiest = rows
        .iter()
        .filter(|row| calls(row).is_some())
        .min_by(|a, b| calls(a).partial_cmp(&calls(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    let saved = Some(calls(baseline)? - calls(thriftiest)?).filter(|saved| *saved > 1.0)?;
    let call_ns = report.run.host.empty_syscall_ns;
    let kind = report.run.host.syscall_price();
    Some(format!(
        "System calls are {kind} here, {call_ns:.0} ns when empty: at {} the {saved:.1} calls per round trip that {} saves are worth at least {} of the {} µs that {} spends. The dearer a host's calls, the better io_uring does there.",
        baseline.cell,
        thriftiest.server,
        show::percent(saved * call_ns / 1e3 / baseline.speed.cpu_us_per_round_trip?),
        show::number(baseline.speed.cpu_us_per_round_trip?),
        baseline.server,
    ))
}
