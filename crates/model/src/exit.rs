//! How every binary talks and ends: results on stdout, the rest on stderr, and an exit code.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

/// The exit code of a program that cannot run on this host.
pub const UNSUPPORTED: u8 = 3;

/// An error with an exit code of its own. Any other error exits with 1.
#[derive(Debug)]
pub enum Failure {
    Usage(String),
    Unsupported(String),
    Interrupted(String),
    /// A gate could not decide.
    Inconclusive(String),
    /// Nobody reads stdout any more, which is a quiet exit.
    ClosedPipe,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Usage(text)
            | Self::Unsupported(text)
            | Self::Interrupted(text)
            | Self::Inconclusive(text) => text.fmt(f),
            Self::ClosedPipe => "stdout is closed".fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

pub fn usage(problem: impl Display) -> anyhow::Error {
    Failure::Usage(problem.to_string()).into()
}

pub fn unsupported(problem: impl Display) -> anyhow::Error {
    Failure::Unsupported(problem.to_string()).into()
}

pub fn interrupted(remark: impl Display) -> anyhow::Error {
    Failure::Interrupted(remark.to_string()).into()
}

/// Reports a program's error, if any, and gives its exit code.
pub fn finish(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (label, code) = match error.downcast_ref() {
        Some(Failure::ClosedPipe) => return ExitCode::SUCCESS,
        Some(Failure::Usage(_)) => ("error", 2),
        Some(Failure::Unsupported(_)) => ("error", UNSUPPORTED),
        Some(Failure::Inconclusive(_)) => ("error", 4),
        Some(Failure::Interrupted(_)) => ("interrupted", 130),
        None => ("error", 1),
    };
    note(format_args!("{label}: {error:#}"));
    ExitCode::from(code)
}

/// Writes a result and a newline to stdout.
pub fn print(result: impl Display) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{result}").and_then(|()| stdout.flush()).map_err(from_stdout)
}

/// What it means that writing to stdout has failed.
pub fn from_stdout(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe.into(),
        _ => anyhow::anyhow!("cannot write to stdout: {error}"),
    }
}

/// Writes a line to stderr. Unlike `eprintln!` it does not panic when nobody listens.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
