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
    let mut entry = Entry { name: name.into(), ..Entry::default() };
    set_command(&mut entry, command)?;
    let is_command = name.starts_with("./")
        || name.split_whitespace().skip(1).any(|it| it.starts_with('-') || it.contains('/'));
    if is_command {
        bail!("it starts with a command and not with a name; write it as NAME='COMMAND {{port}}'");
    }
    check_entry(&mut entry).map(|()| entry)
}

/// Words as a shell would split them, with any `NAME=VALUE` at the start for the environment.
pub fn set_command(entry: &mut Entry, command: &str) -> anyhow::Result<()> {
    let mut words =
        shell_words::split(command).map_err(|error| anyhow!("the command has a {error}"))?;
    if let Some(word) = shell_syntax(command) {
        let script = shell_words::quote(command.trim());
        bail!("`{word}` needs a shell, and a command gets none; write it as: sh -c {script}");
    }
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let settings = words.iter().map_while(|word| word.split_once('=').filter(|it| is_name(it.0)));
    let settings: Vec<_> =
        settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    entry.command = words.split_off(settings.len());
    entry.env.extend(settings);
    Ok(())
}

/// The first word outside quotes that only a shell would understand.
fn shell_syntax(command: &str) -> Option<String> {
    let (mut quote, mut is_escaped) = (None, false);
    let unquoted = command.chars().map(|letter| {
        let is_plain = quote.is_none() && !is_escaped;
        match letter {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' if quote != Some('\'') => is_escaped = true,
            '\'' | '"' if quote.is_none_or(|it| it == letter) => quote = quote.xor(Some(letter)),
            _ => {}
        }
        if is_plain { letter } else { '_' }
    });
    let unquoted: String = unquoted.collect();
    let is_syntax = |(at, word): &(usize, &str)| {
        word.trim_start_matches(['1', '2']).starts_with(['|', '&', '<', '>', '$', '`'])
            || word.ends_with([';', '&'])
            || word.contains("=$")
            || (*at == 0 && ["cd", "exec", "export", "source", "."].contains(word))
    };
    unquoted.split_whitespace().enumerate().find(is_syntax).map(|(_, word)| word.into())
}

pub fn check_name(name: &str) -> anyhow::Result<()> {
    if name.trim().is_empty() || name.chars().count() > 64 || name.contains(char::is_control) {
        bail!("a server's name must be 1 to 64 printable characters");
    }
    Ok(())
}

/// It also reads the files that the entry names with `{config:FILE}`.
pub fn check_entry(entry: &mut Entry) -> anyhow::Result<()> {
    super::config::read(entry)?;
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

    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_settings_are_the_environment_and_other_shell_syntax_is_explained() {
        let it = entry("a=PORT={port} B='x y' app c=d '>' \"$A; b\" a\\; --url=x?a&b").unwrap();
        assert_eq!(it.command, ["app", "c=d", ">", "$A; b", "a;", "--url=x?a&b"]);
        assert_eq!(Vec::from_iter(it.env.values()), ["x y", "{port}"]);
        for command in [
            "cd x && app {port}",
            "app {port} >log",
            "app {port} 2>&1",
            "app {port} | tee",
            "a; b {port}",
            "app -p=$P {port}",
        ] {
            let problem = entry(&format!("a={command}")).unwrap_err().to_string();
            assert!(problem.ends_with(&format!("sh -c '{command}'")), "{problem}");
        }
    }
}
