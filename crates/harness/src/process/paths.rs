//! Where a server's folder is, and where our own programs are.

use std::env;
use std::path::PathBuf;

use onecore_model::plan::Entry;

pub(crate) fn working_folder(entry: &Entry) -> PathBuf {
    entry.dir.as_deref().map_or(".".into(), from_home).into()
}

/// Expands `~/` at the start of a word or value, which is how records spell the home folder.
pub(crate) fn from_home(word: &str) -> String {
    match (word.strip_prefix('~'), env::var("HOME")) {
        (Some(rest), Ok(home)) if rest.is_empty() || rest.starts_with('/') => home + rest,
        (_, Ok(home)) => word.replace("=~/", &format!("={home}/")),
        _ => word.to_owned(),
    }
}

/// One of our own programs, which are installed side by side.
pub fn sibling(name: &str) -> Option<PathBuf> {
    let exe = env::current_exe().ok()?;
    let folder = exe.parent()?;
    // Cargo keeps test programs one level below the binaries.
    let folder = if folder.ends_with("deps") { folder.parent()? } else { folder };
    Some(folder.join(name)).filter(|path| path.is_file())
}
