//! What limits the claim: missing verdicts, failures, noise, and how each server was run.

use std::collections::BTreeMap;

use onecore_model::cell::ClientEngine;
use onecore_model::plan::CONTROL;
use onecore_model::record::Server;
use onecore_model::stats::{SAMPLES_MIN, Verdict, mean};
use onecore_model::workload::recipe;

use super::{Finding, with_verdict};
use crate::analysis::doubt::Doubt;

use crate::analysis::row::Row;
use crate::analysis::{Report, group_by};

pub fn withheld(report: &Report) -> Vec<Finding<'_>> {
    // A gate speaks for itself, and what another placement has told needs no excuse.
    if report.gate.is_some() {
        let cautions = [Doubt::Unchecked, Doubt::ControlDiffers].map(|doubt| {
            (
                doubt,
                Vec::from_iter(
                    report
                        .rows
                        .iter()
                        .filter(|it| report.is_compared(it) && it.doubts.contains(&doubt)),
                ),
            )
        });
        return cautions
            .into_iter()
            .filter(|it| !it.1.is_empty())
            .map(|(doubt, rows)| Finding::Doubted(doubt, rows))
            .collect();
    }
    let mut rows = report.answers().concat();
    rows.retain(|row| report.is_compared(row));
    if rows.is_empty() {
        let is_alone =
            report.contenders().next().is_none() && !report.rows.iter().all(Row::has_problem);
        let finding = if is_alone { Finding::OnlyBaseline } else { Finding::NothingCompared };
        let has_own_answer = report.run.plan.has_headroom() || report.run.plan.upstream().is_some();
        return Vec::from_iter((!has_own_answer).then_some(finding));
    }
    let (count, of) = (with_verdict(&rows, Verdict::ClientBound).len(), rows.len());
    let mut found = Vec::from_iter((count > 0).then_some(Finding::ClientBound { count, of }));

    let mut noisy = with_verdict(&rows, Verdict::Unclear);
    noisy.retain(|row| !row.is_withheld());
    found.extend((!noisy.is_empty()).then_some(Finding::Noisy { rows: noisy, of }));

    let mut doubted = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        row.doubts.iter().for_each(|doubt| doubted.entry(*doubt).or_default().push(row));
    }
    // A warning says this once for the whole run.
    doubted.remove(&Doubt::Attached);
    found.extend(doubted.into_iter().map(|(doubt, rows)| Finding::Doubted(doubt, rows)));
    found
}

pub fn warnings(report: &Report) -> Vec<Finding<'_>> {
    let run = &report.run;
    let mut found = Vec::from_iter(report.unfinished.then_some(Finding::Unfinished));
    found.extend(problems(report));
    found.extend(report.is_attached().then_some(Finding::Attached));
    found.extend(age_covered(report).filter(|_| report.gate.is_none()));
    found.extend(run.host.irq_time_accounting.then_some(Finding::InterruptsUnbilled));

    let serves_files = run.plan.cells.iter().any(|it| recipe(it).needs_document_root());
    let has_ring =
        run.servers.iter().any(|it| it.settings.get("backend").is_some_and(|it| it == "uring"));
    let filesystem = run.scratch_filesystem.as_deref().filter(|_| serves_files && has_ring);
    found.extend(
        filesystem
            .filter(|it| it.starts_with("overlay") || *it == "tmpfs")
            .map(Finding::FilesBypassRing),
    );
    found
}

/// One finding for each server and verdict, since a problem's wording varies from cell to cell.
fn problems(report: &Report) -> impl Iterator<Item = Finding<'_>> {
    let failed = report.rows.iter().chain(&report.references).filter(|row| row.has_problem());
    let mut found: Vec<(Vec<&str>, Vec<&Row>)> = Vec::new();
    for rows in group_by(failed, |row| (row.server.clone(), row.verdict)) {
        let key =
            |rows: &[&Row]| (rows.len(), rows[0].cell, rows[0].verdict, rows[0].problem.clone());
        match found.iter_mut().find(|(_, known)| key(known) == key(&rows)) {
            Some((servers, _)) => servers.push(&rows[0].server),
            None => found.push((vec![&rows[0].server], rows)),
        }
    }
    found.into_iter().map(|(servers, rows)| Finding::Problem { servers, rows })
}

