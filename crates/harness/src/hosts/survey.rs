//! Gathers the facts about this machine. It changes nothing.

use std::collections::BTreeMap;
use std::fs;

use onecore_linux::machine::{self, line, sysctl};
use onecore_linux::ring::{Feature, Support};
use onecore_linux::{cgroup, clock, cpu, limits, perf};
use onecore_model::host::{CpuGroup, Host, IoUring, Limits};
use onecore_model::units::CpuList;

pub fn survey() -> std::io::Result<Host> {
    let allowed = cpu::allowed()?;
    let cores = allowed.iter().map(|&cpu| cpu::siblings(cpu).into_iter().chain([cpu]).collect());
    let mut smt_siblings: Vec<CpuList> = cores.filter(|core: &CpuList| core.len() > 1).collect();
    smt_siblings.sort_by_key(|core| core[0]);
    smt_siblings.dedup();
    let empty_syscall_ns = clock::empty_syscall_ns().round();
    let handover_ns = clock::handover_ns(allowed[0]).ok();
    Ok(Host {
        kernel: machine::kernel_release(),
        architecture: std::env::consts::ARCH.into(),
        cpu_model: machine::cpu_info("model name"),
        smt_siblings,
        cgroup_quota_cpus: cgroup::Quota::find().map(|quota| quota.cpus),
        governor: line(&format!(
            "/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor",
            allowed[0]
        )),
        virtualisation: virtualisation(),
        mitigations: mitigations(),
        empty_syscall_ns,
        context_switch_ns: handover_ns.map(|ns| (ns - 2.0 * empty_syscall_ns).max(0.0).round()),
        hardware_counters: perf::Counter::open(perf::Event::Cycles, &[0]).is_ok(),
        congestion_control: sysctl("net.ipv4.tcp_congestion_control"),
        memory_gib: machine::memory_bytes(&["MemTotal"]).div_ceil(1 << 30),
        limits: host_limits(),
        io_uring: io_uring(),
        topology: topology(&allowed),
        irq_time_accounting: cpu::Times::read()?.counts_interrupts_apart(),
        tick_ns: Some(clock::tick_ns()),
        cpus_allowed: CpuList(allowed),
    })
}

/// Empty where all the CPUs are alike.
fn topology(allowed: &[usize]) -> Vec<CpuGroup> {
    let file = |cpu: usize, name: &str| format!("/sys/devices/system/cpu/cpu{cpu}/{name}");
    let capacity = |cpu: usize| line(&file(cpu, "cpu_capacity"))?.parse::<u64>().ok();
    let fastest = allowed.iter().filter_map(|&cpu| capacity(cpu)).max().unwrap_or(0);
    let atoms = cpu::list_in("/sys/devices/cpu_atom/cpus");
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for &cpu in allowed {
        let mut entries = fs::read_dir(file(cpu, "")).into_iter().flatten().flatten();
        let node =
            entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        let cache = cpu::list_in(&file(cpu, "cache/index3/shared_cpu_list"));
        // Cores of one type differ by a few percent in their highest clock.
        let slow = atoms.contains(&cpu) || capacity(cpu).is_some_and(|it| it * 5 < fastest * 4);
        groups.entry((node.unwrap_or(0), cache, slow)).or_default().push(cpu);
    }
    let group = |((node, _, efficiency_cores), cpus)| CpuGroup {
        cpus: CpuList(cpus),
        node,
        efficiency_cores,
    };
    if groups.len() > 1 { groups.into_iter().map(group).collect() } else { Vec::new() }
}

fn virtualisation() -> Option<String> {
    let flagged =
        machine::cpu_info("flags").is_some_and(|it| it.split(' ').any(|flag| flag == "hypervisor"));
    let clocks = line("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    let by_clock = ["kvm", "xen", "hyperv"]
        .into_iter()
        .find(|it| clocks.as_ref().is_some_and(|all| all.contains(it)));
    let by_firmware =
        line("/sys/class/dmi/id/product_name").is_some_and(|it| it.contains("Virtual"));
    let named = line("/sys/hypervisor/type").or(by_clock.map(Into::into));
    named.or((flagged || by_firmware).then(|| "a hypervisor".into()))
}

fn mitigations() -> BTreeMap<String, String> {
    let entries =
        fs::read_dir("/sys/devices/system/cpu/vulnerabilities").into_iter().flatten().flatten();
    let states = entries.filter_map(|entry| {
        Some((entry.file_name().into_string().ok()?, line(entry.path().to_str()?)?))
    });
    states.filter(|(_, state)| state != "Not affected").collect()
}

fn host_limits() -> Limits {
    let finite = |limit| Some(limit).filter(|&limit| limit != u64::MAX);
    let numbers = |name| -> Vec<u64> {
        sysctl(name)
            .unwrap_or_default()
            .split_whitespace()
            .filter_map(|it| it.parse().ok())
            .collect()
    };
    let ports = numbers("net.ipv4.ip_local_port_range");
    Limits {
        descriptors: finite(limits::raise_descriptors()),
        locked_memory_bytes: finite(limits::locked_memory_bytes()),
        threads: finite(limits::threads()),
        memory_maps: numbers("vm.max_map_count").pop(),
        accept_queue: numbers("net.core.somaxconn").pop(),
        cgroup_tasks: cgroup::tasks_max(),
        local_ports: ports.first().zip(ports.last()).map(|(low, high)| high + 1 - low),
    }
}

fn io_uring() -> IoUring {
    match Support::probe() {
        Ok(support) => IoUring {
            denied: support
                .require(Feature::MultishotAccept, "do without")
                .err()
                .map(|it| it.to_string()),
            features: Feature::all().map(|it| (it.name().into(), support.has(it))).collect(),
        },
        Err(refusal) => IoUring { denied: Some(refusal.to_string()), features: BTreeMap::new() },
    }
}
