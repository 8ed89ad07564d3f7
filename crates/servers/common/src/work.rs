//! A stand-in for the application: CPU burnt in proportion to what is received.

use std::time::Duration;

use onecore_linux::clock::Spinner;
use onecore_model::status::Settings;
use onecore_model::units;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct WorkArgs {
    /// CPU time to burn for every --work-per bytes received, up to 100ms
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = units::work)]
    work: Duration,
    /// The bytes that count as one message for --work
    #[arg(long, value_name = "SIZE", default_value = "64", value_parser = units::message_size)]
    work_per: u64,
}

impl WorkArgs {
    pub fn meter(self) -> Work {
        Work::new(self.work, self.work_per)
    }

    pub fn settings(self) -> Settings {
        let pairs = [("work_ns", self.work.as_nanos() as u64), ("work_per_bytes", self.work_per)];
        pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }
}

/// An echo is charged by the byte, so the total is the same however reads split or merge messages.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    ns_per_unit: f64,
    spinner: Spinner,
}

impl Work {
    /// `time` for every so many `units`, which are bytes or requests.
    pub fn new(time: Duration, units: u64) -> Self {
        Self { ns_per_unit: time.as_nanos() as f64 / units as f64, spinner: Spinner::default() }
    }

    #[inline]
    pub fn charge(&mut self, units: usize) {
        if self.ns_per_unit > 0.0 {
            self.spinner.spin(units as f64 * self.ns_per_unit);
        }
    }
}
