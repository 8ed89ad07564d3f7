//! `http-serve` on each backend, and `http-load`. The protocol's details are tested in its crate.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::symlink;
use std::thread::sleep;
use std::time::Duration;

use onecore_linux::process;
use tempfile::TempDir;

use crate::support::*;
use crate::sweep::Sweep;

const BACKENDS: [&str; 3] = ["epoll --files sendfile", "epoll --files pool", "uring"];

/// Around each size at which a backend changes its way of reading.
const SIZES: [usize; 9] = [0, 1, 8192, 8193, 131_071, 131_072, 131_073, 262_144, 3_000_001];

pub fn bytes(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}

/// A root, with a secret beside it.
fn site() -> TempDir {
    let site = tempfile::tempdir().unwrap();
    let root = site.path().join("root");
    fs::create_dir_all(root.join("sub")).unwrap();
    fs::write(site.path().join("secret"), "secret").unwrap();
    fs::write(root.join("sub/a b é.html"), "inside").unwrap();
    SIZES.iter().for_each(|&size| fs::write(root.join(size.to_string()), bytes(size)).unwrap());
    let links = [
        ("up", "../secret".into()),
        ("absolute", site.path().join("secret")),
        ("near", "sub/a b é.html".into()),
        ("loop", "loop".into()),
    ];
    links.iter().for_each(|(name, target): &(_, std::path::PathBuf)| {
        symlink(target, root.join(name)).unwrap()
    });
    run(&format!("mkfifo {}", quoted(&root.join("fifo")))).exits(0);
    site
}

/// Runs `test` against each backend, which must then stop cleanly.
pub fn on_each_backend(flags: &str, test: impl Fn(&Running, &TempDir)) {
    // Registered buffers count against a limit that all of a user's processes share.
    static ALONE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = ALONE.lock();
    for backend in BACKENDS.into_iter().filter(|backend| can_run(backend)) {
        println!("on {backend}");
        let site = site();
        let running = Running::start(&format!(
            "http-serve --backend {backend} --root {} {flags}",
            quoted(&site.path().join("root"))
        ));
        test(&running, &site);
        running.stop();
    }
}

pub struct Peer(pub BufReader<TcpStream>);

impl Peer {
    pub fn new(running: &Running) -> Self {
        Self(BufReader::new(running.connect()))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn ask(&mut self, method: &str, path: &str) -> &mut Self {
        self.send(format!("{method} {path} HTTP/1.1\r\nHost: a\r\n\r\n"))
    }

    /// The status and the declared length.
    pub fn head(&mut self) -> (u16, usize) {
        let lines: Vec<_> =
            (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let field = |name| {
            lines
                .iter()
                .find_map(|line| line.strip_prefix(name))
                .unwrap_or_else(|| panic!("no {name} in {lines:?}"))
        };
        assert!(
            field("Date: ").ends_with(" GMT")
                && !field("Date: ").contains("1970")
                && field("Content-Type: ").contains('/')
        );
        (field("HTTP/1.1 ")[..3].parse().unwrap(), field("Content-Length: ").parse().unwrap())
    }

    pub fn response(&mut self) -> (u16, Vec<u8>) {
        let (status, length) = self.head();
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).unwrap();
        (status, body)
    }

    /// A whole head as it came.
    pub fn raw_head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && self.0.read_line(&mut head).unwrap() > 0 {}
        head
    }

