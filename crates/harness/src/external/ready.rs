//! An open port does not show that a server is ready. A first right reply does.

use std::thread::sleep;
use std::time::{Duration, Instant};

use onecore_client::{Outcome, Sample};
use onecore_model::cell::Traffic;
use onecore_model::mix::{Mix, Requests};
use onecore_model::plan::Role;
use onecore_model::record::Behaviour;
use onecore_model::units::show_duration;
use onecore_model::workload::Exchange;

use crate::hosts::calls::{OtherProtocol, Prepare, Spawn};
use crate::hosts::{Context, Halt, ServerProcess, unless_problems};
use crate::process::Launch;

/// A wrong reply is waited out this long, unless it says itself that the server is starting.
const GRACE: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// A server that speaks first does so within this time.
const GREETING_TIMEOUT: Duration = Duration::from_millis(300);

/// A process's number, how to start it, and its behaviour unless this is the server's first start.
pub type Start = (usize, Launch, Option<Behaviour>);

/// Starts the servers at once, and then sees each to its first right reply.
pub fn start_all(cx: &mut Context<'_>, starts: &[Start]) -> Vec<Result<ServerProcess, Halt>> {
    let spawn = |(id, launch, _): &Start| {
        Ok(cx.testbed.server.call(Spawn { id: *id, launch: launch.clone() })??)
    };
    let spawned: Vec<Result<(), Halt>> = starts.iter().map(spawn).collect();
    starts
        .iter()
        .zip(spawned)
        .map(|(start, spawned)| spawned.and_then(|()| finish(cx, start.clone())))
        .collect()
}

/// Waits for it to listen and for `--ready`, runs `--prepare`, and waits for a first right reply.
fn finish(cx: &mut Context<'_>, (id, launch, behaviour): Start) -> Result<ServerProcess, Halt> {
    let (entry, is_first) = (launch.entry.clone(), behaviour.is_none());
    let mut process =
        ServerProcess::listening(cx, id, launch.clone(), behaviour.unwrap_or_default())?;
    // One that reports its settings has said that it is ready.
    let is_silent = process.settings.is_empty();
    let mix = match process.exchange(cx) {
        Some(Exchange::Own(mix)) if entry.role != Role::Floor => Some(mix),
        _ => None,
    };
    if let Some((mix, requests)) = mix.clone().and_then(|it| Some((it.clone(), it.ready?))) {
        let grace = matches!(requests, Requests::Http(_)).then(|| cx.plan.start_timeout());
        first_reply(cx, &process, &Exchange::Own(Mix { requests, ..mix }), grace)?;
    }
    cx.testbed.server.call(Prepare { launch, port: process.address.port() })??;

    let needs_probe = mix.is_some() || (is_silent && cx.scheduled.cell.traffic != Traffic::Echo);
    if let Some(mix) = mix.filter(|_| is_first && is_silent) {
        process.behaviour.greets = greets(cx, &process, &mix)?;
    }
    if let Some(exchange) = process.exchange(cx).filter(|_| needs_probe) {
        process.first_reply = first_reply(cx, &process, &exchange, None)?;
    }
    process.started_at = Instant::now();
    Ok(process)
}

/// Sends one request after another until a reply is right, and returns the start of that.
fn first_reply(
    cx: &mut Context<'_>,
    process: &ServerProcess,
    exchange: &Exchange,
    grace: Option<Duration>,
) -> Result<Option<Sample>, Halt> {
    let (began, timeout) = (Instant::now(), cx.plan.start_timeout());
    let mut is_diagnosed = false;
    loop {
        let Outcome { mut problems, is_starting, first_reply, .. } =
            process.probe(cx, exchange.clone(), None)?;
        let limit = if is_starting { timeout } else { grace.unwrap_or(GRACE).min(timeout) };
        // A server that hangs up on a protocol which it does not speak looks like one that is starting.
        let is_due = began.elapsed() > GRACE.min(limit) && !problems.is_empty();
        if let Exchange::Own(mix) = exchange
            && is_due
            && !std::mem::replace(&mut is_diagnosed, true)
            && let Some(cause) = cx
                .testbed
                .server
                .call(OtherProtocol { address: process.address, mix: mix.clone() })?
        {
            return unless_problems(vec![cause.into()]).map(|()| None);
        }
        if problems.is_empty() || began.elapsed() > limit || process.has_ended(cx)? {
            if is_starting && began.elapsed() > limit {
                problems.push(
                    format!(
                        "it was not ready within {}; raise --start-timeout",
                        show_duration(timeout)
                    )
                    .into(),
                );
            }
            return unless_problems(problems).map(|()| first_reply);
        }
        sleep(RETRY_DELAY);
    }
}

/// Whether the server says anything on a connection that says nothing. That must not be taken for a reply.
fn greets(cx: &mut Context<'_>, process: &ServerProcess, mix: &Mix) -> anyhow::Result<bool> {
    let Some(greeted) = mix.with_greeting() else { return Ok(false) };
    let outcome = process.probe(cx, Exchange::Own(greeted), Some(GREETING_TIMEOUT))?;
    Ok(outcome.was_greeted)
}
