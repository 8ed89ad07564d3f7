//! Which CPUs a cell runs on, or why these hosts cannot run it. Pure functions of the facts.
//!
//! Bursts are not offered at a fixed rate, with several workers, for cold files, behind an upstream
//! or for an attached server. The client sleeps where it shares its CPU, as with an upstream or an
//! attached server, and all servers of a cell get the same client.

use onecore_linux::limits::room_for;
use onecore_model::cell::{Cell, ClientWait, Placement};
use onecore_model::host::Host;
use onecore_model::plan::Plan;
use onecore_model::record::Cpus;
use onecore_model::units::CpuList;
use onecore_model::workload::recipe;

use crate::schedule::cpus::{self, spread};

const CLIENT_CPUS_PER_WORKER: usize = 4;
const WIDE_CLIENT_CPUS: usize = 16;

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub server_host: &'a Host,
    /// Empty where the load comes from the server's own host.
    pub client_hosts: &'a [Host],
    /// Server and client choose among the same CPUs, as on one host or in its containers.
    pub shares_kernel: bool,
}

impl<'a> Layout<'a> {
    /// A core besides the server's, if the host has one.
    pub fn spare(self, server: &[usize]) -> Option<usize> {
        cpus::spare(self.server_host, server, &[])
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
                (Some(_), Placement::Padded | Placement::Burst | Placement::Split)
                    if self.client_hosts.is_empty() =>
                {
                    Placement::Shared
                }
                (Some(_), _) => Placement::Split,
            };
            let remark =
                problem.map(|problem| format!("No {} placement: {problem}.", cell.placement));
            remarks.extend(remark.filter(|remark| !remarks.contains(remark)));
            let client_wait = cell.client_wait.filter(|_| placement.is_end_to_end());
            let moved = Cell { placement, client_wait, ..cell };
            let dropped = cell.placement == Placement::SplitWide && placement != cell.placement;
            if !dropped && !cells.contains(&moved) {
                cells.push(moved);
            }
        }
        cells.sort_by_key(|cell| cell.placement);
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

    /// The client polls wherever it has CPUs of its own and the quota allows.
    pub fn client_wait(self, plan: &Plan, cell: &Cell, cpus: &Cpus) -> ClientWait {
        let local = self.shares_kernel;
        let relays = plan.upstream().is_some() || recipe(cell).upstream.is_some();
        let is_attached = plan.attaches();
        let shares_a_cpu = cpus.client_threads > cpus.client.len() as u64
            || (local && (is_attached || (relays && cpus.spare.is_none())));
        let busy_cpus = cpus.client.len() + if local { cpus.server.len() } else { 0 };
        let fits = self.client_machines().iter().all(|host| quota_allows(host, busy_cpus));
        let usual = if fits && !shares_a_cpu { ClientWait::Poll } else { ClientWait::Sleep };
        match cell.placement {
            Placement::Padded | Placement::Burst => ClientWait::Poll,
            Placement::Shared | Placement::Alone => ClientWait::Sleep,
            Placement::Split | Placement::SplitWide => {
                cell.client_wait.or(plan.client_wait).unwrap_or(usual)
            }
        }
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

    fn client_machines(self) -> &'a [Host] {
        if self.client_hosts.is_empty() {
            std::slice::from_ref(self.server_host)
        } else {
            self.client_hosts
        }
    }

    fn client_descriptor_limit(self) -> u64 {
        let limits = self.client_machines().iter().filter_map(|host| host.limits.descriptors);
        limits.min().unwrap_or(u64::MAX)
    }

    fn cpus(self, plan: &Plan, cell: &Cell) -> Result<Cpus, String> {
        let (host, workers) = (self.server_host, cell.workers as usize);
        let local = self.shares_kernel;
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
            (Placement::Burst | Placement::Shared, Some(_)) => {
                return Err("client and server are on different hosts".into());
            }
            (Placement::Padded | Placement::Burst, None) if !quota_allows(host, 2) => {
                return Err("it keeps two CPUs busy, which the cgroup quota does not allow".into());
            }
            (Placement::Shared, None) if workers > 1 => {
                return Err(
                    "the shared placement has room for one worker; use --placements split".into()
                );
            }
            (Placement::Shared, None) => server.clone(),
            (placement, Some(remote)) => client_cpus(
                plan,
                placement,
                workers,
                spread(remote, if local { &server } else { &[] }),
            )?,
            (placement, None) => {
                // A core is kept for a polling thread only if that leaves the client another.
                let wanted = plan.servers.iter().any(|entry| entry.mentions("{spare_cpu}"));
                let spare = cpus::spare(host, &server, &[])
                    .filter(|&spare| wanted && cpus::spare(host, &server, &[spare]).is_some());
                let free =
                    cpus::for_client(host, &server, spare, placement == Placement::SplitWide);
                let mut client = client_cpus(plan, placement, workers, free)?;
                // Its threads must poll, and padding makes up for having fewer.
                while placement == Placement::Padded && !quota_allows(host, 1 + client.len()) {
                    client.0.pop();
                }
                client
            }
        };
        let split = cell.placement != Placement::Shared;
        if local && split && client.iter().any(|cpu| server.contains(cpu)) {
            return Err("--server-cpus and --client-cpus overlap; keep them apart".into());
        }

        let threads = plan.client_threads.filter(|_| cell.placement.is_end_to_end());
        Ok(Cpus {
            client_threads: threads.unwrap_or(client.len() as u64),
            spare: cpus::spare(host, &server, if local { &client } else { &[] }),
            server,
            client,
        })
    }
}

