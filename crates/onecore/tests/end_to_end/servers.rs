//! Every server and every switch against every scenario, and the conventions that servers share.

use std::io::{Read, Write};
use std::process::Command;

use onecore_linux::child::Signal;
use onecore_linux::process::Stat;
use onecore_linux::{cpu, process};

use crate::support::*;

macro_rules! scenarios {
    ($($name:ident: $release:literal, $flags:expr, $server:expr;)*) => {
        $(#[test] fn $name() {
            passes_every_scenario($release, &$flags, &$server)
        })*
    };
}

fn tuned(switches: &str) -> String {
    format!("echo-uring --mode tuned {switches}")
}

mod scenarios {
    use super::*;

    /// The first two allowed CPUs, or the only one.
    fn two_workers() -> String {
        format!("--cpus {}", onecore_model::units::CpuList(cpus().into_iter().take(2).collect()))
    }

    // The switches that lock memory are in ../locked_memory.rs.
    scenarios! {
        threads: "5.19", "", "echo-threads";
        epoll: "5.19", "", "echo-epoll";
        plain: "5.19", "", "echo-uring";
        tuned_as_it_comes: "5.19", "", tuned("");
        two_workers_threads: "5.19", two_workers(), "echo-threads";
        two_workers_epoll: "5.19", two_workers(), "echo-epoll";
        two_workers_plain: "5.19", two_workers(), "echo-uring";
        two_workers_tuned: "5.19", two_workers(), tuned("");
        batching_epoll: "5.19", "", "echo-epoll --batch-replies";
        splicing_epoll: "5.19", "", "echo-epoll --splice";
        spinning_epoll: "5.19", "--polls", "echo-epoll --spin";
        spinning_tuned: "5.19", "--polls", tuned("--spin");
        task_run_interrupt: "5.19", "", tuned("--task-run interrupt");
        task_run_coop: "5.19", "", tuned("--task-run coop");
        no_direct_descriptors: "5.19", "", tuned("--direct-descriptors off");
        no_registered_ring: "5.19", "", tuned("--registered-ring off");
        no_multishot: "5.19", "", tuned("--multishot off");
        no_incremental_buffers: "5.19", "", tuned("--incremental-buffers off");
        bundles: "6.10", "", tuned("--bundles");
        bundles_of_whole_buffers: "6.10", "", tuned("--bundles --incremental-buffers off");
        poll_first: "5.19", "", tuned("--poll-first");
        no_skipped_completions: "5.19", "", tuned("--skip-send-completions off");
        batch_wait: "6.12", "", tuned("--batch-wait 50us");
        sqpoll: "5.19", "", tuned("--sqpoll {spare_cpu}");
    }
}

fn servers() -> impl Iterator<Item = &'static str> {
    ECHO_SERVERS.into_iter().filter(|server| can_run(server))
}

#[test]
fn every_thread_is_pinned_to_the_first_allowed_cpu_and_the_stop_is_announced() {
    for server in servers() {
        let running = Running::start(server);
        let stream = running.connect();
        assert!(echoes(&stream));
        for tid in process::threads(running.pid()) {
            assert_eq!(cpu::allowed_for(tid).unwrap(), cpus()[..1], "{server}");
        }
        assert_eq!(running.stop()["counters"]["accepted"], 1, "{server}");
    }
}

#[test]
fn ipv6_works() {
    for server in
        servers().filter(|_| host_has("IPv6", std::net::TcpListener::bind("[::1]:0").is_ok()))
    {
        let running = Running::of(command(&format!("{server} --listen [::1]:0")));
        run(&format!("echo-load {} --duration 50ms --warmup 0 --timeout 30s", running.address))
            .exits(0);
    }
}

#[test]
fn a_leftover_server_on_the_port_is_noticed_and_not_joined() {
    let both = format!("--cpus {},{}", cpus()[0], cpus().last().unwrap());
    let running = Running::start(&format!("echo-epoll {both}"));
    for server in servers() {
        run(&format!("{server} {both} --listen {}", running.address))
            .exits(1)
            .says("stop the server that is there");
    }
}

#[test]
fn two_workers_share_the_connections() {
    for server in servers().filter(|_| host_has("two CPUs", cpus().len() > 1)) {
        let running = Running::start(&format!("{server} --cpus {},{}", cpus()[0], cpus()[1]));
        assert!((0..60).all(|_| echoes(&running.connect())));
        let stopped = running.stop();
        assert_eq!(stopped["counters"]["accepted"], 60);
        assert!(
            (0..2).all(|worker| number(&stopped["workers"][worker]["accepted"]) > 0.0),
            "{stopped}"
        );
    }
}

