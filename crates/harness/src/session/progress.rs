//! What the sweep says while it works: the plan at the start, and then the time remaining.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use onecore_model::exit::note;
use onecore_model::plan::{Method, Plan};
use onecore_model::record::{Run, Sampling, Scheduled};
use onecore_model::units::{counted, show_duration};

use super::meet::is_checked;
use crate::schedule::timing;

/// How often to print a line where there is no terminal to draw on.
const LINE_EVERY: Duration = Duration::from_secs(10);

pub fn show_time(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 0..100 => format!("{} s", seconds.max(1)),
        seconds => format!("{} min", (seconds + 30) / 60),
    }
}

fn placement(plan: &Plan, scheduled: &Scheduled) -> String {
    let (name, cpus) = (scheduled.cell.placement.to_string(), &scheduled.cpus);
    if cpus.client.is_empty() {
        return format!("{name}: on CPU {}", cpus.server);
    }
    let waiting = format!("{}ing client thread", scheduled.client_wait);
    let threads = counted(cpus.client_threads as usize, &waiting);
    if plan.attaches() {
        return format!("{name}: server wherever it runs, {threads} on CPU {}", cpus.client);
    }
    format!("{name}: server on CPU {}, {threads} on CPU {}", cpus.server, cpus.client)
}

/// The starts of a server in the short check.
const CHECK_STARTS: u32 = 4;

fn slowest_start(run: &Run) -> Duration {
    Duration::from_nanos(run.servers.iter().map(|it| it.start_ns).max().unwrap_or(0))
}

/// How long the whole run should take, with the studies, the checks and the pilot.
pub fn estimate(run: &Run, draft: &[Scheduled]) -> Duration {
    let plan = &run.plan;
    let check_starts = if is_checked(plan) { CHECK_STARTS } else { 0 };
    let checks =
        (slowest_start(run) * check_starts).min(slowest_start(run).max(Duration::from_secs(4)));
    let piloted = draft.iter().filter(|it| it.restarts > 0 && it.sampling == Sampling::Slices);
    let pilot = Duration::from_nanos(piloted.map(|it| it.restart_ns).sum());
    let least = crate::schedule::total(draft) + timing::all_studies(run) + checks + pilot;
    match plan.method {
        // The draft's guesses are too rough to overrule a budget that is nearly enough.
        Method::Slices { budget_ns }
            if least <= Duration::from_nanos(budget_ns + budget_ns / 4) =>
        {
            Duration::from_nanos(budget_ns)
        }
        _ => least,
    }
}

/// A longer estimate, with its cause.
pub fn revision(run: &Run, estimate: Duration) -> String {
    let behaviours = run.servers.iter().filter_map(|it| timing::behaviour_of(it, &run.servers));
    let warm = behaviours.map(|it| timing::warm_time(&run.plan, &it)).max().unwrap_or_default();
    let restarts = match run.plan.method {
        Method::Runs { runs, .. } => format!("Every cell gets {}", counted(runs as usize, "run")),
        Method::Slices { .. } => "A verdict needs six restarts of every cell".into(),
    };
    let parts = [
        (timing::all_studies(run), "to be studied"),
        (slowest_start(run), "for each start"),
        (warm, "for each warm-up"),
    ];
    let long = parts.into_iter().filter(|(time, _)| time.as_millis() >= 100);
    let parts =
        Vec::from_iter(long.map(|(time, what)| format!("{:.1} s {what}", time.as_secs_f64())));
    let causes = if parts.is_empty() {
        String::new()
    } else {
        format!("; the servers take {}", parts.join(", "))
    };
    format!("Revised estimate: about {}. {restarts}{causes}", show_time(estimate))
}

/// The estimate, the servers and the choice of CPUs. With `in_full`, every cell too.
pub fn outline(run: &Run, schedule: &[Scheduled], estimate: Duration, in_full: bool) -> String {
    let estimate = match run.plan.method {
        _ if run.plan.until_decided => {
            format!("{} at most, and less once the gate has decided", show_time(estimate))
        }
        Method::Slices { budget_ns } if estimate > Duration::from_nanos(budget_ns) => {
            format!(
                "{}, since six restarts of every cell do not fit the budget",
                show_time(estimate)
            )
        }
        _ => show_time(estimate),
    };
    let names: Vec<_> = run.plan.servers.iter().map(|entry| entry.name.as_str()).collect();
    let mut lines = vec![
        match schedule.iter().filter(|it| it.skipped.is_none()).count() {
            0 => "This host can run none of the cells".into(),
            cells => format!(
                "Estimate: about {estimate}, for {} of preset {}",
                counted(cells, "cell"),
                run.plan.preset
            ),
        },
        format!("Host: {}", run.host.headline()),
        format!("Servers: {} (baseline {})", names.join(", "), run.plan.baseline),
    ];
    for scheduled in schedule {
        let line = match &scheduled.skipped {
            Some(reason) => {
                format!("Skipped: {} {}: {reason}", scheduled.cell.placement, scheduled.cell)
            }
            None => format!("Placement {}", placement(&run.plan, scheduled)),
        };
        if !lines.contains(&line) {
            lines.push(line);
        }
        if in_full && scheduled.skipped.is_none() {
            let how = match scheduled.sampling {
                Sampling::SeparateRuns => format!(
                    "{} of {}",
                    counted(scheduled.restarts as usize, "separate run"),
                    show_duration(Duration::from_nanos(scheduled.slice_ns))
                ),
                Sampling::Slices => format!("slices of {} ms", scheduled.slice_ns / 1_000_000),
            };
            lines.push(format!("  {}: {how}", scheduled.cell));
        }
    }
    if let Some(cpus) = run.host.cgroup_quota_cpus {
        lines.push(format!(
            "A cgroup quota of {cpus:.2} CPUs applies; trials that it throttles are set aside."
        ));
    }
    lines.join("\n")
}

/// Drawn only between trials, so that it disturbs none.
pub struct ProgressLine {
    bar: Option<ProgressBar>,
    began: Instant,
    last_line: Option<Instant>,
    total: Duration,
    done: Duration,
}

impl ProgressLine {
    pub fn new(total: Duration) -> Self {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {wide_msg}");
            ProgressBar::new(total.as_millis() as u64)
                .with_style(style.expect("the template is valid"))
        });
        Self { bar, began: Instant::now(), last_line: None, total, done: Duration::ZERO }
    }

    /// The time that steps take over the time that they should. It is trusted more as more is done.
    pub fn pace(&self) -> f64 {
        let prior = Duration::from_secs(5);
        (self.began.elapsed() + prior).div_duration_f64(self.done + prior)
    }

    /// Announces the next step, which should take `expected`.
    pub fn step(&mut self, what: &str, expected: Duration) {
        let left = show_time(self.total.saturating_sub(self.done).mul_f64(self.pace()));
        let message = format!("about {left} left; {what}");
        if let Some(bar) = &self.bar {
            bar.set_position(self.done.as_millis() as u64);
            bar.set_message(message);
        } else if self.last_line.is_none_or(|last| last.elapsed() >= LINE_EVERY) {
            self.last_line = Some(Instant::now());
            note(format_args!(
                "{:3}%  {message}",
                100 * self.done.as_millis() / self.total.as_millis().max(1)
            ));
        }
        self.done += expected;
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
