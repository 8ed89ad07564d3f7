//! Static files over HTTP.

use crate::cell::Cell;
use crate::workload::{Arg, Exchange, Fixture, Recipe, disk, http, word};

pub fn cached(cell: &Cell) -> Recipe {
    files(16, cell.size_bytes, false)
}

/// Enough files that a slice asks for none twice, within a modest amount of disk.
pub fn cold(cell: &Cell) -> Recipe {
    let count = ((256 << 20) / cell.size_bytes.max(1)).clamp(16, 4096) as u32;
    Recipe { from_device_min: Some(disk::FROM_DEVICE_MIN), ..files(count, cell.size_bytes, true) }
}

fn files(count: u32, size_bytes: u64, evicted: bool) -> Recipe {
    Recipe {
        server_args: vec![word("--root"), Arg::Fixture],
        fixture: Some(Fixture::Folder { count, size_bytes, evicted }),
        ..http::request(Exchange::Files { count, size_bytes })
    }
}
