//! URLs as curl takes them.

use anyhow::anyhow;
use base64::Engine;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

/// What cannot stand in a request's line, besides bytes that are not ASCII.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub is_https: bool,
    /// The name that a certificate must have.
    pub name: String,
    /// For the `Host` field.
    pub authority: String,
    /// `HOST:PORT`, to be resolved.
    pub address: String,
    pub target: String,
    /// For the `Authorization` field, if the URL has a user.
    pub credentials: Option<String>,
}

/// The value of an `Authorization` field for `USER:PASSWORD`.
pub fn basic(user: &[u8]) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(user))
}

/// A URL from curl's command line, where a backslash keeps a bracket or a brace from being a pattern.
pub fn parse_typed(typed: &[u8], globs: bool) -> anyhow::Result<Url> {
    let chunk = |it: std::str::Utf8Chunk<'_>| {
        format!("{}{}", it.valid(), percent_encode(it.invalid(), UNSENDABLE))
    };
    let text = String::from_iter(typed.utf8_chunks().map(chunk));
    let escaped = ["[", "]", "{", "}"].into_iter().filter(|_| globs);
    parse(&escaped.fold(text, |text, sign| text.replace(&format!("\\{sign}"), sign)))
}

/// The path and the query as curl sends them: as typed, but with the path's dots resolved.
/// A browser would also encode quotes and braces, and turn backslashes.
fn target(url: &str) -> String {
    let after_scheme = url.split_once(':').unwrap_or_default().1.trim_start_matches('/');
    let sent = after_scheme.split('#').next().unwrap_or_default();
    let (start, query) = sent.split_at(sent.find('?').unwrap_or(sent.len()));
    let (mut kept, mut segments) = (Vec::new(), start.split('/').skip(1).peekable());
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        match segment {
            "." | ".." => kept.extend(segments.peek().is_none().then_some("")),
            _ => kept.push(segment),
        }
    }
    percent_encode(format!("/{}{query}", kept.join("/")).as_bytes(), UNSENDABLE).to_string()
}

pub fn parse(text: &str) -> anyhow::Result<Url> {
    onecore_linux::address::refuse_unix(text)?;
    let mistake = |what: &dyn std::fmt::Display| {
        anyhow!("{what}; write it like http://127.0.0.1:7777/plaintext")
    };
    let text = text.trim();
    let has_scheme =
        text.split_once(":/").is_some_and(|it| it.0.bytes().all(|it| it.is_ascii_alphabetic()));
    let mut text = if has_scheme { text.into() } else { format!("http://{text}") };
    // The parser knows nothing of an IPv6 address's zone.
    let zone = text
        .find('%')
        .zip(text.find(']'))
        .filter(|&(start, end)| start < end && text[..start].contains("/["));
    let zone: String =
        zone.map(|(start, end)| text.drain(start..end).collect()).unwrap_or_default();
    let zone = zone
        .strip_prefix("%25")
        .filter(|it| !it.is_empty())
        .map_or(zone.clone(), |it| format!("%{it}"));

    let url = url::Url::parse(&text).map_err(|error| mistake(&error))?;
    let (true, Some(host), Some(port)) =
        (matches!(url.scheme(), "http" | "https"), url.host_str(), url.port_or_known_default())
    else {
        return Err(mistake(&"only http and https are spoken"));
    };
    let resolved = if host.ends_with(".localhost") {
        "localhost".into()
    } else {
        host.replace(']', &format!("{zone}]"))
    };
    let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());

    Ok(Url {
        is_https: url.scheme() == "https",
        name: host.trim_matches(['[', ']']).into(),
        authority: url[url::Position::BeforeHost..url::Position::AfterPort].into(),
        address: format!("{resolved}:{port}"),
        target: target(&text),
        credentials: (user != ":").then(|| basic(&Vec::from_iter(percent_decode_str(&user)))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_finds_its_address_and_its_target() {
        let cases = [
            ("localhost:80", "localhost:80", "/"),
            ("HTTP://LocalHost:/a?b#c", "localhost:80", "/a?b"),
            ("http:/127.1:81?next=http://x", "127.0.0.1:81", "/?next=http://x"),
            ("127.0.0.1:81/a/../é b/{n}?k={n}", "127.0.0.1:81", "/%C3%A9%20b/{n}?k={n}"),
            ("https://[::1]/%2e%41", "[::1]:443", "/%2e%41"),
            ("http://[fe80::1%252]:8/", "[fe80::1%2]:8", "/"),
            ("http:///api.localhost:3000", "localhost:3000", "/"),
            ("bücher.test", "xn--bcher-kva.test:80", "/"),
        ];
        for (text, address, target) in cases {
            let url = parse(text).unwrap();
            assert_eq!((&*url.address, &*url.target, url.credentials), (address, target, None));
        }
        assert_eq!(
            parse("ann:p%40ss@localhost").unwrap().credentials.unwrap(),
            "Basic YW5uOnBAc3M="
        );
        let typed = |globs| parse_typed(b"a/b\\c/{x}/./?f\\[k\\]='\xe9'", globs).unwrap().target;
        assert_eq!([true, false].map(typed), [r"/b\c/{x}/?f[k]='%E9'", r"/b\c/{x}/?f\[k\]='%E9'"]);
        assert!(["ftp://a/", "http://", "a:99999"].iter().all(|it| parse(it).is_err()));
    }
}
