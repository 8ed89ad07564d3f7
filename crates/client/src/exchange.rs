//! Chooses the protocol for a workload's exchange.

use onecore_model::mix::{Bytes, ExpectBody, HttpRequest, Mix, Requests, Statuses};
use onecore_model::private::Message;
use onecore_model::workload::{Exchange, proxy};

use crate::client::Client;
use crate::echo::Echo;
use crate::http::{self, Http};
use crate::options::Options;

/// The error is a list of problems.
pub fn connect(options: &Options, exchange: &Exchange) -> Result<Client, Vec<Message>> {
    let payloads = |size_bytes: u64| Echo::new(size_bytes as usize, options.seed);
    let http = |exchange| {
        Client::connect(options, &Http::new(&options.target.to_string(), exchange), None)
    };
    match exchange.clone() {
        Exchange::Bytes { size_bytes } => Client::connect(options, &payloads(size_bytes), None),
        Exchange::Get { path, body } => http(http::Exchange::Get { path, body: body.into() }),
        Exchange::Post { path, size_bytes } => {
            http(http::Exchange::Post { path, payloads: payloads(size_bytes) })
        }
        Exchange::Own(mix) => {
            let host = match &mix.tls {
                Some(tls) if !tls.server_name.contains(':') => {
                    format!("{}:{}", tls.server_name, options.target.port())
                }
                _ => options.target.to_string(),
            };
            crate::mix::connect(options, &mix, &host).map(|(client, _)| client)
        }
        Exchange::Proxied { count, size_bytes } => {
            let mut contents = served_contents(size_bytes);
            let file = |number| {
                get(
                    1,
                    &http::file_name(number),
                    http::file_contents(&mut contents, number, <[u8]>::to_vec),
                )
            };
            let requests =
                (0..count).map(file).chain([get(count.max(1), proxy::PATH, proxied_contents())]);
            let mix = Mix::of(Requests::Http(requests.collect()));
            connect(options, &Exchange::Own(mix))
        }
        Exchange::Files { count, size_bytes } => http(http::Exchange::Files {
            count,
            connections: options.cell.connections as u32,
            contents: served_contents(size_bytes),
        }),
    }
}

fn get(weight: u32, path: &str, body: Vec<u8>) -> HttpRequest {
    let body = ExpectBody::Exactly(Bytes(body));
    HttpRequest {
        weight: weight.into(),
        ..HttpRequest::new("GET", &format!("/{path}"), Statuses::ok(), body)
    }
}

/// What the upstream of the built-in workloads answers with.
pub fn proxied_contents() -> Vec<u8> {
    http::file_contents(&mut served_contents(proxy::REPLY_BYTES), u32::MAX, <[u8]>::to_vec)
}

/// For [`http::file_contents`]. It is the same on every machine, so that a client elsewhere can
/// check the files.
pub fn served_contents(size_bytes: u64) -> Echo {
    Echo::new(size_bytes as usize, 0)
}
