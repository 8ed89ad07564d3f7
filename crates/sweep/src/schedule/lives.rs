//! What the life of someone else's server costs, and which cells can share one.

use std::time::Duration;

use onecore_contract::plan::{CONTROL, Method, Plan};
use onecore_contract::record::{Habits, Scheduled};
use onecore_workload::recipe;

/// The cells, by index, in groups that are measured without restarting the servers. Our own start
/// at once and need no warm-up to speak of, so each of their cells has lives of its own.
pub fn lives(plan: &Plan, schedule: &[Scheduled]) -> Vec<Vec<usize>> {
    let told_size = plan.servers.iter().any(|entry| entry.mentions("{size}"));
    let launch = |it: &Scheduled| {
        let (cell, recipe) = (it.cell, recipe(&it.cell));
        let size = told_size.then_some(cell.size_bytes);
        (
            cell.placement,
            it.cpus.clone(),
            it.separate,
            cell.work_ns,
            size,
            recipe.server_args,
            recipe.fixture,
        )
    };
    // Memory per connection is the growth from a server that has had none.
    let shares = |it: &Scheduled| {
        plan.has_black_box() && !(it.separate && it.cell.open_connections() >= 1000)
    };
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, scheduled) in schedule.iter().enumerate().filter(|(_, it)| it.skipped.is_none()) {
        let alike = |other: &Scheduled| {
            shares(scheduled) && shares(other) && launch(other) == launch(scheduled)
        };
        match groups.iter_mut().find(|group| alike(&schedule[group[0]])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// The least warm-up of each life: a second, or a quarter more than the server took to settle.
pub fn warm_time(plan: &Plan, habits: &Habits) -> Duration {
    let auto_ns = (habits.settles_ns + habits.settles_ns / 4).max(1_000_000_000);
    Duration::from_nanos(plan.warmup_ns.unwrap_or(auto_ns))
}

/// How long a server gets traffic when its habits are learnt. What changes later is not seen.
pub fn study_time(plan: &Plan) -> Duration {
    let studied =
        plan.servers.iter().filter(|it| !it.is_built_in() && it.name != CONTROL).count().max(1)
            as u64;
    let ns = match (plan.warmup_ns, plan.method) {
        (Some(by_hand_ns), _) => by_hand_ns.clamp(300_000_000, 3_000_000_000),
        (None, Method::Slices { budget_ns }) => {
            (budget_ns / 4 / studied).clamp(3_000_000_000, 30_000_000_000)
        }
        (None, Method::Runs { duration_ns, .. }) => {
            duration_ns.clamp(3_000_000_000, 10_000_000_000)
        }
    };
    Duration::from_nanos(ns)
}
