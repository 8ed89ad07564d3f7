//! Before anything is measured, one process of each server gets continuous traffic, all at once.
//!
//! That shows its pauses, its memory and its replies. Halfway through, a second process is started
//! on the same CPU. The two share the host's noise, so the young one's cost over the old one's shows
//! how long the server takes to warm up.
//!
//! A server that cannot run twice is judged against the client's cost. The traffic goes on until
//! all have settled.

use std::time::{Duration, Instant};

use onecore_client::Phase;
use onecore_model::change;
use onecore_model::plan::Entry;
use onecore_model::record::Slice;
use onecore_model::soak::{Soak, Step};
use onecore_model::stats::mean;

use super::ready;
use crate::hosts::calls::{Holdings, LostChildren, TakeStall, WatchChildren, WatchStalls};
use crate::hosts::together::{self, WINDOW, Window};
use crate::hosts::{Context, Failure, Halt, ServerProcess};
use crate::process::{Problem, Refusal};

const WINDOWS_IN_A_STEP: usize = 5;
const LEARN_MAX: Duration = Duration::from_secs(30);

/// A young process whose cost lies further than this factor from the old one's has some way to go.
const APART_MAX: f64 = 1.25;

/// The client shares the host's noise only roughly, but that never moves a cost by this factor.
const BEYOND_NOISE: f64 = 1.5;

/// A compiler that works beside the server can hold its cost at one level for so much CPU time.
const PLATEAU_NS: u64 = 4_500_000_000;

pub struct Subject<'a> {
    /// Its place in the plan.
    pub at: usize,
    pub entry: &'a Entry,
    pub process: ServerProcess,
    /// Its behaviour must be learnt. One of ours is only soaked, for a gate.
    pub is_outside: bool,
    pub can_run_twice: bool,
    pub soak: Soak,
    pub windows: Vec<Slice>,
    /// For each window: when it ended, and the longest time in it with no reply.
    pub(super) gaps: Vec<(Duration, Duration)>,
    young: Option<Young>,
}

struct Young {
    process: ServerProcess,
    /// How many windows the old one had had by then.
    born_after: usize,
    windows: Vec<Slice>,
}

impl<'a> Subject<'a> {
    pub fn new(at: usize, entry: &'a Entry, process: ServerProcess, is_outside: bool) -> Self {
        let (soak, windows, gaps) = Default::default();
        Self {
            at,
            entry,
            process,
            is_outside,
            can_run_twice: false,
            soak,
            windows,
            gaps,
            young: None,
        }
    }

    /// The windows of the process that is warming up, and the logarithm of its cost in each. With
    /// no second process, the client is what shares the noise.
    fn costs(&self) -> (&[Slice], Vec<f64>) {
        let Some(Young { windows, born_after, .. }) = &self.young else {
            return (&self.windows, beside_client(&self.windows));
        };
        let cost = |it: &Slice| it.server_cpu_us().max(1e-3).ln();
        (
            windows,
            windows
                .iter()
                .zip(&self.windows[*born_after..])
                .map(|(young, old)| cost(young) - cost(old))
                .collect(),
        )
    }

    /// Notes how long it has taken to settle so far, and returns whether that is final.
    fn has_settled(&mut self) -> bool {
        let (windows, costs) = self.costs();
        let after = change::last(&costs, 0.0);
        let (settling, all) =
            (windows[..after].iter().sum::<Slice>(), windows.iter().sum::<Slice>());
        let is_apart = self.young.as_ref().is_some_and(|young| {
            let old: Slice = self.windows[..young.born_after].iter().sum();
            mean(&costs[after..]).is_some_and(|it| it.abs() > APART_MAX.ln())
                && 4 * all.round_trips < 5 * old.round_trips
        });
        let alone = self.young.as_ref().map_or(self.windows.len(), |it| it.born_after);
        let (least, behaviour) =
            (plain_warmup(&self.windows[..alone]), &mut self.process.behaviour);
        (behaviour.settles_ns, behaviour.settles_round_trips) =
            (settling.wall_ns.max(least.wall_ns), settling.round_trips.max(least.round_trips));
        behaviour.is_unsettled = is_apart || !has_been_steady(settling.wall_ns, all);
        !behaviour.is_unsettled
    }
}

fn beside_client(windows: &[Slice]) -> Vec<f64> {
    let cost = |it: &Slice| (it.server_cpu_ns.max(1) as f64 / it.client_cpu_ns.max(1) as f64).ln();
    windows.iter().map(cost).collect()
}

/// As much of a process's warm-up as shows with no second process.
fn plain_warmup(windows: &[Slice]) -> Slice {
    windows[..change::last(&beside_client(windows), BEYOND_NOISE.ln())].iter().sum()
}

/// Whether a process can be the measure for a young one. Two that are both still being compiled
/// would look alike.
fn is_warm(windows: &[Slice]) -> bool {
    let settling_ns = plain_warmup(windows).wall_ns;
    settling_ns == 0 || is_past_plateaus(settling_ns, windows.iter().sum())
}

