//! From the lists on each axis to the cells that are measured.

use onecore_model::cell::{Cell, Placement};
use onecore_model::exit::usage;
use onecore_model::plan::{Entry, Metric};
use onecore_model::units::grouped;
use onecore_model::workload::recipe;

use super::choices::{Axes, Choices, Offer, WaitChoice};

const CELLS_MAX: usize = 1000;

/// The cells in the placements that suit these servers and this job, unless the user has `named` them.
pub fn placed(
    grids: &[Axes],
    choices: &Choices,
    servers: &[Entry],
    named: bool,
) -> anyhow::Result<Vec<Cell>> {
    let unpadded = servers.iter().find(|it| !it.can_be_padded());
    let is_gate = choices.fail_if_worse.is_some()
        && !choices.service.headroom
        && choices.service.upstream.is_none();
    let is_timed =
        choices.metric.is_some_and(|it| !matches!(it, Metric::ServerCpu | Metric::Memory));
    let cells = of(grids, choices, |cell| match cell.placement {
        own if named => own,
        // A shared core shows no latency.
        Placement::Shared if is_gate && (cell.is_paced() || is_timed) => Placement::Split,
        // No limit could be met within the error of bursts.
        Placement::Padded
            if unpadded.is_some() && is_gate && against_capacity(cell, choices).is_none() =>
        {
            Placement::Shared
        }
        Placement::Padded if unpadded.is_some() => Placement::Burst,
        usual => usual,
    })?;
    match unpadded.filter(|_| cells.iter().any(|cell| cell.placement == Placement::Padded)) {
        Some(Entry { name, .. }) => Err(usage(format!(
            "server `{name}` cannot be padded; give it {{work}} or {{work_ns}} to burn on each message, in place of any --work or {{spare_cpu}}, or use --placements burst,split"
        ))),
        None => Ok(cells),
    }
}

/// Every combination of each grid's axes, once. `place` has the last word on a cell's placement.
pub fn of(
    grids: &[Axes],
    choices: &Choices,
    place: impl Fn(&Cell) -> Placement,
) -> anyhow::Result<Vec<Cell>> {
    fn vary<T: Copy>(
        cells: &mut Vec<Cell>,
        values: &Option<Vec<T>>,
        set: fn(&mut Cell, T),
    ) -> anyhow::Result<()> {
        let Some(values) = values else { return Ok(()) };
        refuse_too_many(cells.len() * values.len())?;
        let with = |mut cell: Cell, &value: &T| {
            set(&mut cell, value);
            cell
        };
        *cells =
            cells.iter().flat_map(|&cell| values.iter().map(move |it| with(cell, it))).collect();
        Ok(())
    }

    let workers = choices.server_cpus.as_ref().map_or(1, |cpus| cpus.len() as u64);
    let waits = choices.client_wait.clone().filter(|waits| waits.len() > 1);
    let (mut all, mut refused) = (Vec::new(), None);
    for axes in grids {
        let mut cells = vec![Cell { workers, ..Cell::new(Placement::Split, 256, 64) }];
        let placements =
            axes.placements.clone().or(Some(vec![Placement::Padded, Placement::Split]));
        vary(&mut cells, &placements, |cell, it| cell.placement = it)?;

        vary(&mut cells, &axes.traffic, |cell, it| cell.traffic = it)?;
        vary(&mut cells, &axes.churn, |cell, it| cell.churn = it)?;
        vary(&mut cells, &axes.sizes, |cell, it| cell.size_bytes = it)?;
        vary(&mut cells, &axes.connections, |cell, it| cell.connections = it)?;
        vary(&mut cells, &axes.idle, |cell, it| cell.idle = it)?;
        vary(&mut cells, &axes.pipeline, |cell, it| cell.pipeline = it)?;
        vary(&mut cells, &axes.work, |cell, it| cell.work_ns = it.as_nanos() as u64)?;
        vary(&mut cells, &axes.workers, |cell, it| cell.workers = it)?;
        vary(&mut cells, &axes.rates, |cell, it| match it {
            Offer::Closed => {}
            Offer::PerSecond(rate) => cell.rate = Some(rate),
            Offer::Percent(percent) => cell.load_percent = Some(percent),
        })?;
        vary(&mut cells, &waits, |cell, wait: WaitChoice| {
            cell.client_wait = wait.fixed().filter(|_| cell.placement.is_end_to_end());
        })?;
        for cell in cells {
            let cell =
                (recipe(&cell).fit)(Cell { placement: place(&cell), ..cell }).map_err(usage)?;
            if let Some(reason) = against_capacity(&cell, choices) {
                refused = refused.or(axes.placements.is_some().then_some((cell.placement, reason)));
                continue;
            }
            if !all.contains(&cell) {
                all.push(cell);
            }
        }
        refuse_too_many(all.len())?;
    }
    if let Some((placement, reason)) = refused
        && all.iter().all(|cell| cell.placement != placement)
    {
        return Err(usage(format!(
            "the {placement} placement means nothing {reason}; use --placements split or shared"
        )));
    }
    all.retain(|cell| !(cell.churn && cell.pipeline > 1));
    if all.is_empty() {
        return Err(usage("churn makes one round trip per connection; leave out --pipeline"));
    }
    if let Some(other) = all.iter().find(|cell| recipe(cell).servers != recipe(&all[0]).servers) {
        let (one, other) = (all[0].traffic.to_string(), other.traffic.to_string());
        return Err(usage(format!(
            "{one} and {other} traffic need different servers; run a sweep for each"
        )));
    }
    all.sort_by_key(|cell| cell.placement);
    Ok(all)
}

/// Why a cell cannot be measured with padding or in bursts, if that is asked for and it cannot.
fn against_capacity(cell: &Cell, choices: &Choices) -> Option<&'static str> {
    let (recipe, service) = (recipe(cell), &choices.service);
    let reasons = [
        (cell.is_paced(), "at a fixed rate"),
        (matches!(choices.metric, Some(Metric::LatencyP50 | Metric::LatencyP99)), "for latency"),
        (cell.workers > 1, "with several workers, since it measures one core"),
        (recipe.evicts(), "where the server waits for a disk"),
        (
            recipe.upstream.is_some() || service.upstream.is_some(),
            "where the server waits for an upstream",
        ),
        (!service.attach.is_empty(), "for an attached server, which is not pinned"),
    ];
    reasons.into_iter().find(|it| it.0 && cell.placement.is_capacity()).map(|it| it.1)
}

fn refuse_too_many(cells: usize) -> anyhow::Result<()> {
    if cells <= CELLS_MAX {
        return Ok(());
    }
    let (cells, limit) = (grouped(cells as u64), grouped(CELLS_MAX as u64));
    Err(usage(format!(
        "the plan has {cells} cells or more, over the limit of {limit}; shorten an axis"
    )))
}
