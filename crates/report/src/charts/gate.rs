//! A gate's changes against their limit, and its soak over time.

use onecore_model::soak::Step;
use onecore_model::stats::Decision;

use super::{Axis, Chart, Colour, Mark, Panel, Style, Topic};
use crate::analysis::Report;
use crate::analysis::gate::outcome::{Resource, Seen};
use crate::analysis::metrics::spec;
use crate::show;

pub fn limit(report: &Report) -> Vec<Chart> {
    let Some(gate) = &report.gate else { return Vec::new() };
    let (limit, several) = (100.0 * gate.limit, report.contenders().count() > 1);
    let (mut marks, mut names, mut xs) = (Vec::new(), Vec::new(), vec![1.3 * limit]);
    for outcome in gate.by_check() {
        let Seen::Change(loss) = outcome.seen else { continue };
        if loss.limit != gate.limit {
            continue;
        }
        let (y, value) = (names.len() as f64 + 1.0, 100.0 * loss.value());
        let (least, most) =
            loss.interval().map_or((value, value), |it| (100.0 * it.0, 100.0 * it.1));
        let colour = match outcome.decision {
            Decision::Pass => Colour::BETTER,
            Decision::Inconclusive => Colour::KERNEL,
            Decision::Fail => Colour::WORSE,
        };
        marks.push(Mark::Line(vec![(least, y), (most, y)], colour));
        marks.push(Mark::Dot {
            at: (value, y),
            style: Style::area(colour),
            hollow: false,
            small: false,
        });
        xs.extend([least.max(value - 30.0), most.min(value + 30.0)]);
        names.push(if several {
            format!("{}: {}", outcome.server, outcome.check)
        } else {
            spec(loss.metric).noun.into()
        });
    }
    if !marks.is_empty() {
        marks.push(Mark::Stroke((limit, 0.4), (limit, names.len() as f64 + 0.5), Colour::INK));
        marks.push(Mark::Label((limit, 0.0), format!("limit {}", show::tenths(gate.limit))));
    }
    let y = Axis::rows("", [String::new()].into_iter().chain(names));
    let panel = Panel {
        title: String::new(),
        x: Axis::changes(&format!("% worse than {}", report.baseline), &xs),
        y,
        marks,
    };
    let caption =
        "Bars are 99% intervals. Blue passes, orange fails, and grey reaches across the limit.";
    vec![Chart::new(Topic::Overview, "gate", "The change against its limit", caption, vec![panel])]
}

pub fn soak(report: &Report) -> Vec<Chart> {
    let soak_of = |name| Some((name, report.run.server(name)?.soak.as_ref()?));
    let soaks = Vec::from_iter(
        report
            .servers()
            .filter_map(soak_of)
            .filter(|_| report.gate.is_some())
            .take(Style::DISTINCT),
    );
    let panel = |title: &str, unit, figure: fn(&Step) -> f64| {
        let line = |steps: &[Step]| {
            Vec::from_iter(steps.iter().map(|it| (it.ms as f64 / 1e3, figure(it))))
        };
        let lines = Vec::from_iter(
            soaks.iter().map(|(name, soak)| (line(&soak.steps), Style::of(report, name).colour)),
        );
        let (right, top) = lines
            .iter()
            .flat_map(|it| &it.0)
            .fold((0.0, 0.0), |most, it| (it.0.max(most.0), it.1.max(most.1)));
        let marks = lines.into_iter().map(|(points, colour)| Mark::Line(points, colour)).collect();
        Panel {
            title: title.into(),
            x: Axis::from_zero("seconds of traffic", right),
            y: Axis::linear(unit, 0.0, 1.05 * top),
            marks,
        }
    };
    let mut panels = vec![
        panel("Pauses", "longest time with no reply, ms", |it| it.pause_us as f64 / 1e3),
        panel("Memory", "resident MiB", |it| it.resident_kib as f64 / 1024.0),
    ];
    let leaks = report
        .gate
        .iter()
        .flat_map(|it| &it.outcomes)
        .any(|it| matches!(it.seen, Seen::Growth { of: Resource::Descriptors, .. }));
    panels.extend(
        leaks.then(|| panel("Descriptors", "open descriptors", |it| it.descriptors as f64)),
    );
    let caption = "One process of each server, at full speed and with no break. Stalls of the host itself are left out.";
    let legend =
        soaks.iter().map(|(name, _)| (name.to_string(), Style::of(report, name))).collect();
    vec![Chart {
        legend,
        ..Chart::new(Topic::Soak, "soak", "Under continuous traffic", caption, panels)
    }]
}
