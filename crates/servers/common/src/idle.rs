//! When to look for idle connections. One scan now and then costs less than a timer for each.

use std::time::{Duration, Instant};

pub struct IdleClock {
    timeout: Duration,
    next_scan: Instant,
}

impl IdleClock {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, next_scan: Instant::now() }
    }

    /// The longest that a loop with connections may sleep. A timeout is late by at most twice this.
    pub fn period(&self) -> Duration {
        (self.timeout / 8).max(Duration::from_millis(1))
    }

    /// If it is time for a scan: connections last active before this have timed out.
    #[inline]
    pub fn cutoff(&mut self, now: Instant) -> Option<Instant> {
        if now < self.next_scan {
            return None;
        }
        self.next_scan = now + self.period();
        now.checked_sub(self.timeout)
    }
}
