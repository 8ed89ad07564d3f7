//! Ratios, confidence intervals and verdicts, as pure functions.
//!
//! Slices of one process are not independent, so a *sample* is one restart: the central value
//! of its rounds' paired log ratios. There are few samples, which suits a t-interval.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// Two-sided. A table holds dozens of comparisons; at this level few tables hold a false one.
pub const CONFIDENCE: f64 = 0.99;

/// An interval this close to 1 means `same`.
pub const SAME_WITHIN: f64 = 0.03;

/// Fewer samples give a ratio but no interval.
pub const SAMPLES_MIN: usize = 3;

pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values)?;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (values.len() > 1).then(|| (squares / (values.len() - 1) as f64).sqrt())
}

pub fn median(values: &[f64]) -> Option<f64> {
    trimmed_mean(values, values.len().saturating_sub(1) / 2)
}

/// The mean of the middle half: nearly as steady as a mean, and deaf to a wild round.
pub fn midmean(values: &[f64]) -> Option<f64> {
    trimmed_mean(values, (values.len() + 1) / 4)
}

fn trimmed_mean(values: &[f64], each_end: usize) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    mean(&sorted[each_end..sorted.len() - each_end])
}

pub fn geometric_mean(values: &[f64]) -> Option<f64> {
    mean(&values.iter().map(|value| value.ln()).collect::<Vec<_>>()).map(f64::exp)
}

/// One restart's sample, from the `(baseline, contender)` costs of each of its rounds.
pub fn sample(costs: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let logs = costs.into_iter().map(|(baseline, contender)| (baseline / contender).ln());
    midmean(&logs.filter(|log| log.is_finite()).collect::<Vec<_>>())
}

/// With fewer rounds in all, their quartiles are too uncertain to trim by.
pub const POOLED_ROUNDS_MIN: usize = 24;

/// One sample for each restart, from the values of its rounds. The samples' mean is the midmean of
/// all the rounds together, and their spread gives its error: each is the restart's mean with
/// values clamped to the pooled quartiles, scaled as in Yuen's test.
pub fn pooled_samples(restarts: &[Vec<f64>]) -> Option<Vec<f64>> {
    let mut all = restarts.concat();
    if all.len() < POOLED_ROUNDS_MIN || !all.iter().all(|it| it.is_finite()) {
        return None;
    }
    all.sort_by(f64::total_cmp);
    let middle = &all[all.len() / 4..all.len() - all.len() / 4];
    let (low, high) = (middle[0], middle[middle.len() - 1]);
    let clamped =
        |rounds: &Vec<f64>| mean(&Vec::from_iter(rounds.iter().map(|it| it.clamp(low, high))));
    let means = restarts.iter().map(clamped).collect::<Option<Vec<_>>>()?;
    let (centre, usual, scale) =
        (mean(middle)?, mean(&means)?, all.len() as f64 / (middle.len() - 1) as f64);
    Some(means.iter().map(|it| centre + (it - usual) * scale).collect())
}

/// The least-squares slope of `y` on `x`, unless `x` does not vary.
pub fn slope(x: &[f64], y: &[f64]) -> Option<f64> {
    let centre = mean(x)?;
    let product =
        |values: &[f64]| x.iter().zip(values).map(|(x, it)| (x - centre) * it).sum::<f64>();
    Some(product(y) / product(x)).filter(|it| it.is_finite())
}

/// The half-width of the interval from so many samples, in their standard deviations.
pub fn margin_factor(samples: usize) -> Option<f64> {
    let count = samples as f64;
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.5 + CONFIDENCE / 2.0);
    Some(t / count.sqrt())
}

/// The same for a confidence sequence, whose intervals all hold together however often one looks. It is
/// the sequential t-test of Lai (1976) with a Gaussian mixture, in the form of Wang and Ramdas,
/// "Anytime-valid t-tests and confidence sequences for Gaussian means with unknown variance" (2023).
pub fn sequential_margin_factor(samples: usize) -> Option<f64> {
    /// The mixture's precision. It suits effects of a few standard deviations, which few samples show.
    const PRECISION: f64 = 0.1;
    let (count, error_rate) = (samples as f64, 1.0 - CONFIDENCE);
    let total = count + PRECISION;
    let root = (error_rate.powi(2) * PRECISION / total).powf(1.0 / count);
    let squared = total * (1.0 - root) / (root * total - PRECISION) * (count - 1.0) / count;
    (squared > 0.0).then(|| squared.sqrt())
}

/// Wilson's interval for a `share` of so many independent `draws`.
pub fn share_interval(share: f64, draws: f64) -> [f64; 2] {
    let weight = Normal::standard().inverse_cdf(0.5 + CONFIDENCE / 2.0).powi(2) / draws;
    let margin = (weight * (share * (1.0 - share) + weight / 4.0)).sqrt();
    [-margin, margin].map(|it| (share + weight / 2.0 + it) / (1.0 + weight))
}

/// A positive quantity, estimated from the logarithms of its samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    pub fn from_logs(samples: &[f64]) -> Option<Self> {
        Self::with_margin(samples, margin_factor)
    }

    /// `factor` is [`margin_factor`] or [`sequential_margin_factor`].
    pub fn with_margin(samples: &[f64], factor: fn(usize) -> Option<f64>) -> Option<Self> {
        let centre = mean(samples)?;
        let margin = || Some(factor(samples.len())? * standard_deviation(samples)?);
        let margin = (samples.len() >= SAMPLES_MIN).then(margin).flatten();
        let interval = margin.map(|margin| ((centre - margin).exp(), (centre + margin).exp()));
        Some(Self { value: centre.exp(), interval })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Baseline,
    Same,
    Better,
    Worse,
    #[default]
    Unclear,
    ClientBound,
    Invalid,
    Unsupported,
}

/// Of a gate, or of one of its checks. The worst of a run's is the run's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Decision {
    Pass,
    Inconclusive,
    Fail,
}

impl Verdict {
    /// Judges a ratio to the baseline. `control` is the ratio of the baseline's second copy, if
    /// the run has one: whatever lies within its interval could be this run's noise.
    pub fn of(ratio: Estimate, control: Option<Estimate>) -> Self {
        let Some((low, high)) = ratio.interval else { return Self::Unclear };
        let within_noise = control.is_some_and(|control| {
            control.interval.is_none_or(|(low, high)| (low..=high).contains(&ratio.value))
        });
        if low >= 1.0 - SAME_WITHIN && high <= 1.0 + SAME_WITHIN {
            Self::Same
        } else if within_noise || (low..=high).contains(&1.0) {
            Self::Unclear
        } else if ratio.value > 1.0 {
            Self::Better
        } else {
            Self::Worse
        }
    }
}
