//! The one place where a finding becomes a sentence.

mod choice;
mod gate;
mod profile;
mod service;

use std::collections::BTreeSet;
use std::time::Duration;

use onecore_model::cell::{Cell, Placement};
use onecore_model::record::Behaviour;
use onecore_model::stats::{SAMPLES_MIN, Verdict};
use onecore_model::units::{counted, grouped, show_duration, show_size};
use onecore_model::workload::axes;

use super::Finding;
use super::gate::settle_budget_seconds;
use crate::analysis::Report;
use crate::analysis::capacity::Capacity;
use crate::analysis::doubt::Doubt;
use crate::analysis::row::Row;
use crate::show::{self, figure, list, number, percent};

/// With no full stop at the end.
pub fn words(report: &Report, finding: &Finding<'_>) -> String {
    let baseline = report.phrase(&report.baseline);
    match finding {
        Finding::Gate(decision, basis) => gate::line(report, *decision, *basis),
        Finding::AlsoInGate(outcome) => format!("Also, {}", gate::outcome(report, outcome)),
        Finding::GateCovers => gate::covers(report),
        Finding::NextStep(outcome) => gate::next_step(report, outcome),
        Finding::Request => gate::request(report),
        Finding::Failed(servers) => {
            format!("{} failed, and could not be compared", names(servers, 4))
        }
        Finding::Stalled(row) => {
            let (rate, cause) =
                (figure(row.speed.round_trips_per_second), Doubt::Stalls.explanation());
            format!(
                "{} stalls, and serves {rate} round trips a second at {}: {cause}",
                row.server, row.cell
            )
        }
        Finding::Choice(it) => choice::advice(report, it),
        Finding::Slower(it) => {
            let everywhere = it.rows.iter().all(|row| row.doubts.contains(&Doubt::Slower));
            let scope = if everywhere { "" } else { " in most workloads" };
            format!("{} answers more slowly than {baseline}{scope}", report.title(it.server()))
        }
        Finding::Close(it, change) => {
            let (subject, within) = (report.title(it.server()), show::percent_at_most(*change));
            format!("{subject} and {baseline} are close: within {within} in {}", it.spec().title)
        }
        Finding::Cost(ends) => {
            let (subject, us) = (report.title(&report.baseline), show::span(ends.map(number)));
            format!("{subject} uses {us} µs of CPU for each round trip")
        }
        Finding::Undecided(only) => {
            let subject = only.map_or("the other servers".into(), |it| report.phrase(it));
            format!("This run cannot tell {subject} from {baseline}")
        }
        Finding::AllClientBound => {
            "The client was the limit, so this run cannot rank the servers".into()
        }
        Finding::NothingCompared => "Nothing was compared: no cell has figures for both the \
                                     baseline and another server"
            .into(),
        Finding::OnlyBaseline => {
            format!("Only {} was measured; add another server to compare it with", report.baseline)
        }
        Finding::HeadroomOverall(None) => "This run cannot say what io_uring could save".into(),
        Finding::HeadroomOverall(Some(row)) => service::overall(report, row),

        Finding::Changes(all) => {
            format!(
                "{}, {}",
                show::capitalised(show::placement(all[0].rows[0].placement)),
                choice::changes(report, all, None))
        }
        Finding::Meaning(placement) => meaning(*placement).into(),
        Finding::CpuDifference(rows) => {
            let parts = list(rows.iter().filter_map(|row| service::cpu_difference(row)));
            format!(
                "For each request, {}'s CPU against {}'s is {parts}",
                rows[0].server, report.baseline
            )
        }
        Finding::ProxyCost(rows) => {
            format!(
                "{} adds {}",
                rows[0].server,
                Vec::from_iter(rows.iter().map(|it| service::proxy_cost(it))).join("; and ")
            )
        }
        Finding::Misses(ends) => {
            let advice = if ends[1] > 0.5 {
                "; if that is not meant, load the keys with --prepare"
            } else {
                ""
            };
            format!("{} of the lookups found nothing{advice}", show::span(ends.map(percent)))
        }
        Finding::Headroom(row) => service::headroom(row),
        Finding::NoHeadroom(row, reason) => service::no_bound(row, *reason),
        Finding::HeadroomAssumptions => "The likely saving is what our own plain and tuned loops \
                                         save against our epoll loop under a like load. The bound \
                                         assumes that the server's own code costs the same \
                                         afterwards, and that no file or other call is left"
            .into(),
        Finding::Calls(server, trace) => service::calls(server, trace),
        Finding::NoCalls(server, reason) => service::no_calls(server, *reason),
        Finding::Remedy(server, remedy, each) => service::remedy(server, *remedy, *each),
        Finding::ClientSleep { asleep, polling } => {
            let (cell, spec) = (Cell { client_wait: None, ..asleep.cell }, asleep.spec());
            let (subject, verb, noun) = (report.phrase(&asleep.server), spec.verb, spec.noun);
            let amount = |row: &Row| match row.ratio_high.filter(|_| !row.has_verdict()) {
                Some(high) => format!("at most {} more", show::percent_at_most((high - 1.0).max(0.0))),
                None => choice::amounts(&[row]).remove(0).0,
            };
            let (asleep, polling) = (amount(asleep), amount(polling));
            format!(
                "At {cell}, {subject} {verb} {asleep} {noun} than {baseline} if the client \
                 sleeps, and {polling} if it polls"
            )
        }
        Finding::LeadWithWork { last, next } => lead_with_work(last, *next),
        Finding::SizeMatters(stretches) => size_matters(stretches),
        Finding::HighestRates(all) => {
            let (slo, rates) =
                (duration(report.run.plan.slo_ns), list(all.iter().map(highest_rate)));
            format!(
                "The highest rate with p99 under {slo} at {}: {rates}. One stall can move these a \
                 step, so they carry no verdict",
                all[0].workload
            )
        }
        Finding::TimeOf(row, time) => choice::time_of(report, row, *time),
        Finding::CallCost { ahead, behind } => choice::call_cost(report, ahead, behind),
        Finding::Switches { row, own, theirs } => choice::switches(report, row, *own, *theirs),
        Finding::Function(row, part) => profile::function(row, part),
        Finding::KernelParts(row, parts) => profile::kernel_parts(report, row, parts),
        Finding::NothingNamed(row) => profile::nothing_named(report, row),
        Finding::NoProfile(reason) => profile::none(*reason),
        Finding::PlainRingKeepingUp => "Plain io_uring costs more when it keeps up with its client; --preset load shows how much".into(),
        Finding::ClientBound { count, of } => {
            let remedy = match report.rows.iter().any(|row| row.placement.is_capacity()) {
                true => "use more connections, or --placements shared",
                false => "try --placements padded, or more client CPUs",
            };
            format!(
                "The client's own limit hides the result in {count} of {}; {remedy}",
                counted(*of, "comparison")
            )
        }
        Finding::Noisy { rows, of } => noisy(report, rows, *of),
        Finding::Doubted(doubt, rows) => {
            let servers =
                Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row.server.as_str())));
            let opening = if doubt.withholds() { "No verdict" } else { "A caution" };
            format!("{opening} on {} {}: {}", names(&servers, 3), place(rows), doubt.explanation())
        }

        Finding::Unfinished => {
            "This run is unfinished; `onecore sweep --resume --out DIR` completes it".into()
        }
        Finding::Problem { servers, rows } => {
            let place = match rows.len() {
                count if count == report.cells().count() => String::new(),
                1 => format!(" at {}", rows[0].cell),
                count => format!(" in {}, first at {}", show::cells(count), rows[0].cell),
            };
            let (verb, problem) =
                (if servers.len() == 1 { "is" } else { "are" }, rows[0].problem.as_deref());
            format!(
                "{} {verb} {}{place}: {}",
                list(servers),
                rows[0].verdict,
                problem.unwrap_or_default()
            )
        }
        Finding::Attached => show::capitalised(Doubt::Attached.explanation()),
        Finding::AgeCovered { seconds } => {
            format!(
                "This covers the first {} s after a server's start; a cost that changes later is \
                 not seen",
                number(*seconds)
            )
        }
        Finding::InterruptsUnbilled => "This kernel bills interrupts to no task \
                                        (CONFIG_IRQ_TIME_ACCOUNTING), so the CPU figures leave \
                                        out much of the network stack"
            .into(),
        Finding::FilesBypassRing(filesystem) => format!(
            "The files were on {filesystem}, where the io_uring server reads them with ordinary \
             calls; use --scratch on ext4 or XFS to measure the ring"
        ),
        Finding::NoControl => {
            "There was no control, so verdicts rest on their intervals alone".into()
        }
        Finding::Noise(reaches) => {
            let reaches = list(
                reaches
                    .iter()
                    .map(|(at, share)| format!("{:.1}% {}", share * 100.0, show::placement(*at))),
            );
            format!(
                "Noise: the interval of the control, a second copy of {}, reaches up to {reaches}",
                report.run.plan.baseline
            )
        }
        Finding::TooFewRuns => {
            format!("A verdict needs at least {SAMPLES_MIN} runs of each server; raise --runs")
        }
        Finding::HostStalled { share } => {
            format!(
                "Latencies leave out {:.1}% of the long runs, in which the host itself stood still",
                share * 100.0
            )
        }
        Finding::Setting => setting(report),
        Finding::SetAside => set_aside(report),
        Finding::Behaviour { server, behaviour, warmup_seconds } => {
            let (settled, treatment) =
                (behaviour.settles_ns as f64 / 1e9, treatment(report, behaviour));
            format!(
                "{server} settled after {settled:.1} s of traffic, and was warmed for \
                 {warmup_seconds:.1} s or more{treatment}"
            )
        }
        Finding::Features { server, on, lacking } => {
            let lacking =
                if lacking.is_empty() { "nothing that it wants".into() } else { list(lacking) };
            format!("{server} ran with {}. The kernel lacks {lacking}", list(on))
        }
        Finding::Variant { server, of, added, removed } => {
            let changes = added
                .iter()
                .map(|it| format!("with {it}"))
                .chain(removed.iter().map(|it| format!("without {it}")));
            format!("{server} ran as {of}, but {}", list(changes))
        }
        Finding::Engines(engines) => {
            let each = engines
                .iter()
                .map(|(engine, cells)| format!("{engine} in {}", show::cells(*cells)));
            format!("The client ran on {}", list(each).replace("uring", "io_uring"))
        }
    }
}

