//! From the flags and the `[[request]]` tables that describe a user's own requests to a [`Mix`].

use anyhow::{anyhow, bail};
use onecore_client::request_args::{
    HttpArgs, MixArgs, {self},
};
use onecore_model::mix::{
    Bytes, ExpectBody, Header, KEYS_DEFAULT, Mix, RawRequest, Reply, Requests, Statuses,
};
use onecore_model::units::{
    count_in, {self},
};

use super::overlay;

const REQUESTS_MAX: usize = 100;
const MIX_BYTES_MAX: u64 = 64 << 20;

/// `bytes` are those of all the bodies and replies.
pub fn check_mix_size(requests: usize, bytes: u64) -> anyhow::Result<()> {
    if requests > REQUESTS_MAX {
        Err(anyhow!("a mix is limited to {REQUESTS_MAX} requests; leave some out"))
    } else if requests > 1 && bytes > MIX_BYTES_MAX {
        bail!("the bodies and replies of a mix are limited to 64 MiB in all; use smaller or fewer")
    } else {
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct RequestArgs {
    /// Send this HTTP request. Any 2xx and any body will do, unless you expect otherwise
    #[arg(long, value_name = "METHOD /PATH", value_parser = request_line)]
    pub request: Option<(String, String)>,
    #[command(flatten)]
    pub http: HttpArgs,
    /// Send these bytes, up to 16MiB, written with \r, \n, \t, \\ and \xNN
    #[arg(long, value_name = "BYTES|@FILE", allow_hyphen_values = true, value_parser = request_args::bytes)]
    pub send: Option<Bytes>,
    /// The reply to --send is exactly this
    #[arg(long, value_name = "BYTES|@FILE", allow_hyphen_values = true, value_parser = request_args::bytes)]
    pub reply: Option<Bytes>,
    /// The reply is anything up to and with the first of these
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true, value_parser = request_args::bytes)]
    pub reply_until: Option<Bytes>,
    /// The reply is any so many bytes
    #[arg(long, value_name = "SIZE", value_parser = units::message_size)]
    pub reply_bytes: Option<u64>,
}

/// A `[[request]]` table.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Weighted {
    #[arg(long, value_parser = count_in(1..=1_000_000))]
    weight: Option<u64>,
    #[command(flatten)]
    args: RequestArgs,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Your own requests (a plan's [[request]] tables make a mix)")]
pub struct OwnRequests {
    /// Beside tables, it holds what they have in common.
    #[command(flatten)]
    pub one: RequestArgs,
    #[arg(skip)]
    pub tables: Vec<Weighted>,
    /// Send them over TLS. With --churn, each makes a full handshake
    #[arg(long)]
    pub tls: bool,
    #[command(flatten)]
    pub mix: MixArgs,
}

fn request_line(text: &str) -> anyhow::Result<(String, String)> {
    let text = text.trim().trim_end_matches(" HTTP/1.1");
    let (method, path) = match text.split_once(char::is_whitespace) {
        Some(parts) if !text.starts_with('/') => parts,
        _ => ("GET", text),
    };
    Ok((request_args::method(method)?, request_args::target(path.trim())?))
}

impl RequestArgs {
    /// A header replaces those of its name, and a kind of reply any other.
    fn overlay(&mut self, over: &Self) {
        if over.replies().next().is_some() {
            (self.reply, self.reply_until, self.reply_bytes) = (None, None, None);
        }
        overlay!(Self, self, over, { request, send, reply, reply_until, reply_bytes; http });
        overlay!(HttpArgs, self.http, http, { body, expect_status, expect_body; header });
        let is_replaced = |old: &Header| {
            header.iter().flatten().any(|new| new.name.eq_ignore_ascii_case(&old.name))
        };
        self.http.header.iter_mut().for_each(|fields| fields.retain(|old| !is_replaced(old)));
        self.http.header.extend(header.iter().cloned());
    }

    fn bytes(&self) -> u64 {
        let expected = match &self.http.expect_body {
            Some(ExpectBody::Exactly(bytes)) => Some(bytes),
            _ => None,
        };
        let texts = [&self.http.body, &self.send, &self.reply, &self.reply_until];
        texts.into_iter().flatten().chain(expected).map(|it| it.0.len() as u64).sum()
    }

    fn is_request(&self) -> bool {
        self.request.is_some() || self.send.is_some()
    }

    fn replies(&self) -> impl Iterator<Item = Reply> {
        let exactly = self.reply.clone().map(Reply::Exactly);
        [exactly, self.reply_until.clone().map(Reply::Until), self.reply_bytes.map(Reply::Length)]
            .into_iter()
            .flatten()
    }
}

impl OwnRequests {
    /// A request of `over`'s replaces our tables.
    pub fn overlay(&mut self, over: &Self) {
        let Self { one, tables, tls, mix } = over;
        if one.is_request() {
            self.tables.clear();
        }
        self.one.overlay(one);
        self.tables.extend(tables.iter().cloned());
        self.tls |= tls;
        overlay!(MixArgs, self.mix, mix, { keys, ca, server_name; insecure });
        self.mix.insecure |= insecure;
    }

    pub fn mix(&self) -> anyhow::Result<Option<Mix>> {
        let alone = [Weighted::default()];
        let tables = match &self.tables[..] {
            [] if *self == Self::default() => return Ok(None),
            [] => &alone,
            _ if self.one.is_request() => {
                bail!("`send` belongs in a [[request]] table where there are any");
            }
            tables => tables,
        };
        let bytes = tables.iter().map(|it| self.one.bytes() + it.args.bytes());
        check_mix_size(tables.len(), bytes.sum())?;
        let (mut http, mut raw) = (Vec::new(), Vec::new());
        for table in tables {
            let (mut args, weight) = (self.one.clone(), table.weight.unwrap_or(1));
            args.overlay(&table.args);
            match (&args.request, &args.send, &Vec::from_iter(args.replies())[..]) {
                (Some((method, target)), None, []) => {
                    let mut request = args.http.request(
                        method,
                        target,
                        (Statuses::successful(), ExpectBody::Any),
                    )?;
                    request.weight = weight;
                    http.push(request);
                }
                (None, Some(send), [reply]) if args.http == HttpArgs::default() => {
                    raw.push(RawRequest { weight, send: send.clone(), reply: reply.clone() });
                }
                (None, None, _) => {
                    bail!("say what to send, with --request 'GET /path' or --send BYTES");
                }
                (None, Some(_), [] | [_, _, ..]) => {
                    bail!("--send needs one of --reply, --reply-until and --reply-bytes");
                }
                _ => {
                    bail!(
                        "--request goes with -H, --body and --expect-…, and --send with --reply…; keep to one kind"
                    );
                }
            }
        }
        let mut headers = http.iter().flat_map(|it| &it.headers);
        let host = headers
            .find(|it| it.name.eq_ignore_ascii_case("host"))
            .and_then(|it| it.value.as_deref());
        let name = host.map_or("localhost", |host| host.rsplit_once(':').map_or(host, |it| it.0));
        let tls = self.mix.tls(self.tls.then_some(name), "add --tls")?;
        let requests = match (http.is_empty(), raw.is_empty()) {
            (false, false) => bail!("a mix is all `request` or all `send`"),
            (false, true) => Requests::Http(http),
            (true, _) => Requests::Raw(raw),
        };
        Ok(Some(Mix { requests, keys: self.mix.keys.unwrap_or(KEYS_DEFAULT), tls }))
    }
}
