//! Plan files. Each `key = value` is read as the flag `--key=value`, so the two cannot drift apart.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use anyhow::anyhow;
use clap::{Args, FromArgMatches};
use onecore_model::plan::Entry;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::choices::{Axes, Choices};
use super::entries::{check_entry, set_command};
use super::requests::check_mix_size;

const ABOVE: &str = "keys for the whole plan go above the first table";
const SERVER_KEYS: [&str; 4] = ["name", "command", "env", "dir"];

/// Keys whose values are free text, where a comma is only a comma.
const TEXT_KEYS: [&str; 10] = [
    "redis",
    "memcached",
    "on-connect",
    "server",
    "server-cpus",
    "client-cpus",
    "header",
    "attach",
    "prepare",
    "upstream",
];

/// Keys whose values may be `@FILE`.
const FILE_KEYS: [&str; 7] =
    ["on-connect", "body", "expect-body", "send", "reply", "reply-until", "header"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanFile {
    pub choices: Choices,
    /// From `[[grid]]` tables, each laid over the top-level axes.
    pub grids: Vec<Axes>,
}

/// A mistake, and the bytes of the file that it is in.
type Mistake = (Range<usize>, String);
type Value<'a> = Spanned<DeValue<'a>>;

/// `folder` is what a server's `dir`, `ca` and `@FILE` are relative to. The error starts with the line number.
pub fn parse(text: &str, folder: &Path) -> anyhow::Result<PlanFile> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    read(&text, folder).map_err(|(span, problem)| {
        let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        anyhow!("line {line}: {problem}")
    })
}

fn read(text: &str, folder: &Path) -> Result<PlanFile, Mistake> {
    let table = DeTable::parse(text).map_err(|error| {
        let at = error.span().and_then(|span| text.get(span.start..)).unwrap_or_default();
        let hint = match at.lines().next().is_some_and(|line| line.contains('\u{a0}')) {
            true => "the line holds a no-break space, so retype its spaces",
            false => "a plan is TOML, where text and values with units go in plain double quotes",
        };
        (error.span().unwrap_or(0..0), format!("{}; {hint}", error.message()))
    })?;
    let (mut file, mut keys) = (PlanFile::default(), Vec::new());
    let (mut servers, mut requests) = (Vec::new(), Vec::new());
    for (key, value) in table.get_ref() {
        match (key.get_ref().as_ref(), tables(value)) {
            ("server", Some(tables)) => {
                for (span, table) in tables {
                    servers.push(server(span, table, folder)?);
                }
            }
            ("grid", Some(tables)) => {
                for (_, table) in tables {
                    file.grids.push(as_flags(table, folder, &[])?);
                }
            }
            ("request", Some(tables)) => {
                // Reading a table reads its files.
                let values = tables.iter().flat_map(|it| it.1).filter(|(key, _)| {
                    FILE_KEYS.contains(&key.get_ref().replace('_', "-").as_str())
                });
                let paths =
                    values.filter_map(|(_, value)| value.get_ref().as_str()?.strip_prefix('@'));
                let bytes =
                    paths.filter_map(|path| folder.join(path).metadata().ok()).map(|it| it.len());
                check_mix_size(tables.len(), bytes.sum())
                    .map_err(|it| (key.span(), it.to_string()))?;
                for (_, table) in tables {
                    requests.push(as_flags(table, folder, &[])?);
                }
            }
            _ => keys.push((key, value)),
        }
    }
    file.choices = as_flags(keys, folder, &["grid"])?;
    file.choices.server.extend(servers);
    file.choices.requests.tables = requests;
    Ok(file)
}

/// The tables of `[[name]]`, or the one of `[name]`.
fn tables<'a>(value: &'a Value<'a>) -> Option<Vec<(Range<usize>, &'a DeTable<'a>)>> {
    items(value).iter().map(|item| Some((item.span(), item.get_ref().as_table()?))).collect()
}

/// An array's items, or the value alone.
fn items<'a>(value: &'a Value<'a>) -> &'a [Value<'a>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| &array[..])
}

