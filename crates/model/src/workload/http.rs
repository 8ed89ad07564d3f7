//! HTTP requests that are answered from memory.

use onecore_http_proto::PLAINTEXT;

use crate::cell::Cell;
use crate::workload::{BuiltIn, Driver, Exchange, Recipe, Servers, word};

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
        fit: |cell| Ok(Cell { size_bytes: PLAINTEXT.len() as u64, ..cell }),
        ..request(Exchange::Get { path: "/plaintext".into(), body: PLAINTEXT.into() })
    }
}

pub fn post(cell: &Cell) -> Recipe {
    // A body counts until its echo has gone, so the next one may overlap with it.
    let total_bytes = cell.in_flight().saturating_mul(2 * cell.size_bytes);
    Recipe {
        server_args: if total_bytes > 256 << 20 {
            vec![word("--body-total"), word(total_bytes)]
        } else {
            Vec::new()
        },
        ..request(Exchange::Post { path: "/echo".into(), size_bytes: cell.size_bytes })
    }
}

/// What all HTTP traffic has in common.
pub fn request(exchange: Exchange) -> Recipe {
    Recipe {
        servers: &SERVERS,
        server_args: Vec::new(),
        driver: Driver::Client(exchange),
        upstream: None,
        fixture: None,
        from_device_min: None,
        fit: Ok,
    }
}