fn duration(ns: u64) -> String {
    show_duration(Duration::from_nanos(ns))
}

/// The servers by name, or their number if they are more than `most`.
fn names(servers: &[&str], most: usize) -> String {
    if servers.len() > most { counted(servers.len(), "server") } else { list(servers) }
}

fn place(rows: &[&Row]) -> String {
    match rows.chunk_by(|a, b| a.cell == b.cell).count() {
        1 => format!("at {}", rows[0].cell),
        count => format!("in {}", show::cells(count)),
    }
}

fn meaning(placement: Placement) -> &'static str {
    match placement {
        Placement::Padded => {
            "This is what one core can serve when it always has work, whatever a client costs"
        }
        Placement::Burst => "This is roughly what one core can serve, timed in bursts",
        Placement::Split | Placement::SplitWide => {
            "This is end to end, with the client on other CPUs"
        }
        Placement::Shared => {
            "Server and client took turns on one core, and only the server's CPU counts"
        }
        Placement::Alone => "These are random reads of one file, on one CPU",
    }
}

fn lead_with_work(last: &Row, next: Option<&Row>) -> String {
    let end = match next.map(|it| (it.verdict, duration(it.cell.work_ns))) {
        Some((Verdict::Unclear, work)) => format!("can no longer be told at {work}"),
        Some((_, work)) => format!("has vanished at {work}"),
        None => "does not vanish in this run".into(),
    };
    let (cell, placement) = ((axes::WORK.without)(last.cell), show::placement(last.placement));
    let lead = percent(last.change.unwrap_or(0.0).abs());
    let work =
        if last.cell.work_ns == 0 { "no".into() } else { duration(last.cell.work_ns) + " of" };
    format!(
        "At {cell} {placement}, the lead of {} is {lead} with {work} work per message, and \
         {end}",
        last.server
    )
}

