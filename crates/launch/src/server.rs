//! A running server. Dropping it kills all its processes.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_contract::exit;
use onecore_contract::status::{Counter, Settings, Status};
use onecore_contract::units::CpuList;
use onecore_sys::child::{Confinement, Signal};
use onecore_sys::process::{self, Stat};
use onecore_sys::{cpu, interrupt, net, perf};

use crate::output::{self, Tail};
use crate::problem::{Problem, Refusal};
use crate::processes::Processes;
use crate::program::Launch;

const POLL_EVERY: Duration = Duration::from_millis(1);

/// Runs a built-in program that ends by itself, with further `arguments`, and returns its output.
/// An invalid result, with exit code 1, is output too.
pub fn run_to_end(launch: &Launch, arguments: &[&str]) -> Result<String, Refusal> {
    let (mut processes, stderr) = spawn(launch, 0, arguments)?;
    let stdout = processes.child().stdout.take().expect("stdout is piped");
    while net::wait_readable([stdout.as_fd()], Some(100 * POLL_EVERY))? == [false] {
        if interrupt::requested() {
            return Err("interrupted".to_owned().into());
        }
    }
    let (output, status) = (std::io::read_to_string(stdout)?, processes.child().wait()?);
    if output.is_empty() { Err(early_end(launch, status, &stderr)) } else { Ok(output) }
}

fn spawn(launch: &Launch, port: u16, arguments: &[&str]) -> Result<(Processes, Tail), Refusal> {
    if let Some(problem) = launch.impossibility() {
        return Err(problem.into());
    }
    let mut command = launch.command(port)?;
    command.args(arguments);
    let Launch { batch, descriptors, .. } = *launch;
    let confinement = Confinement { cpus: launch.allowed_cpus().0, batch, descriptors };
    let mut processes = Processes::spawn(command, confinement, launch.entry.is_built_in())?;
    let stderr = Tail::follow(processes.child().stderr.take().expect("stderr is piped"))?;
    Ok((processes, stderr))
}

/// Exit code 3 means "unsupported" only in our own programs.
fn early_end(launch: &Launch, status: ExitStatus, stderr: &Tail) -> Refusal {
    match launch.entry.runs_our_program() && status.code() == Some(exit::UNSUPPORTED.into()) {
        true => Refusal {
            unsupported: true,
            problem: stderr.text().trim_start_matches("error: ").into(),
        },
        false => stderr.after(Problem::EndedEarly(status).to_string()).into(),
    }
}

pub struct Server {
    pub address: SocketAddr,
    /// Empty unless the server is built in.
    pub settings: Settings,
    pub(crate) processes: Processes,
    pub(crate) status: Option<Receiver<Status>>,
    pub(crate) workers: usize,
    pub(crate) hardware: Vec<(Counter, perf::Counter)>,
    allowed_cpus: CpuList,
    stderr: Tail,
}

impl Server {
    /// Returns once the server accepts connections.
    pub fn start(launch: &Launch) -> Result<Self, Refusal> {
        let ours = launch.entry.is_built_in();
        let port = if ours { 0 } else { TcpListener::bind((launch.ip, 0))?.local_addr()?.port() };
        let (mut processes, stderr) = spawn(launch, port, &[])?;
        let mut server = Self {
            address: SocketAddr::new(launch.ip, port),
            settings: Settings::new(),
            stderr,
            status: processes.child().stdout.take().map(output::status_lines).transpose()?,
            workers: launch.cpus.len(),
            hardware: Vec::new(),
            allowed_cpus: launch.allowed_cpus(),
            processes,
        };
        server.await_listening(launch)?;
        server.look_for_children();
        Ok(server)
    }

    fn await_listening(&mut self, launch: &Launch) -> Result<(), Refusal> {
        let deadline = Instant::now() + launch.patience;
        while Instant::now() < deadline && !interrupt::requested() {
            if self.is_listening() {
                return Ok(());
            }
            if let Some(status) = self.exit_status() {
                return Err(early_end(launch, status, &self.stderr));
            }
            sleep(POLL_EVERY);
        }
        let problem = Problem::NotListening { port: self.address.port(), timeout: launch.patience };
        Err(self.stderr.after(problem.to_string()).into())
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
        self.processes.leader()
    }

    /// How it ended, once no process of it is left running.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.processes.exit_status()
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
        self.look_for_children();
        self.processes.signal(Signal::STOP);
        let deadline = Instant::now() + Duration::from_secs(2);
        for &pid in &self.processes.members {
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
        self.processes.signal(Signal::CONT);
    }

    /// Sends SIGTERM and waits. `None` means that it is still running after `timeout`.
    pub fn terminate(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + timeout;
        let mut status = self.exit_status();
        if status.is_none() {
            self.look_for_children();
            self.processes.signal(Signal::TERM);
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
        let checked = self.check_affinity().and_then(|()| self.check_interface(connections));
        checked.map_err(|problem| problem.to_string())
    }

    pub fn check_affinity(&mut self) -> Result<(), Problem> {
        self.look_for_children();
        for tid in self.processes.members.iter().flat_map(|&pid| process::threads(pid)) {
            let cpus = CpuList(cpu::allowed_for(tid).unwrap_or_default());
            if !cpus.iter().all(|cpu| self.allowed_cpus.contains(cpu)) {
                let (thread, given) = (process::thread_name(tid), self.allowed_cpus.clone());
                return Err(Problem::LeftItsCpus { thread, cpus, given });
            }
        }
        Ok(())
    }

    fn check_interface(&self, connections: u64) -> Result<(), Problem> {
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
            Err(Problem::WrongInterface { claimed: named.into(), found })
        }
    }
}
