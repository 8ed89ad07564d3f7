//! A running server. Dropping it kills its whole process group.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_contract::exit;
use onecore_contract::status::{Settings, Status};
use onecore_contract::units::{CpuList, show_duration};
use onecore_sys::child::{Confinement, Group, Signal};
use onecore_sys::process::{self, Stat};
use onecore_sys::{cpu, interrupt, perf};
use serde::{Deserialize, Serialize};

use crate::output::{self, Tail};
use crate::program::Launch;

const POLL_EVERY: Duration = Duration::from_millis(1);

/// Why a server did not start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// It cannot run on this host or in this cell, which is not its fault.
    pub unsupported: bool,
    pub problem: String,
}

impl From<String> for Refusal {
    fn from(problem: String) -> Self {
        Self { unsupported: false, problem }
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        let denied = error.kind() == std::io::ErrorKind::PermissionDenied;
        let remedy = if denied { "; make the program executable with `chmod +x`" } else { "" };
        format!("cannot run it: {error}{remedy}").into()
    }
}

/// Runs a built-in program that ends by itself, with further `arguments`, and returns its output,
/// which must be short. An invalid result, with exit code 1, is output too.
pub fn run_to_end(launch: &Launch, arguments: &[&str]) -> Result<String, Refusal> {
    let (mut group, stderr) = spawn(launch, 0, arguments)?;
    let status = loop {
        match group.leader.try_wait()? {
            Some(status) => break status,
            None if interrupt::requested() => return Err("interrupted".to_owned().into()),
            None => sleep(20 * POLL_EVERY),
        }
    };
    let output = std::io::read_to_string(group.leader.stdout.take().expect("stdout is piped"))?;
    if output.is_empty() { Err(early_end(status, &stderr)) } else { Ok(output) }
}

fn spawn(launch: &Launch, port: u16, arguments: &[&str]) -> Result<(Group, Tail), Refusal> {
    if let Some(problem) = launch.impossibility() {
        return Err(Refusal { unsupported: true, problem: problem.into() });
    }
    let mut command = launch.command(port)?;
    command.args(arguments).stdin(Stdio::null()).stderr(Stdio::piped());
    command.stdout(if launch.entry.is_built_in() { Stdio::piped() } else { Stdio::null() });
    let Launch { batch, descriptors, .. } = *launch;
    let mut group =
        Group::spawn(command, Confinement { cpus: launch.allowed_cpus().0, batch, descriptors })?;
    let stderr = Tail::follow(group.leader.stderr.take().expect("stderr is piped"))?;
    Ok((group, stderr))
}

fn early_end(status: ExitStatus, stderr: &Tail) -> Refusal {
    match status.code() == Some(exit::UNSUPPORTED.into()) {
        true => Refusal {
            unsupported: true,
            problem: stderr.text().trim_start_matches("error: ").into(),
        },
        false => stderr.after(format!("it ended before it was ready ({status})")).into(),
    }
}

pub struct Server {
    pub address: SocketAddr,
    /// Empty unless the server is built in.
    pub settings: Settings,
    pub(crate) group: Group,
    pub(crate) status: Option<Receiver<Status>>,
    pub(crate) workers: usize,
    /// The processes last seen in its family.
    pub(crate) members: Vec<u32>,
    pub(crate) hardware: Vec<(&'static str, perf::Counter)>,
    allowed_cpus: CpuList,
    stderr: Tail,
}

impl Server {
    /// Returns once the server accepts connections.
    pub fn start(launch: &Launch) -> Result<Self, Refusal> {
        let ours = launch.entry.is_built_in();
        let port = if ours { 0 } else { TcpListener::bind((launch.ip, 0))?.local_addr()?.port() };
        let (mut group, stderr) = spawn(launch, port, &[])?;
        let mut server = Self {
            address: SocketAddr::new(launch.ip, port),
            settings: Settings::new(),
            stderr,
            status: group.leader.stdout.take().map(output::status_lines).transpose()?,
            workers: launch.cpus.len(),
            members: vec![group.leader.id()],
            hardware: Vec::new(),
            allowed_cpus: launch.allowed_cpus(),
            group,
        };
        server.await_listening(launch.patience)?;
        server.open_hardware_counters();
        Ok(server)
    }

