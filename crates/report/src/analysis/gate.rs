//! `--fail-if-worse`: whether each comparison lies within the limit, beyond it, or cannot be told.

use onecore_model::plan::Metric;
use onecore_model::stats::Estimate;
use serde::Serialize;

use super::doubt::Doubt;
use super::metrics::spec;

/// The worst of a run's is the run's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Decision {
    Pass,
    Inconclusive,
    Fail,
}

#[derive(Clone, Copy, Debug)]
pub enum Reason {
    Within(Loss),
    Beyond(Loss),
    Invalid,
    /// It fell behind a rate that the baseline kept.
    FellBehind,
    /// More samples may settle it.
    Noisy(Option<Loss>),
    Doubted(Doubt),
    ClientBound,
    /// It, or the baseline, could not run.
    NotRun,
}

impl Reason {
    pub fn decision(self) -> Decision {
        match self {
            Self::Within(_) => Decision::Pass,
            Self::Beyond(_) | Self::Invalid | Self::FellBehind => Decision::Fail,
            Self::Noisy(_) | Self::Doubted(_) | Self::ClientBound | Self::NotRun => {
                Decision::Inconclusive
            }
        }
    }
}

/// How much worse than the baseline a server is, as a share of the baseline's own figure.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub metric: Metric,
    pub ratio: Estimate,
}

impl Loss {
    fn of(&self, ratio: f64) -> f64 {
        let spec = spec(self.metric);
        spec.change(ratio) * if spec.higher_is_better { -1.0 } else { 1.0 }
    }

    pub fn value(&self) -> f64 {
        self.of(self.ratio.value)
    }

    /// The least and the most.
    pub fn interval(&self) -> Option<(f64, f64)> {
        self.ratio.interval.map(|(low, high)| (self.of(high), self.of(low)))
    }

    /// The ratio at which the loss is `limit`.
    pub fn threshold(&self, limit: f64) -> f64 {
        if spec(self.metric).higher_is_better { 1.0 - limit } else { 1.0 / (1.0 + limit) }
    }
}
