//! The words of the gate.

use onecore_model::mix::Requests;
use onecore_model::plan::{CONTROL, Check, Metric};
use onecore_model::soak::GATE_MS;
use onecore_model::stats::Decision;
use onecore_model::stored::HIDDEN;
use onecore_model::units::{counted, grouped};

use crate::analysis::Report;
use crate::analysis::gate::outcome::{Difference, Loss, Obstacle, Outcome, Resource, Seen};
use crate::analysis::metrics::spec;
use crate::findings::gate::settle_budget_seconds;
use crate::show::{self, list, mebibytes, number, percent, tenths};

pub fn line(report: &Report, decision: Decision, first: Option<&Outcome>) -> String {
    let Some(first) = first else {
        let has_contender = report.contenders().next().is_some();
        let remedy = if has_contender {
            "skip fewer checks".into()
        } else {
            format!("add a server to compare with {}", report.baseline)
        };
        return format!("{decision}: there is nothing to judge; {remedy}");
    };
    if first.decision != decision {
        return format!("{decision}: the run is unfinished; --resume completes it");
    }
    let is_same = |name: &&str| {
        report.baseline == report.run.plan.baseline
            && report.run.server(name).is_some_and(|it| it.is_same_build)
    };
    let same = match &Vec::from_iter(report.contenders().filter(is_same))[..] {
        [] => String::new(),
        same => format!(
            ". Note that {} and {} are the same build, with the same arguments",
            report.baseline,
            list(same)
        ),
    };
    format!("{decision}: {}{same}", outcome(report, first))
}

pub fn outcome(report: &Report, outcome: &Outcome) -> String {
    let place = outcome.cell.filter(|_| report.cells().count() > 1);
    let place = place
        .map_or(String::new(), |cell| format!("at {cell} {}, ", show::placement(cell.placement)));
    let (new, old) = (&outcome.server, &report.baseline);
    let what = match outcome.seen {
        Seen::Change(loss) => change(report, outcome, loss),
        Seen::FellBehind if outcome.check == Check::Slo => {
            format!("{new} cannot meet --slo at a rate that it does not keep")
        }
        Seen::FellBehind => format!("{new} fell behind a rate that {old} kept"),
        Seen::Invalid => problem(report, outcome, &[new]),
        Seen::Retries { counts: [_, 0], .. } => format!("{new} dropped no request"),
        Seen::Retries { counts: [theirs, own], share } => format!(
            "{new} dropped {} of its requests ({}%) by closing the connection, and {old} {}",
            grouped(own),
            number(100.0 * share),
            grouped(theirs)
        ),
        Seen::Pauses { longest_ms: [theirs, own], count, seconds, .. } => format!(
            "{new} stood still {} in {seconds:.0} s, for up to {} ms, and {old} for {} ms at most",
            ["once", "twice"]
                .get(count.saturating_sub(1))
                .map_or(counted(count, "time"), |it| it.to_string()),
            number(own),
            number(theirs)
        ),
        Seen::Held { bytes, .. } => {
            format!(
                "{new} came to hold {} MiB, and {old} {}",
                mebibytes(bytes[1]),
                mebibytes(bytes[0])
            )
        }
        Seen::Growth { of: Resource::Bytes, ends, each } => format!(
            "{new} grows by {} bytes with each request: it holds {} MiB and rising, and {old} {}",
            number(each),
            mebibytes(ends[1]),
            mebibytes(ends[0])
        ),
        Seen::Growth { of: Resource::Descriptors, ends: [theirs, own], .. } => {
            format!(
                "{new} leaks descriptors: it holds {} and rising, and {old} {}",
                grouped(own as u64),
                grouped(theirs as u64)
            )
        }
        Seen::Idle { cores: [theirs, own], .. } => {
            format!(
                "{new} uses {} of a CPU with no traffic, and {old} {}",
                percent(own),
                percent(theirs)
            )
        }
        Seen::Objective { p99_us, slo_us } => {
            let [theirs, own, slo] = [p99_us[0], p99_us[1], slo_us].map(|us| number(us / 1e3));
            format!(
                "{new} has a p99 of {own} ms, {} the objective of {slo} ms; {old} has {theirs} ms",
                side(outcome.decision)
            )
        }
        Seen::Replies { difference: None, .. } => format!("{new} and {old} give like replies"),
        Seen::Replies { bytes, difference: Some(difference) } => {
            let how = match (difference, bytes) {
                (Difference::Statuses, _) => "their statuses differ".into(),
                (Difference::Lengths, Some([theirs, own])) if theirs != own => {
                    format!("about {} bytes against {}", grouped(own), grouped(theirs))
                }
                (Difference::Lengths, _) => "some are of another length".into(),
                (Difference::Keys, _) => "their JSON has no key in common".into(),
                (Difference::Misses, _) => "one finds keys that the other does not".into(),
            };
            format!(
                "the replies of {new} differ from those of {old} ({how}), so the two do different work"
            )
        }
        Seen::Unknown(obstacle) => unknown(report, outcome, obstacle),
    };
    place + &what
}

