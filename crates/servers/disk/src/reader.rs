//! What an engine asks of the meter: which block to read next, and whether it came back right.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use onecore_model::latency::{self, Histogram};
use onecore_model::workload::sectors;

use crate::Args;

/// What the meter tells the readers.
#[derive(Default)]
pub struct Signals {
    pub counting: AtomicBool,
    /// What was counted before this is to be forgotten.
    pub warm: AtomicBool,
    /// A read has been counted since then.
    pub measured: AtomicBool,
    pub stop: AtomicBool,
}

/// One thread's choice of blocks, and its account of them.
pub struct Reader<'a> {
    args: &'a Args,
    signals: &'a Signals,
    blocks: u64,
    rng: fastrand::Rng,
    warm: bool,
    pub latency: Histogram,
    pub problem: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn new(args: &'a Args, signals: &'a Signals, blocks: u64) -> Self {
        let (rng, latency) = (fastrand::Rng::new(), latency::coarse_histogram());
        Self { args, signals, blocks, rng, warm: false, latency, problem: None }
    }

    #[inline]
    pub fn next_offset(&mut self) -> Option<u64> {
        (!self.signals.stop.load(Relaxed)).then(|| self.rng.u64(..self.blocks) * self.args.size)
    }

    #[inline]
    pub fn finished(&mut self, offset: u64, block: io::Result<&[u8]>, latency_ns: u64) {
        let problem = match block {
            Ok(block) if block.len() as u64 != self.args.size => {
                Some(format!("the read at {offset} was short; the file must not shrink"))
            }
            Ok(block) if self.args.verify => {
                sectors::first_wrong(block, offset).map(|at| format!("wrong bytes at offset {at}"))
            }
            Ok(_) => None,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                Some(format!("{error}; this device may need a --size that is a multiple of 4KiB"))
            }
            Err(error) => Some(format!("the read at {offset} failed: {error}")),
        };
        if problem.is_some() {
            self.problem = problem;
            self.signals.stop.store(true, Relaxed);
        } else if self.signals.counting.load(Relaxed) {
            self.forget_warm_up();
            self.latency.record(latency_ns).expect("the histogram grows to fit");
        }
    }

    #[inline]
    pub fn forget_warm_up(&mut self) {
        if !self.warm && self.signals.warm.load(Relaxed) {
            self.warm = true;
            self.signals.measured.store(true, Relaxed);
            self.latency.reset();
        }
    }
}
