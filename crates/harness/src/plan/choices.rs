//! Everything that can be chosen about a sweep. A plan file's keys are these flags' names.

use std::path::PathBuf;
use std::time::Duration;

use onecore_model::cell::{Arrivals, ClientWait, Placement, Traffic};
use onecore_model::plan::{Check, Entry, Metric};
use onecore_model::units::{self, CpuList, count_in};

use super::Remote;
use super::entries::entry;
use super::overlay;
use super::requests::OwnRequests;
use super::service::Service;

/// The value of [`Choices::warmup`] for `auto`.
pub const AUTO_WARMUP: Duration = Duration::MAX;

fn warmup(text: &str) -> anyhow::Result<Duration> {
    if text.trim() == "auto" { Ok(AUTO_WARMUP) } else { units::duration(text) }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum WaitChoice {
    Auto,
    Poll,
    Sleep,
}

impl WaitChoice {
    pub fn fixed(self) -> Option<ClientWait> {
        match self {
            Self::Auto => None,
            Self::Poll => Some(ClientWait::Poll),
            Self::Sleep => Some(ClientWait::Sleep),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum EngineChoice {
    /// epoll, since the io_uring client hands the server larger batches
    Auto,
    Epoll,
    Uring,
}

/// The traffic. A cell is measured for every combination of these lists.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Axes (each a list; every combination is measured)")]
pub struct Axes {
    /// What a round trip is: an echo, an HTTP request, or a read from a disk [default: echo]
    #[arg(long, value_name = "KIND,…", value_delimiter = ',')]
    pub traffic: Option<Vec<Traffic>>,
    /// Connections that carry traffic, each up to 1,000,000; for a disk, reads in flight
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_in(units::CONNECTIONS))]
    pub connections: Option<Vec<u64>>,
    /// Message sizes, each 1 to 16MiB
    #[arg(long, value_name = "SIZE,…", value_delimiter = ',', value_parser = units::message_size)]
    pub sizes: Option<Vec<u64>>,
    /// How to measure: capacity with padding or in bursts, end to end on separate CPUs (split), or CPU on a shared core [default: padded,split; burst,split where a server cannot be padded]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub placements: Option<Vec<Placement>>,
    /// Fixed rates: messages a second (20k), or a share of the baseline's capacity (50%)
    #[arg(long, alias = "rate", value_name = "RATE,…", value_delimiter = ',', value_parser = offer)]
    pub rates: Option<Vec<Offer>>,
    /// Messages in flight on each connection, each up to 1,024
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_in(units::PIPELINE))]
    pub pipeline: Option<Vec<u64>>,
    /// CPU time that the server burns on each message, each up to 100ms
    #[arg(long, value_name = "DURATION,…", value_delimiter = ',', value_parser = units::work)]
    pub work: Option<Vec<Duration>>,
    /// Further connections that stay silent
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_in(0..=*units::CONNECTIONS.end()))]
    pub idle: Option<Vec<u64>>,
    /// The server's loops, one to a CPU
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = count_in(units::THREADS))]
    pub workers: Option<Vec<u64>>,
    /// A new connection for every round trip
    #[arg(long, value_name = "BOOL,…", value_delimiter = ',', num_args = 0..=1, default_missing_value = "true", hide_possible_values = true, value_parser = clap::builder::BoolishValueParser::new())]
    pub churn: Option<Vec<bool>>,
}

