//! Brings the records of formats 1 and 2 up to the rule of [`crate::private`], as they are read.

use crate::private::HIDDEN;
use crate::record::{Run, Trial};

pub fn to_format_3(run: &mut Run, trials: &mut [Trial]) {
    if run.plan.has_private_text() {
        run.command.clear();
    }
    run.plan = run.plan.clone().redacted();
    run.servers.iter_mut().for_each(|server| server.files.clear());
    let checks = run.servers.iter_mut().flat_map(|it| &mut it.failed_checks);
    for problem in checks.chain(trials.iter_mut().flat_map(|it| &mut it.problems)) {
        *problem = without_quotations(problem);
    }
}

/// Those formats did not keep backticks out of a quotation, and had none around stderr or a folder.
fn without_quotations(problem: &str) -> String {
    let unquoted = ["its stderr ends: ", "its working folder "];
    let end = unquoted.iter().filter_map(|start| Some(problem.find(start)? + start.len())).min();
    let mut kept = problem[..end.unwrap_or(problem.len())].to_owned();
    if let Some((first, last)) = kept.find('`').zip(kept.rfind('`')) {
        kept.replace_range(first..=last, HIDDEN);
    }
    kept + end.map_or("", |_| HIDDEN)
}