    /// How many more bytes come before the server closes.
    pub fn rest(&mut self) -> u64 {
        std::io::copy(&mut self.0, &mut std::io::sink()).unwrap()
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_even_after_a_half_close() {
    on_each_backend("", |running, _| {
        let mut peer = Peer::new(running);
        for size in SIZES {
            peer.ask("GET", &format!("/{size}"))
                .ask("HEAD", &format!("/{size}"))
                .ask("GET", "/plaintext")
                .ask("GET", "/missing");
        }
        peer.0.get_ref().shutdown(Shutdown::Write).unwrap();
        for size in SIZES {
            assert!(peer.response() == (200, bytes(size)), "{size}");
            assert_eq!(
                (peer.head(), peer.response(), peer.response().0),
                ((200, size), (200, b"Hello, World!".into()), 404)
            );
        }
        assert_eq!(peer.rest(), 0);
    });
}

#[test]
fn nothing_outside_the_root_and_nothing_but_files_is_served() {
    on_each_backend("", |running, site| {
        let mut fifo =
            fs::File::options().read(true).write(true).open(site.path().join("root/fifo")).unwrap();
        fifo.write_all(b"secret").unwrap();
        let absolute = format!("/{}/secret", site.path().display());
        let outside = [
            "/../secret",
            "/sub/../../secret",
            "/%2e%2e/secret",
            "/..%2fsecret",
            "/up",
            "/absolute",
        ]
        .map(|path| (path, 403));
        let absent = [&absolute, "/fifo", "/sub", "/sub/", "/loop", "/1/x"].map(|path| (path, 404));
        let mut peer = Peer::new(running);
        for (path, status) in outside.into_iter().chain(absent) {
            assert_eq!(
                (peer.ask("GET", path).response().0, peer.ask("HEAD", path).head().0),
                (status, status),
                "{path}"
            );
        }
        drop(fifo);
        assert_eq!(peer.ask("GET", "/fifo").response().0, 404);
        for path in ["/sub/a%20b%20%C3%A9.html", "/near", "/sub/../near"] {
            assert_eq!(peer.ask("GET", path).response(), (200, b"inside".into()));
        }
    });
}

#[test]
fn a_large_file_streams_in_bounded_memory_and_one_that_shrinks_ends_its_connection() {
    on_each_backend("", |running, site| {
        let file = fs::File::create(site.path().join("root/large")).unwrap();
        file.set_len(200 << 20).unwrap();
        let mut stalled: Vec<_> = (0..40).map(|_| Peer::new(running)).collect();
        stalled
            .iter_mut()
            .for_each(|peer| assert_eq!(peer.ask("GET", "/large").head(), (200, 200 << 20)));
        let mut reader = Peer::new(running);
        assert_eq!(reader.send("GET /large HTTP/1.0\r\n\r\n").head(), (200, 200 << 20));
        assert_eq!(reader.rest(), 200 << 20);
        assert!(process::peak_resident_bytes(running.pid()).unwrap() < 40 << 20);
        file.set_len(1000).unwrap();
        assert!(stalled.iter_mut().all(|peer| peer.rest() < 200 << 20));
    });
}

#[test]
fn a_peer_that_asks_and_never_reads_costs_little_and_later_gets_every_answer() {
    on_each_backend("", |running, _| {
        let (mut non_reader, request) =
            (Peer::new(running), "GET /plaintext HTTP/1.1\r\nHost: a\r\n\r\n");
        let (mut stream, batch) =
            (non_reader.0.get_ref().try_clone().unwrap(), request.repeat(1000));
        let writer = std::thread::spawn(move || {
            (0..500).for_each(|_| stream.write_all(batch.as_bytes()).unwrap())
        });
        sleep(Duration::from_millis(500));
        assert_eq!(Peer::new(running).ask("GET", "/1").response().0, 200);
        assert!((0..500_000).all(|_| non_reader.response().0 == 200));
        writer.join().unwrap();
        assert!(process::peak_resident_bytes(running.pid()).unwrap() < 24 << 20);
    });
}

#[test]
fn limits_are_answered_with_their_status_even_while_the_peer_keeps_sending() {
    on_each_backend("--body-limit 1MiB --idle-timeout 2s", |running, _| {
        let post = |size: usize| {
            [
                format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n")
                    .into_bytes(),
                bytes(size),
            ]
            .concat()
        };
        assert!(Peer::new(running).send(post(1 << 20)).response() == (200, bytes(1 << 20)));
        let long = format!("GET / HTTP/1.1\r\nName: {}", "x".repeat(100_000));
        let ambiguous = "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
        let mut silent = Peer::new(running);
        for (request, status) in [
            (post(8 << 20), 413),
            (long.into(), 431),
            (ambiguous.into(), 400),
            ("GET / HT".into(), 408),
        ] {
            let mut peer = Peer::new(running);
            assert_eq!((peer.send(request).response().0, peer.rest()), (status, 0));
        }
        assert_eq!(silent.rest(), 0);
    });
}

#[test]
fn resets_in_mid_file_leave_nothing_behind() {
    on_each_backend("", |running, _| {
        let mut witness = Peer::new(running);
        witness.ask("GET", "/plaintext").response();
        let descriptors = process::descriptors(running.pid()).len();
        for size in SIZES.iter().cycle().take(1500) {
            socket2::SockRef::from(Peer::new(running).ask("GET", &format!("/{size}")).0.get_ref())
                .set_linger(Some(Duration::ZERO))
                .unwrap();
        }
        assert!(Peer::new(running).ask("GET", "/8193").response() == (200, bytes(8193)));
        eventually("the descriptors are back", || {
            process::descriptors(running.pid()).len() == descriptors
        });
    });
}

#[test]
fn http_load_checks_every_route_on_every_backend() {
    let both = format!("--cpus {},{}", cpus()[0], cpus().last().unwrap());
    on_each_backend(&both, |running, site| {
        let load = |flags: &str| {
            run(&format!(
                "http-load http://{}{flags} --duration 200ms --warmup 0 --timeout 30s --json",
                running.address
            ))
        };
        for flags in [
            "/plaintext --pipeline 16",
            "/plaintext --churn",
            "/echo",
            "/echo --size 1MiB --connections 8",
            "/8193 --connections 300",
            "/262144 --pipeline 3",
        ] {
            for engine in ["epoll", "uring"].map(usable_engine) {
                let ran = load(&format!("{flags} --engine {engine}")).exits(0);
                assert!(number(&ran.json()["round_trips"]) >= 8.0);
            }
        }
        assert_eq!(load("/missing").exits(1).says("status 404").json()["valid"], false);
        load(&format!("/1 --expect {}", quoted(&site.path().join("secret"))))
            .exits(1)
            .says("Content-Length is 1, not 6");
    });
}

#[test]
fn auto_falls_back_and_says_so_and_uring_fails_loudly() {
    with_io_uring_denied(|| {
        run("http-serve --backend uring").exits(3).says("EPERM");
        let settings = Running::start("http-serve").ready["settings"].clone();
        assert!(
            settings["backend"] == "epoll"
                && settings["fell_back_because"].as_str().unwrap().contains("EPERM")
        );
    });
}

#[test]
fn a_sweep_measures_http_and_removes_its_files() {
    let sweep = Sweep::new();
    sweep.run("--traffic plaintext,post,file,cold-file --sizes 16MiB --connections 2 --placements shared --servers epoll,epoll-pool --runs 1 --duration 20ms --timeout 30s").exits(0);
    let cells = sweep.cells();
    assert!(cells.len() == 8 && cells.iter().all(|row| number(&row["ratio"]) > 0.0), "{cells:?}");
    assert_eq!(fs::read_dir(&sweep.out).unwrap().count(), 3);
}

#[test]
#[ignore = "needs curl and wrk"]
fn curl_and_wrk_are_served() {
    on_each_backend("", |running, site| {
        let (url, file) = (format!("http://{}", running.address), site.path().join("root/3000001"));
        let curl = |flags: &str| {
            run(&format!("curl --silent --show-error --fail --noproxy '*' --max-time 30 {flags}"))
                .exits(0)
        };
        curl(&format!("--http1.0 {url}/plaintext")).says("Hello, World!");
        curl(&format!("--head {url}/sub/a%20b%20%C3%A9.html"))
            .says("Content-Type: text/html; charset=utf-8 Content-Length: 6");
        let (upload, copy) = (
            format!("--data-binary @{} -H 'Expect: 100-continue' {url}/echo", quoted(&file)),
            site.path().join("copy"),
        );
        for flags in [
            format!("{url}/3000001"),
            upload.clone(),
            format!("-H 'Transfer-Encoding: chunked' {upload}"),
        ] {
            curl(&format!("--output {} {flags}", quoted(&copy)));
            assert!(fs::read(&copy).unwrap() == bytes(3_000_001), "{flags}");
        }
        for path in ["plaintext", "8193"] {
            let report = run(&format!(
                "wrk --threads 1 --connections 50 --duration 1s --timeout 30s {url}/{path}"
            ))
            .exits(0)
            .says("requests in")
            .stdout;
            assert!(
                !report.contains("Socket errors")
                    && !report.contains("Non-2xx")
                    && !report.contains(" 0 requests"),
                "{report}"
            );
        }
    });
}

#[test]
#[ignore = "needs nginx"]
fn http_load_works_against_nginx() {
    let (sweep, config) =
        (Sweep::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../peers/nginx.conf"));
    let entry = shell_words::quote(&format!(
        "nginx=/usr/sbin/nginx -e stderr -p {{tmp}} -c {{config:{config}}}"
    ))
    .into_owned();
    sweep.run(&format!("--traffic plaintext,file --sizes 64KiB --connections 8 --servers none --server {entry} --warmup 50ms --runs 1 --duration 200ms --timeout 30s")).exits(0);
    assert!(sweep.cells().iter().all(|row| number(&row["round_trips_per_second"]) > 0.0));
}

#[test]
fn a_sweep_batches_pipelined_requests_as_http_load_does() {
    let sweep = Sweep::new();
    let flags =
        "--traffic plaintext --connections 1 --pipeline 16 --placements split --servers epoll";
    if host_has("two CPUs", cpus().len() > 1) {
        sweep.run(&format!("{flags} --runs 1 --duration 100ms --timeout 30s")).exits(0);
        let usage = &sweep.trials()[0]["usage"];
        assert!(number(&usage["round_trips"]) > 12.0 * number(&usage["own"]["sends"]), "{usage}");
    }
}
