//! `http-load` and certificates, against nginx.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use onecore_linux::child::{Confinement, Group};

use crate::support::*;

const MAKE: &str = "new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
$new -x509 -keyout ca.key -out ca.pem -subj /CN=authority
$new -x509 -keyout shop.key -out shop.pem -subj /CN=shop $leaf -addext subjectAltName=DNS:shop.test
$new -x509 -keyout ip.key -out ip.pem -subj /CN=ip $leaf -addext subjectAltName=IP:127.0.0.1
$new -x509 -keyout client.key -out client.pem -subj /CN=client $leaf
$new -x509 -keyout marked.key -out marked.pem -subj /CN=marked -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:marked.test
$new -x509 -keyout wide.key -out wide.pem -subj /CN=wide $leaf -pkeyopt ec_paramgen_curve:P-521
$new -keyout v1.key -subj /CN=v1.test | openssl x509 -req -CA ca.pem -CAkey ca.key -out v1.pem
$new -keyout old.key -subj /CN=old -addext subjectAltName=DNS:old.test |
    openssl x509 -req -key old.key -copy_extensions copy -days -1 -out old.pem";

#[test]
#[ignore = "needs nginx and openssl"]
fn each_certificate_is_judged_as_curl_would_and_a_failure_names_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let within = |mut command: Command| {
        command.current_dir(&folder);
        command
    };
    Ran::of(within(command(&format!("sh -ec {}", shell_words::quote(MAKE))))).exits(0);

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = |name: &str, key: &str, more: &str| {
        format!(
            "server {{ listen {address} ssl; server_name {name}; ssl_certificate {key}.pem; ssl_certificate_key {key}.key; {more} return 200 ok; }}"
        )
    };
    let sites = [
        format!("server {{ listen {address} ssl default_server; ssl_reject_handshake on; }}"),
        site("shop.test", "shop", ""),
        site("other.test", "ip", ""),
        site("v1.test", "v1", ""),
        site("old.test", "old", ""),
        site("marked.test", "marked", ""),
        site("wide.test", "wide", ""),
        site("private.test", "ip", "ssl_client_certificate ca.pem; ssl_verify_client on;"),
    ];
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path .;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; ssl_protocols TLSv1.3; {paths} {} }}",
        sites.concat()
    );
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let _nginx = Group::spawn(
        within(command("/usr/sbin/nginx -e stderr -p . -c nginx.conf")),
        Confinement::default(),
    )
    .unwrap();
    eventually("nginx listens", || TcpStream::connect(address).is_ok());

    let ask = |host: &str, flags: &str| {
        let brief = "--connections 1 --warmup 0 --duration 50ms --timeout 30s";
        Ran::of(within(command(&format!(
            "http-load https://{address}/ -H 'Host: {host}' {brief} {flags}"
        ))))
    };
    ask("shop.test", "-k").exits(0);
    ask("shop.test:443", "--ca ca.pem").exits(0);
    ask("other.test", "--ca ca.pem").exits(0);
    ask("v1.test", "--ca ca.pem").exits(1).says("X.509 version 1");
    ask("old.test", "--ca old.pem").exits(1).says("Expired").says("renew the certificate");
    ask("marked.test", "--ca ca.pem").exits(1).says("marked as an authority");
    ask("marked.test", "--ca marked.pem").exits(0);
    ask("wide.test", "--ca ca.pem").exits(1).says("P-521");
    ask("wide.test", "-k").exits(0);
    ask("private.test", "--ca ca.pem --cert v1.pem --key v1.key").exits(0);
    ask("private.test", "--ca ca.pem --cert wide.pem --key wide.key").exits(2).says("P-521");
    ask("private.test", "--ca ca.pem").exits(1).says("status 400");
    ask("private.test", "--ca ca.pem --cert client.pem --key client.key").exits(0);
    ask("private.test", "--ca ca.pem --cert client.pem").exits(2).says("--key");
    ask("private.test", "--ca ca.pem --cert client.pem --key shop.key")
        .exits(2)
        .says("a pair that matches");
}
