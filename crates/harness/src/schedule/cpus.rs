//! The choice of CPUs, as a pure function of a host's topology.
//!
//! The server gets the first fast core, and a second whole one if it asks for `{spare_cpu}`. The
//! client keeps off those, and prefers CPUs of the same NUMA node, core type and cache.

use onecore_model::host::{CpuGroup, Host};

/// The allowed CPUs besides `taken`, best first: fast cores before slow ones, those of one node
/// and one cache together, and cores of their own before their siblings.
pub fn spread(host: &Host, taken: &[usize]) -> Vec<usize> {
    let first = host.cpus_allowed.iter().min_by_key(|&&cpu| is_slow(host, cpu));
    let anchor = first.copied().unwrap_or(0);
    cores_first(host, by_distance(host, anchor, taken), taken)
}

/// The CPUs for a client beside `server`. It keeps off the server's cores, and then to the
/// server's node and type of core, as far as that leaves it any. A `wide` one goes further afield.
pub fn for_client(host: &Host, server: &[usize], spare: Option<usize>, wide: bool) -> Vec<usize> {
    let taken: Vec<_> = server.iter().copied().chain(spare).collect();
    let mut cpus = by_distance(host, server[0], &taken);
    let mut prefer = |wanted: &dyn Fn(usize) -> bool| {
        if cpus.iter().any(|&cpu| wanted(cpu)) {
            cpus.retain(|&cpu| wanted(cpu));
        }
    };
    let siblings = host.siblings_of(&taken);
    prefer(&|cpu| !siblings.contains(&cpu));
    if !wide {
        prefer(&|cpu| node(host, cpu) == node(host, server[0]));
        prefer(&|cpu| is_slow(host, cpu) == is_slow(host, server[0]));
    }
    cores_first(host, cpus, &taken)
}

/// A CPU near the server whose whole core is unused, for a polling kernel thread.
pub fn spare(host: &Host, server: &[usize], client: &[usize]) -> Option<usize> {
    let used = [server, client].concat();
    let siblings = host.siblings_of(&used);
    by_distance(host, server[0], &used).into_iter().find(|cpu| !siblings.contains(cpu))
}

fn group(host: &Host, cpu: usize) -> Option<&CpuGroup> {
    host.topology.iter().find(|group| group.cpus.contains(&cpu))
}

fn node(host: &Host, cpu: usize) -> usize {
    group(host, cpu).map_or(0, |group| group.node)
}

fn is_slow(host: &Host, cpu: usize) -> bool {
    group(host, cpu).is_some_and(|group| group.efficiency_cores)
}

fn by_distance(host: &Host, anchor: usize, taken: &[usize]) -> Vec<usize> {
    let mut cpus: Vec<_> =
        host.cpus_allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
    cpus.sort_by_key(|&cpu| {
        let (own, near) = (group(host, cpu), group(host, anchor));
        (
            node(host, cpu) != node(host, anchor),
            is_slow(host, cpu),
            own != near,
            own.map(|it| it.cpus[0]),
        )
    });
    cpus
}

/// Moves to the end each CPU that shares a core with an earlier one, or with one that is taken.
fn cores_first(host: &Host, cpus: Vec<usize>, taken: &[usize]) -> Vec<usize> {
    let (mut used, mut second) = (taken.to_vec(), Vec::new());
    for cpu in cpus {
        let shares = host.siblings_of(&[cpu]).iter().any(|sibling| used.contains(sibling));
        if shares { &mut second } else { &mut used }.push(cpu);
    }
    [&used[taken.len()..], &second].concat()
}

#[cfg(test)]
mod tests {
    use onecore_model::units::CpuList;

    use super::*;

    /// Siblings are `apart` from each other among the first `threads` CPUs. A group is its CPUs,
    /// its node and whether it is slow.
    fn host(cpus: usize, threads: usize, apart: usize, groups: &[(&str, usize, bool)]) -> Host {
        let firsts = (0..threads).filter(|cpu| (cpu / apart).is_multiple_of(2));
        let group = |&(cpus, node, efficiency_cores): &(&str, usize, bool)| CpuGroup {
            cpus: cpus.parse().unwrap(),
            node,
            efficiency_cores,
        };
        Host {
            cpus_allowed: (0..cpus).collect(),
            smt_siblings: firsts.map(|cpu| CpuList(vec![cpu, cpu + apart])).collect(),
            topology: groups.iter().map(group).collect(),
            ..Host::default()
        }
    }

    /// The server's CPU, the spare one if it is wanted, and the client's first four.
    fn chosen(host: &Host, wants_spare: bool) -> (usize, Option<usize>, Vec<usize>) {
        let server = spread(host, &[])[0];
        let spare = spare(host, &[server], &[]).filter(|_| wants_spare);
        (server, spare, for_client(host, &[server], spare, false).into_iter().take(4).collect())
    }

    #[test]
    fn small_hosts_share_a_core_only_as_the_last_resort() {
        assert_eq!(chosen(&host(2, 2, 1, &[]), true), (0, None, vec![1]));
        assert_eq!(chosen(&host(4, 0, 1, &[]), false), (0, None, vec![1, 2, 3]));
        assert_eq!(chosen(&host(8, 8, 4, &[]), false), (0, None, vec![1, 2, 3, 5]));
        assert_eq!(chosen(&host(16, 16, 1, &[]), false), (0, None, vec![2, 4, 6, 8]));
    }

    #[test]
    fn a_polling_thread_gets_a_whole_core() {
        assert_eq!(chosen(&host(8, 8, 4, &[]), true), (0, Some(1), vec![2, 3, 6, 7]));
    }

    #[test]
    fn the_client_shares_the_server_s_cache_on_64_cores() {
        let caches: Vec<_> =
            (0..8).map(|at| CpuList((at..128).step_by(8).collect()).to_string()).collect();
        let groups: Vec<_> = caches.iter().map(|it| (it.as_str(), 0, false)).collect();
        assert_eq!(chosen(&host(128, 128, 64, &groups), false), (0, None, vec![8, 16, 24, 32]));
    }

    #[test]
    fn sockets_with_alternating_numbers_are_not_mixed() {
        let sockets = host(8, 0, 1, &[("0,2,4,6", 0, false), ("1,3,5,7", 1, false)]);
        assert_eq!(chosen(&sockets, false), (0, None, vec![2, 4, 6]));
        assert_eq!(spread(&sockets, &[])[..4], [0, 2, 4, 6]);
        assert_eq!(for_client(&sockets, &[0], None, true), [2, 4, 6, 1, 3, 5, 7]);
    }

    #[test]
    fn efficiency_cores_are_left_out_wherever_they_are_numbered() {
        let intel = host(12, 4, 1, &[("0-3", 0, false), ("4-11", 0, true)]);
        assert_eq!(chosen(&intel, false), (0, None, vec![2, 3]));
        let arm = host(8, 0, 1, &[("0-3", 0, true), ("4-7", 0, false)]);
        assert_eq!(chosen(&arm, false), (4, None, vec![5, 6, 7]));
    }
}