#[test]
fn a_thread_that_cannot_start_costs_only_its_connection() {
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "ulimit -v 60000 && exec \"$0\" --listen 127.0.0.1:0"])
        .arg(binary("echo-threads"));
    let running = Running::of(limited);
    let served: Vec<_> =
        std::iter::repeat_with(|| running.connect()).take(900).take_while(echoes).collect();
    assert!((10..900).contains(&served.len()), "{}", served.len());
    assert!(served.iter().all(echoes));
    drop(served);
    eventually("a new client is served", || echoes(&running.connect()));
    assert!(number(&running.stop()["counters"]["threads_not_started"]) >= 1.0);
}

#[test]
fn work_is_charged_by_the_byte_however_it_arrives() {
    for server in servers() {
        let running = Running::start(&format!("{server} --work 10ms --work-per 1000"));
        let before_ns = onecore_linux::clock::process_cpu_ns(running.pid()).unwrap();
        let mut stream = running.connect();
        for size in [[10; 100].as_slice(), &[19_000]].concat() {
            stream.write_all(&vec![0; size]).unwrap();
            std::io::Read::read_exact(&mut stream, &mut vec![0; size]).unwrap();
        }
        let spent_ms =
            (onecore_linux::clock::process_cpu_ns(running.pid()).unwrap() - before_ns) / 1_000_000;
        assert!((150..700).contains(&spent_ms), "{server} spent {spent_ms} ms for 200");
    }
}

#[test]
fn idle_connections_cost_epoll_and_tuned_little_memory() {
    let room = host_has("10,100 descriptors", onecore_linux::limits::raise_descriptors() > 10_100);
    for server in
        ["echo-epoll", "echo-uring --mode tuned"].into_iter().filter(|it| room && can_run(it))
    {
        let running = Running::start(server);
        run(&format!(
            "echo-load {} --connections 1 --idle 9999 --duration 10ms --warmup 0 --timeout 30s",
            running.address
        ))
        .exits(0);
        let peak = process::peak_resident_bytes(running.pid()).unwrap();
        assert!(peak < 16 << 20, "{server} held {peak} bytes");
    }
}

#[test]
fn what_is_held_for_peers_that_never_read_is_bounded_in_total() {
    onecore_linux::limits::raise_descriptors();
    for server in ["echo-epoll", "echo-uring --mode tuned"].into_iter().filter(|it| can_run(it)) {
        let mut running = Running::start(server);
        let non_reader = |_| {
            let socket =
                socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
            // The kernel sizes the server's send buffers by the reordering that it remembers for a
            // pair of addresses. On the pair that other tests use, they can take all that is sent.
            socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
            socket.set_tcp_mss(1024).and_then(|()| socket.set_recv_buffer_size(4096)).unwrap();
            socket
                .set_send_buffer_size(128 << 10)
                .and_then(|()| socket.connect(&running.address.into()))
                .unwrap();
            socket.set_nonblocking(true).map(|()| socket).unwrap()
        };
        let (non_readers, chunk): (Vec<_>, _) =
            ((0..900).map(non_reader).collect(), vec![0; 256 << 10]);
        for _ in 0..4 {
            running.group.signal(Signal::STOP);
            non_readers.iter().for_each(|socket| drop(socket.send(&chunk)));
            running.group.signal(Signal::CONT);
            assert!(echoes(&running.connect()), "{server}");
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        let peak = number(&running.ask(Signal::USR1)["counters"]["owed_bytes_peak"]) as usize;
        assert!((1 << 20..=(67 << 20) + 900 * 8192).contains(&peak), "{server} owed {peak} bytes");
    }
}

#[test]
fn epoll_holds_a_turn_of_replies_only_when_told_to_batch() {
    for (flag, held_bytes) in [("", 0), ("--batch-replies", 15)] {
        let mut running = Running::start(&format!("echo-epoll {flag}"));
        let mut streams = [(); 3].map(|()| running.connect());
        assert!(streams.iter().all(echoes));
        running.group.signal(Signal::STOP);
        let has_stopped = |tid| Stat::of_thread(running.pid(), tid).unwrap().state == 'T';
        eventually("every thread has stopped", || {
            process::threads(running.pid()).into_iter().all(has_stopped)
        });
        streams.iter_mut().for_each(|stream| stream.write_all(b"hello").unwrap());
        running.group.signal(Signal::CONT);
        streams.iter_mut().for_each(|stream| stream.read_exact(&mut [0; 5]).unwrap());
        assert_eq!(running.ask(Signal::USR1)["counters"]["owed_bytes_peak"], held_bytes);
    }
}

#[test]
fn a_peer_that_resets_in_mid_splice_leaves_no_byte_for_the_next() {
    let running = Running::start("echo-epoll --splice");
    let mut polite = running.connect();
    for round in 1..=20 {
        let mut rude = running.connect();
        rude.set_nonblocking(true).unwrap();
        while rude.write(&[0; 1 << 16]).is_ok() {}
        drop(rude);
        let (message, mut reply) = (vec![round; 100_000], vec![0; 100_000]);
        polite.write_all(&message).and_then(|()| polite.read_exact(&mut reply)).unwrap();
        assert!(reply == message, "round {round}");
    }
    run("echo-epoll --splice --batch-replies").exits(2).says("--splice");
}

#[test]
#[ignore = "needs strace"]
fn only_large_messages_are_spliced() {
    for (size, is_spliced) in [("4KiB", false), ("64KiB", true)] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let server = quoted(&binary("echo-epoll"));
        let running =
            Running::start(&format!("strace -f -o {} {server} --splice", quoted(log.path())));
        run(&format!(
            "echo-load {} --connections 4 --size {size} --duration 300ms --warmup 0 --timeout 30s",
            running.address
        ))
        .exits(0);
        running.stop();
        assert_eq!(
            std::fs::read_to_string(log.path()).unwrap().contains("splice("),
            is_spliced,
            "{size}"
        );
    }
}

