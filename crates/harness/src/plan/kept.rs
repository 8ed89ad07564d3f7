//! What a run's folder may not hold and `--resume` needs, kept where only the user can read it.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use onecore_model::plan::Plan;

/// A plan that is larger, for its bodies, must be given again.
const PLAN_BYTES_MAX: usize = 1 << 20;

/// The file of the run with this salt.
fn path(salt: &str, ending: &str) -> io::Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = variable("XDG_STATE_HOME").or(variable("HOME").map(|it| it.join(".local/state")));
    let state = state.ok_or(io::Error::other("HOME is not set"))?;
    // Records may come from anyone.
    let number = u128::from_str_radix(salt, 16).map_err(io::Error::other)?;
    Ok(state.join(format!("onecore/{number:032x}.{ending}")))
}

fn write(path: PathBuf, text: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text)
}

fn read<T: serde::de::DeserializeOwned>(salt: &str, ending: &str) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path(salt, ending).ok()?).ok()?).ok()
}

/// Keeps the `names` of the plan's private parts, and the plan as it was typed unless it has secrets.
pub fn keep(plan: &Plan, names: &[&str], salt: &str) -> io::Result<()> {
    if !plan.has_private_text() {
        return Ok(());
    }
    write(path(salt, "names")?, &serde_json::to_vec(names)?)?;
    let mut plan = plan.clone();
    // These files are read again.
    plan.servers.iter_mut().for_each(|entry| entry.configs.clear());
    match serde_json::to_vec(&plan)? {
        text if plan.has_secrets() || text.len() > PLAN_BYTES_MAX => Ok(()),
        text => write(path(salt, "json")?, &text),
    }
}

pub fn plan(salt: &str) -> Option<Plan> {
    read(salt, "json")
}

pub fn names(salt: &str) -> Vec<String> {
    read(salt, "names").unwrap_or_default()
}
