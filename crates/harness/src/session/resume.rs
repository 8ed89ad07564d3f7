//! A run may be finished only by the plan, the host and the binaries that began it.

use onecore_model::difference::{Difference, differences};
use onecore_model::exit::usage;
use onecore_model::host::Host;
use onecore_model::record::Run;
use onecore_model::stored::StoredPlan;

use super::privacy::{Part, digest};
use crate::plan::kept;

/// Refuses, naming what differs between the `stored` run and the one that would start `now`.
pub fn check(stored: &Run, now: &Run, parts: &[Part], seed_given: bool) -> anyhow::Result<()> {
    let hosts = |run: &Run| -> Vec<Host> {
        let all = [&run.host].into_iter().chain(&run.client_hosts);
        all.map(Host::without_costs).collect()
    };
    let mut found: Vec<(String, Difference)> = Vec::new();
    let mut note = |what: &str, more: Vec<Difference>| {
        found.extend(more.into_iter().map(|it| (what.into(), it)))
    };
    note("the record format", differences(&stored.format_version, &now.format_version));
    let public = |run: &Run| StoredPlan::of(&run.plan);
    note("the plan's", differences(&public(stored), &public(now)));
    if seed_given {
        note("the seed", differences(&stored.seed, &now.seed));
    }
    note("the onecore version", differences(&stored.onecore_version, &now.onecore_version));
    for (old, new) in hosts(stored).iter().zip(&hosts(now)) {
        note("the host's", differences(old, new));
    }
    for (old, new) in
        stored.servers.iter().zip(&now.servers).filter(|(old, new)| old.name == new.name)
    {
        note(&format!("the binary of {}", old.name), differences(&old.digest, &new.digest));
    }
    let line = |(what, Difference { path, left, right }): &(String, Difference)| {
        format!("\n  {} was {left} and is now {right}", format!("{what} {path}").trim_end())
    };
    let changed = parts.iter().filter_map(|Part { name, digests, is_file }| {
        match stored.digests.get(&digests.0) {
            Some(value) => (*value != digests.1).then(|| format!("\n  {name} has changed")),
            None => (!is_file).then(|| format!("\n  {name} is new")),
        }
    });
    let names = std::cell::LazyCell::new(|| kept::names(&stored.salt));
    let lacking =
        stored.digests.keys().filter(|key| parts.iter().all(|it| it.digests.0 != **key)).map(
            |key| {
                let name = names
                    .iter()
                    .filter(|name| parts.iter().all(|it| it.name != **name))
                    .find(|name| digest(name, &stored.salt) == *key);
                format!(
                    "\n  {} is missing",
                    name.map_or(
                        "a header, an environment variable, a file or --prepare",
                        String::as_str
                    )
                )
            },
        );
    let listed: String = found.iter().map(line).chain(changed).chain(lacking).take(8).collect();
    if listed.is_empty() {
        return Ok(());
    }
    Err(usage(format!(
        "cannot resume, because{listed}\nput that back, or start a new run in another --out"
    )))
}
