//! The plan and the command line as they are stored: with nothing private in them.

use onecore_contract::plan::{Entry, Plan};
use onecore_testbed::{HIDDEN, Privacy, Remote};

/// Flags whose values say where other machines and folders are.
const PRIVATE_FLAGS: [&str; 6] = [
    "--server-host",
    "--client-host",
    "--server-address",
    "--ssh",
    "--remote-onecore",
    "--scratch",
];

/// Hides this machine's secrets, what a plan's servers are given, and where other machines are.
pub fn of(plan: &Plan, remote: &Remote, ip: std::net::IpAddr) -> Privacy {
    let values = plan.servers.iter().flat_map(|entry| entry.env.values()).filter(|it| it.len() > 2);
    let hosts = remote.server_host.iter().chain(remote.client_host.iter().flatten());
    let names = hosts.flat_map(|it| it.split('@')).map(Into::into);
    let mut privacy = Privacy::of_this_machine();
    privacy.hide(values.cloned().chain(names).chain((!ip.is_loopback()).then(|| ip.to_string())));
    privacy
}

pub fn plan(privacy: &Privacy, plan: &Plan) -> Plan {
    let entry = |entry: &Entry| Entry {
        name: entry.name.clone(),
        command: entry.command.iter().map(|word| privacy.path(word)).collect(),
        env: entry.env.keys().map(|name| (name.clone(), String::new())).collect(),
        dir: entry.dir.as_deref().map(|dir| privacy.path(dir)),
    };
    Plan { servers: plan.servers.iter().map(entry).collect(), ..plan.clone() }
}

/// The sweep's own arguments, without the folder that it wrote to.
pub fn arguments(privacy: &Privacy, mut words: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let (flag, inline) = word.split_once('=').map_or((&*word, false), |(flag, _)| (flag, true));
        if flag != "--out" && !PRIVATE_FLAGS.contains(&flag) {
            kept.push(privacy.path(&word));
            continue;
        }
        if !inline {
            words.next();
        }
        if flag != "--out" {
            kept.extend([flag.into(), HIDDEN.into()]);
        }
    }
    kept
}

/// Whether a stored entry still has all that it needs to run.
pub fn is_whole(entry: &Entry) -> bool {
    entry.env.is_empty()
        && !entry.command.iter().chain(&entry.dir).any(|word| word.contains(HIDDEN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_machines_and_the_folder_leave_the_stored_command() {
        let words = "sweep --out x --server-host=ann@box --client-host box --plan p.toml";
        let kept = arguments(&Privacy::of_this_machine(), words.split(' ').map(Into::into));
        assert_eq!(
            kept.join(" "),
            "sweep --server-host <hidden> --client-host <hidden> --plan p.toml"
        );
    }
}
