//! The length of a run: a budget for slices, or so many separate runs.

use std::time::Duration;

use onecore_model::exit::usage;
use onecore_model::plan::Method;
use onecore_model::units::DURATION_MAX;

use super::Choices;

pub fn warmup_for(duration: Duration) -> Duration {
    (duration / 3).min(Duration::from_secs(1))
}

/// The length of a separate run that takes `total` with its start, warm-up and slowed slice.
pub fn fit_run(total: Duration) -> Duration {
    let usable = total.saturating_sub(Duration::from_millis(15));
    let fitted = (usable * 2 / 3).max(usable.saturating_sub(Duration::from_millis(1200)));
    Duration::from_millis((fitted.as_millis() as u64).max(50))
}

/// `series` is the number of cells times the number of servers.
pub fn method(
    choices: &Choices,
    warmup: Option<Duration>,
    series: usize,
) -> anyhow::Result<Method> {
    if let (Some(budget), None) = (choices.budget, choices.runs) {
        return Ok(Method::Slices { budget_ns: budget.as_nanos() as u64 });
    }
    let runs = choices.runs.unwrap_or(9) as u32;
    let trials = runs * series as u32;
    let fitted = choices.budget.map(|budget| fit_run(budget / trials));
    let duration = choices.duration.or(fitted).unwrap_or(Duration::from_secs(3));
    let warmup = warmup.unwrap_or(warmup_for(duration));
    if (duration + warmup) * trials > DURATION_MAX {
        let hours = ((duration + warmup) * trials).as_secs() / 3600;
        return Err(usage(format!(
            "the plan would take {hours} hours, over the limit of 24; lower --runs or --duration"
        )));
    }
    Ok(Method::Runs {
        runs,
        duration_ns: duration.as_nanos() as u64,
        warmup_ns: warmup.as_nanos() as u64,
    })
}
