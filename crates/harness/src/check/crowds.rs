//! Scenarios with many connections, where queues, pools and limits run out.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use onecore_model::units::grouped;

use crate::check::exercise::{BACKLOG_HINT, Exercise, QUEUE_FULL, SPIN_HINT};
use crate::check::peer::Peer;

pub fn never_read(exercise: &mut Exercise) -> anyhow::Result<()> {
    const CLIENTS: usize = 100;
    const GROWTH_MAX: u64 = 128 << 20;
    /// What all clients together may leave in the kernel. Past net.ipv4.tcp_mem it drops segments,
    /// and connections can then stall for minutes through no fault of the server.
    const QUEUED_MAX: usize = 32 << 20;
    let mut pinger = exercise.crowd(1)?;
    // With small segments and a small window, the server's sends usually block within 100 KiB.
    let narrow = |socket: &socket2::Socket| {
        socket.set_tcp_mss(1024)?;
        socket.set_send_buffer_size(32 << 10)?;
        socket.set_recv_buffer_size(8 << 10)
    };
    let non_readers = (0..CLIENTS).map(|_| exercise.connect_with(exercise.timeout, narrow));
    let mut non_readers = non_readers.collect::<anyhow::Result<Vec<_>>>()?;
    exercise.ping(&mut non_readers)?;
    exercise.server.look_for_children();
    let before = exercise.server.resident_bytes();
    let growth = |exercise: &Exercise| exercise.server.resident_bytes().saturating_sub(before);

    non_readers.iter_mut().for_each(|peer| peer.plan(2 * GROWTH_MAX as usize));
    // The time for filling, in which a pause of the machine counts as one short step.
    let clock = Cell::new((Instant::now(), Duration::ZERO));
    let elapsed = || {
        let (last, total) = clock.get();
        clock.set((Instant::now(), total + last.elapsed().min(Duration::from_millis(100))));
        total
    };
    // A send buffer can also be megabytes: the server may set it, and the kernel sizes it by the
    // reordering that earlier connections saw. So a few clients go first, and are sure to fill theirs.
    for group in [0..1, 1..10, 10..CLIENTS] {
        let spent: usize = non_readers[..group.start].iter().map(Peer::sent).sum();
        exercise.fill(&mut non_readers[group.clone()], |exercise| match growth(exercise) {
            bytes if bytes > GROWTH_MAX || elapsed() > exercise.timeout => 0,
            // What the server has taken into its own memory has left the kernel.
            bytes => (QUEUED_MAX + bytes as usize).saturating_sub(spent) / group.len(),
        })?;
    }
    non_readers.iter_mut().for_each(Peer::plan_no_more);
    for _ in 0..10 {
        exercise.ping(&mut pinger).context("a ping beside the clients that do not read")?;
    }
    if growth(exercise) > GROWTH_MAX {
        exercise.remark(
            format!("its memory grew by {} MiB and did not stop", growth(exercise) >> 20),
            "stop reading from a connection that has bytes unsent",
        );
    }
    exercise.expect_sleep("while it could only wait for clients to read", SPIN_HINT);
    exercise.settle(&mut non_readers)
}

pub fn burst(exercise: &mut Exercise) -> anyhow::Result<()> {
    let room = onecore_linux::limits::raise_descriptors().saturating_sub(700).max(100);
    if room < 3000 {
        onecore_model::exit::note(format_args!(
            "warning: the descriptor limit leaves room for {room} of 3,000 connections; raise `ulimit -n`"
        ));
    }
    let mut peers = exercise.crowd(room.min(3000) as usize)?;
    for bytes in [64, 4096] {
        exercise.server.freeze();
        peers.iter_mut().try_for_each(|peer| peer.say(bytes))?;
        exercise.server.thaw();
        exercise.settle(&mut peers)?;
    }
    peers.into_iter().for_each(Peer::reset);
    Ok(())
}

/// Connects until `count` are made or the accept queue is full.
fn connect_many(exercise: &mut Exercise, count: usize) -> Vec<Peer> {
    (0..count).map_while(|_| exercise.connect_with(QUEUE_FULL, |_| Ok(())).ok()).collect()
}

pub fn accept_burst(exercise: &mut Exercise) -> anyhow::Result<()> {
    exercise.crowd(1)?;
    exercise.server.freeze();
    let mut peers = connect_many(exercise, 500);
    exercise.server.thaw();
    if peers.len() < 500 {
        exercise.remark(
            format!("its accept queue holds only {} connections", peers.len()),
            BACKLOG_HINT,
        );
    }
    exercise.ping(&mut peers)
}

pub fn close_storm(exercise: &mut Exercise) -> anyhow::Result<()> {
    const GROWTH_MAX: u64 = 16 << 20;
    let _witness = exercise.crowd(1)?;
    exercise.server.look_for_children();
    let descriptors = exercise.server.descriptors();
    let mut resident = 0;
    for wave in 0..200 {
        // The ping in `crowd` shows that a reused slot holds nothing of its last tenant's.
        for mut peer in exercise.crowd(50)? {
            if exercise.rng.bool() {
                peer.say(exercise.rng.usize(1..20_000))?;
            }
            if exercise.rng.u8(..4) > 0 {
                peer.reset();
            }
        }
        // Allocators and pools need some waves to reach their working size.
        if wave == 20 {
            resident = exercise.server.resident_bytes();
        }
    }
    exercise.crowd(1)?;

    let deadline = Instant::now() + exercise.timeout;
    while exercise.server.descriptors() > descriptors && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
    if let left @ 1.. = exercise.server.descriptors().saturating_sub(descriptors) {
        exercise.remark(
            format!("{left} descriptors were left open"),
            "close a connection on errors too",
        );
    }
    if let growth @ GROWTH_MAX.. = exercise.server.resident_bytes().saturating_sub(resident) {
        exercise.remark(
            format!("{} bytes of memory were not given back", grouped(growth)),
            "free a connection's buffers on errors too",
        );
    }
    Ok(())
}

pub fn descriptor_limit(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut waiting = connect_many(exercise, 300);
    // Turning a client away is a way to cope, so errors on these connections are only counted.
    let total = waiting.len();
    waiting.retain_mut(|peer| peer.say(32).is_ok());
    exercise.expect_sleep("while it was out of descriptors", "after EMFILE the listener stays readable, so back off: accept again after a delay, or when a connection closes");

    let (mut served, mut last_served) = (0, Instant::now());
    while !waiting.is_empty() && last_served.elapsed() < exercise.timeout {
        waiting.retain_mut(|peer| match peer.receive(&mut [0; 64]) {
            Ok(_) if peer.is_settled() => {
                (served, last_served) = (served + 1, Instant::now());
                false
            }
            other => other.is_ok(),
        });
        sleep(Duration::from_millis(2));
    }
    if served < total {
        exercise.remark(
            format!("{} of {total} clients were turned away or left waiting", total - served),
            "after EMFILE, accept again when a connection closes or after a delay",
        );
    }
    drop(waiting);
    exercise.crowd(1).map(drop).context("a new client, after the others had left")
}
