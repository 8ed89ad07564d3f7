//! Finds the flag that was forgotten, when a server has not given one right reply.
//!
//! Each guess gets one request. TLS is never taken away, and over HTTP nothing of the user's is sent.

use std::net::SocketAddr;
use std::time::Duration;

use onecore_model::cell::{Cell, Placement};
use onecore_model::mix::{ExpectBody, HttpRequest, Mix, Requests, Statuses, Tls, Trust};

use crate::{Options, Phase};

const TIMEOUT: Duration = Duration::from_millis(500);

/// `tls_switch` says how to turn TLS on.
pub fn other_protocol(target: SocketAddr, mix: &Mix, tls_switch: &str) -> Option<String> {
    let is_http = mix.raw().is_empty();
    let requests = match is_http {
        true => {
            Requests::Http(vec![HttpRequest::new("HEAD", "/", Statuses::any(), ExpectBody::Any)])
        }
        false => mix.requests.clone(),
    };
    let cpus = onecore_linux::cpu::allowed().ok()?;
    let answers = |tls: Option<Tls>, http2| {
        let cell = Cell::new(Placement::Split, 1, 0);
        let options =
            Options { timeout: TIMEOUT, cpus: cpus.clone(), ..Options::new(target, cell) };
        let guess = Mix { requests: requests.clone(), tls, http2, ..mix.clone() };
        crate::mix::connect(&options, &guess, "localhost").is_ok_and(|(mut client, _)| {
            let outcome = client.run(Phase::default());
            outcome.round_trips > 0 || outcome.was_greeted
        })
    };
    if mix.tls.is_none() {
        let (server_name, trust) = ("localhost".into(), Trust::Anyone);
        let tls = Some(Tls { server_name, trust, address: None, identity: None });
        if answers(tls.clone(), mix.http2) {
            return Some(format!("the server speaks TLS; {tls_switch}"));
        } else if is_http && !mix.http2 && answers(tls, true) {
            return Some(format!(
                "the server speaks HTTP/2 over TLS; {tls_switch}, and add --http2"
            ));
        }
    }
    // A client that tries HTTP/2 is told of HTTP/1.1 by the reply itself.
    let needs_http2 =
        is_http && !mix.http2 && !answers(mix.tls.clone(), false) && answers(mix.tls.clone(), true);
    needs_http2.then(|| "the server speaks only HTTP/2; add --http2".into())
}
