//! The files that a sweep serves or reads. Each is made on first use, and all go with this.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use onecore_client::http::{file_contents, file_name};
use onecore_linux::files;
use onecore_model::workload::{Fixture, proxy, recipe};
use tempfile::TempDir;

use crate::process::{Launch, Refusal};

const PREFIX: &str = "onecore-scratch-";
/// What is left free on the disk besides our files.
const SPARE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Fixtures {
    scratch: PathBuf,
    disk_file_bytes: u64,
    /// It has no name, so it goes even if the sweep is killed.
    disk_file: Option<File>,
    roots: HashMap<Fixture, TempDir>,
}

impl Fixtures {
    pub fn new(scratch: PathBuf, disk_file_bytes: u64) -> Self {
        Self { scratch, disk_file_bytes, ..Self::default() }
    }

    /// Fills in the files that the launch's cell needs.
    pub fn provide(&mut self, mut launch: Launch) -> Result<Launch, Refusal> {
        let Some(fixture) = recipe(&launch.cell).fixture else { return Ok(launch) };
        launch.files = self.path(fixture).map_err(|error| Refusal {
            unsupported: true,
            problem: format!(
                "cannot make its files: {error}; choose another folder with --scratch"
            )
            .into(),
        })?;
        if let Some(upstream) = &mut launch.upstream {
            upstream.files.clone_from(&launch.files);
        }
        Ok(launch)
    }

    /// Makes the files, unless they are there.
    pub fn path(&mut self, key: Fixture) -> io::Result<String> {
        let Fixture::Folder { count, size_bytes, .. } = key else { return self.disk_file() };
        if !self.roots.contains_key(&key) {
            let mut contents = onecore_client::served_contents(size_bytes);
            self.check_room(u64::from(count) * size_bytes.next_multiple_of(4096))?;
            let root = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&self.scratch)?;
            for number in 0..count {
                file_contents(&mut contents, number, |bytes| {
                    fs::write(root.path().join(file_name(number)), bytes)
                })?;
            }
            let proxied = root.path().join(proxy::PATH);
            fs::create_dir(proxied.parent().unwrap_or(&proxied))?;
            fs::write(proxied, onecore_client::proxied_contents())?;
            // Dirty pages cannot be evicted, and writing them later would disturb a trial.
            each_file(root.path(), File::sync_data)?;
            self.roots.insert(key, root);
        }
        Ok(self.roots[&key].path().to_string_lossy().into())
    }

    fn disk_file(&mut self) -> io::Result<String> {
        let file = match self.disk_file.take() {
            Some(file) => file,
            None => {
                self.check_room(self.disk_file_bytes)?;
                let mut file = tempfile::tempfile_in(&self.scratch)?;
                onecore_model::workload::sectors::write(&mut file, self.disk_file_bytes >> 20)?;
                file.flush().and_then(|()| file.sync_data()).and_then(|()| files::evict(&file))?;
                file
            }
        };
        Ok(format!("/proc/{}/fd/{}", std::process::id(), self.disk_file.insert(file).as_raw_fd()))
    }

    fn check_room(&self, bytes: u64) -> io::Result<()> {
        let (needed, free) = (bytes.saturating_add(SPARE_BYTES), files::free_bytes(&self.scratch)?);
        if needed > free {
            return Err(io::Error::other(format!(
                "they need {} MiB and {} MiB are free",
                needed >> 20,
                free >> 20
            )));
        }
        Ok(())
    }

    /// Drops these files, and nothing else, from the page cache.
    pub fn evict(&self, fixture: Fixture) -> io::Result<()> {
        self.roots.get(&fixture).map_or(Ok(()), |root| each_file(root.path(), files::evict))
    }
}

/// Removes what a sweep that was killed has left in its run's `folder`.
pub fn remove_leftovers(folder: &Path) -> io::Result<()> {
    let mut left = fs::read_dir(folder)?
        .flatten()
        .filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX));
    left.try_for_each(|it| fs::remove_dir_all(it.path()))
}

fn each_file(root: &Path, action: fn(&File) -> io::Result<()>) -> io::Result<()> {
    fs::read_dir(root)?.try_for_each(|entry| action(&File::open(entry?.path())?))
}
