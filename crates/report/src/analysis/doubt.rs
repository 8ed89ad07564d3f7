//! Whatever withholds a verdict or weakens it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    StillWarming,
    Drifting,
    BackgroundWork,
    Saturated,
    PageCache,
    Disturbed,
    UpstreamBound,
    BurstError,
    ControlDiffers,
    Slower,
    Stalls,
    Unchecked,
    NotWarmed,
    Attached,
}

impl Doubt {
    /// Whether it leaves no verdict at all.
    pub fn withholds(self) -> bool {
        !matches!(
            self,
            Self::ControlDiffers
                | Self::Slower
                | Self::Stalls
                | Self::Unchecked
                | Self::NotWarmed
                | Self::Attached
        )
    }

    /// What was seen, and the remedy.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::StillWarming => {
                "a server's cost was still moving when the warm-up reached its cap; set a longer --warmup"
            }
            Self::Drifting => {
                "a server's cost drifted while it was measured, or with its age; set a longer --warmup"
            }
            Self::BackgroundWork => {
                "a server never went quiet, so not all of its CPU could be counted; use long --runs"
            }
            Self::Saturated => {
                "a server fell behind the fixed rate, so its CPU and latency are not those of that rate"
            }
            Self::PageCache => {
                "over 10% of the bytes came from the page cache and not from a device; use --scratch on a real disk, fewer connections, or a larger --disk-file-size"
            }
            Self::Disturbed => "too few trials were undisturbed; run again on a quieter machine",
            Self::UpstreamBound => {
                "the upstream was the limit; use a faster one, or --placements shared"
            }
            Self::BurstError => {
                "bursts can be off by 16%, which could reverse so small a difference; give each server {work} to burn, so that it can be padded"
            }
            Self::Attached => {
                "an attached server's samples are blocks of time, so they miss the variation between restarts"
            }
            Self::ControlDiffers => {
                "the control differed from the baseline that it copies, so only a larger difference counts"
            }
            Self::Slower => {
                "it answers more slowly than the baseline, though not by using more CPU"
            }
            Self::Stalls => {
                "each reply waits about 40 ms, most likely for Nagle's algorithm; set TCP_NODELAY, or send a reply in one write"
            }
            Self::Unchecked => "--no-check left out the check of its correctness",
            Self::NotWarmed => "an older onecore measured it without a warm-up; measure it again",
        }
    }
}
