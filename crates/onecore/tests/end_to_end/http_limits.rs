//! What `http-serve` holds, and for how long, when peers are slow.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_linux::child::Signal;
use onecore_linux::{files, process};

use crate::http::{Peer, bytes, on_each_backend};
use crate::support::{Running, eventually, host_has, quoted, thread_name};

/// Writes a file, and drops it from the page cache.
fn write_cold(path: &Path, content: &[u8]) {
    let mut file = fs::File::create(path).unwrap();
    file.write_all(content).and_then(|()| file.sync_data()).unwrap();
    files::evict(&file).unwrap();
}

#[test]
fn a_folder_with_an_index_redirects_and_text_is_utf_8() {
    on_each_backend("", |running, site| {
        let guide = site.path().join("root/a guide");
        fs::create_dir(&guide).and_then(|()| fs::write(guide.join("index.html"), "é")).unwrap();
        let mut peer = Peer::new(running);
        let moved = peer.ask("HEAD", "//a%20guide?x=1").raw_head();
        assert!(
            moved.starts_with("HTTP/1.1 301 ")
                && moved.contains("\r\nLocation: /a%20guide/?x=1\r\n"),
            "{moved}"
        );
        assert_eq!(peer.ask("GET", "/a%20guide").response().0, 301);
        assert!(peer.ask("GET", "/a%20guide/").raw_head().contains("text/html; charset=utf-8\r\n"));
    });
}

#[test]
fn a_file_is_right_whether_it_is_cached_cold_or_has_changed_size() {
    on_each_backend("", |running, site| {
        let (path, mut peer) = (site.path().join("root/changing"), Peer::new(running));
        for size in [5_000_000, 100, 70_000, 9, 8192, 300_000] {
            write_cold(&path, &bytes(size));
            assert!(
                (0..2).all(|_| peer.ask("GET", "/changing").response() == (200, bytes(size))),
                "{size}"
            );
        }
    });
}

#[test]
fn a_crowd_that_shares_a_small_file_gets_it_as_it_is_after_each_change() {
    on_each_backend("", |running, site| {
        let (path, draft) = (site.path().join("root/shared"), site.path().join("root/draft"));
        let mut peers: Vec<_> = (0..100).map(|_| Peer::new(running)).collect();
        for round in 0..12u8 {
            let content = vec![round; 1000 + usize::from(round / 4)];
            // Both in place and by a rename, mostly with the same length.
            std::fs::write(if round % 2 == 0 { &path } else { &draft }, &content).unwrap();
            let _ = std::fs::rename(&draft, &path);
            running.freeze();
            for peer in &mut peers {
                peer.send("GET /shared HTTP/1.1\r\nHost: a\r\n\r\n".repeat(2));
            }
            running.group.signal(Signal::CONT);
            for peer in &mut peers {
                assert!((0..2).all(|_| peer.response() == (200, content.clone())), "round {round}");
            }
        }
        std::fs::remove_file(&path).unwrap();
        assert_eq!(peers[0].ask("GET", "/shared").response().0, 404);
    });
}

#[test]
fn more_cold_files_at_once_than_there_are_pipes_all_arrive_whole() {
    on_each_backend("", |running, site| {
        let content = bytes(1_200_000);
        let mut peers: Vec<_> = (0..48).map(|_| Peer::new(running)).collect();
        for number in 0..peers.len() {
            write_cold(&site.path().join(format!("root/{number}")), &content[number..]);
        }
        running.group.signal(Signal::STOP);
        for (number, peer) in peers.iter_mut().enumerate() {
            peer.send(format!("GET /{number} HTTP/1.1\r\nHost: a\r\n\r\n"));
        }
        running.group.signal(Signal::CONT);
        for (number, peer) in peers.iter_mut().enumerate() {
            assert!(peer.response() == (200, content[number..].to_vec()), "{number}");
        }
    });
}

#[test]
fn unfinished_uploads_hold_a_stated_total_which_comes_back() {
    on_each_backend("--body-total 40MiB", |running, _| {
        let (head, body) = (
            format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", 16 << 20),
            bytes(16 << 20),
        );
        let mut peers: Vec<_> = (0..16).map(|_| Peer::new(running)).collect();
        peers.iter_mut().for_each(|peer| _ = peer.send(&head).send(&body[1..]));
        let statuses: Vec<_> = peers.iter_mut().map(|peer| peer.send("x").response().0).collect();
        assert!(
            statuses.iter().all(|it| [200, 503].contains(it))
                && statuses.iter().filter(|&&it| it == 503).count() >= 14,
            "{statuses:?}"
        );
        assert!(process::peak_resident_bytes(running.pid()).unwrap() < 100 << 20);
        let mut peer = Peer::new(running);
        assert!((0..4).all(|_| peer.send(&head).send(&body).response() == (200, body.clone())));
    });
}

