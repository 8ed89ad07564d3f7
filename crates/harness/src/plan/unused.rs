//! Flags that would have no effect on a plan. None is passed over in silence.

use onecore_model::cell::{Cell, Placement};
use onecore_model::exit::usage;
use onecore_model::plan::{Check, Entry, Plan};
use onecore_model::workload::{Fixture, recipe};

use super::Choices;

/// A warning for each of the `user`'s own choices that has none. A gate that could not make a check is
/// refused, since it could never pass.
pub fn warnings(user: &Choices, plan: &Plan) -> anyhow::Result<Vec<String>> {
    let any = |test: &dyn Fn(&Cell) -> bool| plan.cells.iter().any(test);
    let has_tail = any(&|cell| cell.is_paced() && cell.placement != Placement::Shared);
    let skipped = user.skip_checks.as_deref().unwrap_or_default();
    let checks = |check| user.fail_if_worse.is_some() && !skipped.contains(&check);
    if user.skip_checks.is_some() && user.fail_if_worse.is_none() && !user.resume {
        return Err(usage("--skip-checks goes with --fail-if-worse; add that"));
    } else if checks(Check::Slo) && user.slo.is_some() && !has_tail {
        return Err(usage("--slo is an objective at a fixed rate, end to end; add --rates"));
    } else if checks(Check::Speed) && any(&Cell::is_paced) && !has_tail {
        return Err(usage(
            "at a fixed rate a gate checks latency, which a shared core does not show; use --placements split, or --skip-checks speed",
        ));
    }
    let is_checkable = recipe(&plan.cells[0]).servers.checked;
    let has_own_cpus = any(&|cell| !matches!(cell.placement, Placement::Shared | Placement::Alone));
    let is_end_to_end = any(&|cell| cell.placement.is_end_to_end());
    let is_judged = any(&|cell| Some(plan.metric_of(cell)) == plan.metric);
    let unused = [
        (user.slo.is_some() && !has_tail, "--slo", "fixed --rates on --placements split"),
        (user.arrivals.is_some() && !any(&Cell::is_paced), "--arrivals", "fixed --rates"),
        (user.metric.is_some() && !is_judged, "--metric", "--placements split"),
        (user.client_threads.is_some() && !is_end_to_end, "--client-threads", "--placements split"),
        (
            user.client_cpus.is_some() && !has_own_cpus,
            "--client-cpus",
            "a client on CPUs of its own",
        ),
        (
            user.no_profile && user.fail_if_worse.is_none() && !user.resume,
            "--no-profile",
            "--fail-if-worse",
        ),
        (user.no_check && !is_checkable, "--no-check", "echo traffic"),
        (
            user.scratch.is_some() && !any(&|cell| recipe(cell).fixture.is_some()),
            "--scratch",
            "files",
        ),
        (
            user.disk_file_size.is_some()
                && !any(&|cell| recipe(cell).fixture == Some(Fixture::LargeFile)),
            "--disk-file-size",
            "disk reads",
        ),
        (
            user.port.is_some() && !plan.servers.iter().any(Entry::chooses_its_port),
            "--port",
            "a command with no {port}",
        ),
    ];
    let warning =
        |(_, flag, needs)| format!("warning: {flag} has no effect here; it is for {needs}");
    Ok(unused.into_iter().filter(|it| it.0).map(warning).collect())
}
