//! A run's folder: `run.json`, replaced whole, and `trials.jsonl`, only ever appended to.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;

use crate::exit::usage;
use crate::migrate;
use crate::record::{FORMAT_VERSION, Outcome, Run, Trial};
use crate::stacks::Stacks;

pub const RUN_FILE: &str = "run.json";
pub const TRIALS_FILE: &str = "trials.jsonl";

/// The most that is read from one file, after unpacking.
const FILE_BYTES_MAX: u64 = 1 << 30;

const LINES_MAX: usize = 10_000_000;

/// Everything that a run's folder holds.
#[derive(Clone, Debug)]
pub struct Records {
    pub run: Run,
    pub trials: Vec<Trial>,
    pub warnings: Vec<String>,
    /// The name of the file that the trials came from.
    pub trials_file: String,
    /// The length of the trials' file without a torn last line.
    whole_bytes: u64,
}

impl Records {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let run = read_run(&folder.join(RUN_FILE))?;
        let trials_file = plain_or_packed(folder, TRIALS_FILE);
        let path = folder.join(&trials_file);
        let bytes = read_file(&path)?;

        let mut records =
            Self { run, trials: Vec::new(), warnings: Vec::new(), trials_file, whole_bytes: 0 };
        let mut places = HashMap::new();
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            let place = || format!("{}, line {}", path.display(), index + 1);
            ensure!(index < LINES_MAX, "{} is over the limit of 10 million lines", path.display());
            if line.trim_ascii().is_empty() {
                records.whole_bytes += line.len() as u64;
                continue;
            }
            match records.parse(line) {
                Ok(trial) => {
                    // A restart that was cut short is measured again, and the later one counts.
                    let key = (trial.cell, trial.restart, trial.server.clone());
                    match *places.entry(key).or_insert(records.trials.len()) {
                        at if at < records.trials.len() => records.trials[at] = trial,
                        _ => records.trials.push(trial),
                    }
                }
                Err(_) if !line.ends_with(b"\n") => {
                    records.warnings.push(format!("{} is torn and was skipped", place()));
                    break;
                }
                Err(error) => bail!(
                    "{} is damaged: {error:#}; restore the file, or delete that line to do without it",
                    place()
                ),
            }
            records.whole_bytes += line.len() as u64;
        }
        records.read_stacks(folder);
        if records.run.format_version < FORMAT_VERSION {
            migrate::redact(&mut records.run, &mut records.trials);
        }
        Ok(records)
    }

    /// The figures need none of them, so a run still opens without.
    fn read_stacks(&mut self, folder: &Path) {
        for (place, server) in self.run.servers.iter_mut().enumerate() {
            let Some(Ok(stacks)) = &mut server.stacks else { continue };
            let path =
                folder.join(plain_or_packed(folder, &Stacks::file_name(place, &server.name)));
            let read = read_file(&path)
                .and_then(|bytes| stacks.read(&String::from_utf8_lossy(without_bom(&bytes))));
            if let Err(error) = read {
                stacks.folded.clear();
                self.warnings
                    .push(format!("the profile in {} is left out: {error}", path.display()));
            }
        }
    }

    fn parse(&self, line: &[u8]) -> anyhow::Result<Trial> {
        let parsed = match self.run.format_version {
            FORMAT_VERSION => serde_json::from_slice(without_bom(line)),
            older => serde_json::from_slice(without_bom(line))
                .and_then(|it| serde_json::from_value(migrate::trial(older, it))),
        };
        let trial: Trial = parsed
            .map_err(|error| anyhow!(error.to_string().replace("at line 1 column", "at column")))?;
        let known = self.run.plan.servers.iter().any(|entry| entry.name == trial.server);
        ensure!(known, "{RUN_FILE} has no server `{}`", trial.server);
        let scheduled = self.run.schedule.iter().any(|it| it.cell == trial.cell);
        ensure!(scheduled, "{RUN_FILE} has no cell {}", trial.cell);
        let measured = !trial.slices.is_empty() && trial.slices.iter().all(|it| it.wall_ns > 0);
        ensure!(measured || trial.outcome != Outcome::Valid, "a valid trial has no measured time");
        for histogram in trial.latency.iter().chain(&trial.connect_latency) {
            crate::latency::decode(histogram)?;
        }
        Ok(trial)
    }
}