fn size_matters(stretches: &[Vec<&Row>]) -> String {
    let stretch = |rows: &Vec<&Row>| {
        let [first, last] = [0, rows.len() - 1].map(|at| show_size(rows[at].size_bytes));
        let sizes =
            if rows.len() == 1 { format!("at {first}") } else { format!("from {first} to {last}") };
        format!(
            "{}{} {sizes}",
            if rows[0].verdict == Verdict::Same { "the " } else { "" },
            rows[0].verdict
        )
    };
    let Row { connections, cell, placement, server, .. } = stretches[0][0];
    let traits: String = cell.traits().iter().map(|it| format!(" ({it})")).collect();
    let (placement, verdicts) =
        (show::placement_suffix(*placement), list(stretches.iter().map(stretch)));
    format!(
        "Size matters with {connections} connections{traits}{placement}: {server} is {verdicts}"
    )
}

fn highest_rate(it: &Capacity) -> String {
    let at_least = if it.lower_bound { "at least " } else { "" };
    match it.highest_rate_within_slo {
        Some(rate) => format!("{} {at_least}{}/s", it.server, grouped(rate)),
        None if it.control_disagrees => {
            format!("{} unknown, since the control disagrees", it.server)
        }
        None => format!("{} none of those offered", it.server),
    }
}

