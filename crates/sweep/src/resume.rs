//! A run may be finished only by the plan, the host and the binaries that began it.

use onecore_contract::exit::usage;
use onecore_contract::host::Host;
use onecore_contract::record::{Difference, Run, differences};

/// Refuses, naming what differs between the `stored` run and the one that would start `now`.
pub fn check(stored: &Run, now: &Run, seed_given: bool) -> anyhow::Result<()> {
    // The cost of a system call is measured, so it never comes out quite the same.
    let hosts = |run: &Run| -> Vec<Host> {
        let all = [&run.host].into_iter().chain(&run.client_hosts);
        all.map(|host| Host { empty_syscall_ns: 0.0, ..host.clone() }).collect()
    };
    let mut found: Vec<(String, Difference)> = Vec::new();
    let mut note = |what: &str, more: Vec<Difference>| {
        found.extend(more.into_iter().map(|it| (what.into(), it)))
    };
    note("the plan's", differences(&stored.plan, &now.plan));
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
        // A file that has appeared since is the server's own output.
        for (name, digest) in &old.files {
            note(
                &format!("the file {name} of {}", old.name),
                differences(&Some(digest), &new.files.get(name)),
            );
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let line = |(what, Difference { path, left, right }): &(String, Difference)| {
        format!("\n  {} was {left} and is now {right}", format!("{what} {path}").trim_end())
    };
    let listed: String = found.iter().take(8).map(line).collect();
    Err(usage(format!(
        "cannot resume, because{listed}\nput that back, or start a new run in another --out"
    )))
}
