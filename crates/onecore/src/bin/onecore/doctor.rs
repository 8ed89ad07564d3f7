//! `onecore doctor`: the facts about this machine, and a remedy for each problem.

use onecore_model::exit;
use onecore_model::host::Host;
use onecore_model::stacks::NoStacks;
use onecore_model::units::{counted, grouped, show_size};
use serde::Serialize;

use crate::hanging;

/// The default sweep holds 1,024 connections to each of five servers at once.
const DESCRIPTORS_WANTED: u64 = 5300;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It changes nothing. The same facts go into every run.json.\n\nExample:\n  onecore doctor --json"
)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct Problem {
    problem: String,
    remedy: String,
}

#[derive(Serialize)]
struct Findings {
    #[serde(flatten)]
    host: Host,
    /// Whether `sweep --profile` will work.
    profiles: bool,
    problems: Vec<Problem>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let host = onecore_harness::hosts::survey::survey()?;
    let obstacle = onecore_harness::process::sampler::can_sample().err();
    let problems = problems(&host).into_iter().chain(obstacle.map(no_profiles)).collect();
    let findings = Findings { problems, profiles: obstacle.is_none(), host };
    if args.json {
        return exit::print(serde_json::to_string_pretty(&findings)?);
    }
    let facts = facts(&findings.host)
        .into_iter()
        .chain([("profiles", if findings.profiles { "yes, with perf" } else { "no" }.into())])
        .map(|(name, value)| hanging(&format!("{name:<19}"), &value));
    let advice = findings.problems.iter().map(|it| {
        format!("\n{}\n{}", hanging("problem: ", &it.problem), hanging("remedy:  ", &it.remedy))
    });
    let all_well = findings.problems.is_empty().then(|| "\nNo problem found.".to_owned());
    exit::print(facts.chain(advice).chain(all_well).collect::<Vec<_>>().join("\n"))
}

fn facts(host: &Host) -> Vec<(&'static str, String)> {
    let listed =
        |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let or = |value: &Option<String>, absent: &str| value.clone().unwrap_or(absent.into());
    let limit = |limit: Option<u64>| limit.map_or("unlimited".into(), grouped);
    let features = |wanted: bool| {
        listed(
            host.io_uring
                .features
                .iter()
                .filter(|it| *it.1 == wanted)
                .map(|it| it.0.clone())
                .collect(),
        )
    };
    let mitigated =
        host.mitigations.iter().map(|(name, state)| match state.starts_with("Mitigation") {
            true => name.clone(),
            false => format!("{name} (not mitigated)"),
        });
    let group = |it: &onecore_model::host::CpuGroup| {
        format!(
            "({}) on node {}{}",
            it.cpus,
            it.node,
            if it.efficiency_cores { ", efficiency cores" } else { "" }
        )
    };
    let price = host.syscall_price();
    let limits = &host.limits;
    let mut facts = vec![
        ("kernel", format!("{} on {}", host.kernel, host.architecture)),
        (
            "CPU",
            format!("{}, with {} GiB of memory", or(&host.cpu_model, "unknown"), host.memory_gib),
        ),
        ("CPUs allowed", host.cpus_allowed.to_string()),
        (
            "SMT siblings",
            listed(host.smt_siblings.iter().map(|core| format!("({core})")).collect()),
        ),
        (
            "cgroup quota",
            host.cgroup_quota_cpus.map_or("none".into(), |cpus| format!("{cpus:.2} CPUs")),
        ),
        (
            "CPU groups",
            if host.topology.is_empty() {
                "all alike".into()
            } else {
                listed(host.topology.iter().map(group).collect())
            },
        ),
        (
            "interrupt time",
            if host.irq_time_accounting {
                "billed to no task"
            } else {
                "billed to the running task"
            }
            .into(),
        ),
        ("governor", or(&host.governor, "not visible")),
        ("virtualisation", or(&host.virtualisation, "none seen")),
        ("mitigations", listed(mitigated.collect())),
        (
            "empty system call",
            format!("{:.0} ns: {price}; expensive calls favour io_uring", host.empty_syscall_ns),
        ),
        ("hardware counters", if host.hardware_counters { "yes" } else { "no" }.into()),
        ("congestion control", or(&host.congestion_control, "unknown")),
        ("descriptors", limit(limits.descriptors)),
        ("locked memory", limits.locked_memory_bytes.map_or("unlimited".into(), show_size)),
        ("threads", limit(limits.threads)),
        ("cgroup pids.max", limit(limits.cgroup_tasks)),
        ("accept queue", limit(limits.accept_queue)),
        ("local ports", limit(limits.local_ports)),
        ("io_uring", if host.io_uring.denied.is_some() { "unusable" } else { "allowed" }.into()),
    ];
    if !host.io_uring.features.is_empty() {
        facts.extend([("  has", features(true)), ("  lacks", features(false))]);
    }
    facts
}

