//! curl's common flags, so that a browser's "Copy as cURL" works with `http-load` in its place.

use anyhow::{bail, ensure};
use onecore_model::mix::{Bytes, ExpectBody};

use crate::request_args::{HttpArgs, body, header};
use crate::url::basic;

/// Flags that change nothing in the request.
const IGNORED: [(Option<char>, &str); 9] = [
    (Some('s'), "silent"),
    (Some('S'), "show-error"),
    (Some('i'), "include"),
    (Some('v'), "verbose"),
    (Some('f'), "fail"),
    (Some('g'), "globoff"),
    (Some('N'), "no-buffer"),
    (None, "no-progress-meter"),
    (None, "http1.1"),
];

/// Flags for what we cannot do, each with what to do instead.
const REFUSED: [(Option<char>, &str, &str); 13] = [
    (
        Some('L'),
        "location",
        "redirects are not followed; give the final URL, or --expect-status 3xx",
    ),
    (
        Some('F'),
        "form",
        "forms are not built; give the whole body to --data-binary, and its Content-Type to -H",
    ),
    (Some('G'), "get", "write the query in the URL"),
    (Some('T'), "upload-file", "write -X PUT --data-binary @FILE"),
    (Some('o'), "output", "replies are checked and not kept; leave it out"),
    (Some('m'), "max-time", "use --timeout"),
    (Some('x'), "proxy", "give the proxy's address as the URL, and the server's in a Host field"),
    (None, "data-urlencode", "encode the text yourself, and give it to -d"),
    (None, "resolve", "give the address as the URL, and the name in a Host field"),
    (None, "path-as-is", "dots in a path are always resolved; leave it out"),
    (None, "http2", "only HTTP/1.1 is spoken; leave it out"),
    (None, "http2-prior-knowledge", "only HTTP/1.1 is spoken; leave it out"),
    (None, "http3", "only HTTP/1.1 is spoken; leave it out"),
];

pub fn other_flags() -> impl Iterator<Item = clap::Arg> {
    let flag = |short: Option<char>, long| clap::Arg::new(long).short(short).long(long).hide(true);
    let ignored = IGNORED.map(|(short, long)| flag(short, long).action(clap::ArgAction::Count));
    let refused = REFUSED.map(|(short, long, advice)| {
        flag(short, long)
            .num_args(0..=1)
            .default_missing_value("")
            .value_parser(move |_: &str| Err::<bool, _>(advice))
    });
    ignored.into_iter().chain(refused)
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "As in curl")]
pub struct CurlArgs {
    /// A part of the body; several are joined by &. Line breaks in a file are left out
    #[arg(short = 'd', long, alias = "data-ascii", value_name = "TEXT|@FILE", allow_hyphen_values = true, value_parser = data)]
    data: Vec<Bytes>,
    /// The same, but a file is sent as it is
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true, value_parser = body)]
    data_binary: Vec<Bytes>,
    /// The same, but a leading @ is text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    data_raw: Vec<String>,
    /// curl's --json: a body, with JSON as its Content-Type and Accept
    #[arg(long, value_name = "TEXT|@FILE", value_parser = body)]
    json_body: Vec<Bytes>,
    /// Cookies, like 'a=1; b=2'
    #[arg(short = 'b', long, value_name = "COOKIES", value_parser = cookies)]
    cookie: Vec<String>,
    /// Basic authentication
    #[arg(short = 'u', long, value_name = "USER:PASSWORD")]
    user: Option<String>,
    /// The User-Agent field
    #[arg(short = 'A', long, value_name = "AGENT")]
    user_agent: Option<String>,
    /// The Referer field
    #[arg(short = 'e', long, value_name = "URL")]
    referer: Option<String>,
    /// Ask for a compressed body, which is checked as it comes
    #[arg(long)]
    compressed: bool,
    /// The same as -X HEAD
    #[arg(short = 'I', long)]
    pub head: bool,
}

fn data(text: &str) -> anyhow::Result<Bytes> {
    let mut bytes = body(text)?;
    bytes.0.retain(|byte| !text.starts_with('@') || !b"\r\n\0".contains(byte));
    Ok(bytes)
}

fn cookies(text: &str) -> anyhow::Result<String> {
    ensure!(text.contains('='), "a file of cookies is not read; write them like 'a=1; b=2'");
    Ok(text.into())
}

impl CurlArgs {
    /// Turns them into a body and header fields. A field that `-H` gives outranks theirs.
    pub fn apply(self, http: &mut HttpArgs, url_credentials: Option<String>) -> anyhow::Result<()> {
        let json = (!self.json_body.is_empty()).then(|| "application/json".to_owned());
        let raw = self.data_raw.into_iter().map(|it| Bytes(it.into())).collect();
        let mut kinds = vec![
            self.data,
            self.data_binary,
            raw,
            self.json_body,
            Vec::from_iter(http.body.take()),
        ];
        kinds.retain(|parts| !parts.is_empty());
        ensure!(
            kinds.len() < 2,
            "the body is given by flags of two kinds; write it whole, and give it to --body"
        );
        let joint: &[u8] = if json.is_some() { b"" } else { b"&" };
        http.body = kinds
            .pop()
            .map(|parts| Bytes(Vec::from_iter(parts.into_iter().map(|it| it.0)).join(joint)));

        if self.user.as_ref().is_some_and(|it| !it.contains(':')) {
            bail!("-u asks for no password; write it as USER:PASSWORD");
        } else if self.compressed && matches!(http.expect_body, Some(ExpectBody::Contains(_))) {
            bail!("a body is not unpacked, so no text can be found in it; leave out --compressed");
        }
        let fields = [
            ("Authorization", self.user.map(|it| basic(it.as_bytes())).or(url_credentials)),
            ("User-Agent", self.user_agent),
            ("Accept-Encoding", self.compressed.then(|| "deflate, gzip, br, zstd".into())),
            ("Referer", self.referer),
            ("Cookie", (!self.cookie.is_empty()).then(|| self.cookie.join("; "))),
            ("Content-Type", json.clone()),
            ("Accept", json),
        ];
        for (name, value) in fields {
            let is_given =
                http.header.iter().flatten().any(|it| it.name.eq_ignore_ascii_case(name));
            if let Some(value) = value.filter(|_| !is_given) {
                http.header.push(vec![header(&format!("{name}: {value}"))?]);
            }
        }
        Ok(())
    }
}
