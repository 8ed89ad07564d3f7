//! Text that only the user's own terminal may show: what they typed for an outside server or a
//! request, and what such a server said. People attach a run's folder to a pull request.
//!
//! A [`Message`] keeps its quotations apart from our own words. Displaying it leaves them out, and
//! records hold only what is displayed, so a quotation gets out through [`Message::reveal`] alone.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::mix::{Bytes, Header};
use crate::plan::Plan;

/// What a message has in place of a quotation.
pub const NOT_STORED: &str = "(not stored)";

/// What a quotation has in place of a secret.
pub const MASK: &str = "***";

/// Marks where a quotation was cut.
pub const CUT: char = '…';

/// Shorter values, such as `1` or `gzip`, turn up inside other words by chance.
const DISTINCT_CHARS: usize = 8;

/// Joins strings and other messages into a [`Message`].
#[macro_export]
macro_rules! message {
    ($($part:expr),* $(,)?) => { $crate::private::Message::default()$(.and($part))* };
}

/// It is serialised, quotations and all, only on its way between the machines of a sweep.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message(Vec<Part>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    Ours(String),
    Quoted(String),
}

pub fn quote(text: impl fmt::Display) -> Message {
    Message(vec![Part::Quoted(text.to_string())])
}

impl Message {
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// With `; ` between them.
    pub fn join(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().reduce(|first, next| first.and("; ").and(next))
    }

    /// The whole chain of causes, with any quotation in it.
    pub fn of(error: &anyhow::Error) -> Self {
        let own = |cause: &(dyn std::error::Error + 'static)| {
            cause.downcast_ref::<Self>().cloned().unwrap_or_else(|| cause.to_string().into())
        };
        error.chain().map(own).reduce(|first, next| first.and(": ").and(next)).unwrap_or_default()
    }

    /// For the terminal.
    pub fn reveal(&self, secrets: &Secrets) -> String {
        let show = |part: &Part| match part {
            Part::Ours(text) => text.clone(),
            Part::Quoted(text) => format!("`{}`", secrets.mask(text)),
        };
        self.0.iter().map(show).collect()
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self(vec![Part::Ours(text)])
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Ours(text) => f.write_str(text),
            Part::Quoted(_) => f.write_str(NOT_STORED),
        })
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl std::error::Error for Message {}

/// What not even the terminal shows: the values of headers and of the environment, and logins.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Secrets {
    pub fn of(plan: &Plan) -> Self {
        let headers = Self::of_headers(plan.mix.iter().flat_map(|it| it.headers())).0;
        let values = plan.servers.iter().flat_map(|it| it.env.values()).cloned();
        let logins = plan.mix.iter().flat_map(|it| &it.opening).flat_map(|step| {
            let text = String::from_utf8_lossy(&step.send.0);
            // Neither Redis's framing nor the command's name is secret.
            let is_framing = |word: &&str| {
                word.strip_prefix(['*', '$']).is_some_and(|it| it.parse::<u64>().is_ok())
            };
            let words = Vec::from_iter(
                text.split_whitespace().filter(|it| !is_framing(it)).map(String::from),
            );
            let name = usize::from(words.len() > 1);
            words.into_iter().skip(name)
        });
        Self::new(headers.into_iter().chain(values).chain(logins))
    }

    /// A server may repeat a whole value, or a token in it.
    pub fn of_headers<'a>(headers: impl IntoIterator<Item = &'a Header>) -> Self {
        let forms = |whole: &Bytes| {
            let value = &*String::from_utf8_lossy(&whole.0);
            let tokens = value.split([' ', ';', '=', ',']).filter(|it| it.len() >= DISTINCT_CHARS);
            let credential = value.split_once(' ').map(|it| it.1);
            let login =
                credential.and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
            let password = login.as_deref().and_then(|it| Some(it.split_once(':')?.1));
            let texts = [value].into_iter().chain(tokens).chain(credential).chain(password);
            let forms = texts.flat_map(|it| [it.to_owned(), Bytes(it.into()).to_string()]);
            Vec::from_iter(forms.chain([whole.to_string()]))
        };
        Self::new(headers.into_iter().filter_map(|it| it.value.as_ref()).flat_map(forms))
    }

    fn new(values: impl Iterator<Item = String>) -> Self {
        let is_placeholder =
            |it: &str| it.starts_with('{') && it.ends_with('}') && !it.contains(['"', ' ']);
        let mut secrets = Vec::from_iter(values.filter(|it| it.len() > 2 && !is_placeholder(it)));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    /// In a text that is whole.
    pub fn replace(&self, text: &str, with: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, with))
    }

    /// In a quotation, with any part of one that a cut has left.
    fn mask(&self, text: &str) -> String {
        let mask_ends = |mut text: String, secret: &String| {
            // What had arrived of a reply may end within a secret too, with no mark.
            let least = |is_cut: bool| if is_cut { 1 } else { DISTINCT_CHARS / 2 };
            let cuts = || secret.char_indices().map(|(at, _)| secret.split_at(at));
            let end = text.strip_suffix(CUT).unwrap_or(&text).len();
            let is_at_end =
                |head: &&str| head.len() >= least(end < text.len()) && text[..end].ends_with(head);
            if let Some(head) = cuts().rev().map(|it| it.0).find(is_at_end) {
                text.replace_range(end - head.len()..end, MASK);
            }
            let is_at_start =
                |tail: &&str| text.strip_prefix(CUT).is_some_and(|rest| rest.starts_with(tail));
            if let Some(tail) = cuts().map(|it| it.1).find(is_at_start) {
                text.replace_range(CUT.len_utf8()..CUT.len_utf8() + tail.len(), MASK);
            }
            text
        };
        self.0.iter().fold(self.replace(text, MASK), mask_ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_survives_a_cut_at_either_end() {
        let key = "sk-Zq8xW3vK9mPr7tYb2NcJ5";
        let secrets = Secrets::of_headers(&[Header {
            name: "A".into(),
            value: Some(Bytes(format!("Bearer {key}").into())),
        }]);
        for at in 1..=key.len() {
            let (start, end) =
                (format!("bad key {}…", &key[..at]), format!("…{} denied", &key[at - 1..]));
            let problem = message!["starts ", quote(start), ", ends ", quote(end)];
            assert_eq!(problem.reveal(&secrets), "starts `bad key ***…`, ends `…*** denied`");
        }
    }

    #[test]
    fn a_quotation_travels_in_an_error_and_is_never_formatted() {
        let error = anyhow::Error::new(message!["it said ", quote("a`b")]).context("at its start");
        assert_eq!(format!("{error:#}"), "at its start: it said (not stored)");
        assert!(!format!("{error:#?}").contains("a`b"));
        assert_eq!(Message::of(&error).reveal(&Secrets::default()), "at its start: it said `a`b`");
    }
}
