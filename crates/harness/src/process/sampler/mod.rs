//! `perf record` on the CPU clock, which needs no hardware counters, and its stacks.

mod frames;
mod python;
pub(super) mod runtime;

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use onecore_linux::child::{Confinement, Group, Signal};
use onecore_linux::process::Stat;
use onecore_model::stacks::{Folded, NoStacks};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use self::frames::{Frame, Namer};
use self::runtime::Runtime;
use super::Server;
use super::server::POLL_EVERY;

/// A sample costs some microseconds, which would otherwise be much of what is seen.
const PERIOD_NS_MIN: u64 = 100_000;

const START_TIMEOUT: Duration = Duration::from_secs(10);

/// A JVM names its compiled code as it exits.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Copies nothing into the user's cache of build ids.
fn record(data: &Path) -> Command {
    let mut command = Command::new("perf");
    command
        .args(["record", "--no-buildid", "--no-buildid-cache", "-e", "cpu-clock", "-o"])
        .arg(data);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

fn failure(stderr: &str) -> NoStacks {
    let says = |words: &[&str]| words.iter().any(|word| stderr.contains(word));
    if says(&["not found for kernel", "is not installed"]) {
        // The distribution's wrapper, with no program for this kernel.
        NoStacks::NotInstalled
    } else if says(&["perf_event_paranoid", "ermission", "not permitted"]) {
        NoStacks::NotAllowed
    } else {
        NoStacks::PerfFailed
    }
}

/// The flag that gets as much of each stack as this user may see. Some kernels refuse a request for
/// their own frames where others leave them out. Each is tried on a command that does nothing.
pub fn can_sample() -> Result<&'static str, NoStacks> {
    let folder = TempDir::with_prefix("onecore-").map_err(|_| NoStacks::PerfFailed)?;
    let attempt =
        |flag| match record(&folder.path().join("perf.data")).args(["-g", flag, "true"]).output() {
            Ok(output) if output.status.success() => Ok(flag),
            Ok(output) => Err(failure(&String::from_utf8_lossy(&output.stderr))),
            Err(_) => Err(NoStacks::NotInstalled),
        };
    attempt("-g").or_else(|_| attempt("--user-callchains"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    pub period_ns: u64,
    pub folded: Folded,
    pub own: BTreeSet<String>,
}

pub struct Sampler {
    perf: Group,
    folder: TempDir,
    runtime: Runtime,
    namer: Namer,
    period_ns: u64,
}

impl Sampler {
    /// Returns once samples are being taken. `cpu_ns` is about how much CPU they are to cover.
    pub fn start(server: &mut Server, cpu_ns: u64) -> io::Result<Self> {
        server.look_for_children();
        let pids = &server.processes.members;
        let runtime = if server.status.is_some() { Runtime::BuiltIn } else { Runtime::of(pids) };
        let (folder, (unwinding, samples)) =
            (TempDir::with_prefix("onecore-")?, runtime.sampling());
        let (data, period_ns) =
            (folder.path().join("perf.data"), (cpu_ns / samples).max(PERIOD_NS_MIN));
        let mut command = record(&data);
        command.args(can_sample()).args([
            "-c",
            &period_ns.to_string(),
            "--call-graph",
            unwinding,
            "-p",
        ]);
        command.arg(Vec::from_iter(pids.iter().map(u32::to_string)).join(","));
        command.stderr(std::fs::File::create(folder.path().join("log"))?);
        let mut perf = Group::spawn(command, Confinement::default())?;

        // It writes what the processes have mapped, and then sleeps until its buffers fill.
        let (began, pid) = (Instant::now(), perf.leader.id());
        let has_begun = || {
            data.metadata().is_ok_and(|it| it.len() > 1024)
                && Stat::read(pid).is_some_and(|it| it.state == 'S')
        };
        while !has_begun() && perf.leader.try_wait()?.is_none() && began.elapsed() < START_TIMEOUT {
            std::thread::sleep(10 * POLL_EVERY);
        }
        Ok(Self { perf, folder, runtime, namer: Namer::new(runtime, pids), period_ns })
    }

    /// Ends the sampling, and the server unless it is attached to.
    pub fn stop(&mut self, server: &mut Server) {
        self.perf.signal(Signal::INT);
        let _ = self.perf.leader.wait();

        server.terminate(EXIT_TIMEOUT);
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("perf.data")
    }

    /// The server's files of names must still be there.
    pub fn samples(&self) -> Result<Samples, NoStacks> {
        self.read().ok().filter(|samples| !samples.folded.is_empty()).ok_or_else(|| {
            failure(&std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default())
        })
    }

    fn read(&self) -> anyhow::Result<Samples> {
        let mut python = match self.runtime {
            Runtime::Python => python::stacks(&self.data())?,
            _ => Default::default(),
        };
        let mut script = Command::new("perf");
        script
            .args(["script", "--no-inline", "--ns", "-F", "tid,time,ip,sym,dso", "-i"])
            .arg(self.data());
        // It would otherwise ask the network for debugging symbols.
        script
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut script = Group::spawn(script, Confinement::default())?;
        let lines =
            BufReader::new(script.leader.stdout.take().expect("stdout is piped")).split(b'\n');

        let mut samples = Samples { period_ns: self.period_ns, ..Samples::default() };
        let (mut heading, mut frames) = (String::new(), Vec::new());
        for line in lines {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if line.starts_with('\t') {
                frames.extend(Frame::parse(&line));
            } else if !line.trim().is_empty() {
                heading = line;
            } else {
                python::complete(
                    &mut frames,
                    sample_id(&heading).and_then(|id| python.remove(&id)),
                );
                self.namer.add(frames.drain(..).rev(), &mut samples);
            }
        }
        Ok(samples)
    }
}

/// The thread and the nanoseconds, from a heading such as `412 9000.123456789:`.
fn sample_id(heading: &str) -> Option<(i32, u64)> {
    let (thread, time) = heading.trim().split_once(' ')?;
    Some((thread.parse().ok()?, time.replace(['.', ':', ' '], "").parse().ok()?))
}
