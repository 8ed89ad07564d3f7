//! Facts and counters that belong to the machine as a whole.

use std::fs;

use crate::process::field;

/// A one-line file of `/proc` or `/sys`, without its newline.
pub fn line(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// A kernel setting by its dotted name.
pub fn sysctl(name: &str) -> Option<String> {
    line(&format!("/proc/sys/{}", name.replace('.', "/")))
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The value of a `/proc/cpuinfo` key for the first CPU.
pub fn cpu_info(key: &str) -> Option<String> {
    fs::read_to_string("/proc/cpuinfo").ok()?.lines().find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().to_owned())
    })
}

/// The sum of some `/proc/meminfo` entries, in bytes.
pub fn memory_bytes(keys: &[&str]) -> u64 {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    keys.iter().filter_map(|key| field(&info, key)).sum::<u64>() * 1024
}

/// Connections dropped from a full accept queue, by any listener in this network namespace.
pub fn accept_queue_drops() -> Option<u64> {
    let text = fs::read_to_string("/proc/net/netstat").ok()?;
    let mut rows = text.lines().filter(|line| line.starts_with("TcpExt:"));
    let mut columns = rows.next()?.split(' ').zip(rows.next()?.split(' '));
    columns.find(|(name, _)| *name == "ListenOverflows")?.1.parse().ok()
}
