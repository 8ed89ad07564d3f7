//! `--http2` against servers that we did not write. gRPC's own is among the `recipes`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;

use onecore_linux::child::{Confinement, Group};

use crate::protocols::BRIEF;
use crate::support::*;
use crate::sweep::Sweep;

const NGINX: &str = "daemon off; master_process off; pid pid; events {} http { access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 50; http2_max_concurrent_streams 4; gzip on; gzip_types *; root .;
    ssl_certificate identity.pem; ssl_certificate_key identity.pem;
    server { listen ADDRESS FLAGS; } }";

/// It echoes a body.
const NODE: &str = "const http2 = require('http2'), pem = require('fs').readFileSync(process.argv[3]);
    const serve = (request, reply) => request.pipe(reply);
    const server = process.argv[2] == 'tls' ? http2.createSecureServer({key: pem, cert: pem}, serve) : http2.createServer(serve);
    server.listen(+process.argv[1], '127.0.0.1');";

const IDENTITY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/identity.pem");

fn start(folder: &Path, line: impl Fn(SocketAddr) -> String) -> (Group, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = command(&line(address));
    server.current_dir(folder);
    let server = Group::spawn(server, Confinement::default()).unwrap();
    eventually("it listens", || TcpStream::connect(address).is_ok());
    (server, address)
}

fn load(url: &str, flags: &str) -> Ran {
    run(&format!(
        "http-load {url} -k --json --connections 2 --duration 200ms --warmup 0 --timeout 30s {flags}"
    ))
}

fn node(port: &str, kind: &str) -> String {
    shell_words::join(["node", "-e", NODE, port, kind, IDENTITY])
}

#[test]
#[ignore = "needs nginx"]
fn nginx_is_measured_across_its_goaways_within_its_limit_on_streams() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page");
    std::fs::write(&page, "some text ".repeat(50_000) + "the end").unwrap();
    std::fs::copy(IDENTITY, folder.path().join("identity.pem")).unwrap();
    let nginx = |flags: &str| {
        start(folder.path(), |address| {
            let config = NGINX.replace("ADDRESS", &address.to_string()).replace("FLAGS", flags);
            std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
            "/usr/sbin/nginx -e stderr -p . -c nginx.conf".into()
        })
    };
    for (scheme, flags) in [("http", "http2"), ("https", "ssl http2")] {
        let (_nginx, address) = nginx(flags);
        let url = format!("{scheme}://{address}/page");
        let result = load(&url, "--http2 --pipeline 200 -I --expect-body any").exits(0).json();
        assert!(number(&result["reconnections"]) > 0.0 && result["retries"] == 0, "{result}");
        for more in ["--pipeline 8", "--churn", "--compressed"] {
            load(&url, &format!("--http2 --expect-body @{} {more}", quoted(&page))).exits(0);
        }
        load(&format!("{url}s"), "--http2").exits(1).says("status 404").says("<html>");
    }
    let (_nginx, address) = nginx("ssl");
    load(&format!("https://{address}/page"), "--http2").exits(1).says("does not offer HTTP/2");
    load(&format!("https://{address}/page"), "--compressed --expect-body 'contains:the end'")
        .exits(0);
    load(&format!("http://{address}/page"), "").exits(1).says("speaks TLS; use https://");
}

#[test]
#[ignore = "needs Node"]
fn node_echoes_any_size_and_a_sweep_names_the_flags_that_it_needs() {
    for (scheme, kind) in [("http", "plain"), ("https", "tls")] {
        let (_node, address) =
            start(Path::new("."), |address| node(&address.port().to_string(), kind));
        for flags in ["--size 1 --pipeline 64", "--size 1MiB --pipeline 2"] {
            load(&format!("{scheme}://{address}/echo"), &format!("--http2 {flags}")).exits(0);
        }
    }
    let swept = |kind, flags| {
        Sweep::new()
            .run(&format!("{BRIEF} --request / {} {flags}", entry("it", &node("{port}", kind))))
    };
    swept("tls", "--tls -k --http2 --pipeline 4").exits(0);
    swept("plain", "").exits(1).says("speaks only HTTP/2; add --http2");
    swept("tls", "").exits(1).says("add --tls");
}
