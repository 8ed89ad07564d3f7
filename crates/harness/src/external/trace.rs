//! Counts a server's system calls with strace, in a process of its own that is not measured.

use std::time::{Duration, Instant};

use onecore_client::Phase;
use onecore_model::plan::Entry;
use onecore_model::trace::{NoTrace, Trace};

use crate::hosts::calls::{BeginTrace, EndTrace, ReadTrace};
use crate::hosts::{Context, Halt};
use crate::process::Launch;

const WARMUP: Duration = Duration::from_millis(300);
const TRAFFIC: Duration = Duration::from_millis(700);

pub fn trace(cx: &mut Context<'_>, entry: &Entry) -> anyhow::Result<Result<Trace, NoTrace>> {
    if entry.attached.is_some() {
        return Ok(Err(NoTrace::Attached));
    }
    let Some(file) = cx.testbed.server.call(BeginTrace {})? else {
        return Ok(Err(NoTrace::NotInstalled));
    };

    let launch = Launch { trace_to: Some(file), ..cx.launch(entry) };
    let counted = count(cx, launch);
    cx.testbed.server.call(EndTrace {})?;
    cx.testbed.stop(0)?;
    match counted {
        Ok(trace) if !trace.calls.is_empty() => Ok(Ok(trace)),
        Ok(_) | Err(Halt::Server(..)) => Ok(Err(NoTrace::Failed)),
        Err(Halt::Sweep(error)) => Err(error),
    }
}

fn count(cx: &mut Context<'_>, launch: Launch) -> Result<Trace, Halt> {
    let process = super::ready::start_all(cx, &[(0, launch, None)]).remove(0)?;
    let read = ReadTrace { port: process.address.port() };
    process.connect(cx, 0)?;
    process.drive(cx, Phase { duration: WARMUP, ..Phase::default() })?;
    let before = cx.testbed.server.call(read.clone())?;
    // One round trip on each connection at a time. In a closed loop a traced server is so slow that
    // the next request is always waiting, which would hide the calls that it makes in order to wait.
    let (began, mut requests) = (Instant::now(), 0);
    while began.elapsed() < TRAFFIC {
        requests += process.drive(cx, Phase::default())?.outcome.round_trips;
    }
    let sets_nodelay = before.sets_nodelay.or(Some(false));
    Ok(Trace { requests, sets_nodelay, ..cx.testbed.server.call(read)? })
}
