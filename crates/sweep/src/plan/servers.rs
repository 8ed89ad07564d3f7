//! Which servers a sweep measures, and which is the baseline.

use onecore_contract::exit::usage;
use onecore_contract::plan::{CONTROL, Entry};

use onecore_contract::workload::Family;

use super::choices::Choices;
use super::file::unknown;

const SERVERS_MAX: usize = 32;

/// Names and commands.
fn built_in(family: Family) -> &'static [(&'static str, &'static str)] {
    match family {
        Family::Echo => &[
            ("threads", "echo-threads"),
            ("epoll", "echo-epoll"),
            ("uring", "echo-uring"),
            ("uring-tuned", "echo-uring --mode tuned"),
        ],
        Family::Http => &[
            ("epoll", "http-serve --backend epoll --files sendfile"),
            ("epoll-pool", "http-serve --backend epoll --files pool"),
            ("uring", "http-serve --backend uring"),
        ],
        Family::Disk => &[
            ("threads", "disk-load --engine threads"),
            ("aio", "disk-load --engine aio"),
            ("uring", "disk-load --engine uring"),
            (
                "uring-registered",
                "disk-load --engine uring --registered-buffers --registered-files",
            ),
        ],
    }
}

/// `offered` are the preset's own servers, which `--servers` can choose like built-in ones.
pub fn choose(
    choices: &Choices,
    offered: &[Entry],
    family: Family,
) -> anyhow::Result<(Vec<Entry>, String)> {
    let entry = |&(name, command): &(&str, &str)| Entry {
        name: name.into(),
        command: command.split(' ').map(Into::into).collect(),
        ..Entry::default()
    };
    let built_in: Vec<_> = built_in(family).iter().map(entry).collect();
    let control = Entry { name: CONTROL.into(), ..Entry::default() };
    let catalogue: Vec<_> = offered.iter().chain(&built_in).chain([&control]).collect();
    let names: Vec<&str> = match &choices.servers {
        Some(names) => names.iter().map(|name| name.trim()).collect(),
        None => built_in.iter().map(|entry| entry.name.as_str()).chain([CONTROL]).collect(),
    };

    let added = |name: &str| choices.server.iter().any(|entry| entry.name == name);
    let mut servers = Vec::new();
    for name in names.into_iter().filter(|name| !["", "none"].contains(name)) {
        match catalogue.iter().find(|entry| entry.name == name) {
            Some(&entry) => servers.push(entry.clone()),
            None if added(name) => {}
            None => {
                let problem = unknown("server", name, catalogue.iter().map(|it| it.name.as_str()));
                return Err(usage(format!(
                    "{problem}; add your own with --server NAME='COMMAND {{port}}'"
                )));
            }
        }
    }
    if added(CONTROL) {
        return Err(usage("`control` is the name of the baseline's second copy; choose another"));
    }
    servers.extend(choices.server.iter().cloned());
    servers.sort_by_key(|entry| entry.name == CONTROL);
    check(&servers)?;
    if family == Family::Disk && choices.server.iter().any(|entry| entry.command[0] != "disk-load")
    {
        return Err(usage(
            "disk reads have no server; an added entry must be `disk-load` with its switches",
        ));
    }

    let baseline = baseline(choices, &servers)?.clone();
    if let Some(control) = servers.iter_mut().find(|entry| entry.name == CONTROL) {
        *control = Entry { name: CONTROL.into(), ..baseline.clone() };
    }
    Ok((servers, baseline.name))
}

fn check(servers: &[Entry]) -> anyhow::Result<()> {
    if servers.len() > SERVERS_MAX {
        let count = servers.len();
        return Err(usage(format!(
            "{count} servers are over the limit of {SERVERS_MAX}; split the plan"
        )));
    }
    let mut earlier = std::collections::HashSet::new();
    match servers.iter().find(|entry| !earlier.insert(&entry.name)) {
        Some(twice) => Err(usage(format!("two servers are named `{}`; rename one", twice.name))),
        None => Ok(()),
    }
}

fn baseline<'a>(choices: &Choices, servers: &'a [Entry]) -> anyhow::Result<&'a Entry> {
    let mut candidates = servers.iter().filter(|entry| entry.name != CONTROL);
    let named = |name: &str| candidates.clone().find(|entry| entry.name == name);
    match &choices.baseline {
        Some(name) => named(name).ok_or_else(|| {
            usage(format!(
                "the baseline `{name}` is not among the servers; add it, or change --baseline"
            ))
        }),
        None => named("epoll").or(named("aio")).or(candidates.next()).ok_or_else(|| {
            usage("there is no server to measure; name one with --servers or --server")
        }),
    }
}
