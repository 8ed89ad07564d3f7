//! The plan as a run's folder holds it. Records have no place for any other.
//!
//! The functions here name every field of the types that hold a user's text, so that a new one does
//! not compile until someone has decided whether it may be shared.

use std::ops::Deref;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::mix::{
    Bytes, ExpectBody, Header, HttpRequest, Mix, RawRequest, Reply, Requests, Schema, Tls, Trust,
};
use crate::plan::{Attached, Entry, Metric, Plan};
use crate::private::Secrets;

/// What a stored plan has in place of text that is left out.
pub const HIDDEN: &str = "<hidden>";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPlan(pub(crate) Plan);

impl Deref for StoredPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl StoredPlan {
    /// What is left is each server's name and the file name of its program, and each request's
    /// method, path and statuses.
    pub fn of(plan: &Plan) -> Self {
        Redaction { kept: None, is_partial: false }.plan(plan)
    }

    /// For `--record-commands`: all but the secrets. `portable` takes this machine out of a word.
    pub fn with_commands(plan: &Plan, portable: &dyn Fn(&str) -> String) -> Self {
        Redaction { kept: Some((Secrets::of(plan), portable)), is_partial: false }.plan(plan)
    }

    /// A program that does not exist may be a secret that was typed in the wrong place.
    pub fn forget_program(&mut self, server: usize) {
        (self.0.servers[server].command, self.0.is_partial) = (vec![HIDDEN.into()], true);
    }

    pub fn judge_by(&mut self, metric: Metric) {
        self.0.metric = Some(metric);
    }
}

impl Plan {
    /// Whether a user typed any of it for an outside server or a request.
    pub fn has_private_text(&self) -> bool {
        let is_private = |it: &Entry| !it.is_built_in() || !it.env.is_empty() || it.dir.is_some();
        self.servers.iter().any(is_private) || self.mix.is_some() || !self.prepare.is_empty()
    }

    /// Whether it has header or environment values, a login or a key, which are stored nowhere.
    pub fn has_secrets(&self) -> bool {
        let in_mix = |mix: &Mix| {
            let has_key = |tls: &Tls| {
                tls.identity.is_some()
                    || matches!(&tls.trust, Trust::Pem(it) if it.contains("PRIVATE KEY"))
            };
            mix.headers().next().is_some()
                || mix.opening.iter().any(|it| !it.send.0.is_empty())
                || mix.tls.iter().any(has_key)
        };
        self.servers.iter().any(|it| !it.env.is_empty()) || self.mix.iter().any(in_mix)
    }
}

/// A word of a command without `secrets`, nor the value of any variable that it sets.
pub fn without_secrets(word: &str, secrets: &Secrets) -> String {
    let is_variable = |name: &str| {
        let name = name.rsplit(['=', '\'', '"', ';', '(']).next().unwrap_or(name);
        name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && name.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_')
    };
    let is_placeholder = |value: &str| {
        value.starts_with('{') && value.split(' ').next().is_some_and(|it| it.ends_with('}'))
    };
    let sets_variable = |&(at, _): &(usize, &str)| {
        is_variable(word[..at].rsplit(' ').next().unwrap_or_default())
            && !is_placeholder(&word[at + 1..])
    };
    // Only a shell could tell where the value ends.
    match word.match_indices('=').find(sets_variable) {
        Some((at, _)) => secrets.replace(&word[..=at], HIDDEN) + HIDDEN,
        None => secrets.replace(word, HIDDEN),
    }
}

type Portable<'a> = &'a dyn Fn(&str) -> String;

struct Redaction<'a> {
    /// Set where commands and requests are kept.
    kept: Option<(Secrets, Portable<'a>)>,
    is_partial: bool,
}

