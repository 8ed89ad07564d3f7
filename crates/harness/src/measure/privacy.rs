//! The plan and the command line as they are stored, and where their private text goes instead.
//! `onecore_model::private` has the rule.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use onecore_model::mix::{HttpRequest, Requests};
use onecore_model::plan::{CONTROL, Plan};
use onecore_model::private::HIDDEN;
use onecore_model::record;
use ring::pbkdf2;

use crate::hosts::{Privacy, Remote};

/// A plan that is larger, for its bodies, must be given again.
const KEPT_BYTES_MAX: usize = 1 << 20;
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

/// What the terminal may not show either: header and environment values, and a login.
pub fn secrets(plan: &Plan) -> Vec<String> {
    let headers =
        onecore_model::private::header_secrets(plan.mix.iter().flat_map(|it| it.headers()));
    let values = plan.servers.iter().flat_map(|it| it.env.values()).filter(|it| it.len() > 2);
    let logins =
        plan.mix.iter().flat_map(|it| &it.opening).map(|it| String::from_utf8_lossy(&it.send.0));
    let words = logins.flat_map(|it| {
        Vec::from_iter(it.split_whitespace().filter(|it| it.len() > 5).map(String::from))
    });
    headers.into_iter().chain(values.cloned()).chain(words).collect()
}

pub fn plan(privacy: &Privacy, plan: &Plan, record_commands: bool) -> Plan {
    let mut plan =
        if record_commands { plan.clone().without_values() } else { plan.clone().redacted() };
    let hide_home = |word: &mut String| *word = privacy.path(word);
    // A folder is that of this machine, and a stored command is to run on any.
    plan.prepare_dir = None;
    plan.prepare.iter_mut().for_each(hide_home);
    for entry in &mut plan.servers {
        entry.dir = entry.dir.as_deref().and_then(relative);
        entry.command.iter_mut().chain(&mut entry.dir).for_each(hide_home);
        entry.configs = entry.configs.keys().map(|it| (privacy.path(it), HIDDEN.into())).collect();
        if let Some(attached) = &mut entry.attached
            && attached.address.parse().is_ok_and(|it: SocketAddr| !it.ip().is_loopback())
        {
            attached.address = HIDDEN.into();
        }
    }
    plan
}

/// `None` for the current folder.
fn relative(dir: &str) -> Option<String> {
    let (path, here) = (std::path::Path::new(dir), std::env::current_dir().unwrap_or_default());
    Some(path.strip_prefix(here).unwrap_or(path).to_string_lossy().into())
        .filter(|it: &String| !it.is_empty())
}

/// The sweep's own arguments, without the folder that it wrote to.
pub fn arguments(privacy: &Privacy, mut words: impl Iterator<Item = String>) -> Vec<String> {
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

/// A part of the plan that the records leave out.
pub struct Part {
    /// Such as `the header Accept`.
    pub name: String,
    pub digests: (String, String),
    /// One that has appeared since the run began is the server's own output.
    pub is_file: bool,
}

pub fn parts(plan: &Plan, servers: &[record::Server], salt: &str) -> Vec<Part> {
    let mut texts = BTreeMap::<_, String>::new();
    let mut add = |name: String, is_file, value: &dyn std::fmt::Debug| {
        *texts.entry((name, is_file)).or_default() += &format!("{value:?}");
    };
    for (entry, server) in plan.servers.iter().zip(servers).filter(|it| it.0.name != CONTROL) {
        let name = &entry.name;
        if !entry.is_built_in() {
            add(format!("the command of {name}"), false, &(&entry.command, &entry.attached));
        }
        entry
            .env
            .iter()
            .for_each(|(key, it)| add(format!("{key} in the environment of {name}"), false, it));
        entry
            .configs
            .iter()
            .for_each(|(file, it)| add(format!("the config {file} of {name}"), false, it));
        server
            .files
            .iter()
            .for_each(|(file, it)| add(format!("the file {file} of {name}"), true, it));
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
    let digest = |text: &str| {
        let mut bytes = [0; 8];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            DIGEST_ROUNDS,
            salt.as_bytes(),
            text.as_bytes(),
            &mut bytes,
        );
        format!("{:016x}", u64::from_be_bytes(bytes))
    };
    let part = |((name, is_file), value): ((String, bool), String)| Part {
        digests: (digest(&name), digest(&value)),
        name,
        is_file,
    };
    texts.into_iter().map(part).collect()
}

/// Where the plan of the run with this salt is kept.
fn kept_path(salt: &str) -> io::Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = variable("XDG_STATE_HOME").or(variable("HOME").map(|it| it.join(".local/state")));
    // Records may come from anyone.
    let number = u128::from_str_radix(salt, 16).map_err(io::Error::other)?;
    Ok(state
        .ok_or(io::Error::other("HOME is not set"))?
        .join(format!("onecore/{number:032x}.json")))
}

/// Keeps the plan as it was typed where only the user can read it, unless it has header or
/// environment values.
pub fn keep(plan: &Plan, salt: &str) -> io::Result<()> {
    let plan = plan.clone().without_values();
    let text = serde_json::to_vec(&plan)?;
    if !plan.has_private_text() || !plan.is_whole() || text.len() > KEPT_BYTES_MAX {
        return Ok(());
    }
    let path = kept_path(salt)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(&text)
}

pub fn kept(salt: &str) -> Option<Plan> {
    serde_json::from_slice(&std::fs::read(kept_path(salt).ok()?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_machines_and_the_folder_leave_the_stored_command() {
        let words = "sweep --out x --server-host=ann@box --client-host box --plan p.toml -HA:b=c --header=A:b -kH A:b";
        let kept = arguments(&Privacy::of_this_machine(), words.split(' ').map(Into::into));
        assert_eq!(
            kept.join(" "),
            "sweep --server-host <hidden> --client-host <hidden> --plan p.toml -H <hidden> --header <hidden> -k -H <hidden>"
        );
    }
}
