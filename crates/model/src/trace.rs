//! A server's system calls, as strace saw them in a run that was not measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The counts after `calls` leave out what it does with logs, files and its own upstreams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub requests: u64,
    pub calls: BTreeMap<String, u64>,
    /// Writes to its clients.
    pub socket_writes: u64,
    /// Reads from its clients that failed with `EAGAIN`.
    pub empty_reads: u64,
    /// Calls that change the mode of a client's socket, or its place in epoll.
    #[serde(default)]
    pub socket_changes: u64,
    /// Calls by which one thread wakes another.
    pub wakeups: u64,
    pub sets_nodelay: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoTrace {
    #[serde(rename = "not_asked")]
    Attached,
    NotInstalled,
    /// strace may not trace, or the server did not work under it.
    Failed,
}

impl Trace {
    /// The calls that [`Trace::socket_changes`] counts.
    pub const CHANGES: [&str; 3] = ["fcntl", "ioctl", "epoll_ctl"];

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
