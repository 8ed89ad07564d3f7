//! A running server. Dropping it kills all its processes.
//!
//! Servers stay in the sweep's session. A new session is a scheduling group of its own, which would
//! make each context switch more expensive, and count against threads.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::ExitStatus;
use std::sync::mpsc::Receiver;
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_linux::child::{Confinement, Signal};
use onecore_linux::process::{self, Stat};
use onecore_linux::{cpu, interrupt, net, perf};
use onecore_model::private::Message;
use onecore_model::status::{Counter, Settings, Status};
use onecore_model::units::CpuList;
use onecore_model::{exit, message};

use crate::process::attach::attach;
use crate::process::folder::Folder;
use crate::process::output::{self, Tail};
use crate::process::port::Port;
use crate::process::problem::{Problem, Refusal};
use crate::process::processes::Processes;
use crate::process::program::{Launch, Ports};
use crate::process::sampler::runtime::Leftovers;
use crate::process::supervisor::Stdin;

pub(super) const POLL_EVERY: Duration = Duration::from_millis(1);

/// Runs a built-in program that ends by itself, with further `arguments`, and returns its output.
/// An invalid result, with exit code 1, is output too.
pub fn run_to_end(launch: &Launch, arguments: &[&str]) -> Result<String, Refusal> {
    let (mut processes, stderr, _folder) =
        spawn(launch, Ports::default(), arguments, Stdin::Empty)?;
    let stdout = processes.child().stdout.take().expect("stdout is piped");
    while net::wait_readable([stdout.as_fd()], Some(100 * POLL_EVERY))? == [false] {
        if interrupt::requested() {
            return Err(Message::from("interrupted").into());
        }
    }
    let (output, status) = (std::io::read_to_string(stdout)?, processes.child().wait()?);
    if output.is_empty() { Err(early_end(launch, status, &stderr)) } else { Ok(output) }
}

fn spawn(
    launch: &Launch,
    ports: Ports,
    arguments: &[&str],
    stdin: Stdin,
) -> Result<(Processes, Tail, Option<Folder>), Refusal> {
    if let Some(problem) = launch.impossibility() {
        return Err(problem.into());
    }
    let (mut command, folder) = launch.command(ports).map_err(|it| Message::of(&it))?;
    command.args(arguments);
    let Launch { batch, descriptors, .. } = *launch;
    let confinement = Confinement { cpus: launch.allowed_cpus().0, batch, descriptors };
    let mut processes = Processes::spawn(command, confinement, launch.reports(), stdin)?;
    let stderr = Tail::follow(processes.child().stderr.take().expect("stderr is piped"))?;
    Ok((processes, stderr, folder))
}

/// Runs the launch's `prepare` command, if it has one, against the server on `port`.
pub fn prepare(launch: &Launch, port: u16) -> Result<(), Refusal> {
    let Some(entry) = launch.prepare.clone() else { return Ok(()) };
    let helper = Launch { ip: launch.ip, ..Launch::new(entry, launch.cpus.clone()) };
    let (mut processes, stderr, _folder) =
        spawn(&helper, Ports { own: port, upstream: None }, &[], Stdin::Empty)
            .map_err(|refusal| message!["--prepare: ", refusal.problem])?;
    let deadline = Instant::now() + launch.start_timeout;
    let problem = loop {
        match processes.exit_status() {
            Some(status) if status.success() => return Ok(()),
            Some(status) => break Problem::PrepareFailed(status),
            None if Instant::now() > deadline || interrupt::requested() => {
                break Problem::PrepareUnfinished(launch.start_timeout);
            }
            None => sleep(POLL_EVERY),
        }
    };
    Err(stderr.after(problem.to_string()).into())
}

