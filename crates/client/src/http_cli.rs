//! The command line of `http-load`.

use std::path::PathBuf;

use onecore_linux::address::resolve;
use onecore_model::exit::usage;
use onecore_model::input::read_bytes;
use onecore_model::mix::{Bytes, ExpectBody, Header, KEY, KEYS_DEFAULT, Mix, Requests, Statuses};
use onecore_model::private::header_secrets;
use onecore_model::units;

use crate::cli::LoadArgs;
use crate::http::{Exchange, Http};
use crate::request_args::{
    HttpArgs, MixArgs, {self},
};
use crate::response::BODY_BYTES_MAX;
use crate::tls::Connector;
use crate::url::{
    Url, {self},
};
use crate::{Client, Echo, mix};

/// A load client for any HTTP/1.1 server, which checks each response's status, length and body
#[derive(Debug, clap::Parser)]
#[command(
    name = "http-load",
    version,
    after_help = "\
By default every response must be 200, with the body of a first request made beforehand. Where the
path has a key (--keys), any body will do. A body may be up to 256 MiB.

Examples:
  http-load http://127.0.0.1:7777/plaintext --connections 256
  http-load http://127.0.0.1:7777/echo --size 4KiB --rate 5000 --json
  http-load localhost:3000/users -H 'Content-Type: application/json' -d '{\"name\":\"Ann\"}' \\
      --expect-status 201 --expect-body any
  http-load https://localhost:8443/logo.png --ca cert.pem --expect-body @site/logo.png"
)]
pub struct Args {
    /// What to ask for
    #[arg(value_name = "URL", value_parser = url::parse)]
    url: Url,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long = "request", value_name = "METHOD", value_parser = request_args::method)]
    method: Option<String>,
    #[command(flatten)]
    http: HttpArgs,
    /// The same as --body, but a leading @ is text
    #[arg(long, value_name = "TEXT", conflicts_with = "body", allow_hyphen_values = true)]
    data_raw: Option<String>,
    /// POST this many bytes, 1 to 16MiB, and expect them back [default: GET, but 64 for /echo]
    #[arg(long, value_parser = units::message_size, conflicts_with_all = ["method", "body", "data_raw", "expect", "expect_status", "expect_body"])]
    size: Option<u64>,
    /// The same as --expect-body @FILE
    #[arg(long, value_name = "FILE", conflicts_with = "expect_body")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    mix: MixArgs,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { url, method, mut http, data_raw, size, expect, mix, mut load } = args;
    let target =
        resolve(&url.address).map_err(|problem| usage(format!("{}: {problem}", url.address)))?;
    let tls = mix.tls(url.is_https.then_some(&url.name), "use https://").map_err(usage)?;
    http.body = http.body.or(data_raw.map(|text| Bytes(text.into())));
    if let Some(file) = expect {
        let body =
            read_bytes(&file, BODY_BYTES_MAX as u64, "--expect must name a file").map_err(usage)?;
        http.expect_body = Some(ExpectBody::Exactly(Bytes(body)));
    }
    if url.credentials.is_some()
        && !http.header.iter().flatten().any(|it| it.name.eq_ignore_ascii_case("authorization"))
    {
        http.header.push(vec![Header { name: "Authorization".into(), value: url.credentials }]);
    }

    let headers = http.header.concat();
    load.secrets = header_secrets(&headers);
    let is_plain =
        method.is_none() && http == HttpArgs { header: http.header.clone(), ..HttpArgs::default() };
    if let Some(size) = size.or((is_plain && url.target == "/echo").then_some(64)) {
        let payloads = Echo::new(size as usize, fastrand::u64(..));
        let fields = mix::fields(&[("Host", &url.authority)], &headers);
        if fields.contains(KEY) || url.target.contains(KEY) {
            return Err(usage(
                "with --size every request has the same path and fields; use --body with {n}",
            ));
        }
        let echo = Http::with_fields(fields, Exchange::Post { path: url.target, payloads });
        let tls = tls.as_ref().map(Connector::new).transpose().map_err(usage)?;
        return load.run(target, |options| {
            Ok((Client::connect(options, &echo, tls.as_ref())?, Some(size)))
        });
    }

    let method = method.unwrap_or(if http.body.is_some() { "POST" } else { "GET" }.into());
    let body = if url.target.contains(KEY) { ExpectBody::Any } else { ExpectBody::Same };
    let request = http.request(&method, &url.target, (Statuses::ok(), body)).map_err(usage)?;
    let mix = Mix {
        requests: Requests::Http(vec![request]),
        keys: mix.keys.unwrap_or(KEYS_DEFAULT),
        tls,
    };
    load.run(target, |options| mix::connect(options, &mix, &url.authority))
}
