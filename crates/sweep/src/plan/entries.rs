//! A server as the user writes it: a name and a command.

use onecore_contract::plan::Entry;

/// A name may itself start with `=`.
pub fn split_name(text: &str) -> Option<(&str, &str)> {
    let equals = text.match_indices('=').map(|(at, _)| at).find(|&at| at > 0)?;
    Some((&text[..equals], &text[equals + 1..]))
}

pub fn entry(text: &str) -> Result<Entry, String> {
    let (name, command) = split_name(text).ok_or("write it as NAME='COMMAND {port}'")?;
    let mut entry = Entry { name: name.into(), command: words(command)?, ..Entry::default() };
    check_entry(&mut entry).map(|()| entry)
}

pub fn words(command: &str) -> Result<Vec<String>, String> {
    shell_words::split(command).map_err(|error| format!("the command has a {error}"))
}

pub fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.chars().count() > 64 || name.contains(char::is_control) {
        return Err("a server's name must be 1 to 64 printable characters".into());
    }
    Ok(())
}

/// It also reads the files that the entry names with `{config:FILE}`.
pub fn check_entry(entry: &mut Entry) -> Result<(), String> {
    onecore_launch::read_configs(entry)?;
    let name = &entry.name;
    check_name(name)?;
    if entry.command.is_empty() {
        return Err(format!("server `{name}` needs a command"));
    }
    let placed = |word: &String| ["--cpus", "--listen"].iter().any(|flag| word.starts_with(flag));
    if entry.is_built_in() && entry.command.iter().any(placed) {
        return Err(format!(
            "the sweep gives server `{name}` its --cpus and --listen; leave them out, and use --server-cpus"
        ));
    }
    if entry.is_built_in() && entry.mentions("--sqpoll") && !entry.mentions("{spare_cpu}") {
        return Err(format!(
            "the sweep chooses the CPUs of server `{name}`; write --sqpoll {{spare_cpu}}"
        ));
    }
    if !entry.mentions("{port}") && !entry.is_built_in() {
        return Err(format!(
            "server `{name}` is never told its port; put {{port}} in its command, its env or its {{config:FILE}}"
        ));
    }
    Ok(())
}
