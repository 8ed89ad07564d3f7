//! What one check makes of one server.

use onecore_model::cell::Cell;
use onecore_model::plan::{Check, Metric};
use onecore_model::stats::{Decision, Estimate};

use crate::analysis::doubt::Doubt;
use crate::analysis::metrics::spec;

#[derive(Clone, Debug)]
pub struct Outcome {
    pub check: Check,
    pub server: String,
    /// `None` for what the soak showed.
    pub cell: Option<Cell>,
    pub decision: Decision,
    pub seen: Seen,
}

/// The figures behind an outcome. Each pair is the baseline's, and then the server's.
#[derive(Clone, Copy, Debug)]
pub enum Seen {
    Change(Loss),
    /// It fell behind a rate that the baseline kept.
    FellBehind,
    Invalid,
    Retries {
        counts: [u64; 2],
        share: f64,
    },
    /// `count` is of those that were longer than `limit_ms`.
    Pauses {
        longest_ms: [f64; 2],
        limit_ms: f64,
        count: usize,
        seconds: f64,
    },
    /// The most that each held in the soak.
    Held {
        bytes: [f64; 2],
        limit: f64,
    },
    /// What each held at the end of the soak, and what the server gained with each request.
    Growth {
        of: Resource,
        ends: [f64; 2],
        each: f64,
    },
    Idle {
        cores: [f64; 2],
        limit: f64,
    },
    Objective {
        p99_us: [f64; 2],
        slo_us: f64,
    },
    /// The median length in bytes, unless every byte was verified.
    Replies {
        bytes: Option<[u64; 2]>,
        difference: Option<Difference>,
    },
    Unknown(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Bytes,
    Descriptors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Statuses,
    Lengths,
    Keys,
    Misses,
}

/// Why a check could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The baseline, or its control, is invalid or unsupported.
    Baseline,
    Unsupported,
    Doubted(Doubt),
    ClientBound,
    TooFewTrials,
    NotSoaked,
}

impl Seen {
    /// Orders outcomes of one decision: the logarithm of a factor, where there is one.
    pub fn harm(self) -> f64 {
        match self {
            Self::Invalid | Self::Unknown(Obstacle::Baseline | Obstacle::Unsupported) => 40.0,
            Self::Retries { .. } | Self::Replies { .. } => 30.0,
            Self::FellBehind | Self::Unknown(Obstacle::Doubted(_) | Obstacle::ClientBound) => 20.0,
            Self::Objective { p99_us: [_, own], slo_us } => 10.0 + (own / slo_us).ln(),
            Self::Change(loss) => -loss.ratio.value.ln(),
            Self::Pauses { longest_ms: [_, own], limit_ms: limit, .. }
            | Self::Idle { cores: [_, own], limit } => (own / limit).ln(),
            Self::Held { bytes: [theirs, own], .. } | Self::Growth { ends: [theirs, own], .. } => {
                (own / theirs).ln()
            }
            Self::Unknown(Obstacle::TooFewTrials | Obstacle::NotSoaked) => -20.0,
        }
    }
}

/// How much worse than the baseline a server is, as a share of the baseline's own figure.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub metric: Metric,
    pub ratio: Estimate,
    pub limit: f64,
    /// The baseline's figure.
    pub theirs: f64,
}

impl Loss {
    fn of(&self, ratio: f64) -> f64 {
        let spec = spec(self.metric);
        spec.change(ratio) * if spec.higher_is_better { -1.0 } else { 1.0 }
    }

    pub fn value(&self) -> f64 {
        self.of(self.ratio.value)
    }

    /// The baseline's figure and the server's.
    pub fn figures(&self) -> [f64; 2] {
        [self.theirs, self.theirs * (1.0 + spec(self.metric).change(self.ratio.value))]
    }

    /// The least and the most.
    pub fn interval(&self) -> Option<(f64, f64)> {
        self.ratio.interval.map(|(low, high)| (self.of(high), self.of(low)))
    }

    /// The ratio at which the loss is just at its limit.
    pub fn threshold(&self) -> f64 {
        if spec(self.metric).higher_is_better { 1.0 - self.limit } else { 1.0 / (1.0 + self.limit) }
    }
}

/// A limit is met, or missed, only by a whole interval.
pub fn against(interval: Option<(f64, f64)>, limit: f64) -> Decision {
    match interval {
        Some((_, most)) if most <= limit => Decision::Pass,
        Some((least, _)) if least > limit => Decision::Fail,
        _ => Decision::Inconclusive,
    }
}