fn noisy(report: &Report, rows: &[&Row], of: usize) -> String {
    let (verb, which) = if rows.len() == 1 { ("is", "it") } else { ("are", "most of them") };
    let remedy = match settle_budget_seconds(report) {
        Some(seconds) => {
            format!("; --budget {} would probably settle {which}", show::budget(seconds))
        }
        None if rows.iter().all(|row| row.ratio_low.is_none()) => {
            ", for want of undisturbed runs".into()
        }
        None => String::new(),
    };
    format!(
        "{} of {} {verb} too close or too noisy to call{remedy}",
        rows.len(),
        counted(of, "comparison")
    )
}

fn setting(report: &Report) -> String {
    let mut parts = vec![match &report.run.client_hosts[..] {
        [] => "Traffic went over loopback, with no network card".into(),
        hosts => format!(
            "Load came over the network from {}",
            list(hosts.iter().map(|it| it.headline()))
        ),
    }];
    for it in report.run.schedule.iter().filter(|it| it.skipped.is_none()) {
        let (server, client, wait) = (&it.cpus.server, &it.cpus.client, it.client_wait);
        let part = match it.cell.placement {
            Placement::Alone => {
                return format!(
                    "Reads ran on CPU {server}. A device, or a hypervisor, may have a cache that \
                     cannot be seen from here"
                );
            }
            _ if report.is_attached() => {
                format!("the server was not pinned, and the client was on CPU {client}")
            }
            Placement::Shared => format!("shared has both on CPU {server}"),
            placement => format!(
                "{placement} has the server on CPU {server} and a {wait}ing client on CPU {client}"
            ),
        };
        parts.extend((!parts.contains(&part)).then_some(part));
    }
    parts.join("; ")
}

fn set_aside(report: &Report) -> String {
    let count = |server: &str| {
        let rows = report.rows.iter().filter(|row| row.server == server);
        let (aside, trials) = rows
            .clone()
            .fold((0, 0), |sum, row| (sum.0 + row.trials_set_aside, sum.1 + row.trials));
        rows.clone()
            .any(|row| !row.dots.is_empty())
            .then(|| format!("{server} {aside} of {trials}"))
    };
    match report.set_aside_for.is_empty() {
        true => "No trial was set aside as disturbed".into(),
        false => format!(
            "Trials set aside for {}: {}",
            list(&report.set_aside_for),
            list(report.servers().filter_map(count))
        ),
    }
}

fn treatment(report: &Report, behaviour: &Behaviour) -> String {
    let can_freeze = !report.is_attached();
    let found = [
        (behaviour.polls && can_freeze, ". It polls, so it was frozen outside its own slices"),
        (
            behaviour.works_in_background && can_freeze,
            ". It works after its last reply, so it was frozen outside its own slices and charged \
             until it went quiet",
        ),
        (
            behaviour.defers_until_idle,
            ". It puts work off until it is idle, so speed was measured in separate runs",
        ),
        (
            behaviour.follows_clock,
            ". It works or pauses by the clock, or pauses for longer than a slice, so all servers \
             were measured in separate runs",
        ),
    ];
    show::used(found).concat()
}
