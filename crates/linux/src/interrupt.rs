//! Ctrl-C, SIGTERM and SIGHUP as a flag, so that long work can stop at a tidy point.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on these signals only set the flag. A file size limit becomes a write error too,
/// where it would otherwise kill the process.
pub fn catch() -> io::Result<()> {
    let hang_up = (!crate::process::ignores(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// Stops long work as Ctrl-C would.
pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

#[inline]
pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
