//! Getting to know the servers: a first start of each, its study, and the short `onecore check`.

use std::time::{Duration, Instant};

use onecore_model::cell::{Cell, Placement};
use onecore_model::exit::note;
use onecore_model::plan::{CONTROL, Method, Plan, Role};
use onecore_model::record::{self, Outcome, Sampling, Scheduled};
use onecore_model::soak;
use onecore_model::workload::recipe;

use super::Sweep;
use crate::external::ageing::Studied;
use crate::external::ready;
use crate::external::study::{Study, Subject};
use crate::external::trace::trace;
use crate::hosts::calls::{Check, Interface};
use crate::hosts::{Context, Halt};
use crate::process::Launch;
use crate::schedule::timing;

/// A gate that has seen something is asked again after this much more traffic.
const SOAK_FURTHER: Duration = Duration::from_secs(2);

/// From this on, it pays to start a server for all its checks at once.
const SLOW_START_NS: u64 = 1_000_000_000;

impl Sweep {
    pub fn meet(&mut self, simplest: &Scheduled) -> anyhow::Result<()> {
        let plan = self.plan.clone();
        let cell = Cell {
            connections: simplest.cell.connections.min(256),
            pipeline: 1,
            idle: 0,
            churn: plan.cells.iter().all(|it| it.churn),
            rate: None,
            load_percent: None,
            ..simplest.cell
        };
        let scheduled =
            Scheduled { cell, sampling: Sampling::Slices, steady: false, ..simplest.clone() };
        // The control is the baseline again, and the others are held against the baseline.
        let mut all =
            Vec::from_iter((0..plan.servers.len()).filter(|&at| plan.servers[at].name != CONTROL));
        all.sort_by_key(|&at| plan.servers[at].name != plan.baseline);
        let (studied, others): (Vec<_>, Vec<_>) = all.iter().partition(|&&at| self.is_studied(at));
        for at in others {
            // The settings of our own servers are stored, and must not be those of one cell.
            let cell = if plan.mix.is_none() { plain(cell) } else { cell };
            self.study(&plan, &[at], &Scheduled { cell, ..scheduled.clone() }, false)?;
        }
        if plan.servers.iter().filter(|it| it.chooses_its_port()).count() > 1 {
            self.take_turns();
        }
        // Separate runs promise that one server is up at a time.
        let is_alone = self.takes_turns() || matches!(plan.method, Method::Runs { .. });
        if is_alone || !self.study(&plan, &studied, &scheduled, true)? {
            studied
                .iter()
                .try_for_each(|&at| self.study(&plan, &[at], &scheduled, false).map(drop))?;
        }
        if self.takes_turns() {
            note("The servers cannot be up at the same time, so they take turns, in separate runs");
            let kept = Vec::from_iter(self.studied.iter_mut().filter_map(Option::take));
            kept.iter().try_for_each(|it| self.testbed.stop(it.process.id))?;
        }
        for &at in
            all.iter().filter(|&&at| plan.has_headroom() && plan.servers[at].role == Role::Ranked)
        {
            if self.run.servers[at].failures.is_empty() {
                let mut cx =
                    Context { testbed: &mut self.testbed, plan: &plan, scheduled: &scheduled };
                self.run.servers[at].trace = Some(trace(&mut cx, &plan.servers[at])?);
            }
        }
        if let Some(control) = plan.servers.iter().position(|it| it.name == CONTROL) {
            self.run.servers[control] = record::Server {
                name: CONTROL.into(),
                soak: None,
                ..self.run.servers[all[0]].clone()
            };
        }
        self.check(&plan, &all, &scheduled)?;
        self.studied_in = scheduled;
        Ok(())
    }

    fn is_studied(&self, at: usize) -> bool {
        self.run.servers[at].behaviour.is_some()
            || (self.run.fail_if_worse.is_some() && self.plan.servers[at].role == Role::Ranked)
    }

    pub fn takes_turns(&self) -> bool {
        self.run.servers.iter().flat_map(|it| it.behaviour).any(|it| it.runs_alone)
    }

