//! Where a server's CPU went: call stacks, sampled in a further process that was not measured.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::cell::Cell;

/// Ends the name of a function of the kernel's, as flame graph tools expect.
pub const KERNEL: &str = "_[k]";

/// The samples of each stack, whose frames are joined by `;` from the outermost on.
pub type Folded = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stacks {
    pub cell: Cell,
    /// Both are for the time that was sampled.
    pub round_trips: u64,
    pub cpu_ns: u64,
    /// The CPU time from one sample to the next.
    pub period_ns: u64,
    /// The frames that are the user's own code, and no runtime's or library's.
    pub own: BTreeSet<String>,
    /// They have a file of their own.
    #[serde(skip)]
    pub folded: Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoStacks {
    NotInstalled,
    NotAllowed,
    PerfFailed,
    ServerFailed,
}

impl NoStacks {
    pub fn cause_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::NotInstalled => {
                ("perf is not installed", "install linux-perf, or on Ubuntu linux-tools-generic")
            }
            Self::NotAllowed => (
                "perf is not allowed to sample",
                "run sudo sysctl kernel.perf_event_paranoid=2, or give a container CAP_PERFMON",
            ),
            Self::PerfFailed => (
                "perf got no samples",
                "see what `perf record -e cpu-clock -p PID` says, and that TMPDIR has 300 MiB free",
            ),
            Self::ServerFailed => {
                ("a further process of the server failed", "check that it can be started once more")
            }
        }
    }
}

impl Stacks {
    /// For the server at this place in the plan.
    pub fn file_name(place: usize, server: &str) -> String {
        let plain = server.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        format!("stacks-{}-{plain}.folded", place + 1)
    }

    pub fn samples(&self) -> u64 {
        self.folded.values().sum()
    }

    pub fn has_kernel(&self) -> bool {
        self.folded.keys().any(|stack| stack.ends_with(KERNEL))
    }

    pub fn write(&self) -> String {
        self.folded.iter().map(|(stack, samples)| format!("{stack} {samples}\n")).collect()
    }

    pub fn read(&mut self, text: &str) -> anyhow::Result<()> {
        for (at, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let (stack, count) = line.trim_end().rsplit_once(' ').unwrap_or_default();
            let samples: u32 =
                count.parse().with_context(|| format!("line {} has no count", at + 1))?;
            *self.folded.entry(stack.into()).or_default() += u64::from(samples);
        }
        Ok(())
    }
}
