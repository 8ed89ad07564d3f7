//! What can go wrong with a server apart from its replies, each with its remedy.

use std::time::Duration;
use std::{fmt, io};

use onecore_linux::address::ONLY_TCP;
use onecore_model::private::Message;
use onecore_model::record::Outcome;
use onecore_model::units::{CpuList, show_duration};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub enum Problem {
    NoSpareCpu,
    NotToldOfWork,
    /// Told to burn so much more on each message, its CPU grew by another amount.
    IgnoresPadding {
        asked_ns: u64,
        burnt_ns: f64,
    },
    NotToldOfRoot,
    CannotRun(io::Error),
    EndedEarly(std::process::ExitStatus),
    NotListening {
        wanted: Option<u16>,
        found: Vec<u16>,
        timeout: Duration,
    },
    SeveralPorts(Vec<u16>),
    OnlyUnixSocket,
    SharesItsPort(u16),
    LeftItsCpus {
        cpus: CpuList,
        given: CpuList,
    },
    WrongInterface {
        claimed: String,
        found: &'static str,
    },
    /// It answered, but none of the processes that we can see did the work.
    UsedNoCpu,
    NoSuchProcess(u32),
    AddressNotStored,
    NotItsPort {
        pid: u32,
        port: u16,
    },
    /// It may be behind a forwarder, so only its CPU could show that it does the work.
    CpuIgnoresTraffic,
    ChildrenNotCounted,
    PrepareFailed(std::process::ExitStatus),
    PrepareUnfinished(Duration),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSpareCpu => f.write_str(
                "it needs a whole core besides the server's and the client's, and this host has too few",
            ),
            Self::NotToldOfWork => f.write_str(
                "this cell adds work to each message; pass {work} or {work_ns} to the server",
            ),
            Self::IgnoresPadding { asked_ns, burnt_ns } => write!(
                f,
                "its cost does not follow its padding: told to burn {} µs more on each message, it used {:.1} µs more CPU; make it spin for {{work}} once for each message, or use --placements burst,split",
                asked_ns / 1000,
                burnt_ns / 1e3
            ),
            Self::NotToldOfRoot => f.write_str("this cell asks for files; pass {root} to the server"),
            Self::CannotRun(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                write!(f, "cannot run it: {error}; make the program executable with chmod +x")
            }
            Self::CannotRun(error) => write!(f, "cannot run it: {error}"),
            Self::EndedEarly(status) => write!(f, "it ended before it was ready ({status})"),
            Self::NotListening { wanted, found, timeout } => {
                let on = wanted.map_or("any TCP port".into(), |port| format!("port {port}"));
                write!(f, "it did not listen on {on} within {}", show_duration(*timeout))?;
                match found[..] {
                    [] => f.write_str("; raise --start-timeout if it is slow to start, and check that it uses {port}"),
                    _ => write!(f, ", but on {found:?}; leave {{port}} out of its command, and pick one with --port"),
                }
            }
            Self::SeveralPorts(ports) => write!(f, "it listens on the ports {ports:?}; pick one with --port"),
            Self::OnlyUnixSocket => write!(f, "it listens on a Unix socket alone, and {ONLY_TCP}"),
            Self::SharesItsPort(port) => write!(f, "other processes answer on port {port} too, and their CPU would not be counted; give --attach the pid of a parent of them all, or run one alone"),
            Self::LeftItsCpus { cpus, given } => {
                write!(f, "a thread may run on CPUs {cpus}, but it was given {given}; it must keep its affinity")
            }
            Self::WrongInterface { claimed, found } => {
                write!(f, "it claims {claimed}, but /proc shows {found}")
            }
            Self::UsedNoCpu => f.write_str(
                "its processes used no CPU, so something else answered; start the server itself, and not through Docker, systemd or ssh, or give its own pid to --attach",
            ),
            Self::NoSuchProcess(pid) => write!(f, "no process {pid} is running; give the server's pid as this host sees it"),
            Self::NotItsPort { pid, port } => write!(f, "neither process {pid} nor a descendant listens on port {port}; give the server's own pid and its own port"),
            Self::AddressNotStored => f.write_str("its address was not stored; give --attach again"),
            Self::CpuIgnoresTraffic => f.write_str("its process was not seen to hold the port, and its CPU does not follow the traffic; give the server's own pid"),
            Self::ChildrenNotCounted => f.write_str("it does not wait for its child processes, so the kernel discards their CPU time and there is no CPU figure; make it wait for them, and not ignore SIGCHLD"),
            Self::PrepareFailed(status) => write!(f, "--prepare failed ({status})"),
            Self::PrepareUnfinished(timeout) => write!(f, "--prepare did not finish within {}; raise --start-timeout", show_duration(*timeout)),
        }
    }
}

/// Why a server did not start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// It cannot run on this host or in this cell, which is not its fault.
    pub unsupported: bool,
    pub problem: Message,
}

impl Refusal {
    pub fn outcome(&self) -> Outcome {
        if self.unsupported { Outcome::Unsupported } else { Outcome::Invalid }
    }
}

impl From<Message> for Refusal {
    fn from(problem: Message) -> Self {
        Self { unsupported: false, problem }
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        let unsupported = matches!(
            problem,
            Problem::NoSpareCpu
                | Problem::NotToldOfWork
                | Problem::IgnoresPadding { .. }
                | Problem::NotToldOfRoot
                | Problem::SeveralPorts(_)
                | Problem::ChildrenNotCounted
        );
        Self { unsupported, problem: problem.to_string().into() }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Problem::CannotRun(error).into()
    }
}
