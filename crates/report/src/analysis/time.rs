//! Where the time for a round trip goes, from counts and costs that the run itself measured.
//!
//! The built-in servers count their own system calls, and a test holds that count against strace.
//! The thread server leaves out what the C library does to start and end a thread.

use onecore_model::host::Host;
use onecore_model::plan::Metric;
use onecore_model::record::{Trial, Usage};
use onecore_model::status::Counter;

use super::figures::Time;
use super::row::Row;

/// The lead that [`call_ns_to_lead`] is for.
pub const LEAD: f64 = 0.1;

impl Time {
    /// Only our own servers count their calls.
    pub fn of(row: &Row, own_us: Option<f64>, host: &Host) -> Option<Self> {
        let (causes, mut left) = (&row.causes, row.speed.cpu_us_per_round_trip?);
        let mut take = |us: f64| {
            let taken = us.min(left);
            left -= taken;
            taken
        };
        let calls = take(causes.syscalls_per_round_trip? * host.empty_syscall_ns / 1e3);
        let switches =
            take(causes.context_switches_per_round_trip? * host.context_switch_ns? / 1e3);
        let own = take(own_us?);
        Some(Self { calls, switches, own, kernel: left })
    }

    /// The same shares of the CPU that the tables show.
    pub fn shown(row: &Row) -> Option<Self> {
        let scale = row.cpu_us()? / row.speed.cpu_us_per_round_trip?;
        let Self { calls, switches, own, kernel } = row.time_us?;
        let [calls, switches, own, kernel] = [calls, switches, own, kernel].map(|us| us * scale);
        Some(Self { calls, switches, own, kernel })
    }

    pub fn parts(self) -> [f64; 4] {
        [self.calls, self.switches, self.own, self.kernel]
    }

    pub fn total(self) -> f64 {
        self.parts().iter().sum()
    }

    /// The share of its saving against `theirs` that comes from entering the kernel less.
    pub fn saving_by_calls(self, theirs: Self) -> Option<f64> {
        let saved = theirs.total() - self.total();
        (saved > 0.0).then(|| (theirs.calls - self.calls) / saved)
    }
}

/// A server's user time for a round trip, from trials that each come with their padding. One cell has
/// too few ticks to tell so small a part, so these should be of every number of connections.
pub fn own_us<'a>(trials: impl Iterator<Item = (&'a Trial, u64)>) -> Option<f64> {
    let of = |(trial, padding_ns): (&Trial, u64)| {
        let Usage { round_trips, kernel, .. } = trial.usage.as_ref()?;
        let own_ns =
            kernel.count(Counter::UserNs)? as f64 - padding_ns as f64 * *round_trips as f64;
        Some((own_ns, *round_trips as f64))
    };
    let (ns, round_trips) = trials.filter_map(of).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    Some((ns / 1e3 / round_trips).max(0.0)).filter(|it| it.is_finite())
}

/// The cost of a system call from which `row` would be [`LEAD`] ahead of `baseline`, if each of
/// their calls changed by as much and all else stayed.
pub fn call_ns_to_lead(row: &Row, baseline: &Row, host: &Host) -> Option<f64> {
    let theirs_ns = match row.ratio_metric {
        _ if !row.has_exact_interval() => None,
        Metric::Throughput if !row.cell.is_paced() => Some(1e9 / baseline.paired_value?),
        Metric::ServerCpu => Some(1e3 * baseline.paired_value?),
        _ => None,
    }?;
    let [own_calls, their_calls] = [row, baseline].map(|it| it.causes.syscalls_per_round_trip);
    let gain_per_ns = Some(their_calls? - (1.0 + LEAD) * own_calls?).filter(|it| *it > 0.0)?;
    let lacking_ns = (1.0 + LEAD) * theirs_ns / row.ratio? - theirs_ns;
    Some((host.empty_syscall_ns + lacking_ns / gain_per_ns).max(0.0))
}
