//! A server's system calls, as strace saw them in a run that was not measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub requests: u64,
    pub calls: BTreeMap<String, u64>,
    pub socket_writes: u64,
    /// Reads of a socket that failed with `EAGAIN`.
    pub empty_reads: u64,
    /// Calls by which one thread wakes another.
    pub wakeups: u64,
    /// Null where the trace began too late to tell.
    pub sets_nodelay: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoTrace {
    NotAsked,
    NotInstalled,
    /// strace may not attach, or the server did not work under it.
    Failed,
}

impl Trace {
    /// Adds a line of `strace -f -y`, such as `12 write(5<socket:[9]>, ""..., 64) = 64`. A call that
    /// another thread's line cuts in two is counted by its start.
    pub fn add(&mut self, line: &str) {
        let line = line.trim_start_matches(|it: char| it.is_ascii_digit() || it == ' ');
        let is_read = |name| matches!(name, "read" | "readv" | "recvfrom" | "recvmsg");
        if let Some((name, _)) = line.strip_prefix("<... ").and_then(|it| it.split_once(' ')) {
            self.empty_reads += u64::from(is_read(name) && line.contains("EAGAIN"));
            return;
        }
        let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let Some((name, arguments)) = line.split_once('(').filter(|it| is_name(it.0)) else {
            return;
        };
        *self.calls.entry(name.into()).or_default() += 1;

        let file = arguments.split(',').next().unwrap_or_default();
        match name {
            "write" | "writev" | "sendto" | "sendmsg" | "sendfile" if file.contains("<socket:") => {
                self.socket_writes += 1
            }
            "write" if file.contains("[eventfd]") || file.contains("<pipe:") => self.wakeups += 1,
            "futex" if arguments.contains("FUTEX_WAKE") => self.wakeups += 1,
            "setsockopt" if arguments.contains("TCP_NODELAY, [1]") => {
                self.sets_nodelay = Some(true)
            }
            _ => self.empty_reads += u64::from(is_read(name) && line.contains("EAGAIN")),
        }
    }

    pub fn each(&self, count: u64) -> f64 {
        count as f64 / self.requests as f64
    }

    /// The most frequent first.
    pub fn per_request(&self) -> Vec<(&str, f64)> {
        let mut all: Vec<_> =
            self.calls.iter().map(|(name, &count)| (name.as_str(), self.each(count))).collect();
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_counted_once_and_told_apart_by_their_files() {
        let mut trace = Trace::default();
        let lines = [
            r#"7 write(5<socket:[9]>, ""..., 64 <unfinished ...>"#,
            r#"8 write(4<anon_inode:[eventfd]>, ""..., 8) = 8"#,
            "7 <... write resumed>) = 64",
            r#"7 write(3</var/log/x(1)>, ""..., 9) = 9"#,
            "7 read(5<socket:[9]>,  <unfinished ...>",
            "8 --- SIGURG {si_signo=SIGURG, x=f(1)} ---",
            "7 <... read resumed>0x1, 4096) = -1 EAGAIN (Resource temporarily unavailable)",
            "8 +++ exited with 0 +++",
        ];
        lines.into_iter().for_each(|line| trace.add(line));
        assert_eq!(trace.calls, [("read".into(), 1), ("write".into(), 3)].into());
        assert_eq!([trace.socket_writes, trace.wakeups, trace.empty_reads], [1, 1, 1]);
    }
}
