//! An echo server on one edge-triggered epoll loop.
//!
//! `server` is the loop, and `connection` is what happens to one socket on its turn.

mod batch;
mod connection;

mod server;
mod splice;

use onecore_model::status::Settings;
use onecore_server_common::{ServerArgs, WorkArgs};

/// A TCP echo server on one edge-triggered epoll loop
#[derive(Debug, clap::Parser)]
#[command(
    name = "echo-epoll",
    version,
    after_help = "\
Examples:
  echo-epoll
  echo-epoll --listen '[::1]:0' --cpus 2
  echo-epoll --cpus 0-3 --work 5us"
)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    work: WorkArgs,
    /// Poll without ever sleeping, which burns the whole CPU
    #[arg(long)]
    spin: bool,
    /// Send a turn's replies together, as a ring does: later, but the client is woken less often
    #[arg(long)]
    batch_replies: bool,
    /// Move messages of 16 KiB and more through a pipe, without copying them
    #[arg(long, conflicts_with = "batch_replies")]
    splice: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.work.settings();
    settings.extend([
        ("model".into(), "epoll".into()),
        ("buffer_bytes".into(), connection::BUFFER_BYTES.into()),
        ("spin".into(), args.spin.into()),
        ("batch_replies".into(), args.batch_replies.into()),
        ("splice".into(), args.splice.into()),
    ]);
    if args.splice {
        serve(&args, settings, splice::Spliced::new)
    } else if args.batch_replies {
        serve(&args, settings, || Ok(batch::Batched::default()))
    } else {
        serve(&args, settings, || Ok(server::Plain))
    }
}

fn serve<V: server::Variant>(
    args: &Args,
    settings: Settings,
    variant: fn() -> anyhow::Result<V>,
) -> anyhow::Result<()> {
    onecore_server_common::run(&args.server, settings, |worker| {
        Ok(server::Server::new(worker, args.work.meter(), variant()?, args.spin)?)
    })
}
