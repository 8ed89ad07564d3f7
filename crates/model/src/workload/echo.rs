//! Messages that come back as they were sent.

use crate::cell::Cell;

use crate::workload::{BuiltIn, Driver, Exchange, Recipe, Servers, word};

const SERVERS: Servers = Servers {
    built_in: &[
        BuiltIn { name: "threads", title: "Thread per connection", command: "echo-threads" },
        BuiltIn { name: "epoll", title: "epoll", command: "echo-epoll" },
        BuiltIn { name: "uring", title: "Plain io_uring", command: "echo-uring" },
        BuiltIn {
            name: "uring-tuned",
            title: "Tuned io_uring",
            command: "echo-uring --mode tuned",
        },
    ],
    baseline: "epoll",
    checked: true,
    only_program: None,
};

pub fn recipe(cell: &Cell) -> Recipe {
    let work_per = [word("--work-per"), word(cell.size_bytes)];
    Recipe {
        servers: &SERVERS,
        server_args: if cell.work_ns > 0 { work_per.into() } else { Vec::new() },
        driver: Driver::Client(Exchange::Bytes { size_bytes: cell.size_bytes }),
        upstream: None,
        fixture: None,
        from_device_min: None,
        fit: Ok,
    }
}
