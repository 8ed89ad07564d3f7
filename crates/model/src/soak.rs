//! What one process did under continuous traffic at full speed, and afterwards with none. Slices
//! are too short to show a pause or a leak.
//!
//! Four times a second a step notes its memory, its descriptors and the longest time with no reply,
//! less any in which the host stood still. The time that it takes to settle is left out, up to 4 s.
//! A soak goes on after a lone pause, and while memory rises or differs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// The least that a gate soaks each server for. It shows what happens every ten seconds.
pub const GATE_MS: u64 = 12_000;

/// How long a gate goes on for a pause to come again, or for memory to level off.
pub const GATE_MS_MAX: u64 = 40_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Soak {
    pub connections: u64,
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u64,
    pub replies: Replies,
    /// Its first reply and the baseline's are JSON objects with no key in common.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_other_keys: bool,
    /// The share of a CPU that it used with no traffic. Null until that has been watched.
    pub idle_cores: Option<f64>,
}

/// About a quarter of a second. It is stored as a list of its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 5]", into = "[u64; 5]")]
pub struct Step {
    /// At its end, since the traffic began.
    pub ms: u64,
    pub round_trips: u64,
    /// The longest time within it with no reply at all, less any in which the host stood still.
    pub pause_us: u64,
    pub resident_kib: u64,
    pub descriptors: u64,
}

impl From<[u64; 5]> for Step {
    fn from([ms, round_trips, pause_us, resident_kib, descriptors]: [u64; 5]) -> Self {
        Self { ms, round_trips, pause_us, resident_kib, descriptors }
    }
}

impl From<Step> for [u64; 5] {
    fn from(step: Step) -> Self {
        [step.ms, step.round_trips, step.pause_us, step.resident_kib, step.descriptors]
    }
}

impl Soak {
    pub fn last(&self) -> Step {
        self.steps.last().copied().unwrap_or_default()
    }
}

/// How many replies there were of each status and length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replies(pub BTreeMap<u16, BTreeMap<u64, u64>>);

impl Replies {
    /// `status` is 0 where the protocol has none. A length keeps only its three highest bits.
    pub fn add(&mut self, status: u16, bytes: u64, count: u64) {
        let dropped = bytes.max(4).ilog2() - 2;
        *self.0.entry(status).or_default().entry(bytes >> dropped << dropped).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.all().for_each(|(status, bytes, count)| self.add(status, bytes, count));
    }

    /// Each status and length, with its count.
    pub fn all(&self) -> impl Iterator<Item = (u16, u64, u64)> + Clone {
        self.0.iter().flat_map(|(&status, lengths)| {
            lengths.iter().map(move |(&bytes, &count)| (status, bytes, count))
        })
    }
}
