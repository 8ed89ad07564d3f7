//! From the flags and the `[[request]]` tables that describe a user's own requests to a [`Mix`].

use anyhow::{anyhow, bail, ensure};
use onecore_client::grpc_args::GrpcArgs;
use onecore_client::request_args::{self, HttpArgs, MixArgs};
use onecore_model::commands;
use onecore_model::mix::{
    Bytes, ExpectBody, Header, HttpRequest, KEYS_DEFAULT, Mix, RawRequest, Reply, Requests,
    Statuses,
};
use onecore_model::units::{self, count_in};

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
    #[command(flatten)]
    pub grpc: GrpcArgs,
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
    /// Send this Redis command, as typed in redis-cli; repeatable, for an even mix. Error replies fail, and misses are counted
    #[arg(long, value_name = "COMMAND", value_parser = commands::redis)]
    pub redis: Vec<RawRequest>,
    /// The same for memcached. A value follows its command after \r\n
    #[arg(long, value_name = "COMMAND", value_parser = commands::memcached)]
    pub memcached: Vec<RawRequest>,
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
    /// Send this on each new connection and await its reply, as for a login; repeatable
    #[arg(long, value_name = "BYTES|@FILE", allow_hyphen_values = true, value_parser = request_args::bytes)]
    pub on_connect: Vec<Bytes>,
    /// The server speaks first on each connection, up to and with these bytes
    #[arg(long, value_name = "BYTES", allow_hyphen_values = true, value_parser = request_args::bytes)]
    pub greeting_until: Option<Bytes>,
    /// After each start, wait until this HTTP request gets a 2xx
    #[arg(long, value_name = "METHOD /PATH", value_parser = request_line)]
    pub ready: Option<(String, String)>,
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
        overlay!(Self, self, over, { request, send, reply, reply_until, reply_bytes; http, grpc, redis, memcached });
        overlay!(GrpcArgs, self.grpc, grpc, { grpc, proto; proto_path });
        self.grpc.proto_path.extend(proto_path.iter().cloned());
        self.redis.extend(redis.iter().cloned());
        self.memcached.extend(memcached.iter().cloned());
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
        let named = [self.request.is_some(), self.send.is_some(), self.grpc.grpc.is_some()];
        named.contains(&true) || self.commands().next().is_some()
    }

    fn commands(&self) -> impl Iterator<Item = &RawRequest> {
        self.redis.iter().chain(&self.memcached)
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
        overlay!(Self, self, over, { greeting_until, ready; one, tables, tls, on_connect, mix });
        if !on_connect.is_empty() {
            self.on_connect.clone_from(on_connect);
        }
        if one.is_request() {
            self.tables.clear();
            (self.one.redis, self.one.memcached) = Default::default();
        }
        self.one.overlay(one);
        self.tables.extend(tables.iter().cloned());
        self.tls |= tls;
        overlay!(MixArgs, self.mix, mix, { keys, ca, cert, key, server_name; insecure, http2 });
        self.mix.http2 |= http2;
        self.mix.insecure |= insecure;
    }

    pub fn mix(&self) -> anyhow::Result<Option<Mix>> {
        let alone = [Weighted::default()];
        let tables = match &self.tables[..] {
            [] if *self == Self::default() => return Ok(None),
            [] => &alone,
            _ if self.one.is_request() => {
                bail!("a request belongs in a [[request]] table where there are any");
            }
            tables => tables,
        };
        let bytes = tables.iter().map(|it| self.one.bytes() + it.args.bytes());
        check_mix_size(tables.len(), bytes.sum())?;
        let (mut http, mut raw) = (Vec::new(), Vec::new());
        for table in tables {
            let (mut args, weight) = (self.one.clone(), table.weight.unwrap_or(1));
            args.overlay(&table.args);
            let kinds = [
                args.request.is_some() || args.send.is_some(),
                args.grpc.grpc.is_some(),
                !args.redis.is_empty(),
                !args.memcached.is_empty(),
            ];
            ensure!(
                kinds.iter().filter(|it| **it).count() < 2,
                "--grpc, --redis and --memcached go with no other request; keep to one kind"
            );
            // The file may be common to tables of which only some are calls.
            let is_due =
                args.grpc.grpc.is_some() || tables.iter().all(|it| it.args.grpc.grpc.is_none());
            if is_due && let Some(call) = args.grpc.request(&args.http)? {
                ensure!(
                    args.replies().next().is_none(),
                    "--reply… goes with --send; use --expect-body"
                );
                http.push(HttpRequest { weight, ..call });
                continue;
            }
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
                (None, None, []) if args.is_request() && args.http == HttpArgs::default() => {
                    raw.extend(args.commands().map(|it| RawRequest { weight, ..it.clone() }));
                }
                (None, None, _) if !args.is_request() => {
                    bail!(
                        "say what to send, with --request 'GET /path', --grpc, --redis, --memcached or --send BYTES"
                    );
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
        check_mix_size(http.len() + raw.len(), 0)?;
        let name =
            request_args::host_name(http.iter().flat_map(|it| &it.headers)).unwrap_or("localhost");
        let (opening, ready) = (self.opening(raw.first())?, self.ready(raw.first())?);
        let tls = self.mix.tls(self.tls.then_some(name), "add --tls")?;
        let http2 = self.mix.http2 || http.iter().any(|request| request.schema.is_some());
        ensure!(!self.mix.http2 || raw.is_empty(), "--http2 is for --request; leave it out");
        let requests = match (http.is_empty(), raw.is_empty()) {
            (false, false) => bail!("a mix is all `request` or all `send`"),
            (false, true) => Requests::Http(http),
            (true, _) => Requests::Raw(raw),
        };
        Ok(Some(Mix {
            requests,
            keys: self.mix.keys.unwrap_or(KEYS_DEFAULT),
            tls,
            http2,
            opening,
            ready,
        }))
    }

    /// `first` is the first request, unless they are HTTP.
    fn opening(&self, first: Option<&RawRequest>) -> anyhow::Result<Vec<RawRequest>> {
        let greeting = self
            .greeting_until
            .iter()
            .map(|end| Ok(RawRequest::new(Vec::new(), Reply::Until(end.clone()))));
        let Some(first) = first else {
            ensure!(
                self.on_connect.is_empty() && greeting.len() == 0,
                "--on-connect and --greeting-until are not for HTTP; log in with -H"
            );
            return Ok(Vec::new());
        };
        let step = |bytes: &Bytes| match first.reply {
            Reply::Redis { .. } if !bytes.0.starts_with(b"*") => commands::redis_line(&bytes.0),
            Reply::Redis { .. } => {
                Ok(RawRequest::new(bytes.0.clone(), Reply::Redis { lookup: false }))
            }
            Reply::Memcached { .. } => commands::memcached(&bytes.to_string()),
            _ => Ok(RawRequest::new(bytes.0.clone(), first.line_end())),
        };
        greeting
            .chain(
                self.on_connect
                    .iter()
                    .map(|it| step(it).map_err(|it| anyhow!("--on-connect: {it}"))),
            )
            .collect()
    }

    /// Redis answers even `PING` with `-LOADING`, so `--prepare` can wait for that.
    fn ready(&self, first: Option<&RawRequest>) -> anyhow::Result<Option<Requests>> {
        Ok(match (&self.ready, first.map(|it| &it.reply)) {
            (Some((method, target)), None) => {
                let shared =
                    HttpArgs { header: self.one.http.header.clone(), ..HttpArgs::default() };
                Some(Requests::Http(vec![shared.request(
                    method,
                    target,
                    (Statuses::successful(), ExpectBody::Any),
                )?]))
            }
            (Some(_), Some(_)) => bail!(
                "--ready is for HTTP; leave it out, since any server is given time for a first right reply"
            ),
            (None, Some(Reply::Redis { .. })) => {
                Some(Requests::Raw(vec![commands::redis("PING")?]))
            }
            (None, _) => None,
        })
    }
}
