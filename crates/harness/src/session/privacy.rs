//! The plan and the command line as they are stored, and the digests that stand for the rest.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;

use onecore_model::mix::{HttpRequest, Requests};
use onecore_model::plan::{CONTROL, Plan};
use onecore_model::private::Secrets;
use onecore_model::stored::{HIDDEN, without_secrets};
use ring::pbkdf2;

use crate::hosts::Privacy;
use crate::plan::Remote;
use crate::process::Described;

/// Makes guessing at a short value slow, and costs a few milliseconds for each.
const DIGEST_ROUNDS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

/// Flags whose values say where other machines and folders are, or may be secret.
const PRIVATE_FLAGS: [&str; 10] = [
    "--on-connect",
    "-H",
    "--header",
    "--attach",
    "--server-host",
    "--client-host",
    "--server-address",
    "--ssh",
    "--remote-onecore",
    "--scratch",
];

/// The starts of variables that belong to a shell or a login, and differ from one to the next.
const SESSION_VARIABLES: [&str; 20] = [
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "SHELL",
    "TERM",
    "COLUMNS",
    "LINES",
    "COLORTERM",
    "LS_COLORS",
    "SSH_",
    "TMUX",
    "STY",
    "XDG_SESSION",
    "DBUS_",
    "DISPLAY",
    "WINDOW",
    "GPG_TTY",
    "GNOME_TERMINAL",
    "CARGO_",
];

/// Hides the names of this machine and its user, and where other machines are.
pub fn of(plan: &Plan, remote: &Remote, ip: IpAddr) -> Privacy {
    let hosts = remote.server_host.iter().chain(remote.client_host.iter().flatten());
    let attached = plan.servers.iter().filter_map(|it| it.attached.as_ref()?.address.parse().ok());
    let addresses =
        attached.map(|it: SocketAddr| it.ip()).chain([ip]).filter(|it| !it.is_loopback());
    let mut privacy = Privacy::of_this_machine();
    privacy.hide(hosts.flat_map(|it| it.split('@')).map(Into::into));
    privacy.hide(addresses.map(|it| it.to_string()));
    privacy
}

/// The sweep's own arguments, without the folder that it wrote to.
pub fn arguments(
    privacy: &Privacy,
    secrets: &Secrets,
    mut words: impl Iterator<Item = String>,
) -> Vec<String> {
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let (flag, inline) = match word
            .strip_prefix("-k")
            .map_or(word.strip_prefix("-H"), |it| it.strip_prefix('H'))
        {
            Some(value) => ("-H", !value.is_empty()),
            None => word.split_once('=').map_or((&*word, false), |(flag, _)| (flag, true)),
        };
        kept.extend(word.starts_with("-kH").then(|| "-k".into()));
        if flag != "--out" && !PRIVATE_FLAGS.contains(&flag) {
            kept.push(privacy.path(&without_secrets(&word, secrets)));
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

/// A part of the plan that the records leave out.
pub struct Part {
    /// Such as `the header Accept`.
    pub name: String,
    pub digests: (String, String),
    /// One that has appeared since the run began is the server's own output.
    pub is_file: bool,
}

pub fn parts(plan: &Plan, servers: &[Described], salt: &str) -> Vec<Part> {
    let mut texts = BTreeMap::<_, String>::new();
    let mut add = |name: String, is_file, value: &dyn std::fmt::Debug| {
        *texts.entry((name, is_file)).or_default() += &format!("{value:?}");
    };
    let mut inherits = false;
    for (entry, described) in plan.servers.iter().zip(servers).filter(|it| it.0.name != CONTROL) {
        let name = &entry.name;
        if described.server.behaviour.is_some() {
            add(format!("the command of {name}"), false, &(&entry.command, &entry.attached));
            inherits |= entry.attached.is_none() && !plan.remote_server;
        }
        entry
            .env
            .iter()
            .for_each(|(key, it)| add(format!("{key} in the environment of {name}"), false, it));
        entry
            .configs
            .iter()
            .for_each(|(file, it)| add(format!("the config {file} of {name}"), false, it));
        described
            .files
            .iter()
            .for_each(|(file, it)| add(format!("the file {file} of {name}"), true, it));
    }
    for (name, value) in std::env::vars_os().filter(|_| inherits) {
        let name = name.to_string_lossy();
        let is_listed =
            |start: &&str| if start.len() > 1 { name.starts_with(start) } else { name == *start };
        if !SESSION_VARIABLES.iter().any(is_listed) {
            add(format!("{name} in the environment that the servers inherit"), false, &value);
        }
    }
    plan.prepare.iter().for_each(|word| add("--prepare".into(), false, word));
    if let Some(mix) = &plan.mix {
        mix.headers().for_each(|it| add(format!("the header {}", it.name), false, &it.value));
        let mut rest = mix.clone();
        if let Requests::Http(requests) = &mut rest.requests {
            requests.iter_mut().for_each(|HttpRequest { headers, .. }| headers.clear());
        }
        add(
            "a query, a body, a reply or the TLS settings".into(),
            false,
            &serde_json::to_string(&rest).ok(),
        );
    }
    let part = |((name, is_file), value): ((String, bool), String)| Part {
        digests: (digest(&name, salt), digest(&value, salt)),
        name,
        is_file,
    };
    texts.into_iter().map(part).collect()
}

pub fn digest(text: &str, salt: &str) -> String {
    let mut bytes = [0; 8];
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        DIGEST_ROUNDS,
        salt.as_bytes(),
        text.as_bytes(),
        &mut bytes,
    );
    format!("{:016x}", u64::from_be_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_machines_and_the_folder_leave_the_stored_command() {
        let words = "sweep --out x --server-host=ann@box --client-host box --plan p.toml -HA:b=c --header=A:b -kH A:b";
        let kept = arguments(
            &Privacy::of_this_machine(),
            &Secrets::default(),
            words.split(' ').map(Into::into),
        );
        assert_eq!(
            kept.join(" "),
            "sweep --server-host <hidden> --client-host <hidden> --plan p.toml -H <hidden> --header <hidden> -k -H <hidden>"
        );
    }
}
