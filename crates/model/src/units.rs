//! Sizes, counts, durations and CPU lists as people type them, and as we show them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};

pub const MESSAGE_BYTES: RangeInclusive<u64> = 1..=16 << 20;
pub const CONNECTIONS: RangeInclusive<u64> = 1..=1_000_000;
pub const PIPELINE: RangeInclusive<u64> = 1..=1024;
pub const DISK_DEPTH: RangeInclusive<u64> = 1..=1000;
pub const THREADS: RangeInclusive<u64> = 1..=1024;
pub const RATE: RangeInclusive<u64> = 1..=100_000_000;
pub const DURATION_MAX: Duration = Duration::from_secs(24 * 3600);
pub const WORK_MAX: Duration = Duration::from_millis(100);
const CPU_MAX: usize = 1023;

/// Splits `"1.5 KiB"` into 1.5 and `"kib"`.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim().replace('_', "").to_lowercase();
    // `024` is most likely the end of `1,024`, cut at the comma.
    if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let exponent = unit.strip_prefix('e').map(|rest| rest.trim_start_matches(char::is_numeric));
    let unit = exponent.unwrap_or(unit);
    Some((text[..text.len() - unit.len()].parse().ok()?, unit.trim().to_owned()))
}

fn whole(value: f64) -> Option<u64> {
    ((value - value.round()).abs() < 1e-6).then_some(value.round() as u64)
}

/// A size in bytes. `k`, `KB` and `KiB` all mean 1,024.
pub fn size(text: &str) -> anyhow::Result<u64> {
    let bytes = number_and_unit(text).and_then(|(number, unit)| {
        let power = match unit.as_str() {
            "" | "b" | "byte" | "bytes" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            _ => return None,
        };
        whole(number * 1024f64.powi(power))
    });
    bytes.with_context(|| format!("`{text}` is not a size; write whole bytes like 64, 4k or 1MiB"))
}

/// A count. `k` means 1,000.
pub fn count(text: &str) -> anyhow::Result<u64> {
    let count = number_and_unit(text).and_then(|(number, unit)| match unit.as_str() {
        "" => whole(number),
        "k" => whole(number * 1e3),
        "m" => whole(number * 1e6),
        _ => None,
    });
    count.with_context(|| {
        format!("`{text}` is not a count; write it like 256 or 10k, without commas")
    })
}

/// A duration of up to a day, such as `500ms` or `1m30s`. A bare number is seconds.
pub fn duration(text: &str) -> anyhow::Result<Duration> {
    let seconds = seconds(text)
        .with_context(|| format!("`{text}` is not a duration; write it like 500ms, 3s or 2m"))?;
    if seconds > DURATION_MAX.as_secs_f64() {
        bail!("`{text}` is over the limit of 24 hours");
    }
    Ok(Duration::from_nanos((seconds * 1e9).round() as u64))
}

fn seconds(text: &str) -> Option<f64> {
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let next = text[unit_start..].find(|c: char| c.is_ascii_digit());
    let (first, rest) = text.split_at(next.map_or(text.len(), |at| unit_start + at));
    let (number, unit) = number_and_unit(first)?;
    let scale = match unit.as_str() {
        "ns" | "nanosecond" | "nanoseconds" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1e-6,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1e-3,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    Some(number * scale + if rest.is_empty() { 0.0 } else { seconds(rest)? })
}

pub fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    Some(duration(text)?).filter(|time| !time.is_zero()).context("it must be above zero")
}

/// CPU time to spend on each message.
pub fn work(text: &str) -> anyhow::Result<Duration> {
    let work = Some(duration(text)?).filter(|&work| work <= WORK_MAX);
    work.with_context(|| format!("`{text}` is over the limit of 100ms; give a unit, like 5us"))
}

/// A percentage under 100, as a fraction. The sign is needed, since `0.05` could mean either.
pub fn percent(text: &str) -> anyhow::Result<f64> {
    match number_and_unit(text) {
        Some((number, unit)) if unit == "%" && number < 100.0 => Ok(number / 100.0),
        _ => Err(anyhow!("`{text}` is not a percentage under 100; write it like 5%")),
    }
}

pub fn message_size(text: &str) -> anyhow::Result<u64> {
    let bytes = Some(size(text)?).filter(|bytes| MESSAGE_BYTES.contains(bytes));
    bytes.with_context(|| format!("`{text}` is outside the limits of 1 B to 16 MiB"))
}