#[test]
fn denied_io_uring_is_exit_3_with_the_cause_and_the_remedy() {
    for mode in ["plain", "tuned"] {
        with_io_uring_denied(|| run(&format!("echo-uring --mode {mode}")))
            .exits(3)
            .says("EPERM")
            .says("io_uring_");
    }
}

#[test]
fn a_peer_that_half_closes_and_reads_late_costs_no_thread_and_gets_every_byte() {
    for server in servers() {
        let running = Running::start(server);
        let send_and_close = |most: u64| {
            let (mut stream, mut sent) = (running.connect(), 0);
            stream.set_write_timeout(Some(std::time::Duration::from_millis(100))).unwrap();
            while sent < most
                && let Ok(bytes) = stream.write(&[7; 64 << 10])
            {
                sent += bytes as u64;
            }
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            (stream, sent)
        };
        // A little more than a send buffer of 4 MiB holds blocks the server's send, and still lets
        // the close reach it. How much exactly depends on the kernel.
        let peers: Vec<_> = (3 << 20..=5 << 20).step_by(256 << 10).map(send_and_close).collect();
        std::thread::sleep(std::time::Duration::from_millis(300));
        let is_worker = |tid: &u32| thread_name(*tid).starts_with("iou-wrk");
        assert!(!process::threads(running.pid()).iter().any(is_worker), "{server}");
        running.group.signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_millis(50));
        running.group.signal(Signal::CONT);
        for (mut stream, owed) in peers {
            assert_eq!(std::io::copy(&mut stream, &mut std::io::sink()).unwrap(), owed, "{server}");
        }
    }
}

#[test]
fn impossible_combinations_are_refused_by_name() {
    let cases = [
        ("--mode tuned --sqpoll 0 --task-run defer", "--sqpoll and --task-run"),
        ("--mode tuned --sqpoll 0 --skip-send-completions", "--sqpoll and --skip-send-completions"),
        (
            "--mode tuned --zero-copy --skip-send-completions on",
            "--zero-copy and --skip-send-completions",
        ),
        ("--mode tuned --spin --batch-wait 1ms", "--spin and --batch-wait"),
        (
            "--mode tuned --multishot off --incremental-buffers",
            "--multishot off and --incremental-buffers",
        ),
        ("--mode tuned --rewind-buffers", "unexpected argument"),
        ("--bundles", "add --mode tuned"),
    ];
    for (flags, names) in cases {
        run(&format!("echo-uring {flags}")).exits(2).says(names);
    }
}

#[test]
#[ignore = "needs strace"]
fn the_count_of_system_calls_agrees_with_strace() {
    for server in servers() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let (name, flags) = server.split_once(' ').unwrap_or((server, ""));
        let running = Running::start(&format!(
            "strace -f -c -o {} {} {flags}",
            quoted(log.path()),
            quoted(&binary(name))
        ));
        let streams = [running.connect(), running.connect(), running.connect()];
        assert!(streams.iter().cycle().take(12_000).all(echoes));
        let own = number(&running.stop()["counters"]["syscalls"]);

        let summary = std::fs::read_to_string(log.path()).unwrap();
        let traced: f64 =
            summary.lines().last().unwrap().split_whitespace().nth(3).unwrap().parse().unwrap();
        // strace also sees the program load, set up and exit.
        assert!(
            own >= 6_000.0 && (0.0..400.0).contains(&(traced - own)),
            "{server} counted {own}:\n{summary}"
        );
    }
}