fn scalar(value: &Value<'_>) -> Result<String, Mistake> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(i64::from_str_radix(number.as_str(), number.radix())
            .map_or(number.as_str().into(), |number| number.to_string())),
        DeValue::Float(number) => Ok(number.as_str().into()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        other => {
            Err((value.span(), format!("expected text or a number, found {}", other.type_str())))
        }
    }
}

/// Reads keys as flags of `T`. `also` are the other keys that could have been meant.
fn as_flags<'a, T: Args + FromArgMatches>(
    keys: impl IntoIterator<Item = (&'a Spanned<DeString<'a>>, &'a Value<'a>)>,
    folder: &Path,
    also: &[&str],
) -> Result<T, Mistake> {
    let (mut all, mut names) = (Vec::new(), HashSet::new());
    for (key, value) in keys {
        if !names.insert(key.get_ref().replace('_', "-")) {
            return Err((
                key.span(),
                format!("`{key}` is given twice, in two spellings; keep one"),
            ));
        }
        all.extend(flags::<T>(key.span(), key.get_ref(), value, folder, also)?);
    }
    let parsed = command::<T>().try_get_matches_from(all).and_then(|it| T::from_arg_matches(&it));
    parsed.map_err(|error| (0..0, error.to_string()))
}

fn command<T: Args>() -> clap::Command {
    T::augment_args(clap::Command::new("plan").no_binary_name(true))
}

/// The flags for one key, which are tried alone so that a mistake has its line.
fn flags<T: Args>(
    span: Range<usize>,
    key: &str,
    value: &Value<'_>,
    folder: &Path,
    also: &[&str],
) -> Result<Vec<String>, Mistake> {
    let (command, name) = (command::<T>(), key.replace('_', "-"));
    let Some(argument) = command.get_arguments().find(|it| it.get_long() == Some(&name)) else {
        let known =
            command.get_arguments().filter_map(clap::Arg::get_long).chain(also.iter().copied());
        let hint = if also.is_empty() { format!(" ({ABOVE})") } else { String::new() };
        return Err((span, unknown("key", key, known) + &hint));
    };
    let mistake = |problem: &str| (value.span(), format!("`{key}`: {problem}"));
    let placed = |text: String| match text.strip_prefix('@') {
        Some(path) if FILE_KEYS.contains(&name.as_str()) => {
            format!("@{}", folder.join(path).display())
        }
        _ if ["ca", "cert", "key", "proto", "proto-path"].contains(&name.as_str()) => {
            folder.join(text).display().to_string()
        }
        _ => text,
    };
    let values =
        items(value).iter().map(|it| scalar(it).map(placed)).collect::<Result<Vec<_>, _>>()?;
    let listed = value.get_ref().is_array() && !TEXT_KEYS.contains(&name.as_str());
    if listed && values.iter().any(|it| it.contains(',')) {
        return Err(mistake("an item of a list may not hold a comma; write numbers like 1024"));
    }
    let flags = match (argument.get_action(), &values[..]) {
        (clap::ArgAction::SetTrue, [truth]) if truth == "true" => vec![format!("--{name}")],
        (clap::ArgAction::SetTrue, [truth]) if truth == "false" => Vec::new(),
        (clap::ArgAction::SetTrue, _) => return Err(mistake("write true or false")),
        (_, []) if name == "servers" => vec!["--servers=none".into()],
        (_, []) => return Err(mistake("the list is empty; give a value or leave the key out")),
        (clap::ArgAction::Append, _) => values.iter().map(|it| format!("--{name}={it}")).collect(),
        _ if value.get_ref().is_array() && ["prepare", "upstream"].contains(&name.as_str()) => {
            vec![format!("--{name}={}", shell_words::join(values))]
        }
        _ => vec![format!("--{name}={}", values.join(","))],
    };
    let parsed = command.try_get_matches_from(&flags);
    parsed.map(|_| flags).map_err(|error| match std::error::Error::source(&error) {
        Some(cause) => mistake(&cause.to_string()),
        None => {
            let text = error.to_string();
            let lines: Vec<_> =
                text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            mistake(lines.join(" ").trim_start_matches("error: "))
        }
    })
}

