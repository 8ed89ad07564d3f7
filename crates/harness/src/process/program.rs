//! From a plan's entry to a command that can be run. No shell is involved.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use super::folder::Folder;
use super::paths::sibling;
use super::sampler::runtime::switch_on;
use super::tracer::strace;
use anyhow::{Context, anyhow, bail};
use onecore_model::cell::{Cell, Placement};
use onecore_model::input::from_home;
use onecore_model::message;
use onecore_model::plan::{Entry, OUR_SERVERS, placeholders};
use onecore_model::private::{Message, quote};
use onecore_model::record;
use onecore_model::units::CpuList;
use onecore_model::workload::recipe;
use serde::{Deserialize, Serialize};

use crate::process::problem::Problem;

/// All that is needed to start a server once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub entry: Entry,
    pub ip: IpAddr,
    /// One for each worker.
    pub cpus: CpuList,
    /// For `{spare_cpu}`.
    pub spare_cpu: Option<usize>,
    /// Run under `SCHED_BATCH`.
    pub batch: bool,
    /// A descriptor limit lower than ours.
    pub descriptors: Option<u64>,
    /// The traffic to come, which decides the work to do for each message.
    pub cell: Cell,
    /// The folder to serve, or the file to read.
    pub files: String,
    /// How long it may take to listen.
    pub start_timeout: Duration,
    /// The port to measure, of a server that chooses its own.
    pub port: Option<u16>,
    /// A backend to start first, for `{upstream_port}`.
    #[serde(default)]
    pub upstream: Option<Box<Launch>>,
    /// A command to run once it listens.
    pub prepare: Option<Entry>,
    /// Run it under strace, which writes to this file.
    pub trace_to: Option<PathBuf>,
    /// Its runtime is to name its functions for perf.
    pub is_sampled: bool,
}

impl Launch {
    /// On loopback, with no work to do.
    pub fn new(entry: Entry, cpus: CpuList) -> Self {
        Self {
            entry,
            ip: Ipv4Addr::LOCALHOST.into(),
            cpus,
            spare_cpu: None,
            batch: false,
            descriptors: None,
            cell: Cell::new(Placement::Split, 1, 64),
            files: ".".into(),
            start_timeout: Duration::from_secs(10),
            port: None,
            upstream: None,
            prepare: None,
            trace_to: None,
            is_sampled: false,
        }
    }

    /// Why this entry cannot do what is asked of it, if it cannot.
    pub(crate) fn impossibility(&self) -> Option<Problem> {
        // Behind `--upstream`, the work and the files are the upstream's.
        let only_relays = self.upstream.is_some() && recipe(&self.cell).upstream.is_none();
        let (entry, black_box) = (&self.entry, !self.reports() && !only_relays);

        if entry.mentions("{spare_cpu}") && self.spare_cpu.is_none() {
            Some(Problem::NoSpareCpu)
        } else if black_box && self.cell.work_ns > 0 && !entry.is_told_of_work() {
            Some(Problem::NotToldOfWork)
        } else if black_box && recipe(&self.cell).needs_document_root() && !entry.mentions("{root}")
        {
            Some(Problem::NotToldOfRoot)
        } else {
            None
        }
    }

    /// Whether it takes our flags, prints status lines, and starts no processes.
    pub(crate) fn reports(&self) -> bool {
        self.entry.is_built_in()
    }

    /// The server's CPUs, and the spare one if it asks for that.
    pub fn allowed_cpus(&self) -> CpuList {
        let spare = self.spare_cpu.filter(|_| self.entry.mentions("{spare_cpu}"));
        self.cpus.iter().copied().chain(spare).collect()
    }