impl Axes {
    pub fn overlay(&mut self, over: &Self) {
        overlay!(Self, self, over, {
            traffic, connections, sizes, placements, rates, pipeline, work, idle, workers, churn
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// As fast as the server answers.
    Closed,
    PerSecond(u64),
    Percent(u64),
}

fn offer(text: &str) -> anyhow::Result<Offer> {
    match text.trim().strip_suffix('%') {
        Some(percent) => count_in(1..=1000)(percent).map(Offer::Percent),
        None if text.trim() == "max" => Ok(Offer::Closed),
        None => count_in(units::RATE)(text.trim().trim_end_matches("/s")).map(Offer::PerSecond),
    }
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Choices {
    /// The plan to start from; see the list below [default: quick]
    #[arg(long, value_name = "NAME")]
    pub preset: Option<String>,
    /// Which built-in servers to measure: threads, epoll, uring, uring-tuned, control, or none. For HTTP:
    /// epoll, epoll-pool, uring. For a disk: threads, aio, uring, uring-registered
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', help_heading = "Servers")]
    pub servers: Option<Vec<String>>,
    /// Add a server of your own; repeatable. The command is split into words, without a shell
    #[arg(long = "server", value_name = "NAME=COMMAND {port}", value_parser = entry, help_heading = "Servers")]
    pub server: Vec<Entry>,
    /// The server that the ratios refer to [default: epoll, or aio for a disk]
    #[arg(long, value_name = "NAME", help_heading = "Servers")]
    pub baseline: Option<String>,
    /// The wall time to aim at for the whole run
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration, help_heading = "Length of the run")]
    pub budget: Option<Duration>,
    /// Measure in this many separate runs of each server, up to 1,000, and not in slices
    #[arg(long, value_name = "N", value_parser = count_in(1..=1000), help_heading = "Length of the run")]
    pub runs: Option<u64>,
    /// The length of each separate run [default: 3s]
    #[arg(long, value_parser = units::positive_duration, help_heading = "Length of the run")]
    pub duration: Option<Duration>,
    /// Traffic before a server is measured. With auto, a server that is not built in gets it for as long as its cost was seen to move, and for at least half a second [default: auto]
    #[arg(long, value_name = "auto|DURATION", value_parser = warmup, help_heading = "Length of the run")]
    pub warmup: Option<Duration>,
    /// How long a server may take to listen, or ssh to log in [default: 30s, or 5 times --timeout if that is more]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration, help_heading = "Servers")]
    pub start_timeout: Option<Duration>,
    /// The port to measure, of a server whose command has no {port} and that listens on several
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), help_heading = "Servers")]
    pub port: Option<u16>,
    /// Rank a server without the short form of `onecore check`, and mark it as unchecked
    #[arg(long, help_heading = "Servers")]
    pub no_check: bool,
    /// Count cycles, instructions and cache misses, which makes context switches more expensive
    #[arg(long, help_heading = "Verdicts")]
    pub counters: bool,
    /// The client's I/O loop [default: auto, which is epoll]
    #[arg(long, value_name = "NAME", help_heading = "The client")]
    pub client_engine: Option<EngineChoice>,
    /// How the client waits on split placements. With auto it polls if it has CPUs of its own; sleep,poll measures both [default: auto]
    #[arg(long, value_name = "HOW,…", value_delimiter = ',', help_heading = "The client")]
    pub client_wait: Option<Vec<WaitChoice>>,
    /// How long a connection may stay silent [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration, help_heading = "The client")]
    pub timeout: Option<Duration>,
    /// The p99 that a fixed rate must stay under; a gate checks it only if it is given [default: 1ms]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration, help_heading = "Verdicts")]
    pub slo: Option<Duration>,
    /// How fixed rates space their messages [default: even]
    #[arg(long, help_heading = "The client")]
    pub arrivals: Option<Arrivals>,
    /// What ratios compare on split placements [default: throughput, or server_cpu at a fixed rate]
    #[arg(long, help_heading = "Verdicts")]
    pub metric: Option<Metric>,
    /// CPUs for the server, one for each worker [default: the first allowed]
    #[arg(long, value_name = "LIST", help_heading = "Servers")]
    pub server_cpus: Option<CpuList>,
    /// CPUs for the client [default: up to four others for each worker]
    #[arg(long, value_name = "LIST", help_heading = "The client")]
    pub client_cpus: Option<CpuList>,
    /// Client threads on split placements [default: one for each client CPU]
    #[arg(long, value_name = "N", value_parser = count_in(units::THREADS), help_heading = "The client")]
    pub client_threads: Option<u64>,
    /// The seed for the order of the slices [default: random]
    #[arg(long, value_name = "N", help_heading = "Length of the run")]
    pub seed: Option<u32>,
    /// PASS, or FAIL with exit code 1 if a server is worse than the baseline: in CPU or speed by more than this, or in failures, pauses, memory or idle CPU. With no --budget it measures until it can tell, for up to 5 minutes; INCONCLUSIVE exits with 4
    #[arg(long, value_name = "PERCENT", value_parser = units::percent, help_heading = "Verdicts")]
    pub fail_if_worse: Option<f64>,
    /// Leave these out of --fail-if-worse
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', help_heading = "Verdicts")]
    pub skip_checks: Option<Vec<Check>>,
    /// Afterwards, sample a further process of each server with perf, and name what differs. A gate that fails on CPU does so anyway
    #[arg(long, help_heading = "Verdicts")]
    pub profile: bool,
    /// Make no profile, even after a gate has failed
    #[arg(long, conflicts_with = "profile", help_heading = "Verdicts")]
    pub no_profile: bool,
    /// Exit with 0 where --fail-if-worse cannot tell
    #[arg(long, help_heading = "Verdicts")]
    pub allow_inconclusive: bool,
    /// The folder for the records [default: a new one under results/]
    #[arg(long, value_name = "DIR", help_heading = "Files and output")]
    pub out: Option<PathBuf>,
    /// Where to make the files that are served or read; they are removed afterwards [default: --out]
    #[arg(long, value_name = "DIR", help_heading = "Files and output")]
    pub scratch: Option<PathBuf>,
    /// The size of the file for disk reads, from 16MiB up [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Files and output")]
    pub disk_file_size: Option<u64>,
    /// Finish the run in --out; with no other flag, by its stored plan
    #[arg(long, help_heading = "Files and output")]
    pub resume: bool,
    /// Store commands and requests in the records, which otherwise leave them out
    #[arg(long, help_heading = "Files and output")]
    pub record_commands: bool,
    /// Print the cells, the CPUs and the estimate, and measure nothing
    #[arg(long, help_heading = "Files and output")]
    pub dry_run: bool,
    /// Print the full tables, and not the summary
    #[arg(long, help_heading = "Files and output")]
    pub verbose: bool,
    #[command(flatten)]
    pub axes: Axes,
    #[command(flatten)]
    pub requests: OwnRequests,
    #[command(flatten)]
    pub service: Service,
    #[command(flatten)]
    pub remote: Remote,
}

