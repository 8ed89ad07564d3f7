//! What has passed through a ring.

use onecore_model::status::{Counter, Counters};

#[derive(Default)]
pub struct RingCounts {
    pub enters: u64,
    pub wakeups: u64,
    pub submissions: u64,
    pub submission_peak: usize,
    completions: u64,
    completion_peak: usize,
    overflows: u64,
}

impl RingCounts {
    #[inline]
    pub fn reaped(&mut self, completions: usize, overflowed: bool) {
        self.completions += completions as u64;
        self.completion_peak = self.completion_peak.max(completions);
        self.overflows += u64::from(overflowed);
    }

    pub fn counters(&self) -> Counters {
        Counters::of([
            (Counter::Syscalls, self.enters),
            (Counter::Wakeups, self.wakeups),
            (Counter::Submissions, self.submissions),
            (Counter::Completions, self.completions),
            (Counter::SubmissionQueuePeak, self.submission_peak as u64),
            (Counter::CompletionQueuePeak, self.completion_peak as u64),
            (Counter::CompletionOverflows, self.overflows),
        ])
    }
}
