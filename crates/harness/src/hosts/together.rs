//! Traffic for several servers at once, for when they are studied or warmed and not compared.
//!
//! Each server, with its client, is then moved to one of the sweep's CPUs. It still has one CPU, so
//! that its runtime sizes itself as it will be measured.

use std::time::Duration;

use onecore_client::{Outcome, Phase};
use onecore_model::record::Slice;
use onecore_model::units::CpuList;
use onecore_model::workload::recipe;

use super::calls::{CpuOf, Move};
use super::served::{Context, Halt, ServerProcess, unless_problems};

pub const WINDOW: Duration = Duration::from_millis(50);

/// The servers change CPUs after this many windows, so that none keeps the better one.
const WINDOWS_IN_PLACE: usize = 10;

/// What one server did in one window.
pub struct Window {
    pub slice: Slice,
    pub outcome: Outcome,
}

/// As fast as the server answers, whatever the cell's rate: compilers and heaps go by the count.
pub fn phase(duration: Duration) -> Phase {
    Phase { duration, sleeps: true, ..Phase::default() }
}

impl Context<'_> {
    /// The CPUs to spread servers over; none where they must stay where they are.
    pub fn spread_cpus(&self) -> Vec<usize> {
        let (plan, cell, cpus) = (self.plan, &self.scheduled.cell, &self.scheduled.cpus);
        let is_fixed = plan.server_cpus.is_some()
            || plan.attaches()
            || plan.upstream().is_some()
            || recipe(cell).upstream.is_some()
            || plan.servers.iter().any(|it| it.mentions("{spare_cpu}"))
            || cell.workers > 1
            || !self.testbed.is_one_machine();
        let spare = self.testbed.layout().spare(&cpus.server);
        let others =
            cpus.client.iter().copied().chain(spare).filter(|cpu| !cpus.server.contains(cpu));
        let quota =
            self.testbed.server_host.cgroup_quota_cpus.map_or(usize::MAX, |cpus| cpus as usize);
        let all: CpuList = cpus.server.iter().copied().chain(others).collect();
        all.iter().copied().take(if is_fixed { 0 } else { quota }).collect()
    }
}

/// Runs window `number`. Each server comes with its place: those with the same one share a CPU.
pub fn window(
    cx: &mut Context<'_>,
    number: usize,
    all: &[(&ServerProcess, usize, Phase)],
) -> anyhow::Result<Vec<Result<Window, Halt>>> {
    let (cpus, mut strayed) = (cx.spread_cpus(), Vec::from_iter(all.iter().map(|_| None)));
    if !cpus.is_empty() && number.is_multiple_of(WINDOWS_IN_PLACE) {
        for ((process, place, _), problem) in all.iter().zip(&mut strayed) {
            let cpu = Some(cpus[(place + number / WINDOWS_IN_PLACE) % cpus.len()]);
            *problem = cx.testbed.server.call(Move { id: process.id, cpu })?.err();
        }
    }
    let read = CpuOf { ids: all.iter().map(|it| it.0.id).collect() };
    let before = cx.testbed.server.call(read.clone())?;
    let outcomes = cx.testbed.drive_together(all.iter().map(|it| (it.0.id, it.2)).collect())?;
    let used = cx
        .testbed
        .server
        .call(read)?
        .into_iter()
        .zip(before)
        .map(|(now, then)| now.saturating_sub(then));
    let window = |((mut outcome, server_cpu_ns), strayed): ((Outcome, u64), Option<_>)| {
        unless_problems(
            std::mem::take(&mut outcome.problems).into_iter().chain(strayed).collect(),
        )?;
        let Outcome { round_trips, wall_ns, cpu_ns: client_cpu_ns, .. } = outcome;
        Ok(Window {
            slice: Slice { round_trips, wall_ns, server_cpu_ns, client_cpu_ns, ..Slice::default() },
            outcome,
        })
    };
    Ok(outcomes.into_iter().zip(used).zip(strayed).map(window).collect())
}

/// Puts a server and its client back on their own CPUs.
pub fn go_home(cx: &mut Context<'_>, process: &ServerProcess) -> Result<(), Halt> {
    if cx.spread_cpus().is_empty() {
        return Ok(());
    }
    unless_problems(Vec::from_iter(
        cx.testbed.server.call(Move { id: process.id, cpu: None })?.err(),
    ))
}
