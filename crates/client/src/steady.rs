//! The rate in the middle of a short phase, with its start and its end left out.
//!
//! A saturated server finds the next request waiting, but not at the start of a phase nor at its
//! end. With a thousand connections a slice is little else, and plain io_uring would read a quarter
//! too slow. The window spans whole passes over the messages in flight, so that replies that come in
//! batches fall alike at both of its ends.

/// The passes before the window at least, and those within it.
const LEAD_IN_PASSES: u64 = 2;
const PASSES_MIN: u64 = 2;

pub struct Window {
    in_flight: u64,
    lead_in_until_ns: u64,
    duration_ns: u64,
    /// The count of round trips at which to look again.
    next: u64,
    /// The time, and that count.
    opened: Option<(u64, u64)>,
    /// Known once it has closed.
    pub per_second: Option<f64>,
}

impl Window {
    pub fn new(in_flight: u64, lead_in_until_ns: u64, duration_ns: u64) -> Self {
        let next = LEAD_IN_PASSES * in_flight;
        Self { in_flight, lead_in_until_ns, duration_ns, next, opened: None, per_second: None }
    }

    /// Is told of every round trip.
    #[inline]
    pub fn count(&mut self, round_trips: u64, now_ns: u64) {
        if round_trips != self.next {
            return;
        }
        self.next += self.in_flight;
        match self.opened {
            None if now_ns >= self.lead_in_until_ns => {
                self.opened = Some((now_ns, round_trips));
                self.next = round_trips + PASSES_MIN * self.in_flight;
            }
            Some((since_ns, earlier)) if now_ns > since_ns + self.duration_ns => {
                let rate = (round_trips - earlier) as f64 * 1e9 / (now_ns - since_ns) as f64;
                (self.per_second, self.next) = (Some(rate), 0);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_slow_start_nor_replies_in_batches_move_the_rate() {
        let mut window = Window::new(1000, 0, 1_500_000);
        // A batch of 1,000 replies in each millisecond, after a first that takes nine.
        (1..=9000u64).for_each(|count| window.count(count, (8 + count.div_ceil(1000)) * 1_000_000));
        assert_eq!(window.per_second, Some(1e6));
    }
}
