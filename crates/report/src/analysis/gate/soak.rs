//! The checks that rest on the soak: pauses, memory over time, idle CPU, and the replies.

use onecore_model::mix::{ExpectBody, Mix, Reply, Requests};
use onecore_model::plan::Check;
use onecore_model::record::Run;
use onecore_model::soak::{GATE_MS, GATE_MS_MAX, Replies, Soak, Step};
use onecore_model::stats::Decision::{self, Fail, Inconclusive, Pass};

use super::outcome::{Difference, Obstacle, Resource, Seen};

const MIB: f64 = 1024.0 * 1024.0;

/// A pause counts if it is this long, and so many times the baseline's longest.
const PAUSE_MIN_MS: f64 = 50.0;
const PAUSE_FACTOR: f64 = 3.0;

/// Beyond one and a half times the baseline's.
const IDLE_CORES_MAX: f64 = 0.05;

/// The share of the replies that may have no like among the other build's.
const UNLIKE_MAX: f64 = 0.005;

/// How much more than `bytes` a server may hold, as a share: a quarter, or 8 MiB if that is more.
pub fn memory_limit(bytes: f64) -> f64 {
    (8.0 * MIB / bytes).max(0.25)
}

/// The baseline's and the server's.
pub struct Soaks<'a> {
    run: &'a Run,
    both: Option<[&'a Soak; 2]>,
    /// A runtime pauses and grows as it warms up, so this much is left out.
    warming_ms: u64,
}

impl<'a> Soaks<'a> {
    pub fn of(run: &'a Run, names: [&str; 2]) -> Self {
        let servers = names.map(|name| run.server(name));
        let [old, new] = servers.map(|it| it?.soak.as_ref());
        let settles_ns =
            servers.iter().filter_map(|it| Some(it.as_ref()?.behaviour?.settles_ns)).max();
        Self {
            run,
            both: old.zip(new).map(Into::into),
            warming_ms: (settles_ns.unwrap_or(0) / 1_000_000).min(GATE_MS / 3),
        }
    }

    pub fn checks(&self) -> [(Check, (Decision, Seen)); 4] {
        let all = [
            (Check::Pauses, self.pauses()),
            (Check::Memory, self.memory()),
            (Check::Idle, self.idle()),
            (Check::Replies, self.replies()),
        ];
        all.map(|(check, found)| {
            (check, found.unwrap_or((Inconclusive, Seen::Unknown(Obstacle::NotSoaked))))
        })
    }

