//! The words for what to choose, by how much, and why.

use onecore_model::plan::Metric;
use onecore_model::stats::Verdict;
use onecore_model::units::grouped;

use crate::analysis::Report;
use crate::analysis::figures::Time;
use crate::analysis::row::Row;
use crate::analysis::time::LEAD;
use crate::findings::comparison::{Advice, Choice, Comparison, WORTH_A_CHANGE};
use crate::findings::with_verdict;
use crate::show::{self, list, number, percent};

pub fn advice(report: &Report, Choice { advice, named, unclear }: &Choice<'_>) -> String {
    let (baseline, best) = (report.phrase(&report.baseline), &named[0]);
    let scope = |everywhere| if everywhere { "" } else { " for most workloads" };
    let mut line = match *advice {
        Advice::Choose { everywhere } => {
            let is_plain = report.is_plain_ring(best.server()) && !best.rows[0].cell.is_paced();
            let condition = if is_plain { " if your server is saturated" } else { "" };
            let (name, lead) = (report.phrase(best.server()), changes(report, named, Some("it")));
            format!("Choose {name}{}{condition}: {lead}", scope(everywhere))
        }
        Advice::Stay { everywhere } => {
            // Otherwise the gains that follow would seem to contradict the advice.
            let reason = match best.level().is_none() && best.is_mostly_better() {
                true => format!(", since no lead averages {}", percent(WORTH_A_CHANGE)),
                false => String::new(),
            };
            let found = levels_and_changes(report, named);
            format!("Stay with {baseline}{}{reason}: {found}", scope(everywhere))
        }
        Advice::Depends => {
            format!("It depends on the workload: {}", levels_and_changes(report, named))
        }
        Advice::None => format!("On this machine {}", levels_and_changes(report, named)),
    };
    if best.rows.iter().all(|row| row.cell.is_paced()) {
        line += ", at the same rate";
    }
    if !unclear.is_empty() {
        let unclear = list(unclear.iter().map(|it| report.phrase(it)));
        line += &format!("; this run cannot tell {unclear} from {baseline}");
    }
    line
}

