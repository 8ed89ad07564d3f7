//! The figures that a profile adds to a row.

use serde::Serialize;

/// A function or a part of the kernel, in which two servers differ. No sample belongs to two.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Part {
    pub name: String,
    /// For a round trip.
    pub baseline_us: f64,
    pub us: f64,
    /// The function that calls it for most of the difference, and the one that it calls for most.
    pub caller: Option<String>,
    pub callee: Option<String>,
}

/// Where the time of one of our own servers goes: each part's key, and its name.
pub const KERNEL_PARTS: [(&str, &str); 8] = [
    ("waking", "waking the peer"),
    ("copying", "copying"),
    ("delivery", "delivery on loopback"),
    ("tcp_send", "TCP's sending"),
    ("tcp_receive", "TCP's receiving"),
    ("switches", "switching threads"),
    ("interface", "calls and the interface"),
    ("own", "its own code"),
];

/// In the order of [`KERNEL_PARTS`]. They add up to the CPU for a round trip.
#[derive(Clone, Copy, Debug)]
pub struct PartsUs(pub [f64; KERNEL_PARTS.len()]);

impl Serialize for PartsUs {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(KERNEL_PARTS.iter().map(|(key, _)| key).zip(self.0))
    }
}
