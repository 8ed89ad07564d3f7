//! curl's common flags, so that a browser's "Copy as cURL" works with `http-load` in its place.

use anyhow::{bail, ensure};
use onecore_model::mix::Bytes;

use crate::request_args::{HttpArgs, any_bytes, body, header};
use crate::url::basic;

/// Flags that change nothing in the request. A redirect is a wrong status, and is told of as such.
const IGNORED: [(Option<char>, &str); 9] = [
    (Some('s'), "silent"),
    (Some('S'), "show-error"),
    (Some('i'), "include"),
    (Some('v'), "verbose"),
    (Some('f'), "fail"),
    (Some('L'), "location"),
    (Some('N'), "no-buffer"),
    (None, "no-progress-meter"),
    (None, "http1.1"),
];

/// Flags for what we cannot do, each with what to do instead.
const REFUSED: [(Option<char>, &str, &str); 11] = [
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
    (None, "unix-socket", onecore_linux::address::ONLY_TCP),
    (None, "http3", "only HTTP/1.1 and HTTP/2 are spoken; leave it out"),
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
    #[arg(short = 'd', long, alias = "data-ascii", value_name = "TEXT|@FILE", allow_hyphen_values = true, value_parser = any_bytes(data))]
    data: Vec<Bytes>,
    /// The same, but a file is sent as it is
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true, value_parser = any_bytes(body))]
    data_binary: Vec<Bytes>,
    /// The same, but a leading @ is text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = any_bytes(raw))]
    data_raw: Vec<Bytes>,
    /// curl's --json: a body, with JSON as its Content-Type and Accept
    #[arg(long, value_name = "TEXT|@FILE", value_parser = any_bytes(body))]
    json_body: Vec<Bytes>,
    /// Cookies, like 'a=1; b=2'
    #[arg(short = 'b', long, value_name = "COOKIES", value_parser = any_bytes(cookies))]
    cookie: Vec<Bytes>,
    /// Basic authentication
    #[arg(short = 'u', long, value_name = "USER:PASSWORD")]
    user: Option<String>,
    /// The User-Agent field
    #[arg(short = 'A', long, value_name = "AGENT")]
    user_agent: Option<String>,
    /// The Referer field
    #[arg(short = 'e', long, value_name = "URL")]
    referer: Option<String>,
    /// Backslashes in the URL are text, and do not escape brackets and braces
    #[arg(short = 'g', long)]
    pub globoff: bool,
    /// Ask for a compressed body, which is unpacked for --expect-body
    #[arg(long)]
    compressed: bool,
    /// The same as -X HEAD
    #[arg(short = 'I', long)]
    pub head: bool,
}

fn raw(text: &[u8]) -> anyhow::Result<Bytes> {
    Ok(Bytes(text.into()))
}

fn data(text: &[u8]) -> anyhow::Result<Bytes> {
    let mut bytes = body(text)?;
    bytes.0.retain(|byte| !text.starts_with(b"@") || !b"\r\n\0".contains(byte));
    Ok(bytes)
}

fn cookies(text: &[u8]) -> anyhow::Result<Bytes> {
    ensure!(text.contains(&b'='), "a file of cookies is not read; write them like 'a=1; b=2'");
    raw(text)
}

impl CurlArgs {
    /// Turns them into a body and header fields. A field that `-H` gives outranks theirs.
    pub fn apply(self, http: &mut HttpArgs, url_credentials: Option<String>) -> anyhow::Result<()> {
        let json = (!self.json_body.is_empty()).then(|| "application/json".to_owned());

        let mut kinds = vec![
            self.data,
            self.data_binary,
            self.data_raw,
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
        }
        let cookies = Vec::from_iter(self.cookie.into_iter().map(|it| it.0)).join(&b"; "[..]);
        let text = |value: Option<String>| value.map(String::into_bytes);
        let fields = [
            ("Authorization", text(self.user.map(|it| basic(it.as_bytes())).or(url_credentials))),
            ("User-Agent", text(self.user_agent)),
            ("Accept-Encoding", self.compressed.then(|| "deflate, gzip, br, zstd".into())),
            ("Referer", text(self.referer)),
            ("Cookie", (!cookies.is_empty()).then_some(cookies)),
            ("Content-Type", text(json.clone())),
            ("Accept", text(json)),
        ];
        for (name, value) in fields {
            let is_given =
                http.header.iter().flatten().any(|it| it.name.eq_ignore_ascii_case(name));
            if let Some(value) = value.filter(|_| !is_given) {
                http.header.push(vec![header(&[name.as_bytes(), b": ", &value].concat())?]);
            }
        }
        Ok(())
    }
}
