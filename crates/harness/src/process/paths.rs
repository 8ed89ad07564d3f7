//! Where our own programs are.

use std::env;
use std::path::PathBuf;

/// One of our own programs, which are installed side by side.
pub fn sibling(name: &str) -> Option<PathBuf> {
    let exe = env::current_exe().ok()?;
    let folder = exe.parent()?;
    // Cargo keeps test programs one level below the binaries.
    let folder = if folder.ends_with("deps") { folder.parent()? } else { folder };
    Some(folder.join(name)).filter(|path| path.is_file())
}
