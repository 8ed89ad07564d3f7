//! Any bytes, cut as their first four say, get the same answers as when they come whole.
#![no_main]

use onecore_http_proto::transcript;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((cuts, input)) = bytes.split_first_chunk::<4>() {
        let mut cuts = cuts.iter().cycle().map(|&cut| usize::from(cut));
        assert!(transcript(input, || cuts.next().unwrap_or(1)) == transcript(input, || usize::MAX));
    }
});
