//! What a shared run may hold. People attach a run's folder to a pull request, so it holds none of
//! the text that a user typed for an outside server or request, and none that such a server said.
//!
//! A problem keeps to that by putting all such text between backticks, with [`quote`].

use std::path::Path;

use crate::mix::{
    Bytes, ExpectBody, Header, HttpRequest, Mix, RawRequest, Reply, Requests, Tls, Trust,
};
use crate::plan::{Entry, Plan};

pub const HIDDEN: &str = "<hidden>";
/// Marks where a quotation was cut.
pub const CUT: char = '…';
/// Shorter values, such as `1` or `gzip`, turn up inside other words by chance.
const DISTINCT_CHARS: usize = 8;

pub fn quote(text: impl std::fmt::Display) -> String {
    format!("`{}`", text.to_string().replace('`', "'"))
}

pub fn without_quotes(problem: &str) -> String {
    problem
        .split('`')
        .enumerate()
        .map(|(at, part)| if at % 2 == 0 { part } else { HIDDEN })
        .collect()
}

/// The values of `headers`, and the tokens in them, since a server may repeat either.
pub fn header_secrets<'a>(headers: impl IntoIterator<Item = &'a Header>) -> Vec<String> {
    let forms =
        |value: &str| {
            let tokens = value.split([' ', ';', '=', ',']).filter(|it| it.len() >= DISTINCT_CHARS);
            let texts = [value].into_iter().filter(|it| it.len() > 2).chain(tokens);
            Vec::from_iter(texts.flat_map(|it| {
                [it.replace('`', "'"), Bytes(it.into()).to_string().replace('`', "'")]
            }))
        };
    let mut secrets: Vec<_> =
        headers.into_iter().filter_map(|it| it.value.as_deref()).flat_map(forms).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// Hides `secrets` in the quotations of a problem, with any part of one that a cut has left.
pub fn mask(problem: &str, secrets: &[String]) -> String {
    let mask_one = |text: String, secret: &String| {
        let mut text = text.replace(secret, HIDDEN);
        // What had arrived of a reply may end within a secret too, with no mark.
        let least = |is_cut: bool| if is_cut { 1 } else { DISTINCT_CHARS / 2 };
        let cuts = || secret.char_indices().map(|(at, _)| secret.split_at(at));
        let end = text.strip_suffix(CUT).unwrap_or(&text).len();
        if let Some((head, _)) = cuts()
            .rev()
            .find(|it| it.0.len() >= least(end < text.len()) && text[..end].ends_with(it.0))
        {
            text.replace_range(end - head.len()..end, HIDDEN);
        }
        if let Some((_, tail)) =
            cuts().find(|it| text.strip_prefix(CUT).is_some_and(|rest| rest.starts_with(it.1)))
        {
            text.replace_range(CUT.len_utf8()..CUT.len_utf8() + tail.len(), HIDDEN);
        }
        text
    };
    let part = |(at, text): (usize, &str)| match at % 2 {
        0 => text.to_owned(),
        _ => secrets.iter().fold(text.to_owned(), mask_one),
    };
    Vec::from_iter(problem.split('`').enumerate().map(part)).join("`")
}

impl Plan {
    /// Whether a user typed any of it for an outside server or a request.
    pub fn has_private_text(&self) -> bool {
        self.has_black_box() || self.mix.is_some() || !self.prepare.is_empty()
    }

    /// Without its header and environment values, login and client key, which are stored nowhere.
    pub fn without_values(mut self) -> Self {
        for entry in &mut self.servers {
            entry.env.values_mut().for_each(|value| *value = HIDDEN.into());
            entry.configs.values_mut().for_each(|text| *text = HIDDEN.into());
        }
        let Some(mix) = &mut self.mix else { return self };
        for requests in [&mut mix.requests].into_iter().chain(&mut mix.ready) {
            let Requests::Http(requests) = requests else { continue };
            let headers = requests.iter_mut().flat_map(|it| &mut it.headers);
            headers.flat_map(|it| &mut it.value).for_each(|value| *value = HIDDEN.into());
        }
        mix.opening
            .iter_mut()
            .filter(|it| !it.send.0.is_empty())
            .for_each(|it| it.send = Bytes(HIDDEN.into()));
        mix.tls.iter_mut().flat_map(|it| &mut it.identity).for_each(|pem| *pem = HIDDEN.into());
        self
    }

    /// What is left is each server's name and the file name of its program, and each request's
    /// method, path and statuses.
    pub fn redacted(self) -> Self {
        Self {
            servers: self.servers.into_iter().map(entry).collect(),
            prepare: Vec::from_iter((!self.prepare.is_empty()).then(|| HIDDEN.into())),
            prepare_dir: None,
            mix: self.mix.map(mix),
            ..self
        }
    }

    /// Whether it still has all that it needs to run.
    pub fn is_whole(&self) -> bool {
        let servers =
            self.servers.iter().map(|it| Entry { configs: Default::default(), ..it.clone() });
        let private = (Vec::from_iter(servers), &self.prepare, &self.mix);
        // Formats 1 and 2 left environment values empty.
        let has_env = self.servers.iter().any(|it| !it.env.is_empty());
        !has_env && serde_json::to_string(&private).is_ok_and(|text| !text.contains(HIDDEN))
    }
}

fn entry(entry: Entry) -> Entry {
    let program = entry.command.first().and_then(|it| Path::new(it).file_name()?.to_str());
    let command = match program {
        Some(name) if !entry.is_built_in() => vec![name.into(), HIDDEN.into()],
        _ => entry.command,
    };
    let env = entry.env.keys().take(1).map(|_| (HIDDEN.into(), HIDDEN.into())).collect();
    Entry { command, env, dir: None, configs: Default::default(), ..entry }
}

fn mix(Mix { requests, keys, tls, opening, ready }: Mix) -> Mix {
    let hidden = || Bytes(HIDDEN.into());
    let http = |it: HttpRequest| HttpRequest {
        target: it
            .target
            .split_once('?')
            .map_or(it.target.clone(), |(path, _)| format!("{path}?{HIDDEN}")),
        headers: Vec::from_iter(
            it.headers.first().map(|_| Header { name: HIDDEN.into(), value: None }),
        ),
        body: it.body.map(|_| hidden()),
        expect_body: match it.expect_body {
            ExpectBody::Contains(_) => ExpectBody::Contains(hidden()),
            ExpectBody::Exactly(_) => ExpectBody::Exactly(hidden()),
            textless => textless,
        },
        ..it
    };
    let raw = |it: RawRequest| RawRequest {
        send: hidden(),
        reply: match it.reply {
            Reply::Exactly(_) => Reply::Exactly(hidden()),
            Reply::Until(_) => Reply::Until(hidden()),
            textless => textless,
        },
        ..it
    };
    let redacted = |requests| match requests {
        Requests::Http(requests) => Requests::Http(requests.into_iter().map(http).collect()),
        Requests::Raw(requests) => Requests::Raw(requests.into_iter().map(raw).collect()),
    };
    let tls = tls.map(|Tls { trust, identity, .. }| Tls {
        address: None,
        identity: identity.map(|_| HIDDEN.into()),
        server_name: HIDDEN.into(),
        trust: if matches!(trust, Trust::Pem(_)) { Trust::Pem(HIDDEN.into()) } else { trust },
    });
    Mix {
        requests: redacted(requests),
        keys,
        tls,
        opening: opening.into_iter().map(raw).collect(),
        ready: ready.map(redacted),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_survives_a_cut_at_either_end() {
        let key = "sk-Zq8xW3vK9mPr7tYb2NcJ5";
        let secrets =
            header_secrets(&[Header { name: "A".into(), value: Some(format!("Bearer {key}")) }]);
        for at in 1..=key.len() {
            let problem =
                format!("starts `bad key {}…`, ends `…{} denied`", &key[..at], &key[at - 1..]);
            assert_eq!(
                mask(&problem, &secrets),
                "starts `bad key <hidden>…`, ends `…<hidden> denied`"
            );
        }
    }

    #[test]
    fn a_quotation_cannot_end_itself() {
        assert_eq!(
            without_quotes(&format!("status 401: {}.", quote("a`b"))),
            "status 401: <hidden>."
        );
    }
}
