//! The gate's table: each check against its limit.

use onecore_model::plan::Metric;
use onecore_model::units::grouped;

use super::Section;
use crate::analysis::Report;
use crate::analysis::gate::outcome::{Obstacle, Resource, Seen};
use crate::analysis::metrics::spec;
use crate::render::table::{Heading, Table};
use crate::show::{mebibytes, number, tenths};

pub fn checks(report: &Report) -> Section {
    let contenders = Vec::from_iter(report.contenders());
    let mut rows = Vec::new();
    for outcome in report.gate.iter().flat_map(|it| it.by_check()) {
        let whose =
            if contenders.len() > 1 { format!("{}: ", outcome.server) } else { String::new() };
        let (what, [old, new], change, limit) = figures(outcome.seen, report.run.fail_if_worse);
        rows.push(vec![
            format!("{whose}{}", outcome.check),
            what.into(),
            old,
            new,
            change,
            limit,
            outcome.decision.to_string().to_lowercase(),
        ]);
    }
    for check in report.run.skipped_checks.iter().filter(|_| report.gate.is_some()) {
        rows.push([&check.to_string(), "", "", "", "", "", "skipped"].map(String::from).into());
    }
    let new = if let [only] = contenders[..] { only } else { "new" };
    let numbers = [&report.baseline, new, "change", "limit"].map(Heading::number);
    let headings =
        [&["check", "figure"].map(Heading::text)[..], &numbers, &[Heading::text("outcome")]]
            .concat();
    let caption = "A limit is met only when the whole 99% interval meets it. Of several workloads, each line has the worst.";
    Section::new("checks", "The gate's checks", caption, Table { headings, rows })
}

/// What the figure is, the baseline's and the server's, the change, and its limit. Only `own_limit`,
/// which the user gave, is shown as a share.
fn figures(seen: Seen, own_limit: Option<f64>) -> (&'static str, [String; 2], String, String) {
    let signed =
        |share: f64| format!("{}{}", if share <= -0.0005 { "-" } else { "+" }, tenths(share.abs()));
    let change = |[old, new]: [f64; 2]| signed(new / old - 1.0);
    let more = |[old, new]: [f64; 2]| {
        format!("{}{}", if new < old { "-" } else { "+" }, number((new - old).abs()))
    };
    let without_figures = |what| (what, ["-", "-"].map(String::from), String::new(), String::new());
    match seen {
        Seen::Change(loss) => {
            let spec = spec(loss.metric);
            let what =
                if loss.metric == Metric::ServerCpu { "µs a round trip" } else { spec.label };
            let limit = match own_limit == Some(loss.limit) {
                true => signed(if spec.higher_is_better { -loss.limit } else { loss.limit }),
                false => (spec.show)(loss.theirs * (1.0 + loss.limit)),
            };
            (what, loss.figures().map(spec.show), change(loss.figures()), limit)
        }
        Seen::Retries { counts, .. } => (
            "dropped",
            counts.map(grouped),
            format!(
                "{}{}",
                if counts[1] < counts[0] { "-" } else { "+" },
                grouped(counts[1].abs_diff(counts[0]))
            ),
            "no more".into(),
        ),
        Seen::Pauses { longest_ms, limit_ms, .. } => {
            ("longest, ms", longest_ms.map(number), more(longest_ms), number(limit_ms))
        }
        Seen::Held { bytes, limit } => {
            ("peak MiB", bytes.map(mebibytes), change(bytes), mebibytes(bytes[0] * (1.0 + limit)))
        }
        Seen::Growth { of: Resource::Bytes, ends, .. } => {
            ("MiB, rising", ends.map(mebibytes), change(ends), "level".into())
        }
        Seen::Growth { of: Resource::Descriptors, ends, .. } => {
            ("descriptors, rising", ends.map(|it| grouped(it as u64)), change(ends), "level".into())
        }
        Seen::Idle { cores, limit } => {
            let ([old, new], limit) = (cores.map(|it| (1e3 * it).round() / 10.0), 100.0 * limit);
            (
                "% of a CPU",
                [old, new].map(|it| format!("{it:.1}")),
                format!("{:+.1}", new - old),
                format!("{limit:.1}"),
            )
        }
        Seen::Objective { p99_us, slo_us } => {
            ("p99 µs", p99_us.map(number), change(p99_us), number(slo_us))
        }
        Seen::Replies { bytes: Some(bytes), difference } => (
            "bytes, roughly",
            bytes.map(grouped),
            if difference.is_some() { "differ" } else { "alike" }.into(),
            "alike".into(),
        ),
        Seen::Replies { difference: Some(_), .. } => without_figures("misses differ"),
        Seen::Replies { .. } => without_figures("as expected"),
        Seen::FellBehind => without_figures("fell behind"),
        Seen::Invalid => without_figures("invalid"),
        Seen::Unknown(Obstacle::Baseline) => without_figures("no baseline"),
        Seen::Unknown(Obstacle::ClientBound) => without_figures("client-bound"),
        Seen::Unknown(Obstacle::Doubted(_)) => without_figures("in doubt"),
        Seen::Unknown(_) => without_figures("not measured"),
    }
}
