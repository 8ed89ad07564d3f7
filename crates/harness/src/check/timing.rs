//! Scenarios about time: taking turns, not stalling, sleeping, and leaving.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use onecore_linux::clock::Spinner;
use onecore_model::units::show_duration;

use crate::check::exercise::{Exercise, SPIN_HINT};

pub fn fairness(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut pinger = exercise.crowd(1)?;
    let stream = exercise.crowd(1)?.remove(0).stream;
    stream.set_nonblocking(false)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let chunk = vec![0; 1 << 20];
            while (&stream).write_all(&chunk).is_ok() {}
        });
        scope.spawn(|| {
            io::copy(&mut io::BufReader::with_capacity(1 << 20, &stream), &mut io::sink())
        });
        let pings = (0..20).try_for_each(|_| {
            thread::sleep(Duration::from_millis(10));
            exercise.ping(&mut pinger)
        });
        // This ends both threads, wherever they are blocked.
        let _ = stream.shutdown(Shutdown::Both);
        pings.context("a ping beside the stream")
    })
}

/// The stall needs the second write to fall between the server's read and its reply, so the gap
/// is varied. Single bytes, which cannot stall, show how often the machine itself pauses.
pub fn two_writes(exercise: &mut Exercise) -> anyhow::Result<()> {
    const STALL: Duration = Duration::from_millis(35);
    const ENOUGH: u32 = 12;
    let mut peer = exercise.crowd(1)?;
    let (mut stalls, mut pauses, mut gap_ns) = (0, 0, 0.0);
    for _ in 0..300 {
        let start = Instant::now();
        peer[0].say(10)?;
        Spinner::default().spin(gap_ns);
        peer[0].say(10)?;
        exercise.settle(&mut peer)?;
        match start.elapsed() >= STALL {
            true => stalls += 1,
            false => gap_ns = (gap_ns + 1000.0) % 100_000.0,
        }
        let start = Instant::now();
        peer[0].say(1)?;
        exercise.settle(&mut peer)?;
        pauses += u32::from(start.elapsed() >= STALL);
        ensure!(stalls < ENOUGH + 4 * pauses, "{stalls} round trips took 35 ms or more");
        if pauses >= ENOUGH {
            break;
        }
    }
    Ok(())
}

pub fn sigterm(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut peers = exercise.crowd(50)?;
    peers.iter_mut().skip(10).try_for_each(|peer| peer.say(50_000))?;
    let timeout = exercise.timeout;
    let status = exercise.server.terminate(timeout);
    let status =
        status.ok_or_else(|| anyhow!("it still ran {} after SIGTERM", show_duration(timeout)))?;
    TcpListener::bind(exercise.server.address)
        .context("its port could not be bound after it had ended")?;
    peers.iter_mut().try_for_each(|peer| peer.await_close(timeout, false))?;
    if !status.success() {
        exercise.remark(
            format!("it ended with {status}, not with exit code 0"),
            "catch SIGTERM, and exit with 0",
        );
    }
    Ok(())
}

pub fn idle(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut peers = exercise.crowd(10)?;
    exercise.expect_sleep("with nothing to do", SPIN_HINT);
    exercise.ping(&mut peers)
}
