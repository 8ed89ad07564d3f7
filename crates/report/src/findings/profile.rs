//! What a profile names, or why there is none.

use super::Finding;
use crate::analysis::Report;

pub fn all(report: &Report) -> Vec<Finding<'_>> {
    let mut reasons = report.run.servers.iter().filter_map(|it| it.stacks.as_ref()?.as_ref().err());
    let mut found = Vec::from_iter(reasons.next().map(|reason| Finding::NoProfile(*reason)));
    for (row, _) in report.profiles() {
        match row.profile.as_deref().unwrap_or_default() {
            [] => found.push(Finding::NothingNamed(row)),
            parts if !report.has_own_functions(row) => found.push(Finding::KernelParts(row, parts)),
            parts => found.extend(parts.iter().map(|part| Finding::Function(row, part))),
        }
    }
    found
}
