//! The user's own ssh to another machine, where `onecore agent` answers one JSON line with another.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use onecore_linux::interrupt;
use onecore_model::exit::{self, usage};
use onecore_model::units::show_duration;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::hosts::calls::Request;
use crate::plan::Remote;

/// The sweep sends an empty line this often, and an agent that misses ten takes the link for dead.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Both ends must be the same release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An agent's first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub onecore: String,
    /// The two ends of the ssh connection: the sweep's address and the agent's.
    pub link: Option<(IpAddr, IpAddr)>,
}

pub struct Link {
    /// Our address and the other machine's, as its sshd sees them.
    pub addresses: Option<(IpAddr, IpAddr)>,
    destination: String,
    ssh: Child,
    requests: Sender<String>,
    answers: Receiver<String>,
}

impl Link {
    /// `timeout` is for logging in, up to the agent's greeting.
    pub(crate) fn open(
        destination: &str,
        remote: &Remote,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let ssh = shell_words::split(remote.ssh.as_deref().unwrap_or("ssh")).unwrap_or_default();
        let (program, options) =
            ssh.split_first().ok_or_else(|| usage("--ssh must be a command"))?;
        let onecore = remote.remote_onecore.as_deref().unwrap_or("onecore");
        // The other side's shell reads this. It starts in the home folder, so `~/` can go.
        let command =
            format!("exec {} agent", shell_words::quote(&onecore.replacen("~/", "./", 1)));
        let mut ssh = Command::new(program)
            .args(options)
            .args([
                "-T",
                "-o",
                "ConnectTimeout=10",
                "-o",
                "ServerAliveInterval=2",
                "-o",
                "ServerAliveCountMax=4",
            ])
            .args(["--", destination, &command])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| {
                format!("cannot run `{program}`; install an ssh client, or set --ssh")
            })?;

        let (mut stdin, (requests, outbox)) =
            (ssh.stdin.take().expect("stdin is piped"), mpsc::channel());
        thread::spawn(move || {
            loop {
                let line: String = match outbox.recv_timeout(HEARTBEAT) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    other => other.unwrap_or_default(),
                };
                if stdin.write_all((line + "\n").as_bytes()).is_err() {
                    return;
                }
            }
        });
        let (stdout, (inbox, answers)) =
            (ssh.stdout.take().expect("stdout is piped"), mpsc::channel());
        thread::spawn(move || {
            let mut lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| inbox.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let mut link =
            Self { addresses: None, destination: destination.into(), ssh, requests, answers };
        link.addresses = link.greeting(onecore, timeout)?.link;
        Ok(link)
    }

    fn greeting(&mut self, onecore: &str, timeout: Duration) -> anyhow::Result<Greeting> {
        let (host, began) = (&self.destination, Instant::now());
        let greeting: Greeting = loop {
            match self.answers.recv_timeout(HEARTBEAT / 10) {
                // A login script may print first, with or without a newline.
                Ok(line) => {
                    let start = line.rfind("{\"onecore\"").unwrap_or(0);
                    if let Ok(greeting) = serde_json::from_str(&line[start..]) {
                        break greeting;
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => match self.ssh.wait()?.code() {
                    Some(255) | None => {
                        bail!("ssh could not reach {host}; check that `ssh {host} true` works")
                    }
                    Some(126 | 127) => bail!(
                        "`{onecore}` was not found on {host}; install onecore {VERSION} there, or give its path with --remote-onecore"
                    ),
                    Some(_) => {
                        bail!("`{onecore}` on {host} is not onecore {VERSION}; install that there")
                    }
                },
            }
            if interrupt::requested() {
                return Err(exit::interrupted("the sweep did not start"));
            }
            ensure!(
                began.elapsed() < timeout,
                "onecore on {host} did not answer within {}; check that `ssh {host} true` ends by itself, or raise --start-timeout",
                show_duration(timeout)
            );
        };
        let theirs = &greeting.onecore;
        ensure!(
            theirs == VERSION,
            "{host} has onecore {theirs} and this is {VERSION}; install the same on both"
        );
        Ok(greeting)
    }

    pub(crate) fn send(&mut self, request: &Request) -> anyhow::Result<()> {
        // If the link is down, the reply's absence will say so.
        let _ = self.requests.send(serde_json::to_string(request)?);
        Ok(())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let reply = self.answers.recv().ok().and_then(|line| serde_json::from_str(&line).ok());
        reply.ok_or_else(|| {
            anyhow!("the link to {} dropped; its servers stop by themselves", self.destination)
        })
    }
}

impl Drop for Link {
    /// The agent sees its input close, and stops all that it started.
    fn drop(&mut self) {
        let _ = self.ssh.kill();
        let _ = self.ssh.wait();
    }
}