    fn take_turns(&mut self) {
        self.run
            .servers
            .iter_mut()
            .flat_map(|it| &mut it.behaviour)
            .for_each(|it| it.runs_alone = true);
    }

    /// Starts the servers together. `None` means that one of them starts only alone.
    fn start<'a>(
        &mut self,
        plan: &'a Plan,
        group: &[usize],
        scheduled: &Scheduled,
    ) -> anyhow::Result<Option<Study<'a>>> {
        let mut cx = Context { testbed: &mut self.testbed, plan, scheduled };
        // The trials use the numbers below these.
        let starts = Vec::from_iter(
            group.iter().map(|&at| (plan.servers.len() + at, cx.launch(&plan.servers[at]), None)),
        );
        let (began, mut study, mut failed) = (Instant::now(), Study::default(), Vec::new());
        for ((&at, start), started) in
            group.iter().zip(&starts).zip(ready::start_all(&mut cx, &starts))
        {
            let server = &mut self.run.servers[at];
            match started {
                Ok(mut process) => {
                    (server.start_ns, server.settings) =
                        ((process.started_at - began).as_nanos() as u64, process.settings.clone());
                    process.behaviour.runs_alone = server.behaviour.is_some_and(|it| it.runs_alone);
                    study.subjects.push(Subject::new(
                        at,
                        &plan.servers[at],
                        process,
                        server.behaviour.is_some(),
                    ));
                }
                // It may be only this cell that it cannot do.
                Err(Halt::Server(Outcome::Unsupported, _))
                    if scheduled.cell.work_ns > 0 || recipe(&scheduled.cell).fixture.is_some() => {}
                Err(halt) => {
                    failed.push((at, halt.explained(cx.testbed, start.0, "at its first start")?))
                }
            }
        }
        let may_collide = failed.iter().any(|(_, (outcome, _))| *outcome == Outcome::Invalid)
            && study.subjects.iter().any(|it| it.is_outside)
            && began.elapsed() < plan.start_timeout();
        if !may_collide {
            study.failures = failed;
            return Ok(Some(study));
        }
        study.subjects.iter().try_for_each(|it| self.testbed.stop(it.process.id))?;
        for (at, _) in &failed {
            if let Some(alone) =
                self.start(plan, &[*at], scheduled)?.and_then(|mut it| it.subjects.pop())
            {
                self.take_turns();
                return self.testbed.stop(alone.process.id).map(|()| None);
            }
        }
        let mut rest =
            self.start(plan, &Vec::from_iter(study.subjects.iter().map(|it| it.at)), scheduled)?;
        rest.iter_mut().for_each(|rest| rest.failures.append(&mut failed));
        Ok(rest)
    }

    /// Returns whether these servers can be up together. Only where they `may_overlap` does one run twice.
    fn study(
        &mut self,
        plan: &Plan,
        group: &[usize],
        scheduled: &Scheduled,
        may_overlap: bool,
    ) -> anyhow::Result<bool> {
        let Some(mut study) = self.start(plan, group, scheduled)? else { return Ok(false) };
        self.take_samples(&mut study);
        self.revise_estimate(None);
        if study.subjects.iter().any(|it| self.is_studied(it.at)) {
            let names = Vec::from_iter(study.subjects.iter().map(|it| it.entry.name.as_str()));
            note(format_args!(
                "Studying {} under continuous traffic, and with none",
                names.join(", ")
            ));
            self.soak(&mut study, plan, scheduled, may_overlap)?;
        }
        let is_copied = |it: &&Subject<'_>| {
            it.entry.name == plan.baseline && plan.servers.iter().any(|it| it.name == CONTROL)
        };
        let has_no_copy = study
            .subjects
            .iter()
            .filter(is_copied)
            .any(|it| may_overlap && it.is_outside && !it.can_run_twice);
        for Subject { at, entry, mut process, is_outside, can_run_twice, soak, windows, .. } in
            study.subjects
        {
            let (server, mut cx) = (
                &mut self.run.servers[at],
                Context { testbed: &mut self.testbed, plan, scheduled },
            );
            (server.behaviour, server.soak) =
                (is_outside.then_some(process.behaviour), (!soak.steps.is_empty()).then_some(soak));
            if plan.has_headroom() {
                server.interface = cx.testbed.server.call(Interface { id: process.id })?;
            }
            if can_run_twice && entry.role == Role::Ranked {
                process.warmed = study.elapsed;
                self.studied[at] = Some(Studied::keep(&mut cx, process, windows)?);
            } else {
                cx.testbed.stop(process.id)?;
            }
        }
        if has_no_copy {
            self.take_turns();
        }
        study
            .failures
            .into_iter()
            .try_for_each(|(at, failure)| self.fail(at, None, failure))
            .map(|()| true)
    }

    fn soak(
        &mut self,
        study: &mut Study<'_>,
        plan: &Plan,
        scheduled: &Scheduled,
        may_overlap: bool,
    ) -> anyhow::Result<()> {
        let (least, mut cx) = (
            timing::study_time(&self.run),
            Context { testbed: &mut self.testbed, plan, scheduled },
        );
        study.begin(&mut cx)?;
        study.soak(&mut cx, least / 2)?;
        if may_overlap {
            study.start_young(&mut cx)?;
        } else {
            study.soak(&mut cx, least)?;
        }
        study.learn_warmups(&mut cx)?;
        study.soak(&mut cx, least)?;
        while timing::soaks(&self.run)
            && !study.subjects.is_empty()
            && study.elapsed < Duration::from_millis(soak::GATE_MS_MAX)
        {
            for subject in &study.subjects {
                let server = &mut self.run.servers[subject.at];
                (server.behaviour, server.soak) = (
                    subject.is_outside.then_some(subject.process.behaviour),
                    Some(subject.soak.clone()),
                );
            }
            if !(self.analysis.wants_longer_soak)(&self.run) {
                break;
            }
            study.soak(&mut cx, study.elapsed + SOAK_FURTHER)?;
        }
        study.watch_idle(&mut cx)
    }

    /// The scenarios stop and restart a server, and ask more of a proxy than its own behaviour.
    fn check(&mut self, plan: &Plan, all: &[usize], scheduled: &Scheduled) -> anyhow::Result<()> {
        if !is_checked(plan) {
            return Ok(());
        }
        let is_due = |&at: &usize| {
            plan.servers[at].role == Role::Ranked && self.run.servers[at].failures.is_empty()
        };
        let due = Vec::from_iter(all.iter().copied().filter(is_due));
        let is_alone = self.takes_turns() || matches!(plan.method, Method::Runs { .. });
        for group in due.chunks(if is_alone { 1 } else { due.len().max(1) }) {
            let cx = Context { testbed: &mut self.testbed, plan, scheduled };
            let subject = |&at: &usize| {
                let launch = Launch {
                    batch: false,
                    cell: plain(scheduled.cell),
                    ..cx.launch(&plan.servers[at])
                };
                (
                    launch,
                    self.studied[at].is_some() && self.run.servers[at].start_ns > SLOW_START_NS,
                )
            };
            let call = Check {
                subjects: group.iter().map(subject).collect(),
                timeout: Duration::from_nanos(2 * plan.timeout_ns),
            };
            for (&at, found) in group.iter().zip(self.testbed.server.call(call)?) {
                match found {
                    Ok(failure) => {
                        self.run.servers[at].failed_checks =
                            self.publish(&plan.servers[at].name, failure.as_slice())?
                    }
                    Err(refusal) => self.fail(
                        at,
                        None,
                        (
                            refusal.outcome(),
                            vec![onecore_model::message!["in its check, ", refusal.problem]],
                        ),
                    )?,
                }
            }
        }
        Ok(())
    }
}

pub fn is_checked(plan: &Plan) -> bool {
    !plan.no_check
        && recipe(&plan.cells[0]).servers.checked
        && !plan.attaches()
        && plan.upstream().is_none()
}

fn plain(like: Cell) -> Cell {
    Cell::new(Placement::Split, 1, like.size_bytes)
}