    /// Also returns the folder that holds its copies of files, which must outlive it.
    pub(crate) fn command(&self, ports: Ports) -> anyhow::Result<(Command, Option<Folder>)> {
        let cannot_write = |error| anyhow!("cannot write a temporary file: {error}; set TMPDIR");
        let needs_folder =
            self.is_sampled || self.entry.mentions("{tmp}") || !self.entry.configs.is_empty();
        let folder = needs_folder.then(Folder::new).transpose().map_err(cannot_write)?;
        let tmp = folder.as_ref().map(Folder::tmp).unwrap_or_default();

        let (port, host) = (ports.own, self.ip.to_string());
        let mut values = placeholders(
            &port.to_string(),
            &host,
            &self.cpus,
            self.spare_cpu,
            &self.cell,
            &self.files,
        );
        values.push(("{tmp}", tmp.to_string_lossy().into()));
        values.extend(ports.upstream.map(|port| ("{upstream_port}", port.to_string())));
        let filled = |text: &str| {
            values.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
        };
        let configs = folder
            .as_ref()
            .map_or(Ok(Vec::new()), |it| it.copy_configs(&self.entry, filled))
            .map_err(cannot_write)?;
        let fill = |word: &String| {
            filled(&from_home(
                &configs.iter().fold(word.clone(), |word, (name, path)| word.replace(name, path)),
            ))
        };
        let program = locate(&self.entry)?;
        let mut command = self.trace_to.as_deref().map_or_else(|| Command::new(&program), strace);
        if self.trace_to.is_some() {
            command.arg("--").arg(program);
        }
        command.args(self.entry.command[1..].iter().map(fill));
        command.envs(self.entry.env.iter().map(|(name, value)| (name, fill(value))));
        if let Some(folder) = folder.as_ref().filter(|_| self.is_sampled) {
            switch_on(&mut command, folder.root()).map_err(cannot_write)?;
        }
        if let Some(dir) = &self.entry.dir {
            command.current_dir(from_home(dir));
        }
        if self.reports() {
            let (listen, cpus) =
                (SocketAddr::new(self.ip, port).to_string(), self.cpus.to_string());
            let arguments = recipe(&self.cell).built_in_args(&listen, &cpus, &self.files);
            command.args(arguments.iter().map(|word| filled(word)));
        }
        Ok((command, folder))
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Ports {
    pub own: u16,
    pub upstream: Option<u16>,
}

fn locate(entry: &Entry) -> anyhow::Result<PathBuf> {
    let program = from_home(entry.command.first().context("the command is empty")?);
    let dir = entry.working_folder();
    if !dir.is_dir() {
        bail!(message![
            "its working folder ",
            quote(dir.display()),
            " does not exist; correct its dir"
        ]);
    }
    if OUR_SERVERS.contains(&program.as_str()) {
        return sibling(&program).with_context(|| {
            format!("{program} is not beside onecore; install again, or build with --release")
        });
    }
    let found = if program.contains('/') {
        std::path::absolute(dir.join(&program)).ok().filter(|path| path.is_file())
    } else {
        let folders =
            entry.env.get("PATH").map(Into::into).or(env::var_os("PATH")).unwrap_or_default();
        env::split_paths(&folders).map(|folder| folder.join(&program)).find(|path| path.is_file())
    };
    found.ok_or_else(|| {
        message![quote(&program), " was not found; build it, or give its full path"].into()
    })
}

/// What can be told of a server without starting it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Described {
    /// It has a behaviour, as yet empty, if it must be studied and warmed.
    pub server: record::Server,
    /// Why its program cannot be found.
    pub problem: Option<Message>,
    /// The digest of each file that its command names, such as a script.
    pub files: BTreeMap<String, String>,
    /// The same for two servers only if their programs, arguments and files are.
    pub build: Option<String>,
}

pub fn describe(entry: &Entry) -> Described {
    let path = entry
        .attached
        .as_ref()
        .map_or_else(|| locate(entry), |it| Ok(format!("/proc/{}/exe", it.pid).into()));
    let (path, problem) = (path.as_ref().ok(), path.as_ref().err().map(Message::of));
    let is_ours = entry.is_built_in();
    let version =
        path.filter(|_| is_ours).and_then(|path| Command::new(path).arg("--version").output().ok());
    let server = record::Server {
        name: entry.name.clone(),
        version: version.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        digest: path.and_then(|path| digest(path)),
        behaviour: (!is_ours).then(Default::default),
        ..record::Server::default()
    };
    let files: BTreeMap<_, _> =
        named_files(entry).filter_map(|(word, path)| Some((word, digest(&path)?))).collect();
    // A script in another folder may import other files.
    let word = |word: &String| {
        files.get(word).map_or(word.clone(), |it| format!("{:?} {it}", Path::new(word).parent()))
    };
    let arguments = Vec::from_iter(entry.command.iter().skip(1).map(word));
    let build = server.digest.as_ref().filter(|_| entry.attached.is_none()).and_then(|program| {
        let all = (program, arguments, &entry.env, &entry.dir, &entry.configs);
        onecore_model::input::digest(format!("{all:?}").as_bytes()).ok()
    });
    Described { server, problem, files, build }
}

/// The words of a command that are paths of files, such as scripts and settings, also within a
/// quoted shell command or after `=`. Files that the server probably writes are left out: large
/// ones, and those with the endings of logs.
fn named_files(entry: &Entry) -> impl Iterator<Item = (String, PathBuf)> {
    const BYTES_MAX: u64 = 64 << 20;
    let dir = entry.working_folder();
    let words = entry.command.iter().skip(1).flat_map(|word| {
        word.split([' ', '=', ';', '"', '\''])
            .filter(move |part| part != word)
            .chain([word.as_str()])
    });
    words.filter_map(move |word| {
        let path = dir.join(from_home(word));
        let output =
            path.extension().is_some_and(|it| ["log", "pid", "out"].iter().any(|end| it == *end));
        let small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= BYTES_MAX);
        (small && !output).then(|| (word.to_owned(), path))
    })
}

fn digest(path: &Path) -> Option<String> {
    onecore_model::input::digest(fs::File::open(path).ok()?).ok()
}
