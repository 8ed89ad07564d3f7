//! Figures as text.

use onecore_contract::units::counted;
pub use onecore_contract::units::{compact, significant as number};
use onecore_contract::workload::Placement;

pub fn ratio(value: f64) -> String {
    format!("{value:.2}")
}

pub fn interval((low, high): (f64, f64)) -> String {
    if high < 100.0 { format!("{low:.2}-{high:.2}") } else { format!("{low:.2}-99+") }
}

pub fn percent(share: f64) -> String {
    if share.is_finite() { format!("{:.0}%", share * 100.0) } else { "-".into() }
}

/// With its sign, such as `+12%`.
pub fn change(share: f64) -> String {
    // Adding zero turns -0 into 0.
    format!("{:+}%", (share * 100.0).round() + 0.0)
}

/// Rounded up, so that it stays a bound.
pub fn percent_at_most(share: f64) -> String {
    format!("{}%", (share * 100.0).ceil())
}

/// `4`, or `4 to 20`.
pub fn span([least, most]: [String; 2]) -> String {
    if least == most { least } else { format!("{least} to {most}") }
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

/// A budget as `--budget` takes it.
pub fn budget(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds.div_ceil(60)),
        _ => format!("{}h", seconds.div_ceil(3600)),
    }
}

pub fn placement(placement: Placement) -> &'static str {
    match placement {
        Placement::Burst => "in bursts",
        Placement::Split => "with the client on other CPUs",
        Placement::SplitWide => "with the client spread wider",
        Placement::Shared => "on a shared core",
        Placement::Alone => "in disk reads on one CPU",
    }
}

/// What a figure from that placement means.
pub fn meaning(placement: Placement) -> &'static str {
    match placement {
        Placement::Burst => {
            "This is what one core can serve when it always has work, whatever a client costs."
        }
        Placement::Split | Placement::SplitWide => {
            "This is end to end, with the client on other CPUs."
        }
        Placement::Shared => {
            "Server and client took turns on one core, and only the server's CPU counts."
        }
        Placement::Alone => "These are random reads of one file, on one CPU.",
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

pub fn uncapitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

pub fn shortened(text: &str, letters_max: usize) -> String {
    match text.chars().count() > letters_max {
        true => text.chars().take(letters_max - 1).chain(['…']).collect(),
        false => text.into(),
    }
}