/// On a busy host the compiler takes longer. One whose server mostly sleeps has had the CPU anyway.
fn is_past_plateaus(settling_ns: u64, all: Slice) -> bool {
    all.server_cpu_ns.max(all.wall_ns / 3) >= PLATEAU_NS
        && all.wall_ns >= settling_ns + settling_ns / 2
}

/// A server that has much of a warm-up must stay steady for longer.
fn has_been_steady(settling_ns: u64, all: Slice) -> bool {
    if settling_ns > 1_000_000_000 {
        is_past_plateaus(settling_ns, all)
    } else {
        all.wall_ns >= 2 * settling_ns.max(375_000_000)
    }
}

#[derive(Default)]
pub struct Study<'a> {
    pub subjects: Vec<Subject<'a>>,
    /// By place in the plan: those that have dropped out.
    pub failures: Vec<(usize, Failure)>,
    /// How long there has been traffic.
    pub elapsed: Duration,
    windows: usize,
}

impl<'a> Study<'a> {
    /// Takes one step with every subject. One that fails in it is stopped.
    pub fn each(
        &mut self,
        cx: &mut Context<'_>,
        mut step: impl FnMut(&mut Subject<'a>, &mut Context<'_>) -> Result<(), Halt>,
    ) -> anyhow::Result<()> {
        for mut subject in std::mem::take(&mut self.subjects) {
            let Err(halt) = step(&mut subject, cx) else {
                self.subjects.push(subject);
                continue;
            };
            // Whichever has ended is the one with something to tell.
            let ids = [Some(&subject.process), subject.young.as_ref().map(|it| &it.process)];
            let mut processes = Vec::from_iter(ids.into_iter().flatten());
            if processes.last().map_or(Ok(false), |young| young.has_ended(cx))? {
                processes.reverse();
            }
            self.failures
                .push((subject.at, halt.explained(cx.testbed, processes[0].id, "in its study")?));
            processes[1..].iter().try_for_each(|it| cx.testbed.stop(it.id))?;
        }
        Ok(())
    }

    pub fn begin(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        self.each(cx, |it, cx| {
            it.soak.connections = cx.scheduled.cell.connections;
            it.process.connect(cx, 0)?;
            cx.testbed.server.call(WatchChildren { id: it.process.id })?;
            it.process.drive(cx, Phase { round_trips_each: 10, ..together::phase(4 * WINDOW) })?;
            let are_lost = cx.testbed.server.call(LostChildren {})?;
            if are_lost { Err(Refusal::from(Problem::ChildrenNotCounted).into()) } else { Ok(()) }
        })
    }

    /// Goes on until there has been traffic for so long.
    pub fn soak(&mut self, cx: &mut Context<'_>, until: Duration) -> anyhow::Result<()> {
        self.while_watched(cx, |study, _| Ok(study.elapsed < until))
    }

