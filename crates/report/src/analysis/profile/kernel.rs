//! Splits the time of one of our own servers by the part of the kernel that each stack passes through.

use onecore_model::stacks::KERNEL;
use onecore_model::stats::Estimate;

use super::{Counts, PARTS_MAX, Sampled, Scale};
use crate::analysis::parts::{KERNEL_PARTS, Part, PartsUs};

/// A smaller share of the whole is the difference between any two processes.
const SHARE_MIN: f64 = 0.02;

/// The starts of the functions of each of [`KERNEL_PARTS`] but the last two.
const FUNCTIONS: [&[&str]; INTERFACE] = [
    &["sock_def_readable", "try_to_wake_up"],
    &["_copy_to_iter", "_copy_from_iter", "rep_movs", "copy_user"],
    &["net_rx_action", "__release_sock"],
    &["tcp_sendmsg", "tcp_sendpage"],
    &["tcp_recvmsg", "tcp_splice_read"],
    &["__schedule", "schedule", "finish_task_switch"],
];
const INTERFACE: usize = KERNEL_PARTS.len() - 2;
const OWN: usize = KERNEL_PARTS.len() - 1;

/// The innermost function that is known decides, since the parts call one another: a thread that
/// sleeps in `recv` is switched out from within TCP's receiving.
fn part_of(stack: &str) -> usize {
    let known = |frame: &str| {
        FUNCTIONS.iter().position(|starts| starts.iter().any(|start| frame.starts_with(start)))
    };
    let mut kernel = stack.rsplit(';').filter(|frame| frame.ends_with(KERNEL)).peekable();
    match kernel.peek() {
        Some(_) => kernel.find_map(known).unwrap_or(INTERFACE),
        None => OWN,
    }
}

/// `None` where the kernel's functions have no names.
fn samples(sampled: Sampled<'_>) -> Option<[u64; KERNEL_PARTS.len()]> {
    let mut counts = [0; KERNEL_PARTS.len()];
    for (stack, samples) in &sampled.stacks.folded {
        counts[part_of(stack)] += samples;
    }
    counts[..INTERFACE].iter().any(|&count| count > 0).then_some(counts)
}

pub(super) fn parts_us(sampled: Sampled<'_>) -> Option<PartsUs> {
    let mut us = samples(sampled)?.map(|count| count as f64 * sampled.sample_us());
    // Padding is its own code too, and has been taken off the whole.
    us[OWN] = (sampled.cpu_us - us[..OWN].iter().sum::<f64>()).max(0.0);
    let total: f64 = us.iter().sum();
    Some(PartsUs(us.map(|part| part * sampled.cpu_us / total)))
}

/// The ratio of their CPU scales every part, so a difference must hold at both ends of its interval.
pub(super) fn differences(
    both @ [theirs, own]: [Sampled<'_>; 2],
    cpu_ratio: Option<Estimate>,
) -> Option<Vec<Part>> {
    let (counts, scale) = ([samples(theirs)?, samples(own)?], Scale(both.map(Sampled::sample_us)));
    let [PartsUs(baseline_us), PartsUs(us)] = [parts_us(theirs)?, parts_us(own)?];
    let Some(Estimate { value, interval: Some((low, high)) }) = cpu_ratio else {
        return Some(Vec::new());
    };
    let holds = |at: usize| !(low..=high).contains(&(value * us[at] / baseline_us[at]));
    let size = |at: usize| (us[at] - baseline_us[at]).abs();
    let mut differing = Vec::from_iter((0..KERNEL_PARTS.len()).filter(|&at| {
        scale.stands_out(Counts(counts.map(|all| all[at])))
            && holds(at)
            && size(at) > SHARE_MIN * theirs.cpu_us
    }));
    differing.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
    let part = |at: usize| Part {
        name: KERNEL_PARTS[at].1.into(),
        baseline_us: baseline_us[at],
        us: us[at],
        ..Part::default()
    };
    Some(differing.into_iter().take(PARTS_MAX).map(part).collect())
}
