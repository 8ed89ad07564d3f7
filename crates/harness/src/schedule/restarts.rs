//! Which cells can be measured without restarting the servers.

use onecore_model::plan::Plan;
use onecore_model::record::{Sampling, Scheduled, Server};
use onecore_model::workload::recipe;

/// Whether a process that was started for one of the cells can serve the other.
pub fn start_alike(plan: &Plan, one: &Scheduled, other: &Scheduled) -> bool {
    let mentions = |placeholder| plan.servers.iter().any(|entry| entry.mentions(placeholder));
    let launch = |it: &Scheduled| {
        let (cell, recipe) = (it.padded_cell(), recipe(&it.padded_cell()));
        let relays = plan.upstream().is_some() || recipe.upstream.is_some();
        let others = (relays || mentions("{spare_cpu}")).then(|| (cell.placement, it.cpus.clone()));
        let size = mentions("{size}").then_some(cell.size_bytes);
        (it.cpus.server.clone(), others, size, recipe.server_args, recipe.fixture)
    };
    launch(one) == launch(other)
}

/// The cells, by index, in groups that are measured without restarting the servers. Where none needs
/// a warm-up, each cell has processes of its own.
pub fn restart_groups(plan: &Plan, servers: &[Server], schedule: &[Scheduled]) -> Vec<Vec<usize>> {
    // Memory per connection is the growth from a server that has had none.
    let shares = |it: &Scheduled| {
        servers.iter().any(|server| server.behaviour.is_some())
            && !(it.sampling == Sampling::SeparateRuns && it.cell.open_connections() >= 1000)
    };
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, scheduled) in schedule.iter().enumerate().filter(|(_, it)| it.skipped.is_none()) {
        let alike = |other: &Scheduled| {
            shares(scheduled)
                && shares(other)
                && other.sampling == scheduled.sampling
                && start_alike(plan, other, scheduled)
        };
        match groups.iter_mut().find(|group| alike(&schedule[group[0]])) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}
