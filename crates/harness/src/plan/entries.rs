//! A server as the user writes it: a name and a command.

use anyhow::{Context, anyhow, bail};
use onecore_model::plan::Entry;

/// A name may itself start with `=`.
pub fn split_name(text: &str) -> Option<(&str, &str)> {
    let equals = text.match_indices('=').map(|(at, _)| at).find(|&at| at > 0)?;
    Some((&text[..equals], &text[equals + 1..]))
}

pub fn entry(text: &str) -> anyhow::Result<Entry> {
    let (name, command) = split_name(text).context("write it as NAME='COMMAND {port}'")?;
    let mut entry = Entry { name: name.into(), command: words(command)?, ..Entry::default() };
    check_entry(&mut entry).map(|()| entry)
}

pub fn words(command: &str) -> anyhow::Result<Vec<String>> {
    shell_words::split(command).map_err(|error| anyhow!("the command has a {error}"))
}

pub fn check_name(name: &str) -> anyhow::Result<()> {
    if name.trim().is_empty() || name.chars().count() > 64 || name.contains(char::is_control) {
        bail!("a server's name must be 1 to 64 printable characters");
    }
    Ok(())
}

/// It also reads the files that the entry names with `{config:FILE}`.
pub fn check_entry(entry: &mut Entry) -> anyhow::Result<()> {
    crate::external::config::read(entry)?;
    let name = &entry.name;
    check_name(name)?;
    if entry.command.is_empty() {
        bail!("server `{name}` needs a command");
    }
    let placed = |word: &String| ["--cpus", "--listen"].iter().any(|flag| word.starts_with(flag));
    if entry.is_built_in() && entry.command.iter().any(placed) {
        bail!(
            "the sweep gives server `{name}` its --cpus and --listen; leave them out, and use --server-cpus"
        );
    }
    if entry.is_built_in() && entry.mentions("--sqpoll") && !entry.mentions("{spare_cpu}") {
        bail!("the sweep chooses the CPUs of server `{name}`; write --sqpoll {{spare_cpu}}");
    }
    if !entry.mentions("{port}") && !entry.is_built_in() {
        bail!(
            "server `{name}` is never told its port; put {{port}} in its command, its env or its {{config:FILE}}"
        );
    }
    Ok(())
}
