//! An echo server on io_uring, as two loops: the textbook one and a tuned one.

mod options;
mod plain;
mod tuned;

use onecore_linux::ring::{Feature, Support};
use onecore_server_common::{ServerArgs, WorkArgs};

use crate::options::Switches;

/// A TCP echo server on io_uring
#[derive(Debug, clap::Parser)]
#[command(
    name = "echo-uring",
    version,
    after_help = "\
Examples:
  echo-uring
  echo-uring --mode tuned --listen '[::1]:0' --cpus 2
  echo-uring --mode tuned --multishot off --task-run coop
  echo-uring --mode tuned --cpus 0 --sqpoll 1"
)]
pub struct Args {
    /// Which loop to run
    #[arg(long, default_value = "plain")]
    mode: Mode,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    switches: Switches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// The textbook design: one receive or one send outstanding per connection
    Plain,
    /// The best set of features that this kernel has
    Tuned,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.switches.refuse_conflicts(args.mode == Mode::Tuned)?;
    let support = Support::probe()?;
    support.require(Feature::MultishotAccept, "use echo-epoll")?;
    let mut settings = args.work.settings();
    settings.insert("model".into(), "io_uring".into());
    match args.mode {
        Mode::Plain => {
            drop(support);
            settings.extend(plain::settings());
            onecore_server_common::run(&args.server, settings, |worker| {
                plain::Server::new(worker, args.work.meter())
            })
        }
        Mode::Tuned => {
            support.require(Feature::BufferRing, "use --mode plain")?;
            let options = args.switches.resolve(&support)?;
            drop(support);
            settings.extend(options.settings());
            onecore_server_common::run(&args.server, settings, |worker| {
                tuned::Server::new(worker, args.work.meter(), &options)
            })
        }
    }
}
