//! Scenarios about getting every byte back, in order.

use std::io::Read;
use std::net::Shutdown;
use std::slice;
use std::time::Duration;

use anyhow::ensure;
use socket2::SockRef;

use crate::check::exercise::Exercise;
use crate::check::peer::exchange;

pub fn echo(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut peer = exercise.connect()?;
    for bytes in [1, 64, 1000, 64] {
        peer.plan(bytes);
        exercise.settle(slice::from_mut(&mut peer))?;
    }
    Ok(())
}

pub fn own_bytes(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut peers = exercise.crowd(if exercise.short { 20 } else { 200 })?;
    peers.iter_mut().for_each(|peer| peer.plan(exercise.rng.usize(100_000..600_000)));
    let (mut visitors, mut writes) = (Vec::new(), 0);
    exchange(&mut peers, exercise.timeout, || {
        writes += 1;
        if writes % 64 == 0 {
            let mut visitor = exercise.connect()?;
            visitor.say(exercise.rng.usize(1..2000))?;
            visitors.push(visitor);
            if visitors.len() > 8 {
                visitors.swap_remove(exercise.rng.usize(..8));
            }
        }
        let scale = exercise.rng.u32(0..=18);
        Ok(exercise.rng.usize(1..=1 << scale))
    })?;
    exercise.settle(&mut visitors)
}

pub fn slow_reader(exercise: &mut Exercise) -> anyhow::Result<()> {
    let mut peer = [exercise.connect_with(exercise.timeout, |it| it.set_recv_buffer_size(4096))?];
    peer[0].plan(if exercise.short { 8 << 20 } else { 64 << 20 });
    // Reading nothing at first makes sure that the server's sends come up short.
    exercise.fill(&mut peer, |_| usize::MAX)?;
    exercise.settle(&mut peer)
}

pub fn half_close(exercise: &mut Exercise) -> anyhow::Result<()> {
    for (bytes, known) in [(1, true), (100, true), (100, false), (5000, true), (5000, false)] {
        let mut peer = if known { exercise.crowd(1)?.remove(0) } else { exercise.connect()? };
        peer.plan(bytes);
        // MSG_MORE holds the data back, so that it leaves in one segment with the FIN.
        peer.send_with(bytes, libc::MSG_MORE)?;
        peer.stream.shutdown(Shutdown::Write)?;
        exercise.settle(slice::from_mut(&mut peer))?;
        peer.await_close(exercise.timeout, true)?;
    }

    // The same while the server still owes more than the socket will take.
    let mut peer = [exercise.connect()?];
    peer[0].plan(6 << 20);
    exercise.fill(&mut peer, |_| usize::MAX)?;
    peer[0].plan_no_more();
    peer[0].stream.shutdown(Shutdown::Write)?;
    exercise.settle(&mut peer)?;
    peer[0].await_close(exercise.timeout, true)
}

/// Hardly any protocol uses urgent data, so a stall is only a remark.
pub fn urgent_data(exercise: &mut Exercise) -> anyhow::Result<()> {
    let echoed = echo_around_urgent_mark(exercise)?;
    if echoed.ends_with("after") || echoed.len() >= "before!after".len() {
        ensure!(
            echoed == "beforeafter" || echoed == "before!after",
            "it echoed {echoed:?} around the urgent mark"
        );
    } else {
        exercise.remark(
            format!("it stalled at the urgent mark, after {} bytes", echoed.len()),
            "a read stops at the mark, so read on until EAGAIN",
        );
    }
    Ok(())
}

/// What comes back before the echo is whole or stalls.
fn echo_around_urgent_mark(exercise: &mut Exercise) -> anyhow::Result<String> {
    let mut stream = exercise.crowd(1)?.remove(0).stream;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(exercise.timeout))?;
    // The kernel also stops a correct read at the mark while a signal is pending. A server that
    // closes an io_uring as it starts is sent the like of one within this time.
    std::thread::sleep(Duration::from_millis(300));
    exercise.server.freeze();
    let socket = SockRef::from(&stream);
    socket.send(b"before")?;
    socket.send_out_of_band(b"!")?;
    socket.send(b"after")?;
    exercise.server.thaw();

    let (mut echoed, mut byte) = (Vec::new(), [0]);
    while !echoed.ends_with(b"after") && echoed.len() < 12 && stream.read_exact(&mut byte).is_ok() {
        echoed.extend(byte);
    }
    Ok(String::from_utf8_lossy(&echoed).into())
}
