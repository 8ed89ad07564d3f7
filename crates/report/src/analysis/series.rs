//! One server's trials in one cell, and what they show without a comparison.

use std::collections::BTreeSet;

use onecore_model::plan::{CONTROL, Entry, Metric};
use onecore_model::record::{Aged, CLIENT_BUSY_MAX, Outcome, Run, Sampling, Scheduled, Trial};
use onecore_model::stats::{SAMPLES_MIN, Verdict, median};
use onecore_model::workload::recipe;

use super::client_limit::ClientLimit;
use super::doubt::Doubt;
use super::evidence::counts;
use super::figures::{Causes, Speed};

/// A round trip that takes this long, with both sides idle, has waited for a delayed acknowledgement.
const DELAYED_ACK_US: std::ops::Range<f64> = 30e3..50e3;

pub struct Series<'a> {
    pub entry: &'a Entry,
    pub trials: &'a [&'a Trial],
    /// Those that the figures come from.
    pub kept: Vec<&'a Trial>,
    /// The verdict of one that failed or could not run, and why.
    pub problem: Option<(Verdict, String)>,
    /// Those that bear on every comparison with it.
    pub doubts: BTreeSet<Doubt>,
    pub client: ClientLimit,
    /// It is not built in, so it may pause, warm up and age.
    pub is_outside: bool,
    pub aged: Option<Aged>,
}

impl<'a> Series<'a> {
    pub fn of(run: &Run, scheduled: &Scheduled, entry: &'a Entry, trials: &'a [&'a Trial]) -> Self {
        let cell = &scheduled.cell;

        let checked = if entry.name == CONTROL { &run.plan.baseline } else { &entry.name };
        let server = |name: &str| run.server(name);
        let failed_check = server(checked)
            .and_then(|it| it.failed_checks.first())
            .map(|failure| format!("it fails `onecore check`, in {failure}"));
        let failed_trial = trials
            .iter()
            .find(|it| it.outcome != Outcome::Valid)
            .map(|it| (it.outcome, &it.problems));
        let failure = server(&entry.name)
            .and_then(|it| it.failure_in(*cell))
            .map(|it| (it.outcome, &it.problems));
        let failed = failure.or(failed_trial);
        let problem = match (failed, &scheduled.skipped) {
            (Some((Outcome::Invalid, problems)), _) => {
                Some((Verdict::Invalid, failed_check.unwrap_or(problems.join("; "))))
            }
            (_, Some(reason)) => Some((Verdict::Unsupported, reason.clone())),
            (Some((_, problems)), None) => Some((Verdict::Unsupported, problems.join("; "))),
            (None, None) => failed_check.map(|problem| (Verdict::Invalid, problem)),
        };
        let valid = if failed.is_some() { &[] } else { trials };
        let undisturbed: Vec<_> = valid.iter().copied().filter(|trial| counts(trial)).collect();
        let disturbed = undisturbed.len() < SAMPLES_MIN.min(valid.len());
        let kept = if disturbed { valid.to_vec() } else { undisturbed };
        let (client, is_outside) =
            (ClientLimit::of(scheduled, trials, &kept), !entry.is_built_in());
        let (speed, causes) =
            (Speed::of(&kept, cell, None), Causes::of(&kept, scheduled, None, None));
        let from_device = recipe(cell).from_device_min.zip(causes.from_device);
        let unsettled = kept.iter().filter(|it| it.warmup.as_ref().is_some_and(|it| it.unsettled));

        let is_capacity = run.plan.metric_of(cell) == Metric::Throughput;

        let held_back =
            kept.iter().filter(|it| it.upstream_busy.is_some_and(|it| it > CLIENT_BUSY_MAX));
        let waited_us = match cell.is_paced() {
            true => median(&Vec::from_iter(
                kept.iter().flat_map(|it| &it.slices).map(|it| it.p50_ns as f64 / 1e3),
            )),
            false => speed.round_trips_per_second.map(|rate| 1e6 * cell.in_flight() as f64 / rate),
        };
        // Other work on their CPUs makes both sides look idle too.
        let busy_max = if disturbed { 0.1 } else { 0.5 };
        let all_idle = speed
            .server_cores
            .zip(speed.client_busy)
            .is_some_and(|(server, client)| server + client < busy_max);
        let stalls =
            all_idle && is_outside && waited_us.is_some_and(|it| DELAYED_ACK_US.contains(&it));
        let doubts = [
            (Doubt::Stalls, stalls),
            (Doubt::UpstreamBound, is_capacity && held_back.count() * 2 > kept.len()),
            (Doubt::Attached, entry.attached.is_some()),
            (Doubt::StillWarming, unsettled.count() * 3 > kept.len()),
            (Doubt::BackgroundWork, kept.iter().any(|it| it.never_quiet)),
            (Doubt::Saturated, speed.saturated == Some(true)),
            (Doubt::PageCache, from_device.is_some_and(|(least, share)| share < least)),
            (Doubt::Disturbed, disturbed && !client.is_late),
            (
                Doubt::NotWarmed,
                run.trims_rounds && is_outside && scheduled.sampling == Sampling::Slices,
            ),
        ];
        Self {
            entry,
            trials,
            problem,
            doubts: doubts
                .into_iter()
                .filter_map(|(doubt, holds)| holds.then_some(doubt))
                .collect(),
            client,
            is_outside,
            aged: server(checked).and_then(|it| it.aged),
            kept,
        }
    }
}
