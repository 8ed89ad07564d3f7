//! A user's own requests, which the plan holds. No built-in server can answer them.

use crate::cell::{Cell, Traffic};
use crate::mix::{ExpectBody, Mix, Requests, Trust};
use crate::workload::{BuiltIn, Driver, Recipe, Servers};

const SERVERS: Servers =
    Servers { built_in: &[], baseline: "", checked: false, only_program: None };

pub(crate) fn recipe() -> Recipe {
    Recipe {
        servers: &SERVERS,
        server_args: Vec::new(),
        driver: Driver::Mix,
        upstream: None,
        fixture: None,
        from_device_min: None,
        fit: |cell| Ok(Cell { size_bytes: 0, ..cell }),
    }
}

pub fn traffic(mix: &Mix) -> Traffic {
    match mix.requests {
        Requests::Http(_) => Traffic::Request,
        Requests::Raw(_) => Traffic::Send,
    }
}

/// The backends that `--upstream` can name, each with the traffic that it is sent by default.
pub static UPSTREAMS: [(BuiltIn, Traffic); 2] = [
    (BuiltIn { name: "echo", title: "echo", command: "echo-epoll" }, Traffic::Echo),
    (
        BuiltIn { name: "http", title: "HTTP", command: "http-serve --backend epoll" },
        Traffic::Plaintext,
    ),
];

/// `http-load` sends one request, and no raw bytes.
pub(crate) fn client_command(mix: &Mix, address: &str) -> Option<String> {
    let Requests::Http(requests) = &mix.requests else { return None };
    let [request] = &requests[..] else { return None };
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
    let mut url = format!("{}://{address}", if mix.tls.is_some() { "https" } else { "http" });
    let mut flags = match request.schema {
        Some(_) => vec![("--grpc", request.target[1..].into()), ("--proto", "FILE".into())],
        None => {
            url += &request.target;
            vec![
                ("-X", request.method.clone()),
                ("--expect-status", request.expect_status.to_string()),
            ]
        }
    };
    flags.extend(
        request
            .headers
            .iter()
            .map(|it| ("-H", format!("{}: {}", it.name, it.value.clone().unwrap_or_default()))),
    );
    flags.extend(
        request
            .body
            .iter()
            .map(|it| text(&it.0).map_or(("--body", "@FILE".into()), |it| ("--data-raw", it))),
    );

    flags.push((
        "--expect-body",
        match &request.expect_body {
            ExpectBody::Any => "any".into(),
            ExpectBody::Same => "same".into(),
            ExpectBody::Contains(part) => format!("contains:{}", text(&part.0)?),
            ExpectBody::Exactly(_) => "@FILE".into(),
        },
    ));
    flags.push(("--keys", mix.keys.to_string()));
    flags.extend(mix.tls.iter().map(|tls| ("--server-name", tls.server_name.clone())));
    let trust: &[&str] = match mix.tls.as_ref().map(|tls| &tls.trust) {
        Some(Trust::Pem(_)) => &["--ca", "FILE"],
        Some(Trust::Anyone) => &["--insecure"],
        _ => &[],
    };
    let flags = flags.iter().flat_map(|(flag, value)| [*flag, value]).chain(trust.iter().copied());
    let flags = flags.chain(mix.http2.then_some("--http2"));
    Some(shell_words::join(["http-load", &url].into_iter().chain(flags)))
}
