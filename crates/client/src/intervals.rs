//! A line for each interval, and the same intervals as an HdrHistogram log.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::anyhow;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use onecore_model::exit;
use onecore_model::latency::{Histogram, Percentiles};
use onecore_model::units::grouped;

#[derive(Clone, Copy)]
pub enum Lines {
    None,
    Stdout,
    Stderr,
}

pub struct Intervals {
    lines: Lines,
    log: Option<(PathBuf, File)>,
    started: Instant,
    previous_end: Duration,
}

impl Intervals {
    /// Creates the log at once, so that a bad path fails before any traffic.
    pub fn new(lines: Lines, log: Option<&Path>) -> anyhow::Result<Self> {
        let log = log.map(|path| match File::create(path) {
            Ok(file) => Ok((path.to_owned(), file)),
            Err(error) => Err(unwritable(path, error)),
        });
        Ok(Self {
            lines,
            log: log.transpose()?,
            started: Instant::now(),
            previous_end: Duration::ZERO,
        })
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        self.started = Instant::now();
        let Some((path, file)) = &mut self.log else { return Ok(()) };
        let now = SystemTime::now();
        let mut serializer = V2DeflateSerializer::new();
        let mut head = IntervalLogWriterBuilder::new();
        head.add_comment("[Histogram log format version 1.3]")
            .add_comment("Values are nanoseconds; Interval_Max is in milliseconds")
            .with_start_time(now)
            .with_base_time(now);
        let legend =
            r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;
        let written = head.begin_log_with(file, &mut serializer).map(drop);
        written.and_then(|()| writeln!(file, "{legend}")).map_err(|error| unwritable(path, error))
    }

    pub fn add(&mut self, latency: &Histogram) -> anyhow::Result<()> {
        let (start, end) = (self.previous_end, self.started.elapsed());
        self.previous_end = end;
        if let Some((path, file)) = &mut self.log {
            let mut serializer = V2DeflateSerializer::new();
            let mut plain = IntervalLogWriterBuilder::new();
            let mut line = Vec::new();
            let mut log =
                plain.with_max_value_divisor(1e6).begin_log_with(&mut line, &mut serializer)?;
            log.write_histogram(latency, start, end - start, None)
                .map_err(|error| anyhow!("{error}"))?;
            // Each new writer starts with a comment on its divisor, which the head has covered.
            let entry = line.split_inclusive(|&byte| byte == b'\n').next_back().unwrap_or_default();
            file.write_all(entry).map_err(|error| unwritable(path, error))?;
        }
        let line = format!(
            "{:7.2} s {:>11} round trips/s   {}",
            end.as_secs_f64(),
            grouped((latency.len() as f64 / (end - start).as_secs_f64()) as u64),
            Percentiles::of(latency),
        );
        match self.lines {
            Lines::None => {}
            Lines::Stdout => exit::print(line)?,
            Lines::Stderr => exit::note(line),
        }
        Ok(())
    }
}

fn unwritable(path: &Path, error: std::io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}; choose another --histogram-log", path.display())
}
