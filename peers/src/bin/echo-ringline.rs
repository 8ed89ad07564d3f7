//! An echo server on ringline, in its fastest mode, which echoes straight from its completions.

use std::error::Error;
use std::net::Ipv4Addr;

use ringline::{AsyncEventHandler, ConfigBuilder, ConnCtx, RinglineBuilder};

struct Echo;

impl AsyncEventHandler for Echo {
    fn on_accept(&self, connection: ConnCtx) -> impl Future<Output = ()> + 'static {
        async move { connection.run_direct_echo().await }
    }

    fn create_for_worker(_: usize) -> Self {
        Self
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let port = onecore_peers::prepare()?;
    let config = ConfigBuilder::new()
        .workers(1)
        .pin_to_core(false)
        .backlog(4096)
        .sq_entries(4096)
        .recv_buffer(256, 16 << 10)
        .max_connections(4096)
        .build()?;
    let (_shutdown, workers) = RinglineBuilder::new(config).bind((Ipv4Addr::LOCALHOST, port).into()).launch::<Echo>()?;
    for worker in workers {
        worker.join().expect("a worker panicked")?;
    }
    Ok(())
}
