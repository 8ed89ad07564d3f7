//! The answer for this machine in plain sentences. Only verdicts feed it, never bare ratios.

mod amounts;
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
    service::sentences(report)
        .into_iter()
        .chain(trends::client_sleep(report))
        .chain(trends)
        .collect()
}

/// What the summary adds to its tables: conclusions, and why some verdicts are missing.
pub fn remarks(report: &Report) -> Vec<String> {
    let mut sentences = [conclusions(report), withheld::sentences(report)].concat();
    let is_compared =
        |row: &crate::Row| row.ratio.is_some() && report.contenders().any(|it| it == row.server);
    if report.rows.iter().any(is_compared) {
        return sentences;
    } else if sentences.is_empty()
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
    standing::sentences(report)
        .into_iter()
        .chain(remarks(report))
        .chain(trends::system_calls(report))
        .collect()
}