fn side(decision: Decision) -> &'static str {
    match decision {
        Decision::Pass => "within",
        Decision::Inconclusive => "which may be on either side of",
        Decision::Fail => "beyond",
    }
}

/// Such as `new uses 2.1% more CPU than old (-0.4% to +4.7%), within the limit of 10%`.
fn change(report: &Report, Outcome { server, decision, .. }: &Outcome, loss: Loss) -> String {
    let (spec, baseline) = (spec(loss.metric), &report.baseline);
    let Some(ends) = loss.ratio.interval.map(|it| [it.0, it.1].map(|it| spec.change(it))) else {
        return format!("{server} has too few trials beside {baseline}");
    };
    let (low, high, noun) = (ends[0].min(ends[1]), ends[0].max(ends[1]), spec.noun);
    let amount = if loss.value() > 9.0 {
        let [times, low, high] = [loss.value(), low, high].map(|it| number(1.0 + it));
        format!("{times} times the {noun} of {baseline} ({low} to {high})")
    } else {
        let word = if loss.value() > 0.0 { spec.worse } else { spec.better };
        let how = match tenths(loss.value().abs()).as_str() {
            "0%" => format!("{} {noun} as", spec.same),
            share => format!("{share} {word} {noun} than"),
        };
        format!("{how} {baseline} ({:+.1}% to {:+.1}%)", 100.0 * low, 100.0 * high)
    };
    let limit = match spec
        .label
        .rsplit(' ')
        .next()
        .filter(|_| report.run.fail_if_worse != Some(loss.limit))
    {
        Some(unit) => format!("{} {unit} more", (spec.show)(loss.limit * loss.theirs)),
        None => tenths(loss.limit),
    };
    format!("{server} {} {amount}, {} the limit of {limit}", spec.verb, side(*decision))
}

/// That of the first of `servers` that has one.
fn problem(report: &Report, outcome: &Outcome, servers: &[&str]) -> String {
    let of = |server: &&str| {
        let row = report.row(outcome.cell?, server)?;
        Some(format!("{server} is {}: {}", row.verdict, row.problem.as_ref()?))
    };
    show::shortened(&servers.iter().find_map(of).unwrap_or_default(), 400)
}

fn unknown(
    report: &Report,
    outcome @ Outcome { server, .. }: &Outcome,
    obstacle: Obstacle,
) -> String {
    match obstacle {
        Obstacle::Baseline => format!(
            "the baseline did not run, so {server} cannot be judged; {}",
            problem(report, outcome, &[&report.baseline, CONTROL])
        ),
        Obstacle::Unsupported => problem(report, outcome, &[server]),
        Obstacle::Doubted(doubt) => {
            format!("{server} cannot be judged, since {}", doubt.explanation())
        }
        Obstacle::ClientBound if outcome.cell.is_some_and(|it| it.is_paced()) => {
            format!("the client hides the result for {server}; lower --rates, or give it more CPUs")
        }
        Obstacle::ClientBound => {
            format!("the client hides the result for {server}; gate on --placements shared")
        }
        Obstacle::TooFewTrials => format!(
            "{server} has too few trials beside {} to check its {}",
            report.baseline, outcome.check
        ),
        Obstacle::NotSoaked => format!(
            "these records have no {} s of continuous traffic, so {} cannot be checked",
            GATE_MS / 1000,
            list(not_soaked(report))
        ),
    }
}

fn not_soaked(report: &Report) -> Vec<String> {
    let outcomes = report.gate.iter().flat_map(|it| &it.outcomes);
    let checks = outcomes
        .filter(|it| matches!(it.seen, Seen::Unknown(Obstacle::NotSoaked)))
        .map(|it| it.check);
    std::collections::BTreeSet::from_iter(checks).iter().map(Check::to_string).collect()
}

