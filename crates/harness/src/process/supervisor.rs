//! A parent for someone else's server, which none of its processes can get away from.
//!
//! A process can leave its group and its session, but not its ancestry: orphans fall to the
//! nearest subreaper. So each such server runs under `onecore supervise`, which adopts them, waits
//! for them, and kills them all when its stdin closes, however the sweep ended.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use onecore_linux::child::{self, Confinement, Signal};
use onecore_linux::{interrupt, process};

use crate::process::paths::sibling;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Stdin {
    /// It never ends, since some servers stop when it does.
    Open,
    Empty,
}

/// Runs `command`, and returns when it and all its descendants have ended. It prints the
/// command's process id, or minus the errno, and at the end its raw wait status.
pub fn supervise(command: &[OsString], stdin: Stdin) -> io::Result<()> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    child::adopt_orphans()?;
    // A signal to all of a user's processes must not leave the server without its supervisor.
    interrupt::catch()?;
    let say = |number: i32| drop(writeln!(io::stdout(), "{number}"));
    let mut command = Command::new(program);
    command.args(arguments).stdout(io::stderr()).process_group(0).stdin(match stdin {
        Stdin::Open => Stdio::piped(),
        Stdin::Empty => Stdio::null(),
    });
    let (leader, _stdin) = match command.spawn() {
        Ok(leader) => (leader.id(), leader.stdin),
        Err(error) => {
            say(-error.raw_os_error().unwrap_or(0));
            return Ok(());
        }
    };
    say(leader as i32);

    let watcher = thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        loop {
            kill_descendants();
            thread::sleep(Duration::from_millis(2));
        }
    });
    if watcher.is_err() {
        kill_descendants();
    }
    let mut status = 0;
    while let Some((pid, ended)) = child::wait_for_any() {
        status = if pid == leader { ended.into_raw() } else { status };
    }
    say(status);
    watcher.map(drop)
}

fn kill_descendants() {
    for (pid, _) in process::descendants(std::process::id()) {
        // The only failure that we can do anything about is that it has gone already.
        let _ = child::signal(pid, Signal::KILL);
    }
}

/// The sweep's end of a supervisor. Dropping it kills all the server's processes.
pub struct Supervisor {
    pub process: Child,
    pub leader: u32,
    lines: BufReader<ChildStdout>,
    status: Option<ExitStatus>,
}

impl Supervisor {
    pub fn spawn(server: &Command, confinement: Confinement, stdin: Stdin) -> io::Result<Self> {
        let mut command =
            Command::new(sibling("onecore").ok_or(io::Error::other("onecore has been removed"))?);
        let stdin = format!("{stdin:?}").to_lowercase();
        command.args(["supervise", &stdin, "--"]).arg(server.get_program()).args(server.get_args());
        command.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if let Some(dir) = server.get_current_dir() {
            command.current_dir(dir);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = confinement.spawn(command)?;
        let lines = BufReader::new(process.stdout.take().expect("stdout is piped"));
        let mut supervisor = Self { process, leader: 0, lines, status: None };
        match supervisor.number() {
            Some(pid @ 1..) => supervisor.leader = pid as u32,
            Some(errno) => return Err(io::Error::from_raw_os_error(-errno)),
            None => return Err(io::Error::other("`onecore supervise` failed")),
        }
        Ok(supervisor)
    }

    fn number(&mut self) -> Option<i32> {
        (&mut self.lines).lines().next()?.ok()?.parse().ok()
    }

    /// How the leader ended, once every process has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            let own = self.process.try_wait().ok()??;
            self.status = Some(self.number().map_or(own, ExitStatus::from_raw));
        }
        self.status
    }
}

impl Drop for Supervisor {
    /// Waiting closes its stdin first.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
