//! How each metric is shown and spoken of, in one table.

use onecore_model::cell::Placement;
use onecore_model::plan::Metric;
use onecore_model::units::grouped;

use crate::analysis::row::Row;
use crate::show::number;

pub struct Spec {
    pub title: &'static str,
    /// Over a table of its figures.
    pub heading: &'static str,

    /// A column's heading where nothing else says what the unit is of.
    pub label: &'static str,
    /// The server's own, with no regard to the baseline's.
    pub figure: fn(&Row) -> Option<f64>,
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
    figure: |row| row.speed.p50_us,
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
            figure: |row| row.speed.round_trips_per_second,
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
            figure: |row| row.speed.cpu_us_per_round_trip,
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
            figure: |row| row.speed.p99_us,
            noun: "p99 latency",
            ..P50
        },
    }
}

impl Spec {
    /// That of the row's verdict. On a disk, round trips are reads.
    pub fn of(row: &Row) -> Self {
        let spec = spec(row.ratio_metric);
        match (row.placement, row.ratio_metric) {
            (Placement::Alone, Metric::Throughput) => {
                Self { heading: "Reads a second", noun: "reads", ..spec }
            }
            (Placement::Alone, Metric::ServerCpu) => {
                Self { title: "CPU per read", heading: "Server CPU per read in µs", ..spec }
            }
            _ => spec,
        }
    }

    /// How the figure itself differs from the baseline's, as a share of that.
    pub fn change(&self, ratio: f64) -> f64 {
        (if self.higher_is_better { ratio } else { 1.0 / ratio }) - 1.0
    }

    pub fn shown(&self, row: &Row) -> Option<String> {
        row.paired_value.map(self.show)
    }
}
