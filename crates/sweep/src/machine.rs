//! The sweep's line to an agent: a call in this process, or the user's own ssh.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;

use anyhow::{Context, anyhow, ensure};
use onecore_contract::exit::{self, usage};
use onecore_sys::interrupt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::agent::{Agent, Greeting, HEARTBEAT, Request, VERSION};
use crate::plan::Remote;

pub enum Machine {
    Local { agent: Agent, answer: Value },
    Remote(Link),
}

impl Machine {
    pub fn local() -> Self {
        Self::Local { agent: Agent::new(), answer: Value::Null }
    }

    /// A remote machine works on the request meanwhile, so that several can work at once.
    pub fn send(&mut self, request: Request) -> anyhow::Result<()> {
        match self {
            Self::Local { agent, answer } => *answer = agent.handle(request)?,
            // If the link is down, the answer's absence will say so.
            Self::Remote(link) => drop(link.requests.send(serde_json::to_string(&request)?)),
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let answer = match self {
            Self::Local { answer, .. } => Ok(answer.take()),
            Self::Remote(link) => link.answer(),
        };
        // Whatever was cut short by an interrupt must not be taken for a result.
        if interrupt::requested() {
            return Err(exit::interrupted("the sweep did not finish"));
        }
        Ok(serde_json::from_value(answer?)?)
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: Request) -> anyhow::Result<T> {
        self.send(request)?;
        self.receive()
    }
}

pub struct Link {
    /// Our address and the other machine's, as its sshd sees them.
    pub addresses: Option<(IpAddr, IpAddr)>,
    destination: String,
    ssh: Child,
    requests: Sender<String>,
    answers: BufReader<ChildStdout>,
}

impl Link {
    pub fn open(destination: &str, remote: &Remote) -> anyhow::Result<Self> {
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
        let answers = BufReader::new(ssh.stdout.take().expect("stdout is piped"));
        let mut link =
            Self { addresses: None, destination: destination.into(), ssh, requests, answers };
        link.addresses = link.greeting(onecore)?.link;
        Ok(link)
    }

    fn greeting(&mut self, onecore: &str) -> anyhow::Result<Greeting> {
        let host = &self.destination;
        // A login script may print lines of its own first.
        let mut lines = (&mut self.answers).lines().map_while(Result::ok);
        let Some(greeting) = lines.find_map(|line| serde_json::from_str::<Greeting>(&line).ok())
        else {
            return Err(match self.ssh.wait()?.code() {
                Some(255) | None => {
                    anyhow!("ssh could not reach {host}; check that `ssh {host} true` works")
                }
                Some(126 | 127) => anyhow!(
                    "`{onecore}` was not found on {host}; install onecore {VERSION} there, or give its path with --remote-onecore"
                ),
                Some(_) => {
                    anyhow!("`{onecore}` on {host} is not onecore {VERSION}; install that there")
                }
            });
        };
        let theirs = &greeting.onecore;
        ensure!(
            theirs == VERSION,
            "{host} has onecore {theirs} and this is {VERSION}; install the same on both"
        );
        Ok(greeting)
    }

    fn answer(&mut self) -> anyhow::Result<Value> {
        let mut line = String::new();
        let answer =
            self.answers.read_line(&mut line).ok().and_then(|_| serde_json::from_str(&line).ok());
        answer.ok_or_else(|| {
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