#[test]
fn pipelined_requests_that_are_never_read_hold_under_400_kib_each() {
    on_each_backend("", |running, _| {
        let requests = "GET /plaintext HTTP/1.1\r\nHost: a\r\n\r\n".repeat(30_000);
        let before = process::resident_bytes(running.pid()).unwrap();
        let streams: Vec<_> = (0..20).map(|_| running.connect()).collect();
        for mut stream in &streams {
            stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
            while stream.write_all(requests.as_bytes()).is_ok() {}
        }
        let each = process::resident_bytes(running.pid()).unwrap().saturating_sub(before) / 20;
        assert!(each < 400 << 10, "{each}");
    });
}

#[test]
fn a_slow_but_steady_download_is_not_idle_and_blank_lines_are() {
    on_each_backend("--idle-timeout 2s", |running, site| {
        fs::File::create(site.path().join("root/large")).unwrap().set_len(24 << 20).unwrap();
        let (mut reader, mut blank) = (Peer::new(running), Peer::new(running));
        reader.send("GET /large HTTP/1.0\r\n\r\n").head();
        // A third of the server's send buffer takes over 4 s at this pace.
        let (began, mut read, mut is_open) = (Instant::now(), 0, true);
        while began.elapsed() < Duration::from_secs(5) {
            reader.0.read_exact(&mut [0; 15_000]).unwrap();
            read += 15_000;
            is_open &= blank.0.get_mut().write_all(b"\r\n").is_ok();
            sleep(Duration::from_millis(50));
        }
        assert_eq!((read + reader.rest(), is_open), (24 << 20, false));
    });
}

#[test]
fn a_client_that_half_closes_and_reads_late_costs_no_cpu_and_gets_every_byte() {
    on_each_backend("", |running, site| {
        let body = bytes(12 << 20);
        fs::write(site.path().join("root/large"), &body).unwrap();
        let (mut download, mut echo) = (Peer::new(running), Peer::new(running));
        download.ask("GET", "/large");
        echo.send(format!(
            "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n",
            body.len()
        ))
        .send(&body);
        for peer in [&download, &echo] {
            peer.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        }
        let cpu_ns = || onecore_linux::clock::process_cpu_ns(running.pid()).unwrap();
        eventually("it is idle", || {
            let before_ns = cpu_ns();
            sleep(Duration::from_millis(300));
            cpu_ns() - before_ns < 3_000_000
        });
        running.freeze();
        running.group.signal(onecore_linux::child::Signal::CONT);
        assert!(download.response().1 == body && echo.response().1 == body);
    });
}

#[test]
fn asking_about_a_cold_file_does_not_make_it_look_cached() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes(1 << 20)).and_then(|()| file.sync_data()).unwrap();
    if !host_has("a filesystem that can be asked", files::is_cached(&file, 0..1 << 20)) {
        return;
    }
    files::evict(&file).unwrap();
    assert!(!files::is_cached(&file, 0..1 << 20));
    std::os::unix::fs::FileExt::read_exact_at(&file, &mut [0], (1 << 20) - 1).unwrap();
    assert!(!files::is_cached(&file, 0..1 << 20));
}

#[test]
fn a_cold_file_goes_to_the_pool_even_after_a_head_request() {
    let (root, content) = (tempfile::tempdir().unwrap(), bytes(1 << 20));
    let storage = files::Root::new(root.path()).and_then(|it| it.storage()).unwrap();
    if !host_has("temporary files on a disk", storage != files::Storage::Memory)
        || !host_has("I/O accounting", fs::exists("/proc/self/io").unwrap())
    {
        return;
    }
    write_cold(&root.path().join("cold"), &content);
    let running = Running::start(&format!(
        "http-serve --backend epoll --files pool --root {}",
        quoted(root.path())
    ));
    let mut peer = Peer::new(&running);
    assert!(peer.ask("HEAD", "/cold").raw_head().starts_with("HTTP/1.1 200 "));
    // Time for any read-ahead that the request began.
    sleep(Duration::from_millis(100));
    assert!(peer.ask("GET", "/cold").response() == (200, content));

    let bytes_read = |tid: u32| -> u64 {
        let io = fs::read_to_string(format!("/proc/{}/task/{tid}/io", running.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
    };
    let mut pool = process::threads(running.pid());
    pool.retain(|&tid| thread_name(tid) == "files");
    assert!(pool.into_iter().map(bytes_read).sum::<u64>() >= 1 << 20);
}
