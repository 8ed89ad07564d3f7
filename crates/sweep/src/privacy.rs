//! The plan and the command line as they are stored: with nothing private in them.

use std::net::SocketAddr;

use onecore_contract::input::digest;
use onecore_contract::mix::{Bytes, ExpectBody, Header, Mix, Reply, Requests, Trust};
use onecore_contract::plan::{Attached, Entry, Plan};
use onecore_testbed::{HIDDEN, Privacy, Remote};

/// Longer requests and replies are stored as a digest.
const STORED_BYTES_MAX: usize = 4 << 10;

/// Flags whose values say where other machines and folders are, or may be secret.
const PRIVATE_FLAGS: [&str; 10] = [
    "-H",
    "--header",
    "--attach",
    "--server-name",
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
    let attached =
        plan.servers.iter().filter_map(|entry| private_address(entry.attached.as_ref()?));
    privacy.hide(attached.map(|it| it.ip().to_string()));
    if let Some(mix) = &plan.mix {
        privacy
            .hide(mix.tls.iter().map(|tls| tls.server_name.clone()).filter(|it| it != "localhost"));
        // A server may quote a whole value, or only the token in it.
        let values = headers(mix).filter_map(|it| it.value.as_deref());
        let parts =
            values.clone().flat_map(|it| it.split([' ', ';', '=', ','])).filter(|it| it.len() >= 8);
        privacy.hide(values.filter(|it| it.len() > 2).chain(parts).map(Into::into));
    }
    privacy.hide(values.cloned().chain(names).chain((!ip.is_loopback()).then(|| ip.to_string())));
    privacy
}

pub fn plan(privacy: &Privacy, plan: &Plan) -> Plan {
    let entry = |entry: &Entry| Entry {
        name: entry.name.clone(),
        command: entry.command.iter().map(|word| privacy.path(word)).collect(),
        env: entry.env.keys().map(|name| (name.clone(), String::new())).collect(),
        dir: entry.dir.as_deref().map(|dir| privacy.path(dir)),
        configs: entry
            .configs
            .iter()
            .map(|(name, text)| (privacy.path(name), digest_of(text.as_bytes())))
            .collect(),
        attached: entry.attached.clone().map(|it| match private_address(&it) {
            Some(_) => Attached { address: HIDDEN.into(), ..it },
            None => it,
        }),
        role: entry.role,
    };
    Plan {
        servers: plan.servers.iter().map(entry).collect(),
        prepare: plan.prepare.iter().map(|word| privacy.path(word)).collect(),
        mix: plan.mix.clone().map(mix),
        ..plan.clone()
    }
}

fn private_address(attached: &Attached) -> Option<SocketAddr> {
    attached.address.parse().ok().filter(|it: &SocketAddr| !it.ip().is_loopback())
}

fn digest_of(bytes: &[u8]) -> String {
    digest(bytes).expect("reading a slice cannot fail")
}

fn headers(mix: &Mix) -> impl Iterator<Item = &Header> + Clone {
    let requests = if let Requests::Http(requests) = &mix.requests { &requests[..] } else { &[] };
    requests.iter().flat_map(|request| &request.headers)
}

fn mix(mut mix: Mix) -> Mix {
    let abridge = |bytes: &mut Bytes| {
        if bytes.0.len() > STORED_BYTES_MAX {
            bytes.0 = format!("{HIDDEN} {}", digest_of(&bytes.0)).into();
        }
    };
    match &mut mix.requests {
        Requests::Http(requests) => {
            for request in requests {
                request
                    .headers
                    .iter_mut()
                    .flat_map(|it| &mut it.value)
                    .for_each(|it| *it = HIDDEN.into());
                request.body.iter_mut().for_each(abridge);
                if let ExpectBody::Contains(bytes) | ExpectBody::Exactly(bytes) =
                    &mut request.expect_body
                {
                    abridge(bytes);
                }
            }
        }
        Requests::Raw(requests) => {
            for request in requests {
                abridge(&mut request.send);
                if let Reply::Exactly(bytes) | Reply::Until(bytes) = &mut request.reply {
                    abridge(bytes);
                }
            }
        }
    }
    if let Some(tls) = &mut mix.tls {
        if tls.server_name != "localhost" {
            tls.server_name = HIDDEN.into();
        }
        if let Trust::Pem(pem) = &mut tls.trust {
            *pem = HIDDEN.into();
        }
    }
    mix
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

/// Whether a stored plan still has all that it needs to run.
pub fn is_whole(plan: &Plan) -> bool {
    let hides = serde_json::to_string(plan).is_ok_and(|text| text.contains(HIDDEN));
    !hides && plan.servers.iter().all(|entry| entry.env.is_empty())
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
