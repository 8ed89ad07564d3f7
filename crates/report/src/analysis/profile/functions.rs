//! Which functions account for the difference in CPU between two builds.
//!
//! A sample is charged to the innermost function of the user's own that it has: one that calls the
//! allocator more is named, and not the allocator. The samples that have none, such as a garbage
//! collector's, are charged to the narrowest function that holds most of their growth.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use onecore_model::stacks::KERNEL;

use super::{Counts, PARTS_MAX, Sampled, Scale};
use crate::analysis::parts::Part;

/// The least share of the whole difference that is worth a line.
const SHARE_MIN: f64 = 0.1;

/// If the profiled processes differ less than the measured ones did, every function seems to grow
/// a little. One that is the cause grows faster than the whole; this share of that will do.
const PACE_MIN: f64 = 0.7;

/// A function stands in for its callers if it has this share of their growth.
const NARROWER_SHARE: f64 = 0.8;

/// Its frames, from the outermost on.
type Stack<'a> = (Vec<&'a str>, Counts);

pub struct Comparison<'a> {
    pub stacks: Vec<Stack<'a>>,
    pub scale: Scale,
    own: BTreeSet<&'a str>,
    cpu_us: [f64; 2],
}

/// A function's name without its file, its package or its type.
fn bare(frame: &str) -> &str {
    frame.split(" (").next().and_then(|name| name.rsplit(['.', ':']).next()).unwrap_or(frame)
}

impl<'a> Comparison<'a> {
    pub fn new(theirs: Sampled<'a>, own: Sampled<'a>) -> Self {
        // The builds may be `old.js` and `new.js`, or crates of two names.
        let (old, new) = (&theirs.stacks.own, &own.stacks.own);
        let added =
            HashMap::<_, _>::from_iter(new.difference(old).map(|it| (bare(it), it.as_str())));
        let renamed =
            old.difference(new).filter_map(|it| Some((it.as_str(), *added.get(bare(it))?)));
        let (renamed, mut stacks) =
            (HashMap::<_, _>::from_iter(renamed), BTreeMap::<_, Counts>::new());
        for (side, sampled) in [theirs, own].into_iter().enumerate() {
            for (stack, samples) in &sampled.stacks.folded {
                let frames = stack.split(';').map(|frame| *renamed.get(frame).unwrap_or(&frame));
                stacks.entry(Vec::from_iter(frames)).or_default().0[side] += samples;
            }
        }
        Self {
            stacks: stacks.into_iter().collect(),
            scale: Scale([theirs, own].map(Sampled::sample_us)),
            own: old.union(new).map(String::as_str).collect(),
            cpu_us: [theirs.cpu_us, own.cpu_us],
        }
    }

    fn whole(&self) -> f64 {
        self.cpu_us[1] - self.cpu_us[0]
    }

    /// Positive where it goes the way of the whole.
    fn change(&self, counts: Counts) -> f64 {
        self.scale.growth(counts) * self.whole().signum()
    }

    fn matters(&self, counts: Counts) -> bool {
        let (change, whole, [theirs_us, _]) =
            (self.change(counts), self.whole().abs(), self.scale.us(counts));
        self.scale.stands_out(counts)
            && change >= SHARE_MIN * whole
            && change * self.cpu_us[0] >= PACE_MIN * whole * theirs_us
    }

    /// The user's own functions first.
    pub(super) fn parts(&self) -> Vec<Part> {
        let (mut owned, mut rest) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for stack in &self.stacks {
            match stack.0.iter().rfind(|frame| self.own.contains(*frame)) {
                Some(owner) => owned.entry(*owner).or_default().push(stack),
                None => rest.push(stack),
            }
        }
        let mut found =
            Vec::from_iter(owned.into_iter().filter(|(_, stacks)| self.matters(total(stacks))));
        found.sort_by(|a, b| self.change(total(&b.1)).total_cmp(&self.change(total(&a.1))));
        while found.len() < PARTS_MAX
            && let Some(name) = self.narrowest(&rest)
        {
            found.push((name, rest.extract_if(.., |stack| stack.0.contains(&name)).collect()));
        }
        let mut parts = Vec::from_iter(
            found.iter().take(PARTS_MAX).map(|(name, stacks)| self.part(name, stacks)),
        );

        // Whatever went the other way is not told, so the parts are held to the whole.
        let excess =
            parts.iter().map(|part| part.us - part.baseline_us).sum::<f64>() / self.whole();
        for part in parts.iter_mut().filter(|_| excess > 1.0) {
            part.us = part.baseline_us + (part.us - part.baseline_us) / excess;
        }
        parts
    }

    fn narrowest(&self, stacks: &[&Stack<'a>]) -> Option<&'a str> {
        let mut inclusive = BTreeMap::<_, Counts>::new();
        for (frames, counts) in stacks {
            for frame in BTreeSet::from_iter(frames).into_iter().filter(|it| !it.ends_with(KERNEL))
            {
                *inclusive.entry(*frame).or_default() += *counts;
            }
        }
        inclusive.retain(|_, counts| self.matters(*counts));
        let most = inclusive.values().map(|counts| self.change(*counts)).reduce(f64::max)?;
        let near = inclusive
            .into_iter()
            .filter(|(_, counts)| self.change(*counts) >= NARROWER_SHARE * most);
        near.min_by_key(|(_, Counts([theirs, own]))| theirs + own).map(|(name, _)| name)
    }

    fn part(&self, name: &str, stacks: &[&Stack<'a>]) -> Part {
        let (mut callers, mut callees) =
            (BTreeMap::<_, Counts>::new(), BTreeMap::<_, Counts>::new());
        for (frames, counts) in stacks {
            let is_it = |frame: &&str| *frame == name;
            let (first, last) = (frames.iter().position(is_it), frames.iter().rposition(is_it));
            let (above, below) = (&frames[..first.unwrap_or(0)], &frames[last.unwrap_or(0) + 1..]);
            let caller = above
                .iter()
                .rfind(|frame| self.own.contains(*frame))
                .or(above.last().filter(|_| !self.own.contains(name)));
            let callee = below.iter().find(|frame| !is_glue(frame));
            caller.into_iter().for_each(|frame| *callers.entry(*frame).or_default() += *counts);
            callee.into_iter().for_each(|frame| *callees.entry(*frame).or_default() += *counts);
        }
        let all = total(stacks);
        let main = |frames: BTreeMap<&str, Counts>| {
            let mut most = frames
                .into_iter()
                .filter(|(_, counts)| self.change(*counts) > self.change(all) / 2.0);
            most.next().map(|(frame, _)| frame.trim_end_matches(KERNEL).into())
        };
        let [baseline_us, us] = self.scale.us(all);
        Part { name: name.into(), baseline_us, us, caller: main(callers), callee: main(callees) }
    }
}

fn total(stacks: &[&Stack<'_>]) -> Counts {
    stacks.iter().fold(Counts::default(), |mut sum, (_, counts)| {
        sum += *counts;
        sum
    })
}

/// A frame of an interpreter's own, or one with no name, which says nothing of what is done.
fn is_glue(frame: &str) -> bool {
    ["_PyEval_", "Builtins_", "["].iter().any(|start| frame.starts_with(start))
}