    /// Starts a second process of each outside server, unless it cannot run twice.
    pub fn start_young(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        let wanted = |it: &&mut Subject<'_>| {
            it.is_outside && it.entry.attached.is_none() && !it.entry.chooses_its_port()
        };
        self.while_watched(cx, |study, cx| {
            let is_cold = study.subjects.iter_mut().filter(wanted).any(|it| !is_warm(&it.windows));
            Ok(is_cold && cx.plan.warmup_ns.is_none() && study.elapsed < LEARN_MAX)
        })?;
        let subjects = Vec::from_iter(self.subjects.iter_mut().filter(wanted));
        let starts = subjects.iter().map(|it| {
            (it.process.id + cx.plan.servers.len(), cx.launch(it.entry), Some(it.process.behaviour))
        });
        let starts = Vec::from_iter(starts);
        for (subject, ((id, ..), started)) in
            subjects.into_iter().zip(starts.iter().zip(ready::start_all(cx, &starts)))
        {
            match started.and_then(|process| process.connect(cx, 0).map(|_| process)) {
                Ok(process) => {
                    subject.young = Some(Young {
                        process,
                        born_after: subject.windows.len(),
                        windows: Vec::new(),
                    });
                    subject.can_run_twice = true;
                }
                Err(Halt::Server(..)) => cx.testbed.stop(*id)?,
                Err(Halt::Sweep(error)) => return Err(error),
            }
        }
        // Each pair must be brought to one CPU at once.
        self.windows = 0;
        Ok(())
    }

    /// Goes on until every outside server has settled, and stops the young processes.
    pub fn learn_warmups(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        let (cap, is_by_hand) = (self.elapsed + LEARN_MAX, cx.plan.warmup_ns.is_some());
        let mut open =
            Vec::from_iter(self.subjects.iter().filter(|it| it.is_outside).map(|it| it.at));
        self.while_watched(cx, |study, cx| {
            for subject in &mut study.subjects {
                if open.contains(&subject.at)
                    && (is_by_hand || subject.has_settled() || study.elapsed > cap)
                {
                    open.retain(|at| *at != subject.at);
                    subject
                        .young
                        .take()
                        .map_or(Ok(()), |young| cx.testbed.stop(young.process.id))?;
                }
            }
            Ok(study.subjects.iter().any(|it| open.contains(&it.at)))
        })
    }

    /// Takes steps for as long as `wants_more` says, and tells the host's stalls from the servers' pauses.
    fn while_watched(
        &mut self,
        cx: &mut Context<'_>,
        mut wants_more: impl FnMut(&mut Self, &mut Context<'_>) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let Some(first) = self.subjects.first() else { return Ok(()) };
        let cpus = [cx.spread_cpus(), cx.watched(first.entry).cpus].concat();
        cx.testbed.server.call(WatchStalls { cpus })?;
        while !self.subjects.is_empty() && wants_more(self, cx)? {
            (0..WINDOWS_IN_A_STEP).try_for_each(|_| self.window(cx))?;
            let ms = self.elapsed.as_millis() as u64;
            self.each(cx, |it, cx| {
                let (resident_bytes, descriptors) =
                    cx.testbed.server.call(Holdings { id: it.process.id })?;
                let gaps = it.gaps.iter().rev().take(WINDOWS_IN_A_STEP);
                it.soak.steps.push(Step {
                    ms,
                    round_trips: it.windows.iter().sum::<Slice>().round_trips,
                    pause_us: gaps.map(|(_, gap)| gap.as_micros() as u64).max().unwrap_or(0),
                    resident_kib: resident_bytes >> 10,
                    descriptors,
                });
                Ok(())
            })?;
        }
        cx.testbed.server.call(WatchStalls { cpus: Vec::new() })
    }

    fn window(&mut self, cx: &mut Context<'_>) -> anyhow::Result<()> {
        let mut driven = Vec::new();
        for (place, subject) in self.subjects.iter().enumerate() {
            // The old one is then only the measure, and leaves the young one most of the CPU.
            let duration = if subject.young.is_some() { WINDOW / 3 } else { WINDOW };
            driven.push((
                &subject.process,
                place,
                Phase { tallies: true, ..together::phase(duration) },
            ));
            driven.extend(
                subject.young.iter().map(|it| (&it.process, place, together::phase(WINDOW))),
            );
        }
        let began = Instant::now();
        let mut windows = together::window(cx, self.windows, &driven)?.into_iter();
        (self.elapsed, self.windows) = (self.elapsed + began.elapsed(), self.windows + 1);
        let (elapsed, stall_ns) = (self.elapsed, cx.testbed.server.call(TakeStall {})?);
        self.each(cx, |subject, _| {
            let mut next = || windows.next().expect("each process has had its window");
            let (old, young) = (next(), subject.young.as_mut().map(|young| (young, next())));
            let Window { slice, outcome } = old?;
            if let Some((young, window)) = young {
                young.windows.push(window?.slice);
            }
            let gap_ns = outcome.totals.longest_gap_ns.saturating_sub(stall_ns);
            subject.gaps.push((elapsed, Duration::from_nanos(gap_ns)));
            subject.windows.push(slice);
            subject.soak.retries += outcome.totals.retries;
            subject.soak.replies.merge(&outcome.replies);
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_may_still_be_being_compiled_is_no_measure_for_another() {
        let window = |cost: u64| Slice {
            round_trips: 1,
            wall_ns: 100_000_000,
            server_cpu_ns: 80_000_000,
            client_cpu_ns: 80_000_000 / cost,
            ..Slice::default()
        };
        let course = Vec::from_iter(
            (0..80).map(|at| window([[300, 50][usize::from(at > 2)], 17][usize::from(at > 44)])),
        );
        assert_eq!([30, 60, 80].map(|count| is_warm(&course[..count])), [false, false, true]);
        assert_eq!(plain_warmup(&course).round_trips, 45);
        let on_a_busy_host = Vec::from_iter(
            course.iter().map(|it| Slice { server_cpu_ns: it.server_cpu_ns / 2, ..*it }),
        );
        assert!(!is_warm(&on_a_busy_host));
        assert!(is_warm(&[20, 20, 20, 26, 26, 26].map(window)));
    }
    #[test]
    fn a_level_that_follows_a_warm_up_is_not_trusted_at_once() {
        let cases = [(0, 5), (0, 8), (19, 30), (19, 60), (55, 60), (55, 90)];
        let busy = |ns| Slice { wall_ns: ns, server_cpu_ns: ns, ..Slice::default() };
        let found = cases.map(|(settling, all)| {
            has_been_steady(settling * 100_000_000, busy(all * 100_000_000))
        });
        assert_eq!(found, [false, true, false, true, false, true]);
    }
}