fn quota_allows(host: &Host, busy_cpus: usize) -> bool {
    host.cgroup_quota_cpus.is_none_or(|quota| quota >= busy_cpus as f64)
}

fn client_cpus(
    plan: &Plan,
    placement: Placement,
    workers: usize,
    free: Vec<usize>,
) -> Result<CpuList, String> {
    let usual = if placement == Placement::Burst { 1 } else { CLIENT_CPUS_PER_WORKER * workers };
    match (placement, &plan.client_cpus) {
        (Placement::SplitWide, _) if free.len() <= usual => {
            Err(format!("it needs more than {usual} CPUs for the client"))
        }
        (Placement::SplitWide, _) => {
            Ok(free.into_iter().take(WIDE_CLIENT_CPUS * workers).collect())
        }
        (Placement::Burst, Some(chosen)) => Ok(chosen.iter().copied().take(1).collect()),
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

    fn host(allowed: &str, cores: &[&str]) -> Host {
        let smt_siblings = cores.iter().map(|core| core.parse().unwrap()).collect();
        Host { cpus_allowed: allowed.parse().unwrap(), smt_siblings, ..Host::default() }
    }

    /// Each placement of the `full` preset, as `placement server client`.
    fn full_on(host: &Host) -> Vec<String> {
        let mut plan = crate::plan::from_flags("--preset full");
        let layout = Layout { server_host: host, client_hosts: &[], shares_kernel: true };
        layout.adapt(&mut plan, false).unwrap();
        let describe = |cell: &Cell| {
            let cpus = layout.place(&plan, cell).unwrap();
            format!("{} {} {}", cell.placement, cpus.server, cpus.client)
        };
        let mut found: Vec<_> = plan.cells.iter().map(describe).collect();
        found.dedup();
        found
    }

    /// Each placement of the default grid with these flags, and how its client waits.
    fn waits(host: &Host, flags: &str) -> Vec<String> {
        let mut plan = crate::plan::from_flags(flags);
        let layout = Layout { server_host: host, client_hosts: &[], shares_kernel: true };
        layout.adapt(&mut plan, false).unwrap();
        let describe = |cell: &Cell| {
            let wait = layout.client_wait(&plan, cell, &layout.place(&plan, cell).unwrap());
            format!("{} {}", cell.placement, wait)
        };
        let mut found: Vec<_> = plan.cells.iter().map(describe).collect();
        found.dedup();
        found
    }

    #[test]
    fn the_client_polls_where_it_has_a_cpu_of_its_own_and_the_quota_allows() {
        let (two, four) = (host("0-1", &[]), host("0-3", &[]));
        assert_eq!(waits(&two, ""), ["padded poll", "split poll"]);
        assert_eq!(waits(&two, "--client-wait sleep"), ["padded poll", "split sleep"]);
        assert_eq!(waits(&two, "--client-threads 2"), ["padded poll", "split sleep"]);
        assert_eq!(waits(&two, "--rates 5k"), ["split poll"]);
        assert_eq!(waits(&two, "--preset full"), ["split sleep"]);
        assert_eq!(waits(&two, "--traffic proxy"), ["split sleep"]);
        assert_eq!(waits(&four, "--traffic proxy --client-cpus 1"), ["split poll"]);
        assert_eq!(waits(&two, "--attach a=127.0.0.1:1,pid=1"), ["split sleep"]);
        assert_eq!(waits(&host("3", &[]), ""), ["shared sleep"]);
        let limited = |cpus| Host { cgroup_quota_cpus: Some(cpus), ..four.clone() };
        assert_eq!(waits(&limited(2.0), ""), ["padded poll", "split sleep"]);
        assert_eq!(waits(&limited(1.5), ""), ["split sleep", "shared sleep"]);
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
