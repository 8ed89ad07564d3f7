//! An echo server on one edge-triggered epoll loop.
//!
//! `server` is the loop, and `connection` is what happens to one socket on its turn.

mod batch;
mod connection;
mod reply;
mod server;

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
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut settings = args.work.settings();
    settings.extend([
        ("model".into(), "epoll".into()),
        ("buffer_bytes".into(), connection::BUFFER_BYTES.into()),
        ("spin".into(), args.spin.into()),
        ("batch_replies".into(), args.batch_replies.into()),
    ]);
    match args.batch_replies {
        false => serve(&args, settings, || reply::AtOnce),
        true => serve(&args, settings, batch::Batched::default),
    }
}

fn serve<R: reply::Replies>(
    args: &Args,
    settings: Settings,
    replies: fn() -> R,
) -> anyhow::Result<()> {
    onecore_server_common::run(&args.server, settings, |worker| {
        let shared = connection::Shared::new(args.work.meter())?;
        Ok(server::Server::new(worker, shared, replies(), args.spin)?)
    })
}
