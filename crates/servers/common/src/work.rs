//! A stand-in for the application: CPU burnt in proportion to the bytes received.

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
        let ns_per_byte = self.work.as_nanos() as f64 / self.work_per as f64;
        Work { ns_per_byte, spinner: Spinner::default() }
    }

    pub fn settings(self) -> Settings {
        let pairs = [("work_ns", self.work.as_nanos() as u64), ("work_per_bytes", self.work_per)];
        pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }
}

/// Charges by the byte, so the total is the same however reads split or merge messages.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    ns_per_byte: f64,
    spinner: Spinner,
}

impl Work {
    #[inline]
    pub fn charge(&mut self, received_bytes: usize) {
        if self.ns_per_byte > 0.0 {
            self.spinner.spin(received_bytes as f64 * self.ns_per_byte);
        }
    }
}
