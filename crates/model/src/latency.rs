//! Latency histograms in nanoseconds, their percentiles, and their form in records.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

pub type Histogram = hdrhistogram::Histogram<u64>;

/// Exact to 0.1%. It has room for ten seconds from the start, and grows rather than clip.
pub fn histogram() -> Histogram {
    let mut histogram = Histogram::new_with_max(10_000_000_000, 3).expect("the bounds are valid");
    histogram.auto(true);
    histogram
}

/// Exact to 1%, which makes a stored histogram a fifth of the size.
pub fn coarse_histogram() -> Histogram {
    Histogram::new(2).expect("the precision is valid")
}

/// Adds `part` to `total`, which must come from this module.
pub fn merge(total: &mut Histogram, part: &Histogram) {
    total.add(part).expect("the total grows to fit");
}

/// The same, where either may be absent.
pub fn accumulate(total: &mut Option<Histogram>, part: Option<Histogram>) {
    match (total.as_mut(), part) {
        (Some(total), Some(part)) => merge(total, &part),
        (None, part) => *total = part,
        (Some(_), None) => {}
    }
}

/// HdrHistogram's compressed V2 form in base64, or `None` for an empty histogram.
pub fn encode(histogram: &Histogram) -> Option<String> {
    if histogram.is_empty() {
        return None;
    }
    let (mut coarse, mut bytes) = (coarse_histogram(), Vec::new());
    merge(&mut coarse, histogram);
    V2DeflateSerializer::new().serialize(&coarse, &mut bytes).expect("a Vec takes any write");
    Some(BASE64_STANDARD.encode(bytes))
}

pub fn decode(text: &str) -> anyhow::Result<Histogram> {
    let bytes = BASE64_STANDARD.decode(text).context("the histogram is not base64")?;
    let mut histogram: Histogram = Deserializer::new()
        .deserialize(&mut bytes.as_slice())
        .context("the histogram is damaged")?;
    // Each further digit makes a histogram ten times the size.
    let digits = histogram.sigfig();
    ensure!(digits <= 3, "the histogram has {digits} significant digits, over the limit of 3");
    histogram.auto(true);
    Ok(histogram)
}

/// For `#[serde(with)]` on an optional histogram.
pub mod encoded {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::Histogram;

    pub fn serialize<S: Serializer>(value: &Option<Histogram>, to: S) -> Result<S::Ok, S::Error> {
        value.as_ref().and_then(super::encode).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Histogram>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.as_deref().map(super::decode).transpose().map_err(de::Error::custom)
    }
}

/// The value at `quantile` in microseconds, if there are enough samples for one to lie beyond it.
pub fn quantile_us(histogram: &Histogram, quantile: f64) -> Option<f64> {
    let needed = if quantile <= 0.5 { 1.0 } else { (1.0 / (1.0 - quantile)).round() };
    (histogram.len() as f64 >= needed).then(|| histogram.value_at_quantile(quantile) as f64 / 1e3)
}

/// In microseconds; null where there are too few samples to tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub p99_9: Option<f64>,
    pub max: Option<f64>,
}

impl Percentiles {
    pub fn of(histogram: &Histogram) -> Self {
        let [p50, p90, p99, p99_9] = [0.5, 0.9, 0.99, 0.999].map(|q| quantile_us(histogram, q));
        Self { p50, p90, p99, p99_9, max: p50.map(|_| histogram.max() as f64 / 1e3) }
    }
}

impl std::fmt::Display for Percentiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let named = [
            ("p50", self.p50),
            ("p90", self.p90),
            ("p99", self.p99),
            ("p99.9", self.p99_9),
            ("max", self.max),
        ];
        let shown =
            named.map(|(name, us)| us.map_or(format!("{name} -"), |us| format!("{name} {us:.1}")));
        write!(f, "{} µs", shown.join("  "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forty_samples_have_no_p99() {
        let mut samples = histogram();
        (1..=40).for_each(|us| samples.record(us * 1000).unwrap());
        let found = Percentiles::of(&samples);
        assert_eq!(found.p90.map(f64::round), Some(36.0));
        assert_eq!((found.p99, found.p99_9), (None, None));
    }

    #[test]
    fn an_hour_survives_recording_and_storage() {
        let mut samples = histogram();
        samples.record(3_600_000_000_000).unwrap();
        let stored = decode(&encode(&samples).unwrap()).unwrap();
        assert!((stored.max() as f64 / 3.6e12 - 1.0).abs() < 0.01);
    }
}
