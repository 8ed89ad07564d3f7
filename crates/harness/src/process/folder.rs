//! A server's temporary files: `{tmp}`, and its copies of `{config:FILE}`, which may hold secrets.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use onecore_model::plan::Entry;
use tempfile::TempDir;

/// The id of the process that made a folder follows this.
const PREFIX: &str = "onecore-server-";

/// Dropping it removes the files.
pub struct Folder {
    root: TempDir,
    /// Shows that it is in use to a sweep that cannot see our process, as in another container.
    _lock: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let root = TempDir::with_prefix(format!("{PREFIX}{}-", std::process::id()))?;
        let lock = File::open(root.path())?;
        lock.lock()?;
        // A server may drop its privileges and still use the first.
        fs::create_dir(root.path().join("tmp"))?;
        DirBuilder::new().mode(0o700).create(root.path().join("config"))?;
        Ok(Self { root, _lock: lock })
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.path().join("tmp")
    }

    /// Writes the copies, and returns each placeholder with its value.
    pub fn copy_configs(
        &self,
        entry: &Entry,
        fill: impl Fn(&str) -> String,
    ) -> io::Result<Vec<(String, String)>> {
        let write = |(at, (name, text)): (usize, (&String, &String))| {
            // It keeps its ending, which may say what format it has.
            let file_name = Path::new(name).file_name().unwrap_or_default();
            let path = self.root.path().join(format!("config/{at}-{}", file_name.display()));
            // `${host}` is the server's own syntax.
            let filled = text.split("${").map(&fill).collect::<Vec<_>>().join("${");
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?
                .write_all(filled.as_bytes())?;
            Ok((format!("{{config:{name}}}"), path.to_string_lossy().into()))
        };
        entry.configs.iter().enumerate().map(write).collect()
    }
}

/// Removes the folders of sweeps that were killed. Those of other users cannot be.
pub fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name
            .to_str()
            .and_then(|it| it.strip_prefix(PREFIX)?.split('-').next()?.parse::<u32>().ok());
        let is_orphan = owner.is_some_and(|pid| {
            onecore_linux::process::Stat::read(pid).is_none_or(|it| it.state == 'Z')
        });
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir());
        if is_orphan && is_folder && File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
