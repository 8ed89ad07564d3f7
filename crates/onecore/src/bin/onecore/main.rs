//! The `onecore` command. Each subcommand only connects the crates that do the work.

mod check;
mod doctor;
mod manuals;
mod reports;

use std::process::ExitCode;

use clap::Parser;
use onecore_harness::process::supervisor;
use onecore_model::exit;

/// Threads, epoll or io_uring? Measure it on one core of your own machine
#[derive(Debug, Parser)]
#[command(
    name = "onecore",
    version,
    after_help = "\
Examples:
  onecore doctor
  onecore sweep
  onecore report results/run-20260101-120000 --format markdown
  onecore check -- ./my-server --port {port}"
)]
enum Command {
    /// Measure servers side by side, and say which wins where
    Sweep(Box<onecore_harness::plan::Args>),
    /// Rebuild a run's report from its records
    Report(reports::ReportArgs),
    /// Line up the matching cells of runs from different kernels, machines or builds
    Compare(reports::CompareArgs),
    /// Run the correctness scenarios against any echo server
    Check(check::Args),
    /// Describe this machine, and what stands in the way of measuring on it
    Doctor(doctor::Args),
    /// Print shell completions for all of onecore's programs
    Completions(manuals::CompletionsArgs),
    /// Write man pages for all of onecore's programs
    Man(manuals::ManArgs),
    /// What `sweep --server-host` and `--client-host` run on the other machine
    #[command(hide = true)]
    Agent,
    /// The parent of a server that is not ours, which finds and stops all its processes
    #[command(hide = true)]
    Supervise {
        stdin: supervisor::Stdin,
        #[arg(required = true, last = true)]
        command: Vec<std::ffi::OsString>,
    },
}

fn main() -> ExitCode {
    exit::finish(match Command::parse() {
        Command::Sweep(args) => reports::sweep(&args),
        Command::Report(args) => reports::report(&args),
        Command::Compare(args) => reports::compare(&args),
        Command::Check(args) => check::run(args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions(args) => manuals::completions(&args),
        Command::Man(args) => manuals::man(&args),
        Command::Agent => onecore_harness::hosts::serve_agent(),
        Command::Supervise { stdin, command } => {
            supervisor::supervise(&command, stdin).map_err(Into::into)
        }
    })
}

/// A paragraph that fits a terminal, with `label` before its first line.
fn hanging(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.chars().count());
    textwrap::fill(
        text,
        textwrap::Options::new(100).initial_indent(label).subsequent_indent(&indent),
    )
}
