//! Figures as text.

use onecore_model::cell::Placement;
use onecore_model::units::counted;
pub use onecore_model::units::significant as number;

pub fn ratio(value: f64) -> String {
    format!("{value:.2}")
}

pub fn percent(share: f64) -> String {
    if share.is_finite() { format!("{}%", (share * 100.0).round() + 0.0) } else { "-".into() }
}

/// To a tenth of a percent, where that says anything.
pub fn tenths(share: f64) -> String {
    if share < 10.0 {
        format!("{}%", (share * 1000.0).round() / 10.0)
    } else {
        format!("{}%", onecore_model::units::grouped((share * 100.0) as u64))
    }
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

/// What io_uring would likely save, such as `2 to 5%`. A loss is no saving.
pub fn likely_saving(row: &crate::Row) -> Option<String> {
    let ends = [row.service.io_uring_saving_low?, row.service.io_uring_saving_high?];
    Some(match ends.map(|it| (it * 100.0).round().max(0.0) + 0.0) {
        [_, 0.0] => "none".into(),
        [0.0, high] => format!("up to {high}%"),
        ends => span(ends.map(|it| it.to_string())) + "%",
    })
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
        Placement::Padded => "with padding taken off",
        Placement::Burst => "in bursts",
        Placement::Split => "with the client on other CPUs",
        Placement::SplitWide => "with the client spread wider",
        Placement::Shared => "on a shared core",
        Placement::Alone => "in disk reads on one CPU",
    }
}

/// What follows a workload's name where the placement is not the obvious one.
pub fn placement_suffix(placement: Placement) -> &'static str {
    match placement {
        Placement::Padded => ", padding off",
        Placement::Burst => ", in bursts",
        Placement::Shared => ", shared core",
        Placement::SplitWide => ", client spread wider",
        Placement::Split | Placement::Alone => "",
    }
}

/// What a cell's `connections` count.
pub fn connections(cell: &onecore_model::cell::Cell) -> &'static str {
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

/// The texts whose conditions hold.
pub fn used<const N: usize>(parts: [(bool, &str); N]) -> Vec<&str> {
    parts.into_iter().filter_map(|(used, text)| used.then_some(text)).collect()
}

pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".into(), number)
}
