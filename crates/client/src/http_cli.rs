//! The command line of `http-load`.

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use onecore_linux::address::resolve;
use onecore_model::exit::usage;
use onecore_model::input::read_bytes;
use onecore_model::mix::{Bytes, ExpectBody, KEY, KEYS_DEFAULT, Mix, Requests, SEQ, Statuses};
use onecore_model::private::Secrets;
use onecore_model::units;

use crate::cli::LoadArgs;
use crate::curl::{self, CurlArgs};
use crate::grpc_args::GrpcArgs;
use crate::http::{Exchange, Http};
use crate::request_args::{self, HttpArgs, MixArgs};
use crate::response::BODY_BYTES_MAX;
use crate::tls::Connector;
use crate::{Client, Echo, mix, other_protocol, url};

const TLS_SWITCH: &str = "use https://";

/// A load client for any HTTP/1.1, HTTP/2 or gRPC server, which checks each response's status, length and body
#[derive(Debug, clap::Parser)]
#[command(
    name = "http-load",
    mut_arg("body", |it| it.short(None).alias(None)),
    args = curl::other_flags(),
    version,
    after_help = "\
By default every response must be 200, with the body of a first request made beforehand. Where the
path has a key (--keys), any body will do. A body may be up to 256 MiB.

Examples:
  http-load http://127.0.0.1:7777/plaintext --connections 256
  http-load http://127.0.0.1:7777/echo --size 4KiB --rate 5000 --json
  http-load localhost:3000/users -H 'Content-Type: application/json' -d '{\"name\":\"Ann\"}' \\
      --expect-status 201 --expect-body any
  http-load https://localhost:8443/logo.png --ca cert.pem --expect-body @site/logo.png
  http-load localhost:50051 --grpc shop.Carts/Get --proto shop.proto --body '{\"id\": 7}' --pipeline 8"
)]
pub struct Args {
    /// What to ask for
    #[arg(value_name = "URL", required_unless_present = "url_flag")]
    url: Option<OsString>,
    #[arg(long = "url", hide = true, conflicts_with = "url")]
    url_flag: Option<OsString>,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long = "request", value_name = "METHOD", value_parser = request_args::method)]
    method: Option<String>,
    #[command(flatten)]
    http: HttpArgs,
    #[command(flatten)]
    grpc: GrpcArgs,
    #[arg(hide = true)]
    stray: Option<String>,
    /// POST this many bytes, 1 to 16MiB, and expect them back [default: GET, but 64 for /echo]
    #[arg(long, value_parser = units::message_size, conflicts_with_all = ["method", "body", "expect", "expect_status", "expect_body", "grpc"])]
    size: Option<u64>,
    /// The same as --expect-body @FILE
    #[arg(long, value_name = "FILE", conflicts_with = "expect_body")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    mix: MixArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    curl: CurlArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { url, url_flag, method, mut http, grpc, stray, size, expect, mix, mut load, curl } =
        args;
    if stray.is_some() {
        return Err(usage(
            "give one URL; --json prints the result as JSON, and curl's --json is --json-body here",
        ));
    }
    let url = url.or(url_flag).unwrap_or_default();
    let url = url::parse_typed(url.as_bytes(), !curl.globoff).map_err(usage)?;
    let method = method.or(curl.head.then(|| "HEAD".into()));
    curl.apply(&mut http, url.credentials).map_err(usage)?;
    if size.is_some() && (http.body.is_some() || method.is_some()) {
        return Err(usage("--size makes a POST with a body of its own; leave out one of them"));
    }
    let target =
        resolve(&url.address).map_err(|problem| usage(format!("{}: {problem}", url.address)))?;
    // An address is no name to tell a server, so the Host field's is used, as in a sweep.
    let host = request_args::host_name(http.header.iter().flatten())
        .filter(|_| url.name.parse::<IpAddr>().is_ok());
    let mut tls =
        mix.tls(url.is_https.then_some(host.unwrap_or(&url.name)), TLS_SWITCH).map_err(usage)?;
    if let Some(tls) = tls.as_mut().filter(|_| host.is_some() && mix.server_name.is_none()) {
        tls.address = Some(url.name.clone());
    }
    if let Some(file) = expect {
        let body =
            read_bytes(&file, BODY_BYTES_MAX as u64, "--expect must name a file").map_err(usage)?;
        http.expect_body = Some(ExpectBody::Exactly(Bytes(body)));
    }

    let headers = http.header.concat();
    load.secrets = Secrets::of_headers(&headers);
    let varies = |text: &str| text.contains(KEY) || text.contains(SEQ);
    let is_plain =
        method.is_none() && http == HttpArgs { header: http.header.clone(), ..HttpArgs::default() };
    let size = size.or((is_plain && url.target == "/echo").then_some(64));
    if let Some(size) = size.filter(|_| mix.http2) {
        // The NUL keeps placeholders from being looked for.
        let payload = Bytes([0].into_iter().chain((1..size).map(|_| fastrand::u8(..))).collect());
        (http.body, http.expect_body) = (Some(payload.clone()), Some(ExpectBody::Exactly(payload)));
    } else if let Some(size) = size {
        let payloads = Echo::new(size as usize, fastrand::u64(..));
        let fields = mix::fields(&[("Host", &url.authority)], &headers);
        if varies(&String::from_utf8_lossy(&fields)) || varies(&url.target) {
            return Err(usage(
                "with --size every request has the same path and fields; use --body with {n}",
            ));
        }
        let echo = Http::with_fields(fields, Exchange::Post { path: url.target, payloads });
        let tls = tls.as_ref().map(|tls| Connector::new(tls, false)).transpose().map_err(usage)?;
        let connect =
            |options: &_| Ok((Client::connect(options, &echo, tls.as_ref())?, Some(size)));
        return load.run(target, connect, || None);
    }

    let request = match grpc.request(&http).map_err(usage)? {
        Some(_) if method.is_some() || url.target != "/" => {
            return Err(usage(
                "--grpc makes the method and the path; give the server's address alone",
            ));
        }
        Some(call) => call,
        None => {
            let method = method.unwrap_or(if http.body.is_some() { "POST" } else { "GET" }.into());
            let body = if varies(&url.target) { ExpectBody::Any } else { ExpectBody::Same };
            http.request(&method, &url.target, (Statuses::ok(), body)).map_err(usage)?
        }
    };
    let mix = Mix {
        http2: mix.http2 || request.schema.is_some(),
        keys: mix.keys.unwrap_or(KEYS_DEFAULT),
        tls,
        ..Mix::of(Requests::Http(vec![request]))
    };
    let diagnose = || other_protocol(target, &mix, TLS_SWITCH);
    load.run(target, |options| mix::connect(options, &mix, &url.authority), diagnose)
}