pub fn next_step(report: &Report, outcome @ Outcome { server, check, .. }: &Outcome) -> String {
    let step = match (outcome.decision, outcome.seen) {
        (Decision::Pass, _) => {
            return "Nothing that was checked stands in the way of merging".into();
        }
        (_, Seen::Invalid) => {
            return format!("Mend {server}, and gate again");
        }
        (_, Seen::Unknown(Obstacle::Baseline)) => {
            return format!("Mend {}, or choose an earlier build, and gate again", report.baseline);
        }
        (_, Seen::Unknown(Obstacle::NotSoaked)) => {
            return format!(
                "Measure again with --fail-if-worse, or add --skip-checks {}",
                not_soaked(report).join(",")
            );
        }
        (_, Seen::Unknown(Obstacle::Unsupported)) => {
            return format!("Gate on a workload that {server} supports");
        }
        (_, Seen::Replies { .. }) => {
            return "If both replies are right, say with --expect-body what they must hold".into();
        }
        (Decision::Inconclusive, Seen::Change(loss)) if loss.interval().is_some() => {
            return settle_budget_seconds(report).map_or(
                "No budget is likely to settle it, so choose another limit".into(),
                |seconds| {
                    format!(
                        "Gate again: --budget {} would probably settle it",
                        show::budget(seconds)
                    )
                },
            );
        }
        (Decision::Inconclusive, Seen::Pauses { .. } | Seen::Held { .. } | Seen::Growth { .. }) => {
            "Gate again, to see whether it happens again"
        }
        (Decision::Inconclusive, _) => {
            return "Gate again with a larger --budget, or more --runs".into();
        }
        (_, Seen::Change(Loss { metric: Metric::ServerCpu, .. })) => {
            match report.rows.iter().any(|row| row.profile.iter().flatten().next().is_some()) {
                true => "Start with what the profile names",
                false => "Find what the change spends its CPU on",
            }
        }
        (_, Seen::Change(Loss { metric: Metric::Memory, .. }) | Seen::Held { .. }) => {
            "Find what the change keeps in memory"
        }
        (_, Seen::Change(_) | Seen::FellBehind | Seen::Objective { .. }) => {
            "Find what a request now waits for: more CPU, a sleep, a lock or another service"
        }
        (_, Seen::Retries { .. }) => "Find why it closes connections with a request unanswered",
        (_, Seen::Pauses { .. }) => {
            "Look for a timer, a flush or a collection that stops every request"
        }
        (_, Seen::Growth { .. }) => "Find what each request leaves behind",
        (_, Seen::Idle { .. }) => "Look for a loop or a timer that never sleeps",
        (_, Seen::Unknown(_)) => "Gate again",
    };
    format!("{step}; if it is meant, --skip-checks {check} lets it through")
}

pub fn request(report: &Report) -> String {
    let requests = match report.run.plan.mix.as_ref().map(|it| &it.requests) {
        Some(Requests::Http(all)) => {
            let mut lines = Vec::from_iter(
                all.iter().map(|it| format!("{} {}", it.method, it.target.replace(HIDDEN, "…"))),
            );
            lines.dedup();
            show::shortened(&list(lines), 200)
        }
        Some(Requests::Raw(all)) => format!("the user's own {}", counted(all.len(), "message")),
        None => "onecore's own messages".into(),
    };
    format!("The load was {requests}, at {}", workloads(report))
}

fn workloads(report: &Report) -> String {
    let mut names = Vec::from_iter(report.cells().map(|rows| rows[0].cell.workload().to_string()));
    names.sort();
    names.dedup();
    if names.len() > 3 { counted(names.len(), "workload") } else { names.join(" and at ") }
}

pub fn covers(report: &Report) -> String {
    let soaks =
        report.contenders().filter_map(|it| Some(report.run.server(it)?.soak.as_ref()?.last()));
    let load = format!("This holds at {}", workloads(report));
    let mut text = match soaks.min_by_key(|it| it.ms) {
        Some(end) => format!(
            "{load}, for a process's first {} s of continuous traffic ({} requests); what comes later or more rarely is not seen",
            end.ms / 1000,
            grouped(end.round_trips)
        ),
        None => load,
    };
    if !report.run.skipped_checks.is_empty() {
        text += &format!(
            ". Not checked: {}",
            list(report.run.skipped_checks.iter().map(Check::to_string))
        );
    }
    text
}
