//! Which CPUs a cell runs on, or why these hosts cannot run it. Pure functions of the facts.

use onecore_contract::host::Host;
use onecore_contract::plan::Plan;
use onecore_contract::record::Cpus;
use onecore_contract::units::CpuList;
use onecore_contract::workload::{Cell, Placement};
use onecore_sys::limits::room_for;
use onecore_testbed::Testbed;

use crate::cpus::{self, spread};

const CLIENT_CPUS_PER_WORKER: usize = 4;
const WIDE_CLIENT_CPUS: usize = 16;

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub server_host: &'a Host,
    /// Empty where the load comes from the server's own host.
    pub client_hosts: &'a [Host],
}

impl<'a> Layout<'a> {
    pub fn of(testbed: &'a Testbed) -> Self {
        Self { server_host: &testbed.server_host, client_hosts: &testbed.client_hosts }
    }

    /// Each client machine's CPUs. `chosen` are the first one's, and another may not have them.
    pub fn client_cpus(self, chosen: &[usize]) -> Vec<Vec<usize>> {
        let on = |host: &Host| match chosen.iter().all(|cpu| host.cpus_allowed.contains(cpu)) {
            true => chosen.to_vec(),
            false => spread(host, &[]),
        };
        if self.client_hosts.is_empty() {
            vec![chosen.to_vec()]
        } else {
            self.client_hosts.iter().map(on).collect()
        }
    }

    /// Swaps or drops the placements that these hosts cannot offer, unless the user named them.
    /// Returns what to tell the user.
    pub fn adapt(self, plan: &mut Plan, placements_fixed: bool) -> anyhow::Result<Vec<String>> {
        let client_host = self.client_hosts.first().unwrap_or(self.server_host);
        if let Some(cpus) = &plan.server_cpus {
            cpus.check("--server-cpus", &self.server_host.cpus_allowed)?;
        }
        if let Some(cpus) = &plan.client_cpus {
            cpus.check("--client-cpus", &client_host.cpus_allowed)?;
        }
        let mut remarks = Vec::new();
        if placements_fixed {
            return Ok(remarks);
        }
        let (unplaced, mut cells) = (plan.clone(), Vec::new());
        for cell in std::mem::take(&mut plan.cells) {
            let problem = self.cpus(&unplaced, &Cell { workers: 1, ..cell }).err();
            let placement = match (&problem, cell.placement) {
                (None, placement) | (_, placement @ Placement::Alone) => placement,
                (Some(_), Placement::Split) => Placement::Shared,
                (Some(_), Placement::Shared | Placement::SplitWide) => Placement::Split,
            };
            let remark = problem
                .map(|problem| format!("No {} placement: {problem}.", cell.placement.name()));
            remarks.extend(remark.filter(|remark| !remarks.contains(remark)));
            let moved = Cell { placement, ..cell };
            let dropped = cell.placement == Placement::SplitWide && placement != cell.placement;
            if !dropped && !cells.contains(&moved) {
                cells.push(moved);
            }
        }
        plan.cells = cells;
        Ok(remarks)
    }

    /// The cell's CPUs, or why it must be skipped.
    pub fn place(self, plan: &Plan, cell: &Cell) -> Result<Cpus, String> {
        let cpus = self.cpus(plan, cell)?;
        if cell.placement == Placement::Alone {
            return Ok(cpus);
        }
        let limit = |host: &Host| host.limits.descriptors.unwrap_or(u64::MAX);
        room_for(cell.open_connections() + 4 * cell.workers, limit(self.server_host))?;
        if !self.holds(cell, &cpus, 1) {
            let needed = self.descriptors(cell, &cpus);
            room_for(needed, self.client_descriptor_limit())?;
        }
        Ok(cpus)
    }

    /// Whether one client can hold the cell's connections to this many servers at once.
    pub fn holds(self, cell: &Cell, cpus: &Cpus, servers: usize) -> bool {
        room_for(self.descriptors(cell, cpus) * servers as u64, self.client_descriptor_limit())
            .is_ok()
    }

    /// For one server: the sockets, each thread's poller and timer, and the pipes.
    fn descriptors(self, cell: &Cell, cpus: &Cpus) -> u64 {
        cell.open_connections().div_ceil(self.client_hosts.len().max(1) as u64)
            + 2 * cpus.client_threads
            + 8
    }

    fn client_descriptor_limit(self) -> u64 {
        let hosts = if self.client_hosts.is_empty() {
            std::slice::from_ref(self.server_host)
        } else {
            self.client_hosts
        };
        hosts.iter().filter_map(|host| host.limits.descriptors).min().unwrap_or(u64::MAX)
    }

