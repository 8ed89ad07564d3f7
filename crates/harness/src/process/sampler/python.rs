//! Python's callers, where it was built without frame pointers.
//!
//! From 3.12 on, each Python function is entered through a trampoline of its own, which the perf map
//! names. A trampoline has no unwind table, so perf stops at the first. The others are found by
//! their return addresses in the sample's copy of the stack.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use super::frames::Frame;
use super::runtime::perf_map;

/// By its start, each trampoline's end and its symbol.
type Trampolines = BTreeMap<u64, (u64, String)>;

fn trampolines(pid: i32) -> Trampolines {
    let text = fs::read(perf_map(pid as u32)).unwrap_or_default();
    let entry = |line: &str| {
        let mut words = line.splitn(3, ' ');
        let mut hex = || u64::from_str_radix(words.next()?, 16).ok();
        let (start, size) = (hex()?, hex()?);
        Some((start, (start + size, words.next().filter(|it| it.starts_with("py::"))?.into())))
    };
    String::from_utf8_lossy(&text).lines().filter_map(entry).collect()
}

/// For each sample's thread and time, its Python functions from the innermost on.
pub fn stacks(data: &Path) -> anyhow::Result<HashMap<(i32, u64), Vec<String>>> {
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(BufReader::new(File::open(data)?))?;
    let (mut maps, mut found) = (HashMap::new(), HashMap::new());
    while let Some(record) = record_iter.next_record(&mut perf_file)? {
        if let PerfFileRecord::EventRecord { record, .. } = record
            && let EventRecord::Sample(sample) = record.parse()?
            && let (Some(pid), Some(id)) = (sample.pid, sample.tid.zip(sample.timestamp))
            && let Some((stack, used)) = sample.user_stack
        {
            let (map, stack) =
                (maps.entry(pid).or_insert_with(|| trampolines(pid)), stack.as_slice());
            found.insert(id, callers(&stack[..stack.len().min(used as usize)], map));
        }
    }
    Ok(found)
}

/// A pointer to a trampoline's very start is no return address.
fn callers(stack: &[u8], map: &Trampolines) -> Vec<String> {
    let (Some((&lowest, _)), Some((_, &(highest, _)))) =
        (map.first_key_value(), map.last_key_value())
    else {
        return Vec::new();
    };
    let words = stack.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let symbol = |address| map.range(..address).next_back().filter(|(_, (end, _))| address < *end);
    words
        .filter(|word| (lowest..highest).contains(word))
        .filter_map(symbol)
        .map(|(_, (_, name))| name.clone())
        .collect()
}

/// Adds the `scanned` callers to a stack that ends at a Python function. What lies before that one
/// in the scan is left over from calls that have returned.
pub fn complete(frames: &mut Vec<Frame>, scanned: Option<Vec<String>>) {
    let Some((at, scanned)) =
        frames.iter().position(|it| it.symbol.starts_with("py::")).zip(scanned)
    else {
        return;
    };
    frames.truncate(at + 1);
    let Frame { symbol: innermost, file } = frames[at].clone();
    let callers = scanned.into_iter().skip_while(|symbol| *symbol != innermost).skip(1);
    frames.extend(callers.map(|symbol| Frame { symbol, file: file.clone() }));
}
