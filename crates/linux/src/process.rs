//! What `/proc` says about processes. One that has gone reads as absent or empty.

use std::fs;

use crate::clock::ticks_to_ns;

/// The parts of `/proc/PID/stat` that we use. Times move in steps of a clock tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// `R` running, `S` asleep, `T` stopped, `Z` ended, and so on.
    pub state: char,
    pub parent: u32,
    pub group: u32,
    /// It has begun to end. Its sockets close some time before it can be waited for.
    pub is_exiting: bool,
    /// CPU time of children that ended and were waited for.
    pub reaped_ns: u64,
    /// Their page faults.
    pub reaped_faults: u64,
}

impl Stat {
    pub fn read(pid: u32) -> Option<Self> {
        Self::read_from(&format!("/proc/{pid}/stat"))
    }

    /// The same for one thread.
    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        Self::read_from(&format!("/proc/{pid}/task/{tid}/stat"))
    }

    fn read_from(path: &str) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(path).ok()?))
    }

    fn parse(line: &str) -> Option<Self> {
        // The command name may hold spaces and brackets, so count from the last bracket.
        let fields: Vec<&str> = line.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        let number = |at: usize| fields.get(at)?.parse::<u64>().ok();
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: number(1)? as u32,
            group: number(2)? as u32,
            is_exiting: number(6)? & libc::PF_EXITING as u64 != 0,
            reaped_faults: number(8)?,
            reaped_ns: ticks_to_ns(number(13)? + number(14)?),
        })
    }
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn all() -> Vec<u32> {
    numbered_entries("/proc")
}

/// Every process in the group that `leader` leads, and all their descendants.
pub fn family(leader: u32) -> Vec<(u32, Stat)> {
    with_descendants(|stat| stat.group == leader)
}

/// The children of `ancestor`, their children, and so on.
pub fn descendants(ancestor: u32) -> Vec<(u32, Stat)> {
    with_descendants(|stat| stat.parent == ancestor)
}

fn with_descendants(chosen: impl Fn(&Stat) -> bool) -> Vec<(u32, Stat)> {
    let all = all().into_iter().filter_map(|pid| Some((pid, Stat::read(pid)?)));
    let (mut family, mut others): (Vec<_>, Vec<_>) = all.partition(|(_, stat)| chosen(stat));
    let mut next = 0;
    while let Some(&(parent, _)) = family.get(next) {
        family.extend(others.extract_if(.., |(_, stat)| stat.parent == parent));
        next += 1;
    }
    family
}

/// The id most recently given to a process or a thread. While it stays, none has been started.
pub fn last_id() -> Option<u32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_ascii_whitespace().nth(4)?.parse().ok()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// What each open descriptor refers to, such as `socket:[12]` or `anon_inode:[io_uring]`.
pub fn descriptors(pid: u32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
    targets.map(|target| target.to_string_lossy().into_owned()).collect()
}

/// Quicker than [`descriptors`].
pub fn descriptor_count(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

/// The number after `name` in a file of `name value` or `name: value` lines.
pub(crate) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()?.trim_end_matches(':') == name).then(|| words.next()?.parse().ok())?
    })
}

fn status(id: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{id}/status")).unwrap_or_default()).into()
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn ignores(signal: i32) -> bool {
    let status = status(std::process::id());
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    Some(field(&status(pid), "VmRSS")? * 1024)
}

pub fn peak_resident_bytes(pid: u32) -> Option<u64> {
    Some(field(&status(pid), "VmHWM")? * 1024)
}

/// Bytes that the process has caused to be read from a device, as opposed to a cache.
pub fn device_read_bytes(pid: u32) -> Option<u64> {
    field(&fs::read_to_string(format!("/proc/{pid}/io")).ok()?, "read_bytes")
}

/// Context switches of the threads that are alive now.
pub fn context_switches(pid: u32) -> u64 {
    let of_thread = |tid| {
        let status = status(tid);
        let kinds = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
        kinds.iter().filter_map(|kind| field(&status, kind)).sum::<u64>()
    };
    threads(pid).into_iter().map(of_thread).sum()
}

/// Context switches of this process, threads that have ended included.
pub fn own_context_switches() -> u64 {
    let usage = usage_of(libc::RUSAGE_SELF);
    (usage.ru_nvcsw + usage.ru_nivcsw) as u64
}

/// CPU time of this process's children that have ended and were waited for.
pub fn own_children_cpu_ns() -> u64 {
    let usage = usage_of(libc::RUSAGE_CHILDREN);
    let ns = |time: libc::timeval| (time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64) * 1000;
    ns(usage.ru_utime) + ns(usage.ru_stime)
}

fn usage_of(who: libc::c_int) -> libc::rusage {
    // SAFETY: `rusage` is plain data, for which all zeros is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is a valid place for the result.
    unsafe { libc::getrusage(who, &mut usage) };
    usage
}

/// How long the calling thread has waited for a CPU while ready to run; 0 where not counted.
pub fn own_run_queue_wait_ns() -> u64 {
    let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    text.split(' ').nth(1).and_then(|word| word.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_name_with_brackets_does_not_shift_the_fields() {
        let stat = Stat::parse("7 (a) b) 1) S 3 7 9 0 -1 0 0 0 0 0 11 12 13 14 20 0").unwrap();
        assert_eq!((stat.state, stat.parent, stat.group), ('S', 3, 7));
        assert_eq!(stat.reaped_ns, ticks_to_ns(27));
    }

    #[test]
    fn a_process_is_exiting_before_it_has_been_waited_for() {
        use std::process::{Command, Stdio};
        let mut cat =
            Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert!(!Stat::read(cat.id()).unwrap().is_exiting);
        cat.kill().unwrap();
        std::io::read_to_string(cat.stdout.take().unwrap()).unwrap();
        assert!(Stat::read(cat.id()).unwrap().is_exiting);
        cat.wait().unwrap();
    }
}
