//! The peers compile this file too, so that their padding is burnt just as ours is.

use super::now_ns;

/// Burns CPU in exact amounts: what one call overshoots, the next is spared.
///
/// Padding is taken off the figures, so neither more nor less than was asked for may be spent here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spinner {
    owed_ns: f64,
    /// What a reading of the clock took last.
    step_ns: u64,
}

impl Spinner {
    pub fn spin(&mut self, ns: f64) {
        self.owed_ns += ns;
        if self.owed_ns <= 0.0 {
            return;
        }
        let mut before = now_ns();
        // No step covers that first reading.
        let mut steps = 2;
        while self.owed_ns > 0.0 {
            let now = now_ns();
            // A much longer step than the last went to an interrupt or to another thread.
            self.step_ns = (now - before).min(2 * self.step_ns + 50);
            self.owed_ns -= (steps * self.step_ns) as f64;
            (before, steps) = (now, 1);
        }
    }
}
