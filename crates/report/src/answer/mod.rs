//! The answer for this machine in plain sentences. Only verdicts feed it, never bare ratios.

mod service;
mod standing;
mod trends;
mod withheld;

use crate::analysis::Report;

/// What the verdicts say, and why the others are missing.
pub fn findings(report: &Report) -> Vec<String> {
    let mut sentences = standing::sentences(report);
    sentences.extend(service::sentences(report));
    sentences
        .extend(trends::work(report).chain(trends::sizes(report)).chain(trends::capacity(report)));
    sentences.extend(withheld::sentences(report));
    if sentences.is_empty()
        && report.contenders().next().is_none()
        && report.rows.iter().any(|it| !it.is_void())
    {
        sentences.push(format!(
            "Only {} was measured; add another server to compare it with.",
            report.baseline
        ));
    } else if sentences.is_empty() {
        sentences.push(
            "Nothing was compared: no cell has figures for both the baseline and another server."
                .into(),
        );
    }
    sentences
}

pub fn sentences(report: &Report) -> Vec<String> {
    findings(report).into_iter().chain(trends::system_calls(report)).collect()
}
