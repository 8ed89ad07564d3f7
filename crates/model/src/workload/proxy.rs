//! Requests that are relayed to an upstream, alone or mixed with static files.

use crate::cell::{Cell, Traffic};
use crate::workload::{Arg, Exchange, Fixture, Recipe, Upstream, http, word};

/// The file that the upstream answers with, beneath the same folder as the static ones.
pub const PATH: &str = "api/reply.bin";
pub const REPLY_BYTES: u64 = 1 << 10;

pub(crate) fn alone() -> Recipe {
    Recipe { fit: |cell| Ok(Cell { size_bytes: REPLY_BYTES, ..cell }), ..beside_files(0, 0) }
}

pub(crate) fn mixed(cell: &Cell) -> Recipe {
    let mut recipe = beside_files(16, cell.size_bytes);
    recipe.server_args.extend([word("--root"), Arg::Fixture]);
    recipe
}

fn beside_files(count: u32, size_bytes: u64) -> Recipe {
    Recipe {
        server_args: ["--upstream", "127.0.0.1:{upstream_port}", "--proxy-prefix", "/api/"]
            .map(word)
            .into(),
        fixture: Some(Fixture::Folder { count, size_bytes, evicted: false }),
        upstream: Some(Upstream {
            server: &crate::workload::own::UPSTREAMS[1].0,
            traffic: Traffic::File,
        }),
        ..http::request(Exchange::Proxied { count, size_bytes })
    }
}
