//! Every decision that depends on the kind of traffic, as pure functions.
//!
//! Each kind has a file that writes its [`Recipe`]. The sweep runs recipes and the report prints
//! them, so neither knows one kind from another.

pub mod axes;
mod disk;
mod echo;
mod files;
pub mod floor;
mod http;
pub mod own;
pub mod proxy;
pub mod sectors;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Traffic};
use crate::mix::Mix;
use crate::plan::{Entry, Plan};
use crate::units::show_duration;

pub fn recipe(cell: &Cell) -> Recipe {
    let mut recipe = match cell.traffic {
        Traffic::Echo => echo::recipe(cell),
        Traffic::Plaintext => http::plaintext(),
        Traffic::Post => http::post(cell),
        Traffic::File => files::cached(cell),
        Traffic::ColdFile => files::cold(cell),
        Traffic::Disk => disk::direct(cell),
        Traffic::BufferedDisk => disk::buffered(cell),
        Traffic::Proxy => proxy::alone(),
        Traffic::Mixed => proxy::mixed(cell),
        Traffic::Request | Traffic::Send => own::recipe(),
    };
    if cell.work_ns > 0 {
        let work = show_duration(Duration::from_nanos(cell.work_ns));
        recipe.server_args.splice(..0, [word("--work"), word(work)]);
    }
    recipe
}

/// All that the harness needs to know to run one cell.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// Cells can share a sweep only if these are the same.
    pub servers: &'static Servers,
    /// What a built-in server needs for this cell, besides its CPUs and its address.
    pub server_args: Vec<Arg>,
    pub driver: Driver,
    /// It is started for each server, and never charged to it.
    pub upstream: Option<Upstream>,
    pub fixture: Option<Fixture>,
    /// The share of the bytes that must come from a device, for a verdict to be about one.
    pub from_device_min: Option<f64>,
    /// Fixes the axes that this traffic has no use for, or refuses those that it cannot honour.
    pub fit: fn(Cell) -> Result<Cell, &'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Upstream {
    pub server: &'static BuiltIn,
    /// It gets the arguments for this traffic.
    pub traffic: Traffic,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Servers {
    pub built_in: &'static [BuiltIn],
    pub baseline: &'static str,
    /// Whether the scenarios of `onecore check` apply.
    pub checked: bool,
    /// Where no outside program can enter: the one that an added entry must run.
    pub only_program: Option<&'static str>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct BuiltIn {
    pub name: &'static str,
    /// What a sentence calls it.
    pub title: &'static str,
    pub command: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arg {
    Word(String),
    /// The path of the fixture.
    Fixture,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    Client(Exchange),
    /// A client that sends the plan's own requests.
    Mix,
    /// The program makes its own load, runs for a set time and prints a summary.
    SelfDriven,
}

/// What the client sends, and what must come back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exchange {
    /// The same bytes.
    Bytes {
        size_bytes: u64,
    },
    /// `GET`, with a fixed body.
    Get {
        path: String,
        body: Vec<u8>,
    },
    /// `POST`, with the request's body.
    Post {
        path: String,
        size_bytes: u64,
    },
    /// `GET` of the files of a [`Fixture::Folder`].
    Files {
        count: u32,
        size_bytes: u64,
    },
    /// `GET` of [`proxy::PATH`], and as often of one of so many files, if there are any.
    Proxied {
        count: u32,
        size_bytes: u64,
    },
    Own(Mix),
}

/// Files that are made before any timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fixture {
    /// Numbered files to serve, and [`proxy::PATH`]. `evicted` ones leave the page cache before each slice.
    Folder { count: u32, size_bytes: u64, evicted: bool },
    /// One file of the plan's `disk_file_bytes`, with a pattern in each sector.
    LargeFile,
}

impl Recipe {
    /// The arguments after a built-in server's own: where to listen, its CPUs and this cell's.
    pub fn built_in_args(&self, listen: &str, cpus: &str, fixture: &str) -> Vec<String> {
        let listen = ["--listen", listen].into_iter().filter(|_| self.driver != Driver::SelfDriven);
        let own = self.server_args.iter().map(|arg| match arg {
            Arg::Word(word) => word,
            Arg::Fixture => fixture,
        });
        listen.chain(["--cpus", cpus]).chain(own).map(Into::into).collect()
    }

    /// `None` where there is no client.
    pub fn exchange(self, plan: &Plan) -> Option<Exchange> {
        match self.driver {
            Driver::Client(exchange) => Some(exchange),
            Driver::Mix => plan.mix.clone().map(Exchange::Own),
            Driver::SelfDriven => None,
        }
    }

    pub fn needs_document_root(&self) -> bool {
        matches!(self.fixture, Some(Fixture::Folder { count: 1.., .. }))
    }

    pub fn evicts(&self) -> bool {
        matches!(self.fixture, Some(Fixture::Folder { evicted: true, .. }))
    }
}

impl Exchange {
    /// The command that sends the same by hand, if there is one.
    pub fn client_command(&self, address: &str) -> Option<String> {
        Some(match self {
            Self::Proxied { .. } => return None,
            Self::Own(mix) => own::client_command(mix, address)?,
            Self::Bytes { size_bytes } => format!("echo-load {address} --size {size_bytes}"),
            Self::Get { path, .. } => format!("http-load http://{address}{path}"),
            Self::Post { path, size_bytes } => {
                format!("http-load http://{address}{path} --size {size_bytes}")
            }
            Self::Files { size_bytes, .. } => {
                format!("http-load http://{address}/NAME_OF_A_{size_bytes}_BYTE_FILE")
            }
        })
    }
}

impl BuiltIn {
    pub fn entry(&self) -> Entry {
        let command = self.command.split(' ').map(Into::into).collect();
        Entry { name: self.name.into(), command, ..Entry::default() }
    }
}

fn word(word: impl ToString) -> Arg {
    Arg::Word(word.to_string())
}
