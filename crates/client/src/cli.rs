//! The command line of `echo-load`, and the flags that other load programs share with it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use onecore_linux::address::resolve;
use onecore_linux::{cgroup, cpu, interrupt, limits};
use onecore_model::cell::{Arrivals, Cell, ClientEngine, ClientWait, Placement};
use onecore_model::exit::{self, unsupported, usage};
use onecore_model::private::{Message, Secrets};
use onecore_model::units::{self, CpuList, count_in};

use crate::intervals::{Intervals, Lines};
use crate::summary::Summary;
use crate::{Client, Echo, Options, Outcome, Phase, Rate};

/// Connections times pipeline depth. Each message in flight takes 8 to 24 bytes to track.
const IN_FLIGHT_MAX: u64 = 16_000_000;

/// A load client for any TCP echo server, which checks every byte of every reply
#[derive(Debug, clap::Parser)]
#[command(
    name = "echo-load",
    version,
    after_help = "\
Examples:
  echo-load 127.0.0.1:7777
  echo-load 127.0.0.1:7777 --connections 256 --size 4KiB --json
  echo-load 127.0.0.1:7777 --rate 20k --arrivals poisson --interval 1s --histogram-log run.hlog
  echo-load 127.0.0.1:7777 --connections 100 --churn"
)]
pub struct Args {
    /// The server
    #[arg(value_name = "HOST:PORT", value_parser = resolve)]
    target: SocketAddr,
    /// Bytes in each message, 1 to 16MiB
    #[arg(long, default_value = "64", value_parser = units::message_size)]
    size: u64,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let echo = Echo::new(args.size as usize, fastrand::u64(..));
    let connect = |options: &_| Ok((Client::connect(options, &echo, None)?, Some(args.size)));
    args.load.run(args.target, connect, || None)
}

/// A count, or a fraction for a rate that is low.
fn rate(text: &str) -> anyhow::Result<f64> {
    match text.trim().parse() {
        Ok(low @ 0.001..=1e6) => Ok(low),
        _ => count_in(units::RATE)(text).map(|count| count as f64),
    }
}

#[derive(Debug, clap::Args)]
pub struct LoadArgs {
    /// Connections that carry traffic, up to 1,000,000
    #[arg(long, value_name = "N", default_value = "64", value_parser = count_in(units::CONNECTIONS))]
    connections: u64,
    /// How long to measure
    #[arg(long, default_value = "3s", value_parser = units::positive_duration)]
    duration: Duration,
    /// Traffic before that, left out of the figures
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = units::duration)]
    warmup: Duration,
    /// The client's I/O loop; uring spends less CPU on each message, and needs Linux 6.1
    #[arg(long, default_value = "epoll")]
    engine: ClientEngine,
    /// How to wait for replies. On loopback the server pays for waking a client that sleeps; one that polls needs CPUs of its own
    #[arg(long, default_value = "sleep")]
    wait: ClientWait,
    /// Client threads [default: one for each of --cpus]
    #[arg(long, value_name = "N", value_parser = count_in(units::THREADS))]
    threads: Option<u64>,
    /// CPUs to pin them to [default: up to four, avoiding the first allowed core]
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuList>,
    /// How long a connection that is owed a reply may stay silent
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = units::positive_duration)]
    timeout: Duration,
    /// Messages a second over all connections, timed from when each was due [default: as fast as answered]
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// How --rate spaces the messages
    #[arg(long, default_value = "even", requires = "rate")]
    arrivals: Arrivals,
    /// Messages in flight on each connection, up to 1,024
    #[arg(long, value_name = "N", default_value = "1", value_parser = count_in(units::PIPELINE))]
    pipeline: u64,
    /// Connect, make one round trip and close, over and over
    #[arg(long)]
    churn: bool,
    /// Further connections that make one round trip and then stay silent
    #[arg(long, value_name = "N", default_value = "0", value_parser = count_in(0..=*units::CONNECTIONS.end()))]
    idle: u64,
    /// Print a line this often, 10ms or more (to stderr with --json)
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    interval: Option<Duration>,
    /// Write the latencies of each interval (1s by default) as an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    histogram_log: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// What a problem may not show.
    #[arg(skip)]
    pub(crate) secrets: Secrets,
}

