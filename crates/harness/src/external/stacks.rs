//! Samples the stacks of a further process of each server, which is not measured.
//!
//! They start and warm up together, and then get the cell's own traffic in turns.

use std::time::Duration;

use onecore_model::plan::Entry;
use onecore_model::record::{Behaviour, Slice};
use onecore_model::stacks::{NoStacks, Stacks};

use super::{ready, warmup};
use crate::hosts::calls::{BeginSampling, EndSampling};
use crate::hosts::{Context, Halt, ServerProcess};
use crate::process::Launch;
use crate::process::sampler::Samples;

const WARMUP_MAX: Duration = Duration::from_secs(10);
const TURN: Duration = Duration::from_millis(100);

/// The time for which each server is sampled.
pub const SAMPLED: Duration = Duration::from_secs(3);

/// A server's number, and its behaviour if it needs a warm-up.
pub type Subject<'a> = (usize, &'a Entry, Option<Behaviour>);

/// The servers are left for the caller to stop. `groups` is how many such calls share the time.
pub fn sample(
    cx: &mut Context<'_>,
    subjects: &[Subject<'_>],
    groups: u32,
) -> Result<Vec<Result<Stacks, NoStacks>>, Halt> {
    let start = |&(id, entry, behaviour): &Subject<'_>| {
        let behaviour = behaviour.unwrap_or_default();
        let settles_ns = behaviour.settles_ns.min((WARMUP_MAX / groups).as_nanos() as u64);
        let launch = Launch { is_sampled: true, ..cx.launch(entry) };
        (
            id,
            launch,
            Some(Behaviour { settles_ns, settles_round_trips: 0, period_ns: 0, ..behaviour }),
        )
    };
    let starts = Vec::from_iter(subjects.iter().map(start));
    let processes = ready::start_all(cx, &starts).into_iter().collect::<Result<Vec<_>, _>>()?;
    for process in &processes {
        process.connect(cx, 0)?;
    }
    let cold = processes.iter().zip(subjects).filter(|(_, subject)| subject.2.is_some());
    let cold = Vec::from_iter(cold.map(|(process, _)| process));
    for warmed in warmup::warm(cx, &cold, &mut fastrand::Rng::with_seed(0))? {
        warmed?;
    }

    let turns = SAMPLED.div_duration_f64(TURN) as u64;
    for process in &processes {
        process.set_frozen(cx, true)?;
        let cpu_ns = turn(cx, process)?.server_cpu_ns * turns;
        cx.testbed.server.call(BeginSampling { id: process.id, cpu_ns })?;
    }
    let mut slices = vec![Vec::new(); processes.len()];
    for _ in 0..turns {
        for (process, slices) in processes.iter().zip(&mut slices) {
            slices.push(turn(cx, process)?);
        }
    }
    let ids = Vec::from_iter(processes.iter().map(|process| process.id));
    ids.iter().try_for_each(|&id| cx.testbed.disconnect(id))?;
    let (cell, all) = (cx.scheduled.cell, cx.testbed.server.call(EndSampling { ids })?);
    let stacks = |(samples, slices): (Result<Samples, _>, Vec<Slice>)| {
        let Slice { round_trips, server_cpu_ns: cpu_ns, .. } = slices.iter().sum();
        samples.map(|Samples { period_ns, folded, own }| Stacks {
            cell,
            round_trips,
            cpu_ns,
            period_ns,
            own,
            folded,
        })
    };
    Ok(all.into_iter().zip(slices).map(stacks).collect())
}

fn turn(cx: &mut Context<'_>, process: &ServerProcess) -> Result<Slice, Halt> {
    Ok(process.drive(cx, cx.phase(TURN.as_nanos() as u64))?.slice())
}
