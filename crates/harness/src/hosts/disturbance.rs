//! What else ran during a trial, and the rule that sets a disturbed trial aside.
//!
//! The rule sees the machine's clocks and nothing else: not the server's name, not its result.
//!
//! Any throttling of the cgroup sets a trial aside too. With fewer than three clean pairs left, a
//! cell shows figures from all its trials and gets no verdict.

use onecore_model::record::{Disturbance, SetAside};

use crate::hosts::{Clocks, Watched};

/// Other work and steal time together, as a share of the time watched.
const OTHER_SHARE_MAX: f64 = 0.20;

/// Work on a sibling slows a CPU by about a third as much as sharing it would.
const SIBLING_SHARE_MAX: f64 = 0.50;

/// `/proc/stat` moves in steps of this, so each CPU is allowed one for rounding.
const TICK_NS: f64 = 10e6;

/// The sum over a trial's slices. It is signed, so that rounding errors cancel.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    cpus: usize,
    siblings: usize,
    wall_ns: i64,
    other_ns: i64,
    sibling_ns: i64,
    steal_ns: i64,
    throttled: u64,
}

impl Watch {
    pub fn new(watched: &Watched) -> Self {
        Self { cpus: watched.cpus.len(), siblings: watched.siblings.len(), ..Self::default() }
    }

    /// `ours_ns` is the CPU time that server and client spent on the watched CPUs meanwhile.
    pub fn add(&mut self, before: Clocks, after: Clocks, ours_ns: u64) {
        let grown = |field: fn(&Clocks) -> u64| field(&after) as i64 - field(&before) as i64;
        let (wall_ns, steal_ns) = (grown(|it| it.now_ns), grown(|it| it.steal_ns));
        self.wall_ns += wall_ns;
        self.steal_ns += steal_ns;
        self.other_ns +=
            wall_ns * self.cpus as i64 - grown(|it| it.unused_ns) - steal_ns - ours_ns as i64;
        self.sibling_ns += wall_ns * self.siblings as i64 - grown(|it| it.siblings_unused_ns);
        self.throttled += after.throttled.saturating_sub(before.throttled);
    }

    pub fn disturbance(&self) -> Disturbance {
        let [other_ns, sibling_ns, steal_ns] =
            [self.other_ns, self.sibling_ns, self.steal_ns].map(|ns| ns.max(0) as u64);
        Disturbance { other_ns, sibling_ns, steal_ns, throttled: self.throttled }
    }

    pub fn reason_to_set_aside(&self) -> Option<SetAside> {
        let Disturbance { other_ns, sibling_ns, steal_ns, throttled } = self.disturbance();
        let over = |ns: u64, share: f64, cpus: usize| {
            ns as f64 > share * self.wall_ns as f64 + TICK_NS * cpus as f64
        };
        if throttled > 0 {
            Some(SetAside::Throttling)
        } else if over(other_ns + steal_ns, OTHER_SHARE_MAX, self.cpus) {
            Some(if steal_ns > other_ns { SetAside::StealTime } else { SetAside::OtherWork })
        } else if over(sibling_ns, SIBLING_SHARE_MAX, self.siblings) {
            Some(SetAside::SiblingWork)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One second on two CPUs with one sibling; the arguments are milliseconds.
    fn reason(
        ours: u64,
        idle: u64,
        steal: u64,
        sibling_idle: u64,
        throttled: u64,
    ) -> Option<SetAside> {
        let [now_ns, ours_ns, unused_ns, steal_ns, siblings_unused_ns] =
            [1000, ours, idle, steal, sibling_idle].map(|ms| ms * 1_000_000);
        let start =
            Clocks { now_ns: 0, unused_ns: 0, steal_ns: 0, siblings_unused_ns: 0, throttled: 0 };
        let mut watch = Watch::new(&Watched { cpus: vec![0, 1], siblings: vec![2] });
        watch.add(
            start,
            Clocks { now_ns, unused_ns, steal_ns, siblings_unused_ns, throttled },
            ours_ns,
        );
        watch.reason_to_set_aside()
    }

    #[test]
    fn each_kind_of_disturbance_is_told_from_our_own_work() {
        assert_eq!(reason(1900, 0, 0, 1000, 0), None);
        assert_eq!(reason(300, 1600, 50, 700, 0), None);
        assert_eq!(reason(1500, 200, 0, 1000, 0), Some(SetAside::OtherWork));
        assert_eq!(reason(1500, 200, 300, 1000, 0), Some(SetAside::StealTime));
        assert_eq!(reason(2000, 0, 0, 300, 0), Some(SetAside::SiblingWork));
        assert_eq!(reason(2000, 0, 0, 1000, 1), Some(SetAside::Throttling));
    }
}