impl LoadArgs {
    /// Drives `target` and prints the result. An invalid run is an error.
    /// `connect` also gives the size of a message, if it knows that. `diagnose` may know why no reply was right.
    pub(crate) fn run(
        &self,
        target: SocketAddr,
        connect: impl FnOnce(&Options) -> Result<(Client, Option<u64>), Vec<Message>>,
        diagnose: impl FnOnce() -> Option<String>,
    ) -> anyhow::Result<()> {
        let options = self.options(target)?;
        let lines = match (self.interval, self.json) {
            (None, _) => Lines::None,
            (Some(_), true) => Lines::Stderr,
            (Some(_), false) => Lines::Stdout,
        };
        let mut intervals = Intervals::new(lines, self.histogram_log.as_deref())?;
        interrupt::catch()?;
        let (mut outcome, size) = match connect(&options) {
            Ok((client, size)) => (self.measure(client, &mut intervals)?, size),
            Err(problems) => (Outcome::failed(problems), None),
        };
        if !outcome.problems.is_empty() && outcome.round_trips == 0 {
            outcome.problems.splice(..0, diagnose().map(Message::from));
        }
        let summary = Summary::new(&options, size, self.rate, outcome, &self.secrets);
        self.conclude(&if interrupt::requested() { summary.interrupted() } else { summary })
    }

    fn conclude(&self, summary: &Summary) -> anyhow::Result<()> {
        exit::print(if self.json { serde_json::to_string(summary)? } else { summary.to_string() })?;
        if interrupt::requested() {
            return Err(exit::interrupted("the run did not finish"));
        }
        if !summary.valid {
            bail!("the run is invalid:\n  {}", summary.problems().join("\n  "));
        }
        Ok(())
    }

    fn options(&self, target: SocketAddr) -> anyhow::Result<Options> {
        if self.churn && self.pipeline > 1 {
            return Err(usage("--churn makes one round trip per connection; leave out --pipeline"));
        }
        if (self.connections + self.idle) * self.pipeline > IN_FLIGHT_MAX {
            return Err(usage(
                "connections times --pipeline is over the limit of 16,000,000; lower one",
            ));
        }
        if self.interval.is_some_and(|interval| interval < Duration::from_millis(10)) {
            return Err(usage("--interval must be 10ms or more"));
        }
        if self.engine == ClientEngine::Uring {
            crate::check_uring_support()?;
        }
        let allowed = cpu::allowed()?;
        let cpus = match &self.cpus {
            Some(cpus) => cpus.check("--cpus", &allowed).map(|()| cpus.0.clone())?,
            None => default_cpus(&allowed, self.threads.unwrap_or(4) as usize),
        };
        let threads = self.threads.unwrap_or(cpus.len() as u64);
        limits::reserve_descriptors(self.connections + self.idle + 3 * threads)
            .map_err(unsupported)?;
        if let Some(quota) = cgroup::Quota::find().filter(|quota| quota.cpus < cpus.len() as f64) {
            exit::note(format_args!(
                "warning: a cgroup quota of {:.2} CPUs will freeze the client; raise it",
                quota.cpus
            ));
        }
        let (idle, pipeline, churn) = (self.idle, self.pipeline, self.churn);
        let cell =
            Cell { idle, pipeline, churn, ..Cell::new(Placement::Split, self.connections, 0) };
        let Self { engine, wait, timeout, .. } = *self;
        Ok(Options {
            engine,
            threads,
            cpus,
            wait,
            timeout,
            first_seq: crate::next_seq_block(),
            ..Options::new(target, cell)
        })
    }

    fn measure(&self, mut client: Client, intervals: &mut Intervals) -> anyhow::Result<Outcome> {
        let rate = self.rate.map(|per_second| Rate { per_second, arrivals: self.arrivals });
        let greeting = (self.idle > 0).then_some(Phase { greet: true, ..Phase::default() });
        let warmup = (!self.warmup.is_zero()).then_some(Phase {
            duration: self.warmup,
            rate,
            // It is all that there is to show after an early Ctrl-C.
            record: true,
            ..Phase::default()
        });
        for phase in greeting.into_iter().chain(warmup) {
            let outcome = client.run(phase);
            if !outcome.problems.is_empty() {
                return Ok(Outcome::failed(outcome.problems));
            } else if interrupt::requested() {
                return Ok(outcome);
            }
        }
        let interval =
            self.interval.or(self.histogram_log.as_ref().map(|_| Duration::from_secs(1)));
        let phase =
            Phase { duration: self.duration, rate, record: true, interval, ..Phase::default() };
        let mut written = intervals.start();
        let outcome = client.run_watched(phase, |latency| {
            if written.is_ok() {
                written = intervals.add(latency).inspect_err(|_| interrupt::request());
            }
        });
        written.map(|()| outcome)
    }
}

/// Servers take the first allowed CPU unless told otherwise, so keep off that core if possible.
fn default_cpus(allowed: &[usize], most: usize) -> Vec<usize> {
    let siblings = cpu::siblings(allowed[0]);
    let apart: Vec<_> =
        allowed[1..].iter().copied().filter(|cpu| !siblings.contains(cpu)).take(most).collect();
    if apart.is_empty() { allowed[allowed.len() - 1..].to_vec() } else { apart }
}
