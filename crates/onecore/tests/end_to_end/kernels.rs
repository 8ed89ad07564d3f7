//! What the servers ask of the kernel when they have nothing to do.

use std::io::Write;
use std::process::Stdio;

use onecore_linux::child::{Confinement, Group, Signal};

use crate::support::*;

#[test]
fn an_idle_ring_is_not_waiting_for_a_disk() {
    const NO_IOWAIT: u64 = 1 << 7;
    if !can_run("uring")
        || !kernel_has("IORING_ENTER_NO_IOWAIT", "6.15", kernel_is_at_least("6.15"))
    {
        return;
    }
    for server in ["echo-uring", "echo-uring --mode tuned", "http-serve --backend uring"] {
        let running = Running::start(server);
        eventually("it sleeps with the flag", || {
            let call = std::fs::read_to_string(format!("/proc/{}/syscall", running.pid())).unwrap();
            let flags =
                call.split(' ').nth(4).and_then(|it| u64::from_str_radix(&it[2..], 16).ok());
            call.starts_with(&format!("{} ", libc::SYS_io_uring_enter))
                && flags.unwrap() & NO_IOWAIT != 0
        });
    }
}

#[test]
fn a_full_stdout_stops_neither_serving_nor_stopping() {
    use std::io::BufRead;
    for server in ECHO_SERVERS.into_iter().filter(|server| can_run(server)) {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = command(&format!("{server} --listen 127.0.0.1:0"));
        command.stdout(Stdio::from(writer.try_clone().unwrap()));
        let mut group = Group::spawn(command, Confinement::default()).unwrap();
        let ready = std::io::BufReader::new(&reader).lines().next().unwrap().unwrap();
        let ready: serde_json::Value = serde_json::from_str(&ready).unwrap();
        while onecore_linux::net::wait_writable(
            std::os::fd::AsFd::as_fd(&writer),
            Default::default(),
        )
        .unwrap()
        {
            writer.write_all(&[0; 4096]).unwrap();
        }

        group.signal(Signal::USR1);
        for _ in 0..3 {
            let stream = std::net::TcpStream::connect(ready["listen"].as_str().unwrap()).unwrap();
            stream.set_read_timeout(Some(TIMEOUT)).unwrap();
            assert!(echoes(&stream), "{server}");
        }
        group.signal(Signal::TERM);
        eventually("it has stopped", || {
            group.leader.try_wait().unwrap().is_some_and(|it| it.success())
        });
    }
}
