//! Static files over HTTP.

use crate::cell::Cell;
use crate::workload::{Arg, Exchange, Fixture, Recipe, disk, http, word};

pub fn cached(cell: &Cell) -> Recipe {
    files(16, cell.size_bytes, false)
}

/// Enough files that a slice asks for none twice, within a modest amount of disk. However long the
/// files take, a slice and its lead-in ask for about four in each place in flight.
pub fn cold(cell: &Cell) -> Recipe {
    let within = |bytes: u64| bytes / cell.size_bytes.max(1);
    let count = (5 * cell.in_flight()).clamp(within(256 << 20), within(2 << 30));
    let count = count.clamp(16, 4096) as u32;
    Recipe { from_device_min: Some(disk::FROM_DEVICE_MIN), ..files(count, cell.size_bytes, true) }
}

fn files(count: u32, size_bytes: u64, evicted: bool) -> Recipe {
    Recipe {
        server_args: vec![word("--root"), Arg::Fixture],
        fixture: Some(Fixture::Folder { count, size_bytes, evicted }),
        ..http::request(Exchange::Files { count, size_bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cell::Placement;

    #[test]
    fn large_cold_files_outnumber_a_slice_s_requests_up_to_2_gib() {
        let count = |connections, size_bytes| match cold(&Cell::new(
            Placement::Shared,
            connections,
            size_bytes,
        ))
        .fixture
        {
            Some(Fixture::Folder { count, .. }) => count,
            other => panic!("{other:?}"),
        };
        assert_eq!([1, 16, 1000].map(|connections| count(connections, 16 << 20)), [16, 80, 128]);
        assert_eq!([4 << 10, 1 << 20].map(|size_bytes| count(16, size_bytes)), [4096, 256]);
    }
}