/// A run that was packed for keeping has gzip files.
fn plain_or_packed(folder: &Path, name: &str) -> String {
    let packed = format!("{name}.gz");
    let is_packed = folder.join(&packed).exists() && !folder.join(name).exists();
    if is_packed { packed } else { name.into() }
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    let read = || {
        let file = File::open(path)?;
        let reader: Box<dyn Read> = match path.extension().is_some_and(|it| it == "gz") {
            true => Box::new(flate2::read::MultiGzDecoder::new(file)),
            false => Box::new(file),
        };
        let mut bytes = Vec::new();
        reader.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is over the limit of 1 GiB");
        Ok(bytes)
    };
    read().map_err(|error| {
        anyhow!("cannot read {}: {error}; name a folder that `onecore sweep` wrote", path.display())
    })
}

pub fn read_run(path: &Path) -> anyhow::Result<Run> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let bytes = read_file(path)?;
    let damaged = |error| anyhow!("{} is damaged: {error}; restore it from a copy", path.display());
    let Versioned { format_version } =
        serde_json::from_slice(without_bom(&bytes)).map_err(damaged)?;
    ensure!(
        format_version <= FORMAT_VERSION,
        "{} has format version {format_version}, which is newer than this onecore reads \
         ({FORMAT_VERSION}); upgrade onecore",
        path.display()
    );
    let mut run = serde_json::from_slice(without_bom(&bytes)).map_err(damaged)?;
    migrate::run(&mut run);
    Ok(run)
}

/// Replaces a file so that a reader, or a crash, sees either the old or the new one whole.
pub fn replace_file(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_extension("draft");
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// The one writer of a run's folder.
pub struct Writer {
    folder: PathBuf,
    trials: File,
    whole_bytes: u64,
}

impl Writer {
    /// Starts a run in a folder that holds none.
    pub fn create(folder: &Path, run: &Run) -> anyhow::Result<Self> {
        let taken = || {
            usage(format!(
                "{} already holds a run; add --resume to finish it, or choose another --out",
                folder.display()
            ))
        };
        let unwritable = |error| {
            anyhow!(
                "cannot write to {}: {error}; choose another folder with --out",
                folder.display()
            )
        };
        fs::create_dir_all(folder).map_err(unwritable)?;
        if folder.join(RUN_FILE).exists() {
            return Err(taken());
        }
        let path = folder.join(TRIALS_FILE);
        let trials = match File::options().append(true).create_new(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(taken()),
            other => other.map_err(unwritable)?,
        };
        let writer = Self::locked(folder, trials)?;
        writer.save(run).inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(writer)
    }

    /// Goes on with a run, after cutting off a torn last line.
    pub fn resume(folder: &Path) -> anyhow::Result<(Self, Records)> {
        let path = folder.join(TRIALS_FILE);
        let trials = File::options().append(true).open(&path).map_err(|error| {
            anyhow!("cannot resume {}: {error}; --out must name a run's folder", path.display())
        })?;
        let mut writer = Self::locked(folder, trials)?;
        let records = Records::read(folder)?;
        writer.whole_bytes = records.whole_bytes;
        writer.trials.set_len(records.whole_bytes)?;
        if fs::read(&path)?.last().is_some_and(|&last| last != b'\n') {
            writer.write(b"\n")?;
        }
        Ok((writer, records))
    }

    fn locked(folder: &Path, trials: File) -> anyhow::Result<Self> {
        if let Err(TryLockError::WouldBlock) = trials.try_lock() {
            bail!("another sweep is writing to {}; wait for it to end", folder.display());
        }
        Ok(Self { folder: folder.into(), trials, whole_bytes: 0 })
    }

    pub fn save(&self, run: &Run) -> anyhow::Result<()> {
        let text = serde_json::to_string_pretty(run)? + "\n";
        replace_file(&self.folder.join(RUN_FILE), text.as_bytes())
    }

    /// The same, with the files of its servers' stacks.
    pub fn save_stacks(&self, run: &Run) -> anyhow::Result<()> {
        for (place, server) in run.servers.iter().enumerate() {
            if let Some(Ok(stacks)) = &server.stacks {
                let path = self.folder.join(Stacks::file_name(place, &server.name));
                replace_file(&path, stacks.write().as_bytes())?;
            }
        }
        self.save(run)
    }

    /// Appends all of `trials` or none.
    pub fn append(&mut self, trials: &[Trial]) -> anyhow::Result<()> {
        let mut lines = Vec::new();
        for trial in trials {
            serde_json::to_writer(&mut lines, trial)?;
            lines.push(b'\n');
        }
        self.write(&lines)
    }

    fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        if let Err(error) = self.trials.write_all(bytes) {
            let _ = self.trials.set_len(self.whole_bytes);
            bail!(
                "cannot write {}: {error}; the earlier trials are whole, so make room and add --resume",
                self.folder.join(TRIALS_FILE).display()
            );
        }
        self.whole_bytes += bytes.len() as u64;
        Ok(())
    }
}