/// Such as `a is level with epoll (within 4%); b serves 12 to 44% fewer round trips than epoll`.
fn levels_and_changes(report: &Report, all: &[Comparison<'_>]) -> String {
    let (level, others): (Vec<_>, Vec<_>) =
        all.iter().cloned().partition(|it| it.level().is_some());
    let level = level.first().map(|first| {
        let ends = level.iter().filter_map(Comparison::level);
        let within = show::percent_at_most(ends.clone().map(|it| it.0).fold(0.0, f64::max));
        let scope = scope(ends.map(|it| it.1).min().unwrap_or(0), first.rows.len());
        format!(
            "{} {} level with {} in {}, within {within}{scope}",
            list(level.iter().map(|it| report.phrase(it.server()))),
            if level.len() == 1 { "is" } else { "are" },
            report.phrase(&report.baseline),
            first.spec().title,
        )
    });
    let others = (!others.is_empty()).then(|| changes(report, &others, None));
    Vec::from_iter(level.into_iter().chain(others)).join("; ")
}

fn scope(count: usize, of: usize) -> String {
    if count == of { String::new() } else { format!(" (in {count} of {of} workloads)") }
}

/// Such as `a serves 4 to 17% more round trips than epoll, and b 12 to 44% fewer`. `subject` stands
/// for the first one's name.
pub fn changes(report: &Report, all: &[Comparison<'_>], subject: Option<&str>) -> String {
    let part = |(at, it): (usize, &Comparison<'_>)| {
        let (spec, name) = (it.spec(), report.phrase(it.server()));
        let side = |(side, (amount, count)): (usize, (String, usize))| {
            let than = if amount == spec.same { "as" } else { "than" };
            let object = match (at, side) {
                (0, 0) => format!(" {} {than} {}", spec.noun, report.phrase(&report.baseline)),
                _ => String::new(),
            };
            match side {
                0 => format!("{amount}{object}{}", scope(count, it.rows.len())),
                _ => format!("{amount} (in {count})"),
            }
        };
        let sides =
            Vec::from_iter(amounts(&it.rows).into_iter().enumerate().map(side)).join(" or ");
        match at {
            0 => format!("{} {} {sides}", subject.unwrap_or(&name), spec.verb),
            _ if at + 1 == all.len() => format!("and {name} {sides}"),
            _ => format!("{name} {sides}"),
        }
    };
    Vec::from_iter(all.iter().enumerate().map(part)).join(", ")
}

/// The gains and the losses, such as `4 to 20% less`, each with the number of rows that show it.
/// Of a bound, only the near end of the interval is certain.
pub fn amounts(rows: &[&Row]) -> Vec<(String, usize)> {
    let spec = rows[0].spec();
    let side = |verdict, word: &str| {
        let rows = with_verdict(rows, verdict);
        let size = |row: &&Row| match row.bound {
            Some(_) => Some((100.0 * row.least_change()?).floor()),
            None => Some((100.0 * row.change?.abs()).round()),
        };
        let percents = rows.iter().filter_map(size);
        let ends = [percents.clone().reduce(f64::min)?, percents.reduce(f64::max)?];
        let at_least = if rows.iter().any(|it| it.bound.is_some()) { "at least " } else { "" };
        Some((
            format!("{at_least}{}% {word}", show::span(ends.map(|it| it.to_string()))),
            rows.len(),
        ))
    };
    let sides = [side(Verdict::Better, spec.better), side(Verdict::Worse, spec.worse)];
    match Vec::from_iter(sides.into_iter().flatten()) {
        none if none.is_empty() => {
            vec![(spec.same.into(), with_verdict(rows, Verdict::Same).len())]
        }
        sides => sides,
    }
}

pub fn time_of(report: &Report, row: &Row, time: Time) -> String {
    // Beside a table of latencies, the figure would be taken for one.
    let is_latency = matches!(row.ratio_metric, Metric::LatencyP50 | Metric::LatencyP99);
    let unit = if is_latency { " of CPU" } else { "" };
    let [calls, kernel] = [time.calls, time.kernel].map(|us| percent(us / time.total()));
    format!(
        "At {}, {} spends {calls} of its {} µs{unit} entering the kernel, which is all that batching can \
         save, and {kernel} on the kernel's own work",
        row.cell,
        report.phrase(&row.server),
        number(time.total())
    )
}

pub fn call_cost(report: &Report, ahead: &[(&Row, f64)], behind: &[&Row]) -> String {
    let clauses = [
        Some(format!("A call costs {:.0} ns", report.run.host.empty_syscall_ns)),
        (!ahead.is_empty()).then(|| leads_by_calls(report, ahead)),
        (!behind.is_empty()).then(|| call_costs_to_lead(report, behind)),
    ];
    Vec::from_iter(clauses.into_iter().flatten()).join("; ")
}

fn leads_by_calls(report: &Report, rows: &[(&Row, f64)]) -> String {
    let part = |(at, &(row, share)): (usize, &(&Row, f64))| {
        let share = if share < 1.0 { percent(share) } else { "all".into() };
        let object = if at == 0 { " of its lead" } else { "" };
        format!("{} {share}{object}", report.phrase(&row.server))
    };
    format!("making fewer gives {}", list(rows.iter().enumerate().map(part)))
}

fn call_costs_to_lead(report: &Report, rows: &[&Row]) -> String {
    let cost = |row: &Row| 10 * (row.call_ns_to_lead.unwrap_or(0.0) / 10.0).round() as u64;
    let part = |(at, rows): (usize, &[&Row])| {
        let verb =
            if at == 0 { format!(" would lead by {}", percent(LEAD)) } else { String::new() };
        let names = list(rows.iter().map(|it| report.phrase(&it.server)));
        format!("{names}{verb} from {} ns", grouped(cost(rows[0])))
    };
    let alike = rows.chunk_by(|a, b| cost(a) == cost(b));
    Vec::from_iter(alike.enumerate().map(part)).join(", ")
}

pub fn switches(report: &Report, row: &Row, own: Time, theirs: Time) -> String {
    let extra_us = own.total() - theirs.total();
    format!(
        "{} needs {} µs more, of which {} go to switching threads",
        report.title(&row.server),
        number(extra_us),
        number((own.switches - theirs.switches).min(extra_us)),
    )
}
