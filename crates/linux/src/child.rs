//! Child processes that cannot outlive this one, even if it is killed with SIGKILL.
//!
//! The child leads a new process group. We hold both ends of a pipe, each set to signal that
//! group with SIGKILL when the other closes. However this process ends, the kernel closes one
//! end first. `PR_SET_PDEATHSIG` would miss the children of a wrapper script.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

use crate::checked;

/// Not in the libc crate; the same on x86-64 and aarch64.
const F_SETSIG: libc::c_int = 10;

/// Where and under what limits a child runs.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    /// Empty to inherit the caller's.
    pub cpus: Vec<usize>,
    /// Run under `SCHED_BATCH`.
    pub batch: bool,
    /// A soft and hard descriptor limit.
    pub descriptors: Option<u64>,
}

/// A child and the process group that it leads. Dropping this kills the group.
pub struct Group {
    pub leader: Child,
    tether: Option<(OwnedFd, OwnedFd)>,
}

impl Group {
    pub fn spawn(mut command: Command, confinement: Confinement) -> io::Result<Self> {
        let tether = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        let ends = [tether.0.as_raw_fd(), tether.1.as_raw_fd()];
        let prepare = move || {
            // Not a new session: that would be a scheduling group of its own too, and switching
            // between groups would make a server with many threads look more expensive than it is.
            rustix::process::setpgid(None, None)?;
            let group = rustix::process::getpid().as_raw_nonzero().get();
            for end in ends {
                let steps = [
                    (libc::F_SETOWN, -group),
                    (F_SETSIG, libc::SIGKILL),
                    (libc::F_SETFL, libc::O_ASYNC),
                ];
                for (request, value) in steps {
                    // SAFETY: `end` is open until the exec, and these requests take an integer.
                    checked(unsafe { libc::fcntl(end, request, value) })?;
                }
            }
            confinement.apply()
        };
        // SAFETY: `prepare` makes plain system calls and neither allocates nor takes a lock.
        let leader = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Self { leader, tether: Some(tether) })
    }

    /// Signals every process of the group.
    pub fn signal(&self, signal: Signal) {
        // The only failure is that none is left, which callers learn by waiting.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.leader), signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The pipe refers to the group itself, so unlike its number it cannot have been reused.
        self.tether = None;
        let _ = self.leader.wait();
    }
}

impl Confinement {
    /// Starts a child that leads a process group, which nothing ties to this process.
    pub fn spawn(self, mut command: Command) -> io::Result<Child> {
        // SAFETY: `apply` makes plain system calls and neither allocates nor takes a lock.
        unsafe { command.process_group(0).pre_exec(move || self.apply()) }.spawn()
    }

    fn apply(&self) -> io::Result<()> {
        if !self.cpus.is_empty() {
            crate::cpu::pin(&self.cpus)?;
        }
        if self.batch {
            crate::cpu::schedule_as_batch()?;
        }
        if let limit @ Some(_) = self.descriptors {
            rustix::process::setrlimit(
                Resource::Nofile,
                Rlimit { current: limit, maximum: limit },
            )?;
        }
        Ok(())
    }
}

/// Signals one process.
pub fn signal(pid: u32, signal: Signal) -> io::Result<()> {
    let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::kill_process(pid, signal)?)
}

/// From now on, orphans among this process's descendants become its children and not init's.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Waits for any child to end. `None` means that there are no children.
pub fn wait_for_any() -> Option<(u32, ExitStatus)> {
    let waited = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()));
    let (pid, status) = waited.ok()??;
    Some((pid.as_raw_nonzero().get() as u32, ExitStatus::from_raw(status.as_raw())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_leads_its_own_group_but_is_scheduled_within_our_session() {
        let group = Group::spawn(Command::new("true"), Confinement::default()).unwrap();
        let pid = group.leader.id() as libc::pid_t;
        // Not rustix's calls: they reject the id 0, which a session has when its leader is the
        // kernel or lies outside our PID namespace.
        // SAFETY: these calls take an integer and touch no memory.
        let (group, session, ours) =
            unsafe { (libc::getpgid(pid), libc::getsid(pid), libc::getsid(0)) };
        assert_eq!((group, session), (pid, ours));
    }
}