    fn cpus(self, plan: &Plan, cell: &Cell) -> Result<Cpus, String> {
        let (host, workers) = (self.server_host, cell.workers as usize);
        let local = self.client_hosts.is_empty();
        let reserved =
            plan.client_cpus.as_deref().filter(|_| local && cell.placement != Placement::Shared);
        let offered = plan
            .server_cpus
            .as_ref()
            .map_or_else(|| spread(host, reserved.unwrap_or_default()), |it| it.0.clone());
        if offered.len() < workers {
            let found = offered.len();
            return Err(format!(
                "{workers} workers need a CPU each and there are {found}; use a larger host"
            ));
        }
        let server: CpuList = offered.into_iter().take(workers).collect();

        let client: CpuList = match (cell.placement, self.client_hosts.first()) {
            (Placement::Alone, _) => CpuList::default(),
            (Placement::Shared, Some(_)) => {
                return Err("client and server are on different hosts".into());
            }
            (Placement::Shared, None) if workers > 1 => {
                return Err(
                    "the shared placement has room for one worker; use --placements split".into()
                );
            }
            (Placement::Shared, None) => server.clone(),
            (placement, Some(remote)) => {
                client_cpus(plan, placement, workers, spread(remote, &[]))?
            }
            (placement, None) => {
                // A core is kept for a polling thread only if that leaves the client another.
                let wanted = plan.servers.iter().any(|entry| entry.mentions("{spare_cpu}"));
                let spare = cpus::spare(host, &server, &[])
                    .filter(|&spare| wanted && cpus::spare(host, &server, &[spare]).is_some());
                let free =
                    cpus::for_client(host, &server, spare, placement == Placement::SplitWide);
                client_cpus(plan, placement, workers, free)?
            }
        };
        let split = cell.placement != Placement::Shared;
        if local && split && client.iter().any(|cpu| server.contains(cpu)) {
            return Err("--server-cpus and --client-cpus overlap; keep them apart".into());
        }

        Ok(Cpus {
            client_threads: plan.client_threads.filter(|_| split).unwrap_or(client.len() as u64),
            spare: cpus::spare(host, &server, if local { &client } else { &[] }),
            server,
            client,
        })
    }
}

fn client_cpus(
    plan: &Plan,
    placement: Placement,
    workers: usize,
    free: Vec<usize>,
) -> Result<CpuList, String> {
    let usual = CLIENT_CPUS_PER_WORKER * workers;
    match (placement, &plan.client_cpus) {
        (Placement::SplitWide, _) if free.len() <= usual => {
            Err(format!("it needs more than {usual} CPUs for the client"))
        }
        (Placement::SplitWide, _) => {
            Ok(free.into_iter().take(WIDE_CLIENT_CPUS * workers).collect())
        }
        (_, Some(chosen)) => Ok(chosen.clone()),
        _ if free.is_empty() => {
            Err("no allowed CPU is left for the client; use a larger host".into())
        }
        _ => Ok(free.into_iter().take(usual).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Args, Choices};

    fn host(allowed: &str, cores: &[&str]) -> Host {
        let smt_siblings = cores.iter().map(|core| core.parse().unwrap()).collect();
        Host { cpus_allowed: allowed.parse().unwrap(), smt_siblings, ..Host::default() }
    }

    /// Each placement of the `full` preset, as `placement server client`.
    fn full_on(host: &Host) -> Vec<String> {
        let choices = Choices { preset: Some("full".into()), ..Choices::default() };
        let mut plan = Args { plan: None, choices }.request().unwrap().plan;
        let layout = Layout { server_host: host, client_hosts: &[] };
        layout.adapt(&mut plan, false).unwrap();
        let describe = |cell: &Cell| {
            let cpus = layout.place(&plan, cell).unwrap();
            format!("{} {} {}", cell.placement.name(), cpus.server, cpus.client)
        };
        let mut found: Vec<_> = plan.cells.iter().map(describe).collect();
        found.dedup();
        found
    }

    #[test]
    fn cpus_are_chosen_from_one_upward_and_avoid_the_server_s_sibling() {
        assert_eq!(full_on(&host("5", &[])), ["shared 5 5"]);
        assert_eq!(full_on(&host("2,7", &[])), ["split 2 7"]);
        assert_eq!(full_on(&host("0-1", &["0-1"])), ["split 0 1"]);
        assert_eq!(full_on(&host("0-4", &[])), ["split 0 1-4"]);
        let large = host("0-11", &["0-1", "2-3", "4-5", "6-7", "8-9", "10-11"]);
        assert_eq!(full_on(&large), ["split 0 2,4,6,8", "split-wide 0 2-11"]);
    }
}