/// Exit code 3 means "unsupported" only in our own programs.
pub(super) fn early_end(launch: &Launch, status: ExitStatus, stderr: &Tail) -> Refusal {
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
    /// It is attached to, and was not seen to hold its port.
    pub may_be_forwarded: bool,
    pub(crate) processes: Processes,
    pub(crate) status: Option<Receiver<Status>>,
    pub(crate) workers: usize,
    pub(crate) hardware: Vec<(Counter, perf::Counter)>,
    pub(super) stderr: Tail,
    own_cpus: CpuList,
    /// Its own, unless it has been moved.
    allowed_cpus: CpuList,
    /// Where it has been moved from.
    former_cpus: Vec<CpuList>,
    is_batch: bool,
    /// These go after the processes that use them.
    pub(crate) upstream: Option<Box<Server>>,
    folder: Option<Folder>,
    port: Option<Port>,
    leftovers: Option<Leftovers>,
}

impl Server {
    /// Returns once the server accepts connections.
    pub fn start(launch: &Launch) -> Result<Self, Refusal> {
        let mut server = Self::spawn(launch)?;
        server.await_listening(launch).map(|()| server)
    }

    pub fn spawn(launch: &Launch) -> Result<Self, Refusal> {
        if let Some(attached) = &launch.entry.attached {
            return attach(launch, attached);
        }
        let upstream = launch.upstream.as_deref().map(Self::start).transpose();
        let upstream = upstream
            .map_err(|it| Refusal { problem: message!["its upstream: ", it.problem], ..it })?;
        let port = launch.entry.mentions("{port}").then(|| Port::reserve(launch.ip)).transpose()?;
        let own = port.as_ref().map_or(0, |it| it.number);
        let ports = Ports { own, upstream: upstream.as_ref().map(|it| it.address.port()) };
        let (mut processes, stderr, folder) = spawn(launch, ports, &[], Stdin::Open)?;
        let status = processes.child().stdout.take().map(output::status_lines).transpose()?;
        let mut server = Self::new(launch, SocketAddr::new(launch.ip, own), processes, stderr);
        (server.status, server.upstream, server.folder) = (status, upstream.map(Box::new), folder);
        server.port = port;
        server.leftovers = launch.is_sampled.then(|| Leftovers::new(launch.entry.working_folder()));

        Ok(server)
    }

    pub(crate) fn new(
        launch: &Launch,
        address: SocketAddr,
        processes: Processes,
        stderr: Tail,
    ) -> Self {
        Self {
            address,
            settings: Settings::new(),
            may_be_forwarded: false,
            processes,
            status: None,
            workers: launch.cpus.len(),
            hardware: Vec::new(),
            own_cpus: launch.allowed_cpus(),
            allowed_cpus: launch.allowed_cpus(),
            former_cpus: Vec::new(),
            is_batch: launch.batch,
            stderr,
            upstream: None,
            folder: None,
            port: None,
            leftovers: None,
        }
    }

    /// Confines it to one CPU, or with `None` to its own again. It must have kept to the last.
    pub fn move_to(&mut self, cpu: Option<usize>) -> Result<(), Message> {
        self.check_affinity().map_err(|problem| problem.to_string())?;
        let cpus = cpu.map_or(self.own_cpus.clone(), |cpu| CpuList(vec![cpu]));
        let former = std::mem::replace(&mut self.allowed_cpus, cpus);
        self.former_cpus.extend((!self.former_cpus.contains(&former)).then_some(former));
        self.check_affinity().map_err(|problem| problem.to_string().into())
    }

    pub fn set_batch(&mut self, is_batch: bool) {
        if std::mem::replace(&mut self.is_batch, is_batch) != is_batch
            && !self.processes.are_attached()
        {
            self.look_for_children();
            // The only failure is that a thread has ended.
            self.processes.threads().for_each(|(_, tid)| drop(cpu::set_batch(tid, is_batch)));
        }
    }

    /// Looks for processes that may leave files for perf. One that a script starts may soon be gone.
    pub(super) fn note_leftovers(&mut self) {
        if let Some(leftovers) = &mut self.leftovers {
            self.processes.look();
            leftovers.note(&self.processes.members);
        }
    }

    pub fn pid(&self) -> u32 {
        self.processes.leader()
    }