fn age_covered(report: &Report) -> Option<Finding<'_>> {
    let rows = report.rows.iter().filter(|it| it.server != CONTROL && !it.has_problem());
    let oldest = |rows: Vec<&Row>| rows.iter().filter_map(|it| it.life_seconds).reduce(f64::max);
    let ages = group_by(rows, |it| it.server.clone()).into_iter().filter_map(oldest);
    Some(Finding::AgeCovered { seconds: ages.reduce(f64::min)? })
}

pub fn limits(report: &Report) -> Vec<Finding<'_>> {
    let controls = report.rows.iter().filter(|row| row.server == CONTROL && row.ratio.is_some());
    let reach = |rows: Vec<&Row>| {
        let ends = rows.iter().flat_map(|row| [row.change, row.change_low, row.change_high]);
        (rows[0].placement, ends.flatten().map(f64::abs).fold(0.0, f64::max))
    };
    let noise: Vec<_> = group_by(controls, |row| row.placement).into_iter().map(reach).collect();
    let mut scheduled = report.run.schedule.iter().filter(|it| it.skipped.is_none());
    let stalled = mean(&Vec::from_iter(report.rows.iter().filter_map(|row| row.stalled_share)));
    let found = [
        report.servers().all(|it| it != CONTROL).then_some(Finding::NoControl),
        (!noise.is_empty()).then_some(Finding::Noise(noise)),
        scheduled.any(|it| (it.restarts as usize) < SAMPLES_MIN).then_some(Finding::TooFewRuns),
        stalled.filter(|&it| it > 0.0).map(|share| Finding::HostStalled { share }),
        Some(Finding::Setting),
    ];
    found.into_iter().flatten().collect()
}

pub fn treatment(report: &Report) -> Vec<Finding<'_>> {
    let servers = report.run.servers.iter().filter(|it| it.name != CONTROL);
    let mut found = vec![Finding::SetAside];
    found.extend(servers.clone().filter_map(|server| {
        let rows = report.rows.iter().filter(|row| row.server == server.name);
        let warmup_seconds = rows.filter_map(|row| row.warmup_seconds).reduce(f64::min)?;
        Some(Finding::Behaviour {
            server: &server.name,
            behaviour: server.behaviour?,
            warmup_seconds,
        })
    }));

    // Variants of one server are told by their difference from the first.
    let mut tuned = servers.filter(|it| !names(it, "features").is_empty());
    if let Some(first) = tuned.next() {
        let (on, lacking) = (names(first, "features"), names(first, "kernel_lacks"));
        found.push(Finding::Features { server: &first.name, on, lacking });
        found.extend(tuned.filter_map(|it| {
            let (added, removed) = (features_beyond(it, first), features_beyond(first, it));
            (added != removed).then_some(Finding::Variant {
                server: &it.name,
                of: &first.name,
                added,
                removed,
            })
        }));
    }

    let cells_on = |engine| {
        report.cells().filter(|rows| rows.iter().any(|it| it.client_engine == Some(engine))).count()
    };
    let mut engines =
        Vec::from([ClientEngine::Epoll, ClientEngine::Uring].map(|it| (it, cells_on(it))));
    engines.retain(|(_, cells)| *cells > 0);
    found.extend((!engines.is_empty()).then_some(Finding::Engines(engines)));
    found
}

fn names<'a>(server: &'a Server, key: &str) -> Vec<&'a str> {
    let values = server.settings.get(key).and_then(|it| it.as_array());
    values.into_iter().flatten().filter_map(|it| it.as_str()).collect()
}

fn features_beyond<'a>(server: &'a Server, other: &Server) -> Vec<&'a str> {
    names(server, "features")
        .into_iter()
        .filter(|it| !names(other, "features").contains(it))
        .collect()
}
