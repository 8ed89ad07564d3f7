//! Does on one machine what the sweep asks: runs servers and clients, and reads the clocks.
//!
//! The sweep's own machine has an agent in the same process. Another machine runs
//! `onecore agent` under ssh, with one JSON line each way per request and no port of ours.

use std::collections::HashMap;
use std::io::BufRead;
use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use onecore_check::{SCENARIOS, Subject};
use onecore_contract::exit;
use onecore_contract::plan::Entry;
use onecore_contract::status::Settings;
use onecore_contract::workload::{Cell, Traffic};
use onecore_launch::{Launch, Refusal, Server};
use onecore_load::http::{Exchange, Http};
use onecore_load::{Client, Echo, Options, Phase};
use onecore_sys::cgroup::Quota;
use onecore_sys::{clock, interrupt, machine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::disturbance::Clocks;
use crate::fixtures::{self, Fixtures};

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

/// A number names a server, and the client that drives it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Survey,
    Describe(Entry),
    Check {
        launch: Launch,
        patience: Duration,
    },
    Start(usize, Launch),
    Server(usize, Order),
    Connect(usize, Options, Cell),
    /// Where to make files, and how large the one for disk reads is to be.
    Scratch(std::path::PathBuf, u64),
    /// Makes the files that this launch needs, ahead of any timing.
    Provide(Launch),
    /// Drops the cell's files from the page cache.
    Evict(Cell),
    /// Runs `disk-load` with these further arguments.
    ReadDisk(Launch, Vec<String>),
    Drive(usize, Phase),
    Disconnect(usize),
    Clocks {
        cpus: Vec<usize>,
        siblings: Vec<usize>,
    },
    KernelBytes,
    Redact(Vec<String>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// With `true`, look for new child processes first.
    Cpu(bool),
    Read,
    ResidentBytes,
    /// Whether it burns CPU with nothing to do.
    Polls,
    Confirm(u64),
    Freeze,
    Thaw,
    PostMortem,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Started {
    pub address: SocketAddr,
    pub settings: Settings,
}

/// Dropping it stops its clients and then its servers.
pub struct Agent {
    clients: HashMap<usize, Client>,
    servers: HashMap<usize, Server>,
    fixtures: Fixtures,
    quota: Option<Quota>,
}

impl Agent {
    pub fn new() -> Self {
        onecore_sys::limits::raise_descriptors();
        Self {
            clients: HashMap::new(),
            servers: HashMap::new(),
            fixtures: Fixtures::default(),
            quota: Quota::find(),
        }
    }

    /// A server's misbehaviour is part of the answer. An error is the sweep's own failure.
    pub fn handle(&mut self, request: Request) -> anyhow::Result<Value> {
        Ok(match request {
            Request::Survey => json!(crate::host::survey()?),
            Request::Describe(entry) => json!(onecore_launch::describe(&entry)),
            Request::Check { launch, patience } => json!(short_check(launch, patience)),
            Request::Start(id, launch) => json!(
                self.fixtures.provide(launch).and_then(|it| Server::start(&it)).map(|server| {
                    let started =
                        Started { address: server.address, settings: server.settings.clone() };
                    self.servers.insert(id, server);
                    started
                })
            ),
            Request::Server(id, Order::Stop) => {
                let server = self.servers.remove(&id);
                json!(server.map(|mut it| it.terminate(Duration::from_millis(300))).is_some())
            }
            // A server that never started has nothing to tell.
            Request::Server(id, Order::PostMortem) => {
                json!(self.servers.get_mut(&id).and_then(Server::post_mortem))
            }
            Request::Server(id, order) => {
                obey(self.servers.get_mut(&id).context("no such server")?, order)
            }
            Request::Connect(id, options, cell) => {
                json!(connect(&options, &cell).map(|client| drop(self.clients.insert(id, client))))
            }
            Request::Scratch(folder, disk_file_bytes) => {
                self.fixtures = Fixtures::new(folder, disk_file_bytes);
                Value::Null
            }
            Request::Provide(launch) => json!(self.fixtures.provide(launch).is_ok()),
            Request::Evict(cell) => json!(self.fixtures.evict(&cell)?),
            Request::ReadDisk(launch, arguments) => {
                let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
                json!(
                    self.fixtures
                        .provide(launch)
                        .and_then(|it| onecore_launch::run_to_end(&it, &arguments))
                )
            }
            Request::Drive(id, phase) => {
                json!(self.clients.get_mut(&id).context("no such client")?.run(phase))
            }
            Request::Disconnect(id) => json!(self.clients.remove(&id).is_some()),
            Request::Clocks { cpus, siblings } => {
                json!(Clocks::read(&cpus, &siblings, self.quota.as_ref())?)
            }
            Request::KernelBytes => {
                json!(machine::memory_bytes(&["Slab", "KernelStack", "PageTables"]))
            }
            Request::Redact(texts) => {
                let privacy = crate::privacy::Privacy::of_this_machine();
                texts.iter().map(|text| privacy.text(text)).collect()
            }
        })
    }
}

fn connect(options: &Options, cell: &Cell) -> Result<Client, Vec<String>> {
    let payloads = Echo::new(cell.size_bytes as usize, options.seed);
    let exchange = match cell.traffic {
        Traffic::Plaintext => {
            Exchange::Get { path: "/plaintext".into(), body: onecore_http::PLAINTEXT.into() }
        }
        Traffic::Post => Exchange::Post { path: "/echo".into(), payloads },
        Traffic::File | Traffic::ColdFile => Exchange::Files {
            count: fixtures::file_count(cell),
            connections: options.connections as u32,
            contents: fixtures::contents(cell),
        },
        Traffic::Echo | Traffic::Disk | Traffic::BufferedDisk => {
            return Client::connect(options, &payloads);
        }
    };
    Client::connect(options, &Http::new(&options.target.to_string(), exchange))
}

fn obey(server: &mut Server, order: Order) -> Value {
    match order {
        Order::Cpu(look) => {
            if look {
                server.look_for_children();
            }
            json!(server.cpu_ns())
        }
        Order::Read => json!(server.read()),
        Order::ResidentBytes => {
            server.look_for_children();
            json!(server.resident_bytes())
        }
        Order::Polls => {
            // Long enough for a clock tick, by which a running thread's clock may lag.
            const WATCH: Duration = Duration::from_millis(12);
            server.look_for_children();
            let (start_ns, before_ns) = (clock::now_ns(), server.cpu_ns());
            thread::sleep(WATCH);
            json!(server.cpu_ns().saturating_sub(before_ns) * 5 > clock::now_ns() - start_ns)
        }
        Order::Confirm(connections) => json!(server.confirm(connections)),
        Order::Freeze => {
            server.freeze();
            Value::Null
        }
        Order::Thaw => {
            server.thaw();
            Value::Null
        }
        Order::PostMortem | Order::Stop => unreachable!("these also suit a server that is gone"),
    }
}

/// The failures in the short form of `onecore check`. The first is enough to mark a server.
fn short_check(launch: Launch, patience: Duration) -> Result<Vec<String>, Refusal> {
    let subject = Subject { launch, patience, polls: false, short: true };
    for scenario in SCENARIOS.iter().filter(|scenario| scenario.short) {
        if let Some(failure) = scenario.run(&subject)?.failure {
            return Ok(vec![format!("{}: {failure}", scenario.name)]);
        }
    }
    Ok(Vec::new())
}

/// `onecore agent`: answers requests on stdin until it closes or falls silent.
pub fn serve_agent() -> anyhow::Result<()> {
    interrupt::catch()?;
    let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let mut addresses = connection.split(' ').step_by(2).map(|address| address.parse().ok());
    let link = addresses.next().flatten().zip(addresses.next().flatten());
    exit::print(json!(Greeting { onecore: VERSION.into(), link }))?;

    let ((heard, lines), (asked, requests)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|it| heard.send(it))
    });
    thread::spawn(move || {
        while let (Ok(line), false) = (lines.recv_timeout(10 * HEARTBEAT), interrupt::requested()) {
            let line: String = line;
            if !line.is_empty() && asked.send(line).is_err() {
                break;
            }
        }
        // This also ends a phase of traffic that is in progress.
        interrupt::request();
    });
    let mut agent = Agent::new();
    for line in requests {
        exit::print(agent.handle(serde_json::from_str(&line).context("a request is damaged")?)?)?;
    }
    Ok(())
}
