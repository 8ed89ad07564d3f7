//! Records are made to be shared, so nothing in them may name the user, a host or a secret.

use std::env;

use onecore_contract::plan::{Entry, Plan};

use crate::plan::Remote;

const HIDDEN: &str = "<hidden>";

/// Shorter values of inherited variables, such as `1` or `xterm`, turn up in any text by chance.
const SECRET_CHARS_MIN: usize = 8;

/// Flags whose values say where other machines and folders are.
const PRIVATE_FLAGS: [&str; 6] = [
    "--server-host",
    "--client-host",
    "--server-address",
    "--ssh",
    "--remote-onecore",
    "--scratch",
];

pub struct Privacy {
    home: Option<String>,
    user: Option<String>,
    /// Hidden wherever they stand as whole words.
    secrets: Vec<String>,
}

impl Privacy {
    pub fn of_this_machine() -> Self {
        let home = env::var("HOME").ok().map(|home| home.trim_end_matches('/').to_owned());
        let user =
            env::var("USER").or_else(|_| env::var("LOGNAME")).ok().filter(|it| !it.is_empty());
        let values = env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        let values =
            values.filter(|value| value.len() >= SECRET_CHARS_MIN && Some(value) != home.as_ref());
        let mut privacy = Self {
            home: home.clone().filter(|it| !it.is_empty()),
            user: user.clone(),
            secrets: Vec::new(),
        };
        privacy.hide(
            values.chain(user.filter(|it| it != "root")).chain([onecore_sys::machine::host_name()]),
        );
        privacy
    }

    /// Also hides what a plan's servers are given, and where the other machines are.
    pub fn hide_plan(&mut self, plan: &Plan, remote: &Remote, ip: std::net::IpAddr) {
        let values =
            plan.servers.iter().flat_map(|entry| entry.env.values()).filter(|it| it.len() > 2);
        let hosts = remote.server_host.iter().chain(remote.client_host.iter().flatten());
        let names = hosts.flat_map(|it| it.split('@')).map(Into::into);
        self.hide(values.cloned().chain(names).chain((!ip.is_loopback()).then(|| ip.to_string())));
    }

    fn hide(&mut self, secrets: impl Iterator<Item = String>) {
        self.secrets.extend(secrets.filter(|secret| !secret.is_empty()));
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// For what a server or the client said.
    pub fn text(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| replace_word(&text, &self.path(secret), HIDDEN);
        self.secrets.iter().fold(self.path(text), hide)
    }

    /// For a word of a command, which should still work afterwards if it can.
    fn path(&self, word: &str) -> String {
        let word = self.home.as_ref().map_or(word.into(), |home| replace_word(word, home, "~"));
        self.user.as_ref().map_or(word.clone(), |user| {
            replace_word(&word, &format!("/{user}"), &format!("/{HIDDEN}"))
        })
    }

    pub fn plan(&self, plan: &Plan) -> Plan {
        let entry = |entry: &Entry| Entry {
            name: entry.name.clone(),
            command: entry.command.iter().map(|word| self.path(word)).collect(),
            env: entry.env.keys().map(|name| (name.clone(), String::new())).collect(),
            dir: entry.dir.as_deref().map(|dir| self.path(dir)),
        };
        Plan { servers: plan.servers.iter().map(entry).collect(), ..plan.clone() }
    }

    /// The sweep's own arguments, without the folder that it wrote to.
    pub fn arguments(&self, mut words: impl Iterator<Item = String>) -> Vec<String> {
        let mut kept = Vec::new();
        while let Some(word) = words.next() {
            let (flag, inline) =
                word.split_once('=').map_or((&*word, false), |(flag, _)| (flag, true));
            if flag != "--out" && !PRIVATE_FLAGS.contains(&flag) {
                kept.push(self.path(&word));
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
}

/// Whether a stored entry still has all that it needs to run.
pub fn is_whole(entry: &Entry) -> bool {
    entry.env.is_empty()
        && !entry.command.iter().chain(&entry.dir).any(|word| word.contains(HIDDEN))
}

/// Replaces `word` where it is not part of a longer one.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let joins = |a: Option<char>, b: Option<char>| {
        a.zip(b).is_some_and(|(a, b)| a.is_alphanumeric() && b.is_alphanumeric())
    };
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !joins(text[..at].chars().next_back(), word.chars().next())
            && !joins(word.chars().next_back(), text[end..].chars().next())
        {
            result.extend([&text[done..at], with]);
            done = end;
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_secrets_go_but_longer_words_stay() {
        let secrets = vec!["s3cret-token".into(), "ann".into()];
        let privacy = Privacy { home: Some("/home/ann".into()), user: Some("ann".into()), secrets };
        assert_eq!(
            privacy.text("ann cannot open /home/ann/x or /data/ann/y with s3cret-token"),
            "<hidden> cannot open ~/x or /data/<hidden>/y with <hidden>"
        );
        let words = "sweep --out x --server-host=ann@box --client-host box --plan /home/ann/p.toml";
        let kept = privacy.arguments(words.split(' ').map(Into::into)).join(" ");
        assert_eq!(kept, "sweep --server-host <hidden> --client-host <hidden> --plan ~/p.toml");
    }
}
