//! The JSON lines that a built-in server prints on stdout.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub use crate::counter::Counter;

/// The settings in effect, after the kernel has had its say.
pub type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Status {
    /// The first line, once connections are accepted.
    Ready { listen: SocketAddr, pid: u32, settings: Settings },
    /// One line from each worker, in answer to SIGUSR1.
    Counters { worker: usize, counters: Counters },
    /// The last line: the totals, and each worker's part of them.
    Stopped { counters: Counters, workers: Vec<Counters> },
}

/// Named counts since a server started. A name ending in `_peak` is a high-water mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters(pub BTreeMap<String, u64>);

impl Counters {
    pub fn of(counts: impl IntoIterator<Item = (Counter, u64)>) -> Self {
        Self::default().and(counts)
    }

    /// Sets more counts, in place of any with the same name.
    pub fn and(mut self, more: impl IntoIterator<Item = (Counter, u64)>) -> Self {
        self.0
            .extend(more.into_iter().map(|(counter, count)| (<&str>::from(counter).into(), count)));
        self
    }

    pub fn count(&self, counter: Counter) -> Option<u64> {
        self.0.get(<&str>::from(counter)).copied()
    }

    pub fn take(&mut self, counter: Counter) -> Option<u64> {
        self.0.remove(<&str>::from(counter))
    }

    /// Adds the counts of another worker, part or trial.
    pub fn merge(&mut self, other: &Self) {
        for (name, &count) in &other.0 {
            let total = self.0.entry(name.clone()).or_default();
            *total = if is_peak(name) { count.max(*total) } else { count.saturating_add(*total) };
        }
    }

    /// What was counted after `earlier`. High-water marks stay as they are.
    pub fn since(mut self, earlier: &Self) -> Self {
        for (name, count) in self.0.iter_mut().filter(|(name, _)| !is_peak(name)) {
            *count = count.saturating_sub(earlier.0.get(name).copied().unwrap_or(0));
        }
        self
    }
}

impl<'a> std::iter::Sum<&'a Counters> for Counters {
    fn sum<I: Iterator<Item = &'a Counters>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total.merge(part));
        total
    }
}

fn is_peak(name: &str) -> bool {
    name.ends_with("_peak")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_are_neither_added_nor_subtracted() {
        let counters = |reads, peak| {
            Counters::of([(Counter::Receives, reads), (Counter::CompletionQueuePeak, peak)])
        };
        assert_eq!([counters(2, 9), counters(3, 4)].iter().sum::<Counters>(), counters(5, 9));
        assert_eq!(counters(7, 9).since(&counters(3, 4)), counters(4, 9));
    }
}