fn no_profiles(obstacle: NoStacks) -> Problem {
    let (cause, remedy) = obstacle.cause_and_remedy();
    Problem {
        problem: format!("{cause}, so no profile can name what got slower"),
        remedy: remedy.into(),
    }
}

fn problems(host: &Host) -> Vec<Problem> {
    let below = |limit: Option<u64>, wanted| limit.filter(|limit| *limit < wanted).map(grouped);
    let (limits, cpus) = (&host.limits, host.cpus_allowed.len());
    let lacking: Vec<_> =
        host.io_uring.features.iter().filter(|it| !it.1).map(|it| it.0.as_str()).collect();
    let checks = [
        (
            host.io_uring.denied.as_ref().map(|why| format!("io_uring cannot be measured: {why}")),
            "see above; under systemd also check RestrictAddressFamilies= and SystemCallFilter=. Threads and epoll are still measured",
        ),
        (
            (host.io_uring.denied.is_none() && !lacking.is_empty())
                .then(|| format!("the kernel lacks {}", lacking.join(", "))),
            "a newer kernel brings them; until then the tuned server does without, and says so",
        ),
        (
            (cpus < 5).then(|| {
                format!(
                    "with {} the client will often be the limit on end-to-end throughput",
                    counted(cpus, "CPU")
                )
            }),
            "rely on the capacity table, which has no such limit; for end to end, allow five CPUs or use `sweep --client-host`",
        ),
        (
            host.cgroup_quota_cpus.filter(|quota| *quota < cpus.min(5) as f64).map(|it| {
                format!("a cgroup quota of {it:.2} CPUs freezes server and client when it is spent")
            }),
            "limit CPUs by set and not by quota: Docker's --cpuset-cpus for --cpus, systemd's AllowedCPUs= for CPUQuota=",
        ),
        (
            host.governor
                .as_ref()
                .filter(|it| *it != "performance")
                .map(|it| format!("the {it} governor changes the clock with the load")),
            "sudo cpupower frequency-set --governor performance",
        ),
        (
            below(limits.descriptors, DESCRIPTORS_WANTED)
                .map(|it| format!("{it} descriptors are too few to interleave the largest cells")),
            "ulimit -n 65536 (Docker: --ulimit nofile=65536; systemd: LimitNOFILE=65536)",
        ),
        (
            below(limits.locked_memory_bytes, 8 << 20).map(|it| {
                format!(
                    "{it} bytes of locked memory may be too little for rings and registered buffers"
                )
            }),
            "ulimit -l 8192 (Docker: --ulimit memlock=8388608; systemd: LimitMEMLOCK=8M)",
        ),
        (
            below(limits.threads, 4096)
                .map(|it| format!("{it} threads are too few for a thread per connection")),
            "ulimit -u 16384 (Docker: --ulimit nproc=16384; systemd: LimitNPROC=16384)",
        ),
        (
            below(limits.cgroup_tasks, 4096).map(|it| format!("a cgroup's pids.max of {it} is too low for a thread per connection")),
            "raise it (Docker: --pids-limit 16384; systemd: TasksMax=16384; Kubernetes: podPidsLimit)",
        ),
        (
            host.irq_time_accounting.then(|| "the kernel bills interrupts to no task (CONFIG_IRQ_TIME_ACCOUNTING), so CPU figures leave out much of the network stack".into()),
            "compare CPU figures only within this host; throughput and latency are not affected",
        ),
        (
            below(limits.accept_queue, 1024)
                .map(|it| format!("an accept queue of {it} drops bursts of connections")),
            "sudo sysctl net.core.somaxconn=4096 (Docker: --sysctl)",
        ),
        (
            (!host.hardware_counters).then(|| {
                "cycles, instructions and cache misses cannot be counted, so `sweep --counters` gives nulls".into()
            }),
            "sudo sysctl kernel.perf_event_paranoid=1; many virtual machines have no counters at all",
        ),
    ];
    checks
        .into_iter()
        .filter_map(|(problem, remedy)| Some(Problem { problem: problem?, remedy: remedy.into() }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_good_host_has_no_problem_and_each_flaw_brings_its_remedy() {
        let good = Host {
            cpus_allowed: "0-7".parse().unwrap(),
            hardware_counters: true,
            ..Host::default()
        };
        assert!(problems(&good).is_empty());
        let mut bad =
            Host { cgroup_quota_cpus: Some(0.5), governor: Some("powersave".into()), ..good };
        (bad.limits.descriptors, bad.limits.accept_queue) = (Some(1024), Some(128));
        (bad.limits.cgroup_tasks, bad.irq_time_accounting) = (Some(512), true);
        let remedies: Vec<_> = problems(&bad).into_iter().map(|it| it.remedy).collect();
        assert_eq!(remedies.len(), 6);
        for (remedy, word) in remedies.iter().zip([
            "CPUQuota",
            "cpupower",
            "ulimit -n",
            "--pids-limit",
            "within this host",
            "somaxconn",
        ]) {
            assert!(remedy.contains(word), "{remedy}");
        }
    }
}
