//! Running our programs, and reading what they print.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use onecore_linux::child::{Confinement, Group, Signal};
use serde_json::Value;

/// Long enough that a loaded or emulated machine does not break it.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub const ECHO_SERVERS: [&str; 4] =
    ["echo-threads", "echo-epoll", "echo-uring", "echo-uring --mode tuned"];

pub fn binary(name: &str) -> PathBuf {
    onecore_harness::process::sibling(name).unwrap_or_else(|| panic!("{name} is not built"))
}

/// One of our programs with its arguments, split as a shell would.
pub fn command(line: &str) -> Command {
    let words = shell_words::split(line).unwrap();
    let mut command = Command::new(
        onecore_harness::process::sibling(&words[0]).unwrap_or(words[0].clone().into()),
    );
    command.args(&words[1..]);
    // Not the user's own state folder.
    command.env("XDG_STATE_HOME", state_folder());
    command
}

pub fn state_folder() -> PathBuf {
    let user = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").unwrap());
    std::env::temp_dir().join(format!("onecore-test-state-{user}"))
}

pub fn quoted(path: &Path) -> String {
    shell_words::quote(path.to_str().unwrap()).into_owned()
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Ran {
    pub fn of(mut command: Command) -> Self {
        command.stdin(Stdio::null()).output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds `text`, however its lines were wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let words: Vec<_> =
            self.stdout.split_whitespace().chain(self.stderr.split_whitespace()).collect();
        assert!(words.join(" ").contains(text), "no `{text}` in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn run(line: &str) -> Ran {
    Ran::of(command(line))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !done() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn cpus() -> Vec<usize> {
    onecore_linux::cpu::allowed().unwrap()
}

/// Whether a test can run on this host. It says so if not, since it will pass without a check. CI
/// sets `ONECORE_SKIPS_FAIL`, which makes that a failure.
#[track_caller]
pub fn host_has(what: &str, present: bool) -> bool {
    assert!(present || std::env::var_os("ONECORE_SKIPS_FAIL").is_none(), "this host lacks {what}");
    present || skipped(what)
}

fn skipped(what: &str) -> bool {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    onecore_model::exit::note(format_args!("{test}: skipped, this host lacks {what}"));
    false
}

/// The same for something that Linux has had since `release`, such as `6.12`. An older one is excused.
#[track_caller]
pub fn kernel_has(what: &str, release: &str, present: bool) -> bool {
    if kernel_is_at_least(release) { host_has(what, present) } else { present || skipped(what) }
}

pub fn kernel_is_at_least(release: &str) -> bool {
    let numbers = |release: &str| -> Vec<u32> {
        release
            .split(|it: char| !it.is_ascii_digit())
            .take(2)
            .map(|it| it.parse().unwrap())
            .collect()
    };
    numbers(&onecore_linux::machine::kernel_release()) >= numbers(release)
}

/// False for an io_uring server where io_uring is denied, as in Docker.
pub fn can_run(server: &str) -> bool {
    let usable = || {
        onecore_linux::ring::Support::probe()
            .is_ok_and(|it| it.has(onecore_linux::ring::Feature::BufferRing))
    };
    !server.contains("uring") || kernel_has("io_uring", "5.19", usable())
}

/// The client's `engine`, or epoll where this host cannot run that.
pub fn usable_engine(engine: &str) -> &str {
    let usable = || onecore_client::check_uring_support().is_ok();
    if engine == "epoll" || kernel_has("io_uring", "6.1", usable()) { engine } else { "epoll" }
}

/// `release` is the first Linux that can run the server.
pub fn passes_every_scenario(release: &str, check_flags: &str, server: &str) {
    if server.contains("{spare_cpu}") && !host_has("two cores", cpus().len() > 1) {
        return;
    }
    let ran = run(&format!("onecore check --strict --timeout 30s {check_flags} -- {server}"));
    let lacking = ran.code == Some(3) && server.contains("uring");
    if kernel_has(ran.stderr.trim(), release, !lacking) {
        ran.exits(0).says("ok sigterm ok idle");
    }
}

/// Runs `body` on a thread whose children get EPERM from io_uring, as under Docker.
pub fn with_io_uring_denied<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let rules = BTreeMap::from([(libc::SYS_io_uring_setup, Vec::new())]);
    let (deny, arch) =
        (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, deny, arch).unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        let filtered = || seccompiler::apply_filter(&filter).map(|()| body()).unwrap();
        scope.spawn(filtered).join().unwrap()
    })
}

/// A built-in server, started by hand.
pub struct Running {
    pub group: Group,
    pub address: SocketAddr,
    pub ready: Value,
    lines: std::io::Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(line: &str) -> Self {
        Self::of(command(&format!("{line} --listen 127.0.0.1:0")))
    }

    pub fn of(mut command: Command) -> Self {
        command.stdout(Stdio::piped());
        let mut group = Group::spawn(command, Confinement::default()).unwrap();
        let mut lines = BufReader::new(group.leader.stdout.take().unwrap()).lines();
        let ready: Value =
            serde_json::from_str(&lines.next().expect("no ready line").unwrap()).unwrap();
        assert_eq!(ready["event"], "ready");
        Self { group, address: ready["listen"].as_str().unwrap().parse().unwrap(), ready, lines }
    }

    pub fn pid(&self) -> u32 {
        number(&self.ready["pid"]) as u32
    }

    /// Sends `signal` and returns the line that answers it.
    pub fn ask(&mut self, signal: Signal) -> Value {
        onecore_linux::child::signal(self.pid(), signal).unwrap();
        serde_json::from_str(&self.lines.next().expect("no status line").unwrap()).unwrap()
    }

    /// Sends SIGSTOP and waits until it has taken effect.
    pub fn freeze(&self) {
        self.group.signal(Signal::STOP);
        let state = || onecore_linux::process::Stat::read(self.pid()).unwrap().state;
        eventually("it is frozen", || state() == 'T');
    }

    /// Returns the `stopped` line.
    pub fn stop(mut self) -> Value {
        let stopped = self.ask(Signal::INT);
        assert_eq!(stopped["event"], "stopped");
        assert!(self.group.leader.wait().unwrap().success());
        stopped
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }
}

pub fn echoes(mut stream: &TcpStream) -> bool {
    let mut reply = [0; 5];
    stream.write_all(b"hello").and_then(|()| stream.read_exact(&mut reply)).is_ok()
        && &reply == b"hello"
}

/// The command line of the server with planted faults.
pub fn faulty(fault: &str) -> String {
    example("faulty-echo", fault)
}

/// The same for planted behaviour.
pub fn with_behaviour(behaviour: &str) -> String {
    example("planted-echo", behaviour)
}

/// `cargo test` builds the examples.
pub fn example(name: &str, arguments: &str) -> String {
    let path = binary("onecore").with_file_name("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first, or plain `cargo test`");
    format!("{} {arguments} {{port}}", quoted(&path))
}

/// The sweep's flag for a server.
pub fn entry(name: &str, command: &str) -> String {
    format!("--server {}", shell_words::quote(&format!("{name}={command}")))
}

/// Sends Ctrl-C to one of our load programs, 0.7 s after it has begun to catch that.
pub fn interrupted(line: &str) -> Ran {
    let child = command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it has started a thread", || onecore_linux::process::threads(child.id()).len() > 1);
    std::thread::sleep(Duration::from_millis(700));
    onecore_linux::child::signal(child.id(), Signal::INT).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(130)
}

pub fn thread_name(tid: u32) -> String {
    std::fs::read_to_string(format!("/proc/{tid}/comm")).unwrap_or_default().trim_end().into()
}
