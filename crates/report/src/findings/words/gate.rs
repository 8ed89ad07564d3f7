//! The words of the gate's line.

use crate::analysis::Report;
use crate::analysis::gate::{Decision, Loss, Reason};
use crate::analysis::metrics::spec;
use crate::analysis::row::Row;
use crate::findings::gate::settle_budget_seconds;
use crate::show;

pub fn line(report: &Report, decision: Decision, basis: Option<(&Row, Reason)>) -> String {
    let Some((row, reason)) = basis else {
        return format!(
            "{decision}: there is nothing to judge; add a server to compare with {}",
            report.baseline
        );
    };
    let place = match report.cells().count() {
        1 => String::new(),
        _ => format!("at {} {}, ", row.cell, show::placement(row.placement)),
    };
    let limit = format!("the limit of {}", tenths(report.run.fail_if_worse.unwrap_or(0.0)));
    let (server, baseline) = (&row.server, &report.baseline);
    let problem = || {
        let failed = [Some(row), report.row(row.cell, baseline)]
            .into_iter()
            .flatten()
            .find(|it| it.has_problem());
        let why = failed.and_then(|it| {
            Some(format!("{} is {}: {}", it.server, it.verdict, it.problem.as_ref()?))
        });
        show::shortened(&why.unwrap_or_default(), 200)
    };
    let what = match reason {
        Reason::Within(_) if decision != Decision::Pass => {
            "the run is unfinished; --resume completes it".into()
        }
        Reason::Within(loss) => format!("{}, within {limit}", change(server, baseline, loss)),
        Reason::Beyond(loss) => format!("{}, beyond {limit}", change(server, baseline, loss)),
        Reason::Invalid | Reason::NotRun => problem(),
        Reason::FellBehind => format!("{server} fell behind a rate that {baseline} kept"),
        Reason::Noisy(Some(loss)) if loss.interval().is_some() => {
            let remedy = match settle_budget_seconds(report) {
                Some(seconds) => {
                    format!("--budget {} would probably settle it", show::budget(seconds))
                }
                None => "no budget is likely to settle it, so choose another limit".into(),
            };
            format!(
                "{}, which may be on either side of {limit}; {remedy}",
                change(server, baseline, loss)
            )
        }
        Reason::Noisy(_) => {
            format!("{server} has too few trials beside {baseline}; raise --budget or --runs")
        }
        Reason::Doubted(doubt) => {
            format!("{server} cannot be judged, since {}", doubt.explanation())
        }
        Reason::ClientBound => format!(
            "the client hides the result for {server}; gate on --placements burst or shared"
        ),
    };
    format!("{decision}: {place}{what}")
}

/// Such as `new uses 2.1% more CPU than old (-0.4% to +4.7%)`.
fn change(server: &str, baseline: &str, loss: Loss) -> String {
    let spec = spec(loss.metric);
    let word = if loss.value() > 0.0 { spec.worse } else { spec.better };
    let ends = loss
        .ratio
        .interval
        .map_or([f64::NAN; 2], |it| [it.0, it.1].map(|it| 100.0 * spec.change(it)));
    let (low, high, amount) =
        (ends[0].min(ends[1]), ends[0].max(ends[1]), tenths(loss.value().abs()));
    format!(
        "{server} {} {amount} {word} {} than {baseline} ({low:+.1}% to {high:+.1}%)",
        spec.verb, spec.noun
    )
}

fn tenths(share: f64) -> String {
    format!("{}%", (share * 1000.0).round() / 10.0)
}