fn server(span: Range<usize>, table: &DeTable<'_>, folder: &Path) -> Result<Entry, Mistake> {
    let mut entry = Entry::default();
    for (key, value) in table {
        match (key.get_ref().as_ref(), value.get_ref()) {
            ("name", _) => entry.name = scalar(value)?,
            ("command", DeValue::Array(array)) => {
                entry.command = array.iter().map(scalar).collect::<Result<_, _>>()?;
            }
            ("command", _) => set_command(&mut entry, &scalar(value)?)
                .map_err(|it| (value.span(), it.to_string()))?,
            ("env", DeValue::Table(env)) => {
                for (name, value) in env {
                    entry.env.insert(name.get_ref().to_string(), scalar(value)?);
                }
            }
            ("env", _) => {
                return Err((value.span(), "write `env` like { NAME = \"value\" }".into()));
            }
            ("dir", _) => {
                let dir = scalar(value)?;
                let dir = if dir.starts_with('~') { dir.into() } else { folder.join(dir) };
                entry.dir = Some(dir.components().as_path().to_string_lossy().into());
            }
            (other, _) => {
                return Err((
                    key.span(),
                    format!("{} ({ABOVE})", unknown("server key", other, SERVER_KEYS)),
                ));
            }
        }
    }
    check_entry(&mut entry).map(|()| entry).map_err(|problem| (span, problem.to_string()))
}

/// Says that `word` is unknown, and names the nearest of those `known`.
pub fn unknown<'a>(kind: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |other: &str| strsim::jaro_winkler(&word.to_lowercase(), other);
    let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    format!("unknown {kind} `{word}`; the nearest valid one is `{}`", nearest.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = "connections = [4, \"1k\"]\nsizes = \"4 KiB\"\nbudget = \"1m30s\"\n\
        server-cpus = [1, 3]\n[[server]]\nname = \"mine\"\ncommand = \"./srv -p {port} 'a b'\"\n\
        dir = \"sub\"\nenv = { THREADS = 1 }\n";

    fn parsed(text: &str) -> anyhow::Result<PlanFile> {
        parse(text, Path::new("plans"))
    }

    #[test]
    fn a_plan_reads_the_same_however_it_was_saved_or_spelt() {
        let plain = parsed(PLAN).unwrap();
        assert_eq!(plain.choices.axes.connections, Some(vec![4, 1000]));
        assert_eq!(plain.choices.server[0].command, ["./srv", "-p", "{port}", "a b"]);
        assert_eq!(plain.choices.server[0].dir.as_deref(), Some("plans/sub"));
        let variants = [
            format!("\u{feff}{}", PLAN.replace('\n', "\r\n")),
            PLAN.replace("\"4 KiB\"", "[4_096]").replace("\"1m30s\"", "90"),
            PLAN.replace("[4, \"1k\"]", "\"4, 1000\"")
                .replace("server-cpus = [1, 3]", "server_cpus = \"1,3\""),
        ];
        for variant in variants {
            assert_eq!(parsed(&variant).unwrap(), plain, "{variant}");
        }
    }

    #[test]
    fn mistakes_name_their_line_and_the_remedy() {
        let cases = [
            ("budget", "bugdet", "line 3: unknown key `bugdet`; the nearest valid one is `budget`"),
            (
                "dir =",
                "dirr =",
                "line 8: unknown server key `dirr`; the nearest valid one is `dir`",
            ),
            ("\"4 KiB\"", "\"4 GiB\"", "line 2: `sizes`: `4 GiB` is outside the limits"),
            (
                "\"1k\"",
                "\"1,500\"",
                "line 1: `connections`: an item of a list may not hold a comma",
            ),
            ("\"1m30s\"", "1m30s", "line 3: "),
            ("./srv -p {port} 'a b'", "", "line 5: server `mine` needs a command"),
        ];
        for (from, to, expected) in cases {
            let problem = parsed(&PLAN.replace(from, to)).unwrap_err().to_string();
            assert!(problem.starts_with(expected), "{problem}");
        }
    }
}
