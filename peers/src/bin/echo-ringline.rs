//! An echo server on ringline, which forwards its receive buffers without a copy.
//!
//! It does not use `run_direct_echo`, which fails the `own-bytes` scenario.

use std::error::Error;
use std::net::Ipv4Addr;

use onecore_peers::Options;
use ringline::{AsyncEventHandler, ConfigBuilder, ConnCtx, RinglineBuilder};

struct Echo(Options);

impl AsyncEventHandler for Echo {
    fn on_accept(&self, connection: ConnCtx) -> impl Future<Output = ()> + 'static {
        echo(connection, self.0)
    }

    fn create_for_worker(_: usize) -> Self {
        Self(Options::parse().expect("main has checked them"))
    }
}

async fn echo(connection: ConnCtx, options: Options) {
    connection.enable_recv_forward();
    loop {
        connection.recv_ready().await;
        let Ok(send) = connection.forward_held() else { return };
        // It learns how many bytes there were only once they have gone.
        let Ok(bytes @ 1..) = send.await else { return };
        options.work(bytes as usize);
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    Options::parse_for("uring")?;
    let port = onecore_peers::prepare()?;
    let config = ConfigBuilder::new()
        .workers(1)
        .pin_to_core(false)
        .tick_timeout_us(0)
        .send_slab_slots(4096)
        .backlog(4096)
        .sq_entries(4096)
        .recv_buffer(256, 16 << 10)
        .max_connections(4096)
        .build()?;
    let (_shutdown, workers) =
        RinglineBuilder::new(config).bind((Ipv4Addr::LOCALHOST, port).into()).launch::<Echo>()?;
    for worker in workers {
        worker.join().expect("a worker panicked")?;
    }
    Ok(())
}