impl Choices {
    /// Lays `over` on top. Its way of setting the length of the run replaces ours.
    pub fn overlay(&mut self, over: &Self) {
        if over.budget.is_some() {
            self.duration = None;
        } else if over.runs.is_some() || over.duration.is_some() {
            self.budget = None;
        }
        overlay!(Self, self, over, {
            preset, servers, baseline, budget, runs, duration, warmup, start_timeout, client_engine,
            client_wait, port, skip_checks, timeout, slo, arrivals, metric, server_cpus, client_cpus, client_threads, seed,
            fail_if_worse, out, scratch, disk_file_size;
            server, profile, no_profile, allow_inconclusive, no_check, counters, record_commands, resume, dry_run, verbose, axes, requests, service, remote
        });
        overlay!(Remote, self.remote, remote, {
            server_host, client_host, server_address, ssh, remote_onecore
        });
        self.server.extend(server.iter().cloned());
        self.allow_inconclusive |= allow_inconclusive;
        if *profile || *no_profile {
            (self.profile, self.no_profile) = (*profile, *no_profile);
        }
        self.no_check |= no_check;
        self.counters |= counters;
        self.record_commands |= record_commands;
        self.resume |= resume;
        self.dry_run |= dry_run;
        self.verbose |= verbose;
        self.axes.overlay(axes);
        self.requests.overlay(requests);
        self.service.overlay(service);
    }

    /// Whether anything here would change the plan.
    pub fn shapes_plan(&self) -> bool {
        let mut rest = self.clone();
        (rest.record_commands, rest.resume, rest.dry_run, rest.verbose) = Default::default();
        (rest.fail_if_worse, rest.allow_inconclusive, rest.skip_checks) = Default::default();
        (rest.out, rest.scratch, rest.remote, rest.profile, rest.no_profile) = Default::default();
        rest != Self::default()
    }
}
