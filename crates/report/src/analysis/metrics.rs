//! How each metric is shown and spoken of, in one table.

use onecore_model::plan::Metric;
use onecore_model::units::grouped;

use crate::show::{mebibytes, number};

pub struct Spec {
    pub title: &'static str,
    /// Over a table of its figures.
    pub heading: &'static str,

    /// A column's heading where nothing else says what the unit is of.
    pub label: &'static str,

    pub show: fn(f64) -> String,
    pub higher_is_better: bool,
    /// A sentence is the verb, an amount, one of the three comparisons, and the noun.
    pub verb: &'static str,
    pub better: &'static str,
    pub worse: &'static str,
    pub same: &'static str,
    pub noun: &'static str,
}

const P50: Spec = Spec {
    title: "median latency",
    heading: "Median latency in µs",

    label: "p50 µs",
    show: number,
    higher_is_better: false,
    verb: "has",
    better: "lower",
    worse: "higher",
    same: "the same",
    noun: "median latency",
};

pub fn spec(metric: Metric) -> Spec {
    match metric {
        Metric::Throughput => Spec {
            title: "throughput",
            heading: "Round trips a second",

            label: "trips/s",
            show: |rate| grouped(rate.round() as u64),
            higher_is_better: true,
            verb: "serves",
            better: "more",
            worse: "fewer",
            same: "as many",
            noun: "round trips",
        },
        Metric::ServerCpu => Spec {
            title: "CPU per round trip",
            heading: "Server CPU per round trip in µs",

            label: "CPU µs",
            show: number,
            higher_is_better: false,
            verb: "uses",
            better: "less",
            worse: "more",
            same: "as much",
            noun: "CPU",
        },
        Metric::LatencyP50 => P50,
        Metric::LatencyP99 => Spec {
            title: "p99 latency",
            heading: "p99 latency in µs",
            label: "p99 µs",
            noun: "p99 latency",
            ..P50
        },
        Metric::Memory => Spec {
            title: "peak memory",
            heading: "Peak resident memory in MiB",
            label: "peak MiB",
            show: mebibytes,
            verb: "holds",
            noun: "memory",
            ..spec(Metric::ServerCpu)
        },
    }
}

impl Spec {
    /// How the figure itself differs from the baseline's, as a share of that.
    pub fn change(&self, ratio: f64) -> f64 {
        (if self.higher_is_better { ratio } else { 1.0 / ratio }) - 1.0
    }
}
