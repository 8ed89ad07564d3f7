//! Which cells can be measured without restarting the servers.

use onecore_model::plan::Plan;
use onecore_model::record::{Sampling, Scheduled};
use onecore_model::workload::recipe;

/// The cells, by index, in groups that are measured without restarting the servers. Our own start
/// at once and need no warm-up to speak of, so each of their cells has processes of its own.
pub fn restart_groups(plan: &Plan, schedule: &[Scheduled]) -> Vec<Vec<usize>> {
    let told_size = plan.servers.iter().any(|entry| entry.mentions("{size}"));
    let launch = |it: &Scheduled| {
        let (cell, recipe) = (it.cell, recipe(&it.cell));
        let size = told_size.then_some(cell.size_bytes);
        (
            cell.placement,
            it.cpus.clone(),
            it.sampling,
            it.padded_cell().work_ns,
            size,
            recipe.server_args,
            recipe.fixture,
        )
    };
    // Memory per connection is the growth from a server that has had none.
    let shares = |it: &Scheduled| {
        plan.has_black_box()
            && !(it.sampling == Sampling::SeparateRuns && it.cell.open_connections() >= 1000)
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
