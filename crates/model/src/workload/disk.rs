//! Random reads of one large file. A cell's connections are its reads in flight.

use crate::cell::{Cell, Placement};
use crate::units::DISK_DEPTH;
use crate::workload::{Arg, BuiltIn, Driver, Fixture, Recipe, Servers, word};

/// Random reads now and then meet a block that an earlier one left in the page cache.
pub const FROM_DEVICE_MIN: f64 = 0.9;

const SERVERS: Servers = Servers {
    built_in: &[
        BuiltIn {
            name: "threads",
            title: "Thread per read",
            command: "disk-load --engine threads",
        },
        BuiltIn { name: "aio", title: "Linux AIO", command: "disk-load --engine aio" },
        BuiltIn { name: "uring", title: "io_uring", command: "disk-load --engine uring" },
        BuiltIn {
            name: "uring-registered",
            title: "io_uring with registered buffers",
            command: "disk-load --engine uring --registered-buffers --registered-files",
        },
    ],
    baseline: "aio",
    checked: false,
    only_program: Some("disk-load"),
};

pub fn direct(cell: &Cell) -> Recipe {
    let [depth, size] = [cell.connections, cell.size_bytes].map(word);
    Recipe {
        servers: &SERVERS,
        server_args: vec![Arg::Fixture, word("--depth"), depth, word("--size"), size],
        driver: Driver::SelfDriven,
        upstream: None,
        fixture: Some(Fixture::LargeFile),
        from_device_min: Some(FROM_DEVICE_MIN),
        fit,
    }
}

pub fn buffered(cell: &Cell) -> Recipe {
    let mut recipe = direct(cell);
    recipe.server_args.extend(["--buffered", "--evict"].map(word));
    recipe
}

fn fit(cell: Cell) -> Result<Cell, &'static str> {
    let plain = Cell::new(cell.placement, cell.connections, cell.size_bytes);
    if cell != (Cell { traffic: cell.traffic, ..plain }) {
        Err("disk reads vary only in --connections and --sizes; leave out the other axes")
    } else if !DISK_DEPTH.contains(&cell.connections) || !cell.size_bytes.is_multiple_of(512) {
        Err("disk reads need --connections up to 1,000, and --sizes that are multiples of 512")
    } else {
        Ok(Cell { placement: Placement::Alone, ..cell })
    }
}