    /// The steps after the warm-up, if the soak was long enough, and whether it could be no longer.
    fn steps(&self) -> Option<([&'a [Step]; 2], bool)> {
        let both = self.both.filter(|both| both.iter().all(|it| it.last().ms >= GATE_MS))?;
        let warm =
            both.map(|it| &it.steps[it.steps.partition_point(|step| step.ms <= self.warming_ms)..]);
        Some((warm, both[1].last().ms >= GATE_MS_MAX))
    }

    fn pauses(&self) -> Option<(Decision, Seen)> {
        let (steps, is_final) = self.steps()?;
        let [old, new] = steps.map(|steps| {
            let mut ms = Vec::from_iter(steps.iter().map(|it| it.pause_us as f64 / 1e3));
            ms.sort_by(|a, b| b.total_cmp(a));
            ms
        });
        let limit = |theirs: f64| PAUSE_MIN_MS.max(PAUSE_FACTOR * theirs);
        let over = |limit_ms: f64| new.iter().filter(|ms| **ms > limit_ms).count();
        let (longest_ms, limit_ms) = ([*old.first()?, *new.first()?], limit(old[0]));
        // One stall of the baseline's may be the host's, and must not hide a habit.
        let is_hidden = over(limit(*old.get(1)?)) > 2;
        let decision = match over(limit_ms) {
            2.. => Fail,
            1 if !is_final || new[0] > PAUSE_FACTOR * limit_ms => Inconclusive,
            _ if is_hidden => Inconclusive,
            _ => Pass,
        };
        let limit_ms = if decision == Inconclusive && is_hidden { limit(old[1]) } else { limit_ms };
        Some((
            decision,
            Seen::Pauses {
                longest_ms,
                limit_ms,
                count: over(limit_ms),
                seconds: steps[1].last()?.ms as f64 / 1e3,
            },
        ))
    }

    /// A collector's heap wanders, and one process of each is all that there is. So a difference is
    /// followed until it is beyond doubt, or the soak can be no longer.
    fn memory(&self) -> Option<(Decision, Seen)> {
        let (steps, is_final) = self.steps()?;
        let bytes = |step: &Step| step.resident_kib as f64 * 1024.0;
        if let Some(seen) =
            growth(steps, Resource::Descriptors, |step| step.descriptors as f64, 16.0)
        {
            return Some((Fail, seen));
        }
        let [theirs, own] = steps.map(|steps| steps.iter().map(bytes).fold(1.0, f64::max));
        let limit = memory_limit(theirs);
        let excess = (own / theirs - 1.0) / limit;
        Some(match growth(steps, Resource::Bytes, bytes, if is_final { MIB } else { MIB / 4.0 }) {
            Some(seen) => (if is_final || excess > 2.0 { Fail } else { Inconclusive }, seen),
            None if excess <= 1.0 => (Pass, Seen::Held { bytes: [theirs, own], limit }),
            None => (
                if is_final && excess > 2.0 { Fail } else { Inconclusive },
                Seen::Held { bytes: [theirs, own], limit },
            ),
        })
    }

    fn idle(&self) -> Option<(Decision, Seen)> {
        let [old, new] = self.both?;
        let cores = [old.idle_cores?, new.idle_cores?];
        let limit = IDLE_CORES_MAX + 1.5 * cores[0];
        Some((if cores[1] > limit { Fail } else { Pass }, Seen::Idle { cores, limit }))
    }

    fn replies(&self) -> Option<(Decision, Seen)> {
        if self.run.plan.mix.as_ref().is_none_or(is_vouched_for) {
            return Some((Pass, Seen::Replies { bytes: None, difference: None }));
        }
        let [old, new] = self.both?;
        let bytes = Some([median_bytes(&old.replies)?, median_bytes(&new.replies)?]);
        let either = |reach| {
            exceeds(&old.replies, &new.replies, reach) || exceeds(&new.replies, &old.replies, reach)
        };
        let differences = [
            (Difference::Statuses, either(|_| u64::MAX)),
            (Difference::Lengths, either(|bytes| 2 * bytes.max(4) - 1)),
            (Difference::Keys, new.has_other_keys),
        ];
        let difference = differences.into_iter().find_map(|(it, holds)| holds.then_some(it));
        Some((
            if difference.is_some() { Inconclusive } else { Pass },
            Seen::Replies { bytes, difference },
        ))
    }
}

/// Whether the server's figure rises from each quarter of the soak to the next, by `least` in all,
/// and by several times as much as the baseline's. A quarter counts by its lowest figure, which is
/// what a collector could not free.
fn growth(
    steps: [&[Step]; 2],
    of: Resource,
    figure: impl Fn(&Step) -> f64,
    least: f64,
) -> Option<Seen> {
    let [old, new] = steps.map(|steps| {
        let lowest = |quarter: &[Step]| quarter.iter().map(&figure).fold(f64::MAX, f64::min);
        Vec::from_iter(steps.rchunks_exact((steps.len() / 4).max(1)).map(lowest).rev())
    });
    let [theirs, own] = [&old, &new].map(|it| Some(it.last()? - it.first()?));
    let (theirs, own) = (theirs?, own?);
    let is_steady = new.windows(2).all(|it| it[1] - it[0] > own / 8.0);
    let [first, last] = [steps[1].first()?, steps[1].last()?];
    let each = (figure(last) - figure(first))
        / last.round_trips.saturating_sub(first.round_trips).max(1) as f64;
    let ends = [figure(steps[0].last()?), figure(last)];
    (is_steady && own > least + 3.0 * theirs.max(0.0)).then_some(Seen::Growth { of, ends, each })
}

/// The user has said what every reply must hold.
fn is_vouched_for(mix: &Mix) -> bool {
    match &mix.requests {
        Requests::Http(all) => all
            .iter()
            .all(|it| matches!(it.expect_body, ExpectBody::Contains(_) | ExpectBody::Exactly(_))),
        Requests::Raw(all) => all.iter().all(|it| matches!(it.reply, Reply::Exactly(_))),
    }
}

fn count(replies: &Replies, wanted: impl Fn(u16, u64) -> bool) -> f64 {
    replies.all().filter(|it| wanted(it.0, it.1)).map(|it| it.2 as f64).sum()
}

fn median_bytes(replies: &Replies) -> Option<u64> {
    let is_past_middle =
        |most: &u64| 2.0 * count(replies, |_, bytes| bytes <= *most) >= count(replies, |_, _| true);
    replies.all().map(|it| it.1).filter(is_past_middle).min()
}

/// Whether clearly more of `these` have some status and are no longer than some length, than `those`
/// have that status and are no longer than its `reach`.
fn exceeds(these: &Replies, those: &Replies, reach: fn(u64) -> u64) -> bool {
    let totals = [these, those].map(|it| count(it, |_, _| true));
    these.all().any(|(status, most, _)| {
        let own = count(these, |it, bytes| it == status && bytes <= most) / totals[0];
        let theirs = count(those, |it, bytes| it == status && bytes <= reach(most)) / totals[1];
        let error = (own * (1.0 - own) / totals[0] + theirs * (1.0 - theirs) / totals[1]).sqrt();
        own - theirs > UNLIKE_MAX + 4.0 * error
    })
}
