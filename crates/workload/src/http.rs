//! HTTP requests that are answered from memory.

use onecore_contract::workload::Cell;
use onecore_http::PLAINTEXT;

use crate::{BuiltIn, Driver, Exchange, Recipe, Servers};

const SERVERS: Servers = Servers {
    built_in: &[
        BuiltIn {
            name: "epoll",
            title: "epoll",
            command: "http-serve --backend epoll --files sendfile",
        },
        BuiltIn {
            name: "epoll-pool",
            title: "epoll with a thread pool",
            command: "http-serve --backend epoll --files pool",
        },
        BuiltIn { name: "uring", title: "io_uring", command: "http-serve --backend uring" },
    ],
    baseline: "epoll",
    checked: false,
    only_program: None,
};

pub fn plaintext() -> Recipe {
    Recipe {
        fit: |cell| without_work(Cell { size_bytes: PLAINTEXT.len() as u64, ..cell }),
        ..request(Exchange::Get { path: "/plaintext".into(), body: PLAINTEXT.into() })
    }
}

pub fn post(cell: &Cell) -> Recipe {
    request(Exchange::Post { path: "/echo".into(), size_bytes: cell.size_bytes })
}

/// What all HTTP traffic has in common.
pub fn request(exchange: Exchange) -> Recipe {
    Recipe {
        servers: &SERVERS,
        server_args: Vec::new(),
        driver: Driver::Client(exchange),
        fixture: None,
        from_device_min: None,
        fit: without_work,
    }
}

fn without_work(cell: Cell) -> Result<Cell, &'static str> {
    if cell.work_ns > 0 { Err("--work is for echo traffic; leave it out") } else { Ok(cell) }
}
