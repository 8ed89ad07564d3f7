//! Which servers a sweep measures, and which is the baseline.

use onecore_model::cell::Cell;
use onecore_model::exit::usage;
use onecore_model::plan::{CONTROL, Entry};
use onecore_model::workload::{BuiltIn, recipe};

use super::choices::Choices;
use super::file::unknown;

const SERVERS_MAX: usize = 32;

/// `offered` are the preset's own servers, which `--servers` can choose like built-in ones.
pub fn choose(
    choices: &Choices,
    offered: &[Entry],
    cells: &[Cell],
) -> anyhow::Result<(Vec<Entry>, String)> {
    let (known, service) = (recipe(&cells[0]).servers, &choices.service);
    let own = [&choices.server[..], &service.attach].concat();
    let built_in: Vec<_> = known.built_in.iter().map(BuiltIn::entry).collect();
    let control = Entry { name: CONTROL.into(), ..Entry::default() };
    let catalogue: Vec<_> = offered.iter().chain(&built_in).chain([&control]).collect();
    let names: Vec<&str> = match &choices.servers {
        Some(names) => names.iter().map(|name| name.trim()).collect(),
        None => built_in.iter().map(|entry| entry.name.as_str()).chain([CONTROL]).collect(),
    };

    let added = |name: &str| own.iter().any(|entry| entry.name == name);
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
    servers.extend(own.iter().cloned());
    servers.sort_by_key(|entry| entry.name == CONTROL);
    if let Some(program) = known.only_program
        && own.iter().any(|entry| entry.command.first().is_none_or(|it| it != program))
    {
        return Err(usage(format!(
            "this traffic has no server; an added entry must be `{program}` with its switches"
        )));
    }

    let baseline = baseline(choices, &servers, known.baseline)?.clone();
    if let Some(control) = servers.iter_mut().find(|entry| entry.name == CONTROL) {
        *control = Entry { name: CONTROL.into(), ..baseline.clone() };
    }
    service.check(&servers, cells).map_err(usage)?;
    servers.extend(service.references());
    check(&servers)?;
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

fn baseline<'a>(choices: &Choices, servers: &'a [Entry], usual: &str) -> anyhow::Result<&'a Entry> {
    let mut candidates = servers.iter().filter(|entry| entry.name != CONTROL);
    let named = |name: &str| candidates.clone().find(|entry| entry.name == name);
    match &choices.baseline {
        Some(name) => named(name).ok_or_else(|| {
            usage(format!(
                "the baseline `{name}` is not among the servers; add it, or change --baseline"
            ))
        }),
        None => named(usual).or(candidates.next()).ok_or_else(|| {
            usage("there is no server to measure; name one with --servers or --server")
        }),
    }
}