/// A parser for counts within `limits`.
pub fn count_in(limits: RangeInclusive<u64>) -> impl Fn(&str) -> anyhow::Result<u64> + Clone {
    move |text| {
        Some(count(text)?).filter(|count| limits.contains(count)).with_context(|| {
            let (low, high) = (grouped(*limits.start()), grouped(*limits.end()));
            format!("`{text}` is outside the limits of {low} to {high}")
        })
    }
}

/// `64 B`, `4 KiB`: exact, so that it can be typed back in.
pub fn show_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let fitting = units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit));
    let (unit, name) = fitting.unwrap_or((1, "B"));
    format!("{} {name}", bytes / unit)
}

/// `5us`, `1500ms`: exact, so that it can be typed back in.
pub fn show_duration(duration: Duration) -> String {
    let ns = duration.as_nanos();
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    let fitting = units.into_iter().find(|&(unit, _)| ns.is_multiple_of(unit));
    let (unit, name) = fitting.unwrap_or((1, "ns"));
    format!("{}{name}", ns / unit)
}

/// `12,345`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Three significant figures, or whole numbers from 100 up.
pub fn significant(value: f64) -> String {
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
        ..999_500.0 => significant(value / 1e3) + "k",
        _ => significant(value / 1e6) + "M",
    }
}

/// `1 cell`, `2 cells`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Distinct CPU numbers in rising order, written `0`, `4-7` or `1,3`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuList(pub Vec<usize>);

impl CpuList {
    /// Refuses CPUs that are not among those `allowed`.
    pub fn check(&self, flag: &str, allowed: &[usize]) -> anyhow::Result<()> {
        match self.iter().find(|cpu| !allowed.contains(cpu)) {
            None => Ok(()),
            Some(cpu) => Err(crate::exit::usage(format!(
                "{flag} names CPU {cpu}, which this process may not use; choose from {}",
                Self(allowed.to_vec())
            ))),
        }
    }
}

impl std::ops::Deref for CpuList {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for CpuList {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last <= CPU_MAX).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        ranges.map(|ranges| ranges.into_iter().flatten().collect()).with_context(|| {
            format!("`{text}` is not a CPU list; write it like 0, 4-7 or 1,3 (up to {CPU_MAX})")
        })
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_agree() {
        for text in ["4096", "4k", "4KB", "4 KiB", " 4\u{a0}kib ", "4_096", "4096 bytes", "4.0K"] {
            assert_eq!(size(text).unwrap(), 4096, "{text}");
        }
        for text in ["10k", "10000", "1e4", "0.01M"] {
            assert_eq!(count(text).unwrap(), 10_000, "{text}");
        }
        for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000 ms", "90 Seconds"] {
            assert_eq!(duration(text).unwrap(), Duration::from_secs(90), "{text}");
        }
        assert_eq!(duration("5µs").unwrap(), Duration::from_micros(5));
    }

    #[test]
    fn nonsense_is_refused_without_a_panic() {
        for text in ["", "-1", "k", "1.2.3", "4 kilos", "NaN", "inf", "1,5", "024", "é", "1e", "٣"]
        {
            assert!(
                size(text).is_err() && count(text).is_err() && duration(text).is_err(),
                "{text}"
            );
        }
        assert!(size("0.5").is_err() && percent("0.05").is_err() && percent("200%").is_err());
        assert!(message_size("1e30").is_err() && message_size("1e999").is_err());
        assert!(duration("99999999999999999999h").unwrap_err().to_string().contains("24 hours"));
    }

    #[test]
    fn what_is_shown_reads_back() {
        for bytes in [1, 1000, 1024, 1536, 16 << 20] {
            assert_eq!(size(&show_size(bytes)).unwrap(), bytes);
        }
        for time in [0, 250, 5_000, 1_500_000_000].map(Duration::from_nanos) {
            assert_eq!(duration(&show_duration(time)).unwrap(), time);
        }
        assert_eq!("7, 1,3-5,4".parse::<CpuList>().unwrap().to_string(), "1,3-5,7");
        assert!("3-1".parse::<CpuList>().is_err() && "0-99999999".parse::<CpuList>().is_err());
    }
}
