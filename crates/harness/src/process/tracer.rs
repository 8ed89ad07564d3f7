//! strace, and the file that it writes to.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use onecore_linux::child::{Confinement, Group, Signal};
use onecore_model::trace::Trace;
use tempfile::NamedTempFile;

/// It follows threads and children, names each descriptor's file, and shows none of the data.
pub fn strace(output: &Path) -> Command {
    let mut command = Command::new("strace");
    command.args(["-f", "-qq", "-y", "-s", "0", "-o"]).arg(output);
    command
}

pub struct Tracer {
    lines: BufReader<NamedTempFile>,
    attached: Option<Group>,
}

impl Tracer {
    /// `None` where strace is not installed.
    pub fn new() -> io::Result<Option<Self>> {
        if Command::new("strace").arg("-V").output().is_err() {
            return Ok(None);
        }
        Ok(Some(Self {
            lines: BufReader::new(NamedTempFile::with_prefix("onecore-")?),
            attached: None,
        }))
    }

    pub fn path(&self) -> &Path {
        self.lines.get_ref().path()
    }

    pub fn attach(&mut self, pids: &[u32]) -> io::Result<()> {
        let mut command = strace(self.path());
        command.args(pids.iter().map(|pid| format!("--attach={pid}"))).stderr(Stdio::null());
        self.attached = Some(Group::spawn(command, Confinement::default())?);
        Ok(())
    }

    /// The calls since the last reading.
    pub fn read(&mut self) -> io::Result<Trace> {
        let mut trace = Trace::default();
        for line in (&mut self.lines).split(b'\n') {
            trace.add(&String::from_utf8_lossy(&line?));
        }
        Ok(trace)
    }
}

impl Drop for Tracer {
    /// Given the chance, strace detaches in order.
    fn drop(&mut self) {
        if let Some(strace) = &mut self.attached {
            strace.signal(Signal::TERM);
            let _ = strace.leader.wait();
        }
    }
}
