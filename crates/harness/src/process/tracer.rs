//! strace, and the file that it writes to.
//!
//! It only ever starts a server. Attaching to one interrupts its `epoll_wait`, and some die of that.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use onecore_model::trace::Trace;
use tempfile::NamedTempFile;

/// It follows threads and children, names each descriptor's file or addresses, and shows no data.
pub fn strace(output: &Path) -> Command {
    let mut command = Command::new("strace");
    command.args(["-f", "-qq", "-yy", "-s", "0", "-o"]).arg(output);
    command
}

pub struct Tracer {
    lines: BufReader<NamedTempFile>,
    counter: Counter,
}

impl Tracer {
    /// `None` where strace is not installed.
    pub fn new() -> io::Result<Option<Self>> {
        if Command::new("strace").arg("-V").output().is_err() {
            return Ok(None);
        }
        let lines = BufReader::new(NamedTempFile::with_prefix("onecore-")?);
        Ok(Some(Self { lines, counter: Counter::default() }))
    }

    pub fn path(&self) -> &Path {
        self.lines.get_ref().path()
    }

    /// The calls since the last reading, of a server that listens on `port`.
    pub fn read(&mut self, port: u16) -> io::Result<Trace> {
        for line in (&mut self.lines).split(b'\n') {
            self.counter.add(&String::from_utf8_lossy(&line?), port);
        }
        Ok(std::mem::take(&mut self.counter.trace))
    }
}

#[derive(Default)]
struct Counter {
    trace: Trace,
    /// Threads whose read from a client was cut in two by another thread's line.
    reading: HashSet<String>,
    /// A pipe that the server reads itself is for waking it, and no log.
    own_pipes: HashSet<String>,
}

impl Counter {
    /// Adds a line such as `12 write(5<TCP:[127.0.0.1:80->127.0.0.1:4000]>, ""..., 64) = 64`.
    fn add(&mut self, line: &str, port: u16) {
        let (thread, line) = line.split_once(' ').unwrap_or_default();
        let (line, trace) = (line.trim_start(), &mut self.trace);
        if line.starts_with("<... ") {
            trace.empty_reads += u64::from(self.reading.remove(thread) && line.contains("EAGAIN"));
            return;
        }
        let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
        let Some((name, arguments)) = line.split_once('(').filter(|it| is_name(it.0)) else {
            return;
        };
        *trace.calls.entry(name.into()).or_default() += 1;

        let own_end = format!(":{port}->");
        let descriptor = arguments.split(',').next().unwrap_or_default();
        let file = descriptor.split_once('<').unwrap_or_default().1;
        let is_client = file.starts_with("TCP") && file.contains(&own_end);
        match name {
            "write" | "writev" | "sendto" | "sendmsg" | "sendfile" if is_client => {
                trace.socket_writes += 1
            }
            "read" | "readv" | "recvfrom" | "recvmsg" if is_client => {
                trace.empty_reads += u64::from(line.contains("EAGAIN"));
                self.reading.extend(line.ends_with("...>").then(|| thread.into()));
            }
            "read" if file.starts_with("pipe:") => drop(self.own_pipes.insert(file.into())),
            "write" if file.contains("eventfd") || self.own_pipes.contains(file) => {
                trace.wakeups += 1
            }
            "futex" if arguments.contains("FUTEX_WAKE") => trace.wakeups += 1,
            // Clients inherit it from the listener, which may have no address yet.
            "setsockopt"
                if (is_client || !file.contains("->"))
                    && arguments.contains("TCP_NODELAY, [1]") =>
            {
                trace.sets_nodelay = Some(true)
            }
            _ if Trace::CHANGES.contains(&name) && arguments.contains(&own_end) => {
                trace.socket_changes += 1
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_counted_once_and_those_for_logs_and_upstreams_bring_no_remedy() {
        let lines = r#"7 write(CLIENT, ""..., 64 <unfinished ...>
8 write(4<anon_inode:[eventfd]>, ""..., 8) = 8
7 <... write resumed>) = 64
7 write(3</var/log/x(1)>, ""..., 9) = 9
7 write(2<pipe:[40]>, ""..., 9) = 9
8 read(10<pipe:[41]>, ""..., 9) = 1
7 write(11<pipe:[41]>, ""..., 1) = 1
7 write(UPSTREAM, ""..., 9) = 9
7 setsockopt(UPSTREAM, SOL_TCP, TCP_NODELAY, [1], 4) = 0
7 epoll_ctl(9<anon_inode:[eventpoll]>, EPOLL_CTL_ADD, UPSTREAM, {}) = 0
7 epoll_ctl(9<anon_inode:[eventpoll]>, EPOLL_CTL_MOD, CLIENT, {}) = 0
7 read(CLIENT,  <unfinished ...>
8 read(UPSTREAM,  <unfinished ...>
9 --- SIGURG {si_signo=SIGURG, x=f(1)} ---
7 <... read resumed>0x1, 4096) = -1 EAGAIN (Resource temporarily unavailable)
8 <... read resumed>0x1, 4096) = -1 EAGAIN (Resource temporarily unavailable)
8 +++ exited with 0 +++"#
            .replace("CLIENT", "5<TCP:[127.0.0.1:80->127.0.0.1:4000]>")
            .replace("UPSTREAM", "6<TCP:[127.0.0.1:4001->127.0.0.2:80]>");
        let mut counter = Counter::default();
        lines.lines().for_each(|line| counter.add(line, 80));
        let Trace { calls, socket_writes, wakeups, empty_reads, socket_changes, .. } =
            &counter.trace;
        assert_eq!((calls["read"], calls["write"], counter.trace.sets_nodelay), (3, 6, None));
        assert_eq!([socket_writes, wakeups, empty_reads, socket_changes], [&1, &2, &1, &1]);
    }
}