impl Redaction<'_> {
    fn hide(&mut self) -> String {
        self.is_partial = true;
        HIDDEN.into()
    }

    fn changed(&mut self, text: String) -> String {
        self.is_partial |= text.contains(HIDDEN);
        text
    }

    fn text(&mut self, text: &str) -> String {
        match &self.kept {
            Some((secrets, _)) => self.changed(secrets.replace(text, HIDDEN)),
            None => self.hide(),
        }
    }

    fn bytes(&mut self, bytes: &Bytes) -> Bytes {
        let text = String::from_utf8_lossy(&bytes.0);
        if text.is_empty() || self.text(&text) == text {
            bytes.clone()
        } else {
            Bytes(self.hide().into())
        }
    }

    fn command(&mut self, words: &[String]) -> Vec<String> {
        let Some((secrets, portable)) = &self.kept else {
            return Vec::from_iter(words.first().map(|_| self.hide()));
        };
        // After `env`, a variable's name may be in small letters too.
        let after_env = words.first().is_some_and(|it| it == "env" || it.ends_with("/env"));
        let settings = words
            .iter()
            .skip(1)
            .take_while(|it| after_env && (it.contains('=') || it.starts_with('-')));
        let settings = 1..=settings.count();
        let word = |(at, word): (usize, &String)| match word.split_once('=') {
            Some((name, value)) if settings.contains(&at) && !value.starts_with('{') => {
                format!("{name}={HIDDEN}")
            }
            _ => portable(&without_secrets(word, secrets)),
        };
        let words = Vec::from_iter(words.iter().enumerate().map(word));
        words.into_iter().map(|word| self.changed(word)).collect()
    }

    fn plan(mut self, plan: &Plan) -> StoredPlan {
        let servers = plan.servers.iter().map(|entry| self.entry(entry)).collect();
        let (prepare, mix) =
            (self.command(&plan.prepare), plan.mix.as_ref().map(|mix| self.mix(mix)));
        let is_partial = self.is_partial || plan.is_partial;
        // A folder is that of this machine, and a stored command is to run on any.
        StoredPlan(Plan { servers, prepare, prepare_dir: None, mix, is_partial, ..plan.clone() })
    }

    fn entry(&mut self, entry: &Entry) -> Entry {
        let Entry { name, command, env, dir, configs, attached, role, is_outside: _ } = entry;
        let is_outside = !entry.is_built_in();
        let portable = self.kept.as_ref().map(|it| it.1);
        let program = command.first().and_then(|it| Path::new(it).file_name()?.to_str());
        let command = match program {
            Some(name) if portable.is_none() && is_outside => vec![name.into(), self.hide()],
            _ if portable.is_none() => command.clone(),
            _ => self.command(command),
        };
        let mut variable = |name: &String| (self.text(name), self.hide());
        let env = env.keys().map(&mut variable).collect();
        let is_elsewhere = |address: &str| {
            !address.parse().is_ok_and(|it: std::net::SocketAddr| it.ip().is_loopback())
        };
        let attached = attached.as_ref().map(|Attached { address, pid }| Attached {
            address: if is_elsewhere(address) { self.hide() } else { address.clone() },
            pid: *pid,
        });
        let dir =
            portable.zip(dir.as_deref().and_then(relative)).map(|(portable, dir)| portable(&dir));
        // Whoever repeats the run reads these files again.
        let configs =
            configs.keys().filter_map(|file| Some((portable?(file), HIDDEN.into()))).collect();
        Entry { name: name.clone(), command, env, dir, configs, attached, role: *role, is_outside }
    }

    fn mix(&mut self, Mix { requests, keys, tls, http2, opening, ready }: &Mix) -> Mix {
        let login = |step: &RawRequest| match self.raw(step) {
            greeting if greeting.send.0.is_empty() => greeting,
            login => RawRequest { send: Bytes(self.hide().into()), ..login },
        };
        Mix {
            opening: opening.iter().map(login).collect(),
            requests: self.requests(requests),
            keys: *keys,
            http2: *http2,
            tls: tls.as_ref().map(|tls| self.tls(tls)),
            ready: ready.as_ref().map(|ready| self.requests(ready)),
        }
    }

    fn requests(&mut self, requests: &Requests) -> Requests {
        match requests {
            Requests::Http(all) => Requests::Http(all.iter().map(|it| self.http(it)).collect()),
            Requests::Raw(all) => Requests::Raw(all.iter().map(|it| self.raw(it)).collect()),
        }
    }

    fn http(&mut self, request: &HttpRequest) -> HttpRequest {
        let HttpRequest {
            weight,
            method,
            target,
            headers,
            body,
            expect_status,
            expect_body,
            schema,
        } = request;
        // A parameter of a path, such as `;jsessionid=…`, is as private as a query.
        let (path, query) =
            target.split_at(target.find(['?', ';', '#']).map_or(target.len(), |at| at + 1));
        let path = if self.kept.is_some() { self.text(path) } else { path.into() };
        let mut headers = Vec::from_iter(headers.iter().map(|Header { name, value }| Header {
            name: self.text(name),
            value: value.as_ref().map(|_| Bytes(self.hide().into())),
        }));
        headers.dedup();
        HttpRequest {
            weight: *weight,
            method: method.clone(),
            target: if query.is_empty() { path } else { path + &self.text(query) },
            headers,
            body: body.as_ref().map(|it| self.bytes(it)),
            schema: schema.as_ref().map(|Schema { descriptors, message }| Schema {
                descriptors: self.bytes(descriptors),
                message: self.text(message),
            }),
            expect_status: expect_status.clone(),
            expect_body: match expect_body {
                ExpectBody::Contains(text) => ExpectBody::Contains(self.bytes(text)),
                ExpectBody::Exactly(text) => ExpectBody::Exactly(self.bytes(text)),
                ExpectBody::Any | ExpectBody::Same => expect_body.clone(),
            },
        }
    }

    fn raw(&mut self, RawRequest { weight, send, reply }: &RawRequest) -> RawRequest {
        let reply = match reply {
            Reply::Exactly(text) => Reply::Exactly(self.bytes(text)),
            Reply::Until(text) => Reply::Until(self.bytes(text)),
            Reply::Length(_) | Reply::Redis { .. } | Reply::Memcached { .. } => reply.clone(),
        };
        RawRequest { weight: *weight, send: self.bytes(send), reply }
    }

    fn tls(&mut self, Tls { server_name, trust, address, identity }: &Tls) -> Tls {
        Tls {
            server_name: self.text(server_name),
            trust: match trust {
                Trust::Pem(pem) => Trust::Pem(self.text(&certificates(pem))),
                Trust::System | Trust::Anyone => trust.clone(),
            },
            address: address.clone().filter(|_| self.kept.is_some()),
            identity: identity.as_ref().map(|_| self.hide()),
        }
    }
}

/// A file of certificates may hold their key too.
fn certificates(pem: &str) -> String {
    const ENDS: [&str; 2] = ["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"];
    let bodies = pem.split(ENDS[0]).skip(1).filter_map(|rest| Some(rest.split_once(ENDS[1])?.0));
    bodies.map(|body| format!("{}{body}{}\n", ENDS[0], ENDS[1])).collect()
}

/// `None` for the current folder.
fn relative(dir: &str) -> Option<String> {
    let (path, here) = (Path::new(dir), std::env::current_dir().unwrap_or_default());
    Some(path.strip_prefix(here).unwrap_or(path).to_string_lossy().into())
        .filter(|it: &String| !it.is_empty())
}
