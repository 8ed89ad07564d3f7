//! The command line of `http-load`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use onecore_contract::exit::usage;
use onecore_contract::units;

use crate::cli::{LoadArgs, address};
use crate::http::{Exchange, Http, Response};
use crate::{Echo, Protocol};

const BODY_BYTES_MAX: usize = 256 << 20;

/// A load client for any HTTP/1.1 server, which checks each response's status, length and body
#[derive(Debug, clap::Parser)]
#[command(
    name = "http-load",
    version,
    after_help = "\
Every response must be 200. A GET's body must equal --expect, or else that of a first request
made beforehand, and may be up to 256 MiB.

Examples:
  http-load http://127.0.0.1:7777/plaintext --connections 256
  http-load http://127.0.0.1:7777/echo --size 4KiB --rate 5000 --json
  http-load http://127.0.0.1:8080/logo.png --expect site/logo.png"
)]
pub struct Args {
    /// What to ask for
    #[arg(value_name = "URL", value_parser = url)]
    url: Url,
    /// POST this many bytes, 1 to 16MiB, and expect them back [default: GET, but 64 for /echo]
    #[arg(long, value_parser = units::message_size)]
    size: Option<u64>,
    /// A file that holds the right body
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(Clone, Debug)]
struct Url {
    host: String,
    address: SocketAddr,
    path: String,
}

fn url(text: &str) -> Result<Url, String> {
    let rest = text
        .strip_prefix("http://")
        .ok_or("write it like http://127.0.0.1:7777/plaintext; there is no TLS")?;
    let rest = rest.split('#').next().unwrap_or_default();
    let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
    let encode = |byte: u8| {
        if byte.is_ascii_graphic() { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    Ok(Url {
        address: address(&if has_port { host.into() } else { format!("{host}:80") })?,
        host: host.into(),
        path: format!(
            "/{}",
            path.strip_prefix('/').unwrap_or(path).bytes().map(encode).collect::<String>()
        ),
    })
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Url { host, address, path } = args.url.clone();
    let size = args.size.or((path == "/echo" && args.expect.is_none()).then_some(64));
    let exchange = match (size, &args.expect) {
        (Some(size), _) => {
            Exchange::Post { path, payloads: Echo::new(size as usize, fastrand::u64(..)) }
        }
        (None, Some(file)) => {
            let mut body = Vec::new();
            std::fs::File::open(file)
                .and_then(|file| file.take(BODY_BYTES_MAX as u64).read_to_end(&mut body))
                .map_err(|error| {
                    usage(format!(
                        "cannot read {}: {error}; --expect must name a file",
                        file.display()
                    ))
                })?;
            Exchange::Get { path, body: body.into() }
        }
        (None, None) => match first_body(&args.url, args.load.timeout()) {
            Ok(body) => Exchange::Get { path, body: body.into() },
            Err(problem) => {
                return args.load.fail(address, format!("the first request failed: {problem}"));
            }
        },
    };
    let http = Http::new(&host, exchange);
    args.load.run(address, Some(http.body_bytes() as u64), &http)
}

fn first_body(url: &Url, timeout: Duration) -> Result<Vec<u8>, String> {
    let mut stream = TcpStream::connect_timeout(&url.address, timeout)
        .map_err(|error| crate::dial::explain(url.address, &error))?;
    let mut http = Http::new(&url.host, Exchange::Get { path: url.path.clone(), body: [].into() });
    let id = crate::MessageId { connection: 0, sequence: 0 };
    let sent = stream
        .set_read_timeout(Some(timeout))
        .and_then(|()| http.with_request(id, |it| stream.write_all(it)));
    sent.map_err(|error| error.to_string())?;
    let mut read_more = |bytes: &mut Vec<u8>| {
        let mut buffer = [0; 16 << 10];
        match stream.read(&mut buffer) {
            Ok(0) => Err("the server closed the connection".to_owned()),
            Ok(read) => bytes.write_all(&buffer[..read]).map_err(|error| error.to_string()),
            Err(error) => {
                Err(format!("no reply: {error}; if the server is only slow, raise --timeout"))
            }
        }
    };

    let (mut bytes, mut body) = (Vec::new(), Vec::new());
    let (mut response, head_bytes) = loop {
        read_more(&mut bytes)?;
        if let Some(head) = Response::parse(&bytes)? {
            break head;
        }
    };
    bytes.drain(..head_bytes);
    while !response.body.is_done() {
        if bytes.is_empty() {
            read_more(&mut bytes)?;
        }
        let mut rest = &bytes[..];
        body.extend_from_slice(
            response.body.next(&mut rest).map_err(|_| "the body's chunks are malformed")?,
        );
        bytes = rest.to_vec();
        if body.len() > BODY_BYTES_MAX {
            return Err("the body is over the limit of 256 MiB".into());
        }
    }
    Ok(body)
}
