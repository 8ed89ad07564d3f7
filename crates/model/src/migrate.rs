//! Brings the records of earlier formats up to the present one, as they are read. Nothing else
//! knows of those formats.

use serde_json::{Value, json};

use crate::cell::ClientWait;
use crate::private::NOT_STORED;
use crate::record::{Run, Trial};
use crate::stored::{HIDDEN, StoredPlan};
use crate::trace::Trace;

pub fn run(run: &mut Run) {
    let (version, plan) = (run.format_version, &mut run.plan.0);
    if version < 2 {
        (plan.start_timeout_ns, run.trims_rounds) = (5 * plan.timeout_ns, true);
    }
    if version < 3 {
        plan.client_wait = Some(ClientWait::Sleep);
    }
    if version < 4 {
        // Only the marks showed what had been left out. Environment values were left empty.
        for entry in &mut plan.servers {
            entry.is_outside = entry.command.get(1).is_some_and(|it| it == HIDDEN);
            plan.is_partial |= !entry.env.is_empty();
        }
        let servers = Vec::from_iter(plan.servers.iter().map(|it| (&it.command, &it.attached)));
        plan.is_partial |= json!([servers, plan.prepare, plan.mix]).to_string().contains(HIDDEN);
        // A trace did not tell one descriptor from another, so a proxy's writes had its upstream's among them.
        let relayed = u64::from(plan.upstream().is_some());
        for trace in run.servers.iter_mut().flat_map(|it| &mut it.trace).flatten() {
            trace.socket_changes =
                Trace::CHANGES.iter().filter_map(|it| trace.calls.get(*it)).sum();
            trace.socket_writes = trace.socket_writes.saturating_sub(relayed * trace.requests);
        }
    }
}

pub fn trial(version: u32, mut trial: Value) -> Value {
    let rounds = trial["slices"].as_array().map_or(0, Vec::len);
    // Format 1 has one slowed slice at most, after the last round.
    if let Some(mut slowed) = trial.get("slowed").filter(|it| it.is_object()).cloned() {
        slowed["round"] = rounds.saturating_sub(1).into();
        for unknown in ["server_cpu_ns", "client_cpu_ns", "client_busy_ns"] {
            slowed[unknown] = 0.into();
        }
        trial["slowed_slices"] = json!([slowed]);
    }
    // Bursts were stored as they were charged, with the reading beside that.
    for round in (0..rounds).filter(|_| version < 4) {
        if let Some(reading) = trial["slices"][round].get("released_ns").cloned() {
            trial["slices"][round]["wall_ns"] = reading;
        }
    }
    trial
}

/// Formats 1 and 2 hold private text, which their reports must not. Their plans can still be repeated.
pub fn redact(run: &mut Run, trials: &mut [Trial]) {
    let version = run.format_version;
    if version < 3 {
        if run.plan.has_private_text() {
            run.command.clear();
        }
        run.plan = StoredPlan::of(&run.plan);
    }
    let outside_trials = run.servers.iter_mut().flat_map(|server| {
        server
            .failed_checks
            .iter_mut()
            .chain(server.failures.iter_mut().flat_map(|it| &mut it.problems))
    });
    for problem in outside_trials.chain(trials.iter_mut().flat_map(|it| &mut it.problems)) {
        *problem = if version < 3 {
            without_quotations(problem)
        } else {
            problem.replace(HIDDEN, NOT_STORED)
        };
    }
}

/// Those formats had backticks around a quotation and within it, and none around stderr or a folder.
fn without_quotations(problem: &str) -> String {
    let unquoted = ["its stderr ends: ", "its working folder "];
    let end = unquoted.iter().filter_map(|start| Some(problem.find(start)? + start.len())).min();
    let mut kept = problem[..end.unwrap_or(problem.len())].to_owned();
    if let Some((first, last)) = kept.find('`').zip(kept.rfind('`')) {
        kept.replace_range(first..=last, NOT_STORED);
    }
    kept + end.map_or("", |_| NOT_STORED)
}