    /// How it ended, once no process of it is left running.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.processes.exit_status()
    }

    pub fn has_ended(&mut self) -> bool {
        self.processes.await_exit().is_some()
    }

    /// What is known of a server that misbehaved: whether it has ended, and its last words.
    pub fn post_mortem(&mut self) -> Option<Message> {
        let said = self.stderr.last_words();
        let ended =
            self.processes.await_exit().map(|status| format!("the server ended ({status})"));
        let upstream = self.upstream.as_mut().and_then(|it| it.processes.await_exit());
        let upstream = upstream.map(|status| format!("its upstream ended ({status})"));
        Message::join([ended, upstream].into_iter().flatten().map(Message::from).chain(said))
    }

    /// Stops every thread where it stands, and returns once they have stopped.
    pub fn freeze(&mut self) {
        self.look_for_children();
        self.processes.signal(Signal::STOP);
        let deadline = Instant::now() + Duration::from_secs(2);
        for (pid, tid) in self.processes.threads() {
            let running =
                || Stat::of_thread(pid, tid).is_some_and(|it| matches!(it.state, 'R' | 'S' | 'D'));
            while running() && Instant::now() < deadline {
                sleep(POLL_EVERY / 10);
            }
        }
    }

    pub fn thaw(&self) {
        self.processes.signal(Signal::CONT);
    }

    /// Sends SIGTERM and waits. `None` means that it is still running after `timeout`.
    pub fn terminate(&mut self, timeout: Duration) -> Option<ExitStatus> {
        if self.processes.are_attached() {
            return None;
        }
        let deadline = Instant::now() + timeout;
        let mut status = self.exit_status();
        if status.is_none() {
            self.look_for_children();
            self.note_leftovers();
            self.processes.signal(Signal::TERM);
            self.thaw();
        }
        while status.is_none() && Instant::now() < deadline {
            sleep(POLL_EVERY / 4);
            status = self.exit_status();
        }
        status
    }

    /// Asks `/proc` whether the server is still there, whether it keeps to its CPUs and, if it is built in, whether it uses
    /// the interface that it is named for. `connections` must be open and served.
    pub fn confirm(&mut self, connections: u64) -> Result<(), Message> {
        if self.exit_status().is_some() {
            return Err("it has gone".into());
        }
        let checked = self.check_affinity().and_then(|()| self.check_interface(connections));
        checked.map_err(|problem| problem.to_string().into())
    }

    /// A thread that is still where the server was moved from is brought along, as one that began
    /// during the move may be.
    pub fn check_affinity(&mut self) -> Result<(), Problem> {
        if self.processes.are_attached() {
            return Ok(());
        }
        self.look_for_children();
        for (_, tid) in self.processes.threads() {
            let cpus = CpuList(cpu::allowed_for(tid).unwrap_or_default());
            if cpus.iter().all(|cpu| self.allowed_cpus.contains(cpu)) {
                continue;
            } else if self.former_cpus.contains(&cpus) {
                // It may have ended, or be one of the kernel's own.
                let _ = cpu::pin_thread(tid, &self.allowed_cpus);
            } else {
                return Err(Problem::LeftItsCpus { cpus, given: self.own_cpus.clone() });
            }
        }
        Ok(())
    }

    /// How it waits for its sockets, unless `/proc` does not let us see.
    pub fn interface(&mut self) -> Option<&'static str> {
        self.look_for_children();
        (self.descriptors() > 0).then(|| match self.holds_ring_and_epoll() {
            (true, true) => "epoll, and has an io_uring open too",
            (true, false) => "io_uring",
            (false, true) => "epoll",
            (false, false) => "blocking calls or poll",
        })
    }

    fn holds_ring_and_epoll(&self) -> (bool, bool) {
        let descriptors = self.processes.descriptors();
        let holds = |kind: &str| descriptors.contains(&format!("anon_inode:[{kind}]"));
        (holds("io_uring"), holds("eventpoll"))
    }

    fn check_interface(&self, connections: u64) -> Result<(), Problem> {
        let Some(named) = self.settings.get("model").and_then(|model| model.as_str()) else {
            return Ok(());
        };
        let found = match self.holds_ring_and_epoll() {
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
