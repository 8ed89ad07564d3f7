//! The rate in the middle of a short phase, with its start and its end left out.
//!
//! A saturated server finds the next request waiting, but not at the start of a phase nor at its
//! end. With a thousand connections a slice is little else, and plain io_uring would read a quarter
//! too slow.
//!
//! A server that replies in batches has by then also worked on the rest of the batch, so only the
//! last reply of one tells how far it has come. Any *pass*, which is as many replies as there are
//! messages in flight, has such a reply. The rate runs from that of one pass to that of a later one.

use onecore_model::cell::Placement;

/// After the lead-in.
const PASSES_MIN: usize = 2;

/// Replies pile up while the client sends a phase's first requests, and the rate at which it catches
/// up is its own. Padding leaves it time to spare; with none it may need four passes.
fn lead_in_passes(placement: Placement) -> usize {
    if placement == Placement::Padded { 2 } else { 4 }
}

#[derive(Default)]
pub struct Window {
    in_flight: usize,
    lead_in_replies: usize,
    lead_in_until_ns: u64,
    duration_ns: u64,
    /// When each reply came.
    replies_ns: Vec<u64>,
    /// How many had come at the end of the lead-in.
    opened_at: Option<usize>,
    is_open: bool,
}

impl Window {
    /// It keeps its memory from phase to phase.
    pub fn begin(
        &mut self,
        placement: Placement,
        in_flight: usize,
        lead_in_until_ns: u64,
        duration_ns: u64,
    ) {
        let mut replies_ns = std::mem::take(&mut self.replies_ns);
        replies_ns.clear();
        *self = Self {
            in_flight,
            lead_in_replies: lead_in_passes(placement) * in_flight,
            lead_in_until_ns,
            duration_ns,
            replies_ns,
            opened_at: None,
            is_open: true,
        };
    }

    /// Whether it needs more replies.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    #[inline]
    pub fn add_reply(&mut self, now_ns: u64) {
        if !self.is_open {
            return;
        }
        self.replies_ns.push(now_ns);
        let count = self.replies_ns.len();
        match self.opened_at {
            None if count >= self.lead_in_replies && now_ns >= self.lead_in_until_ns => {
                self.opened_at = Some(count);
            }
            Some(at) if count >= at + PASSES_MIN * self.in_flight => {
                self.is_open = now_ns <= self.replies_ns[at - 1] + self.duration_ns;
            }
            _ => {}
        }
    }

    /// Known once, after it has closed.
    pub fn take_rate(&mut self) -> Option<f64> {
        let (opened_at, times) =
            (self.opened_at.take().filter(|_| !self.is_open)?, &self.replies_ns);
        let step_ns =
            |first: usize, last: usize| (times[last] - times[first]) as f64 / (last - first) as f64;
        // The end of a batch is the reply that is furthest ahead of an even pace.
        let batch_end = |pass_end: usize, step_ns: f64| {
            let lag = |at: &usize| (times[*at] - times[0]) as f64 - step_ns * *at as f64;
            (pass_end - self.in_flight..pass_end)
                .min_by(|a, b| lag(a).total_cmp(&lag(b)))
                .unwrap_or(0)
        };
        let refined =
            |rough_ns, _| step_ns(batch_end(opened_at, rough_ns), batch_end(times.len(), rough_ns));
        Some(1e9 / (0..3).fold(step_ns(opened_at - 1, times.len() - 1), refined))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_catches_up_is_not_taken_for_the_server() {
        let mut window = Window::default();
        window.begin(Placement::Split, 64, 0, 0);
        // The server replies every 1,000 ns. The client sends for 750 ns each, and then reads at that pace.
        for reply in 1.. {
            window.add_reply((1000 * reply).max(750 * (64 + reply)));
            if !window.is_open() {
                break;
            }
        }
        assert!((window.take_rate().unwrap() / 1e6 - 1.0).abs() < 1e-9);
    }

    #[test]
    fn neither_a_slow_start_nor_batches_of_any_size_move_the_rate() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut window, mut now_ns) = (Window::default(), 9_000_000);
            window.begin(Placement::Padded, 64, 0, 50_000);
            while window.is_open() {
                let batch = rng.u64(1..=64);
                now_ns += 1000 * batch;
                (0..batch).for_each(|_| window.add_reply(now_ns));
            }
            assert!((window.take_rate().unwrap() / 1e6 - 1.0).abs() < 1e-9);
        }
    }
}
