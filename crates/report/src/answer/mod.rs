//! The answer for this machine in plain sentences. Only verdicts feed it, never bare ratios.

mod contest;
mod headline;
mod lead;
mod service;
mod standing;
mod trends;
mod withheld;

pub use self::headline::headline;
pub use self::lead::lead;
pub use self::withheld::sentences as withheld;
use crate::analysis::Report;

/// What the verdicts mean for the question that was asked.
pub fn conclusions(report: &Report) -> Vec<String> {
    let trends = trends::work(report).chain(trends::sizes(report)).chain(trends::capacity(report));
    service::sentences(report).into_iter().chain(trends).collect()
}

/// What the verdicts say, and why the others are missing.
pub fn findings(report: &Report) -> Vec<String> {
    let mut sentences = standing::sentences(report);
    sentences.extend(conclusions(report));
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
