//! Figures as text.

use onecore_contract::plan::Metric;
use onecore_contract::units::{counted, grouped};
use onecore_contract::workload::Placement;

/// Three significant figures, or whole numbers from 100 up.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.001 => "<0.001".into(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => grouped(value.round() as u64),
    }
}

/// `950`, `79.0k`, `1.20M`.
pub fn compact(value: f64) -> String {
    match value {
        ..999.5 => format!("{value:.0}"),
        ..999_500.0 => number(value / 1e3) + "k",
        _ => number(value / 1e6) + "M",
    }
}

pub fn ratio(value: f64) -> String {
    format!("{value:.2}")
}

pub fn interval((low, high): (f64, f64)) -> String {
    if high < 100.0 { format!("{low:.2}-{high:.2}") } else { format!("{low:.2}-99+") }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn mebibytes(bytes: f64) -> String {
    number(bytes / f64::from(1 << 20))
}

/// `a`, `a and b`, `a, b and c`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

pub fn cells(count: usize) -> String {
    counted(count, "cell")
}

pub fn metric(metric: Metric) -> &'static str {
    match metric {
        Metric::Throughput => "throughput",
        Metric::ServerCpu => "CPU per round trip",
        Metric::LatencyP50 => "median latency",
        Metric::LatencyP99 => "p99 latency",
    }
}

pub fn placement(placement: Placement) -> &'static str {
    match placement {
        Placement::Split => "with the client on other CPUs",
        Placement::SplitWide => "with the client spread wider",
        Placement::Shared => "on a shared core",
        Placement::Alone => "in disk reads on one CPU",
    }
}

/// What a cell's `connections` count.
pub fn connections(cell: &onecore_contract::workload::Cell) -> &'static str {
    if cell.placement == Placement::Alone { "reads in flight" } else { "connections" }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