    fn await_listening(&mut self, patience: Duration) -> Result<(), Refusal> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline && !interrupt::requested() {
            if self.is_listening() {
                return Ok(());
            }
            if let Some(status) = self.exit_status() {
                return Err(early_end(status, &self.stderr));
            }
            sleep(POLL_EVERY);
        }
        let (port, patience) = (self.address.port(), show_duration(patience));
        let problem =
            format!("it did not listen on port {port} within {patience}; it must use {{port}}");
        Err(self.stderr.after(problem).into())
    }

    fn is_listening(&mut self) -> bool {
        let Some(status) = &self.status else {
            // With nobody listening, a socket can end up connected to itself.
            let probe = TcpStream::connect_timeout(&self.address, Duration::from_millis(200));
            return probe.and_then(|it| it.local_addr()).is_ok_and(|from| from != self.address);
        };
        let Ok(Status::Ready { listen, settings, .. }) = status.recv_timeout(POLL_EVERY) else {
            return false;
        };
        (self.address, self.settings) = (listen, settings);
        true
    }

    pub fn pid(&self) -> u32 {
        self.group.leader.id()
    }

    /// How it ended, once no process of it is left running.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.group.leader.try_wait().ok()??;
        process::family(self.pid()).iter().all(|(_, stat)| stat.state == 'Z').then_some(status)
    }

    /// What is known of a server that misbehaved: whether it has ended, and its last words.
    pub fn post_mortem(&mut self) -> Option<String> {
        let stderr = self.stderr.text();
        let ended = self.exit_status().map(|status| format!("the server ended ({status})"));
        let said = (!stderr.is_empty()).then(|| format!("its stderr ends: {stderr}"));
        [ended, said].into_iter().flatten().reduce(|ended, said| format!("{ended}; {said}"))
    }

    /// Stops every thread where it stands, and returns once they have stopped.
    pub fn freeze(&mut self) {
        self.group.signal(Signal::STOP);
        self.look_for_children();
        let deadline = Instant::now() + Duration::from_secs(2);
        for &pid in &self.members {
            for tid in process::threads(pid) {
                let running = || {
                    Stat::of_thread(pid, tid).is_some_and(|it| matches!(it.state, 'R' | 'S' | 'D'))
                };
                while running() && Instant::now() < deadline {
                    sleep(POLL_EVERY / 10);
                }
            }
        }
    }

    pub fn thaw(&self) {
        self.group.signal(Signal::CONT);
    }

    /// Sends SIGTERM and waits. `None` means that it is still running after `patience`.
    pub fn terminate(&mut self, patience: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + patience;
        let mut status = self.exit_status();
        if status.is_none() {
            self.group.signal(Signal::TERM);
            self.thaw();
        }
        while status.is_none() && Instant::now() < deadline {
            sleep(POLL_EVERY / 4);
            status = self.exit_status();
        }
        status
    }

    /// Asks `/proc` whether the server keeps to its CPUs and, if it is built in, whether it uses
    /// the interface that it is named for. `connections` must be open and served.
    pub fn confirm(&mut self, connections: u64) -> Result<(), String> {
        self.look_for_children();
        for tid in self.members.iter().flat_map(|&pid| process::threads(pid)) {
            let cpus = CpuList(cpu::allowed_for(tid).unwrap_or_default());
            if !cpus.iter().all(|cpu| self.allowed_cpus.contains(cpu)) {
                let (name, given) = (process::thread_name(tid), &self.allowed_cpus);
                return Err(format!(
                    "its thread `{name}` may run on CPUs {cpus}, but it was given {given}"
                ));
            }
        }
        let Some(named) = self.settings.get("model").and_then(|model| model.as_str()) else {
            return Ok(());
        };
        let descriptors = process::descriptors(self.pid());
        let holds = |kind: &str| descriptors.iter().any(|it| it == &format!("anon_inode:[{kind}]"));
        let found = match (holds("io_uring"), holds("eventpoll")) {
            (true, false) => "io_uring",
            (false, true) => "epoll",
            (false, false) if process::threads(self.pid()).len() as u64 > connections => "threads",
            _ => "something else",
        };
        if found == named {
            Ok(())
        } else {
            Err(format!("it claims {named}, but /proc shows {found}"))
        }
    }
}
