//! What a server said is shown on the terminal, and never stored.

use onecore_model::cell::Cell;
use onecore_model::exit::note;
use onecore_model::mix::Mix;
use onecore_model::private::{Message, Secrets};
use onecore_model::record::{self, Outcome, Trial};
use onecore_model::store::Records;

use super::Sweep;
use crate::external::study::Study;
use crate::hosts::Failure;
use crate::hosts::calls::Redact;

/// What this sweep knows and its records do not.
#[derive(Default)]
pub struct Quotations {
    /// A server, one of its problems as it is stored, and the same in full.
    problems: Vec<(String, String, String)>,
    /// A server, and the start of its first reply.
    pub replies: Vec<(String, String)>,
}

impl Quotations {
    /// Puts them back, for a report that goes to the terminal alone.
    pub fn restore(&self, records: &mut Records) {
        for (server, stored, shown) in &self.problems {
            // The control's failures are a copy of the baseline's.
            let is_its = |name: &str| {
                name == server
                    || (name == onecore_model::plan::CONTROL
                        && *server == records.run.plan.baseline)
            };
            let servers = records.run.servers.iter_mut().filter(|it| is_its(&it.name));
            let outside = servers.flat_map(|it| {
                it.failures.iter_mut().flat_map(|it| &mut it.problems).chain(&mut it.failed_checks)
            });
            let inside = records
                .trials
                .iter_mut()
                .filter(|it| is_its(&it.server))
                .flat_map(|it| &mut it.problems);
            outside.chain(inside).for_each(|problem| *problem = problem.replace(stored, shown));
        }
    }
}

impl Sweep {
    /// Shows a server's first problems in full, and returns them as they may be stored.
    pub fn publish(&mut self, server: &str, problems: &[Message]) -> anyhow::Result<Vec<String>> {
        let texts = self
            .testbed
            .server
            .call(Redact { texts: problems.iter().map(Message::to_string).collect() })?;
        let stored = Vec::from_iter(texts.iter().map(|text| self.privacy.text(text)));
        let shown = Vec::from_iter(problems.iter().map(|it| it.reveal(&Secrets::of(&self.plan))));
        let known = &mut self.quotations.problems;
        if shown != stored {
            if known.iter().all(|it| it.0 != server) {
                note(format_args!("warning: {server}: {}", shown.join("; ")));
            }
            known.extend(
                stored
                    .iter()
                    .zip(shown)
                    .map(|(stored, shown)| (server.into(), stored.clone(), shown)),
            );
        }
        Ok(stored)
    }

    /// Keeps each server's first reply, and compares it with the baseline's. Nothing says what a
    /// reply in free form means, so the user gets to see that at once.
    pub fn take_samples(&mut self, study: &mut Study<'_>) {
        let is_free_form =
            self.plan.mix.iter().flat_map(Mix::raw).any(|it| it.reply.is_free_form());
        for subject in &mut study.subjects {
            let (name, Some(sample)) = (&subject.entry.name, &subject.process.first_reply) else {
                continue;
            };
            if *name == self.plan.baseline {
                self.baseline_reply = Some(sample.clone());
            }
            subject.soak.has_other_keys =
                self.baseline_reply.as_ref().is_some_and(|it| it.has_other_keys_than(sample));
            let reply = sample.quotation.reveal(&Secrets::of(&self.plan));
            if is_free_form {
                let greeting =
                    if subject.process.behaviour.greets { ", after a greeting," } else { "" };
                note(format_args!("The first reply of {name}{greeting} is {reply}"));
            }
            self.quotations.replies.push((name.clone(), reply));
        }
    }

    /// Stores what befell server `at` outside its trials, in `cell` or for all cells.
    pub fn fail(
        &mut self,
        at: usize,
        cell: Option<Cell>,
        (outcome, problems): Failure,
    ) -> anyhow::Result<()> {
        let problems = self.publish(&self.plan.servers[at].name.clone(), &problems)?;
        self.run.servers[at].failures.push(record::Failure {
            cell: cell.map(Cell::as_planned),
            outcome,
            problems,
        });
        self.writer.save(&self.run)
    }

    /// Does that for those of a pilot's `trials` that failed, and keeps the others.
    pub fn keep_valid(&mut self, cell: Cell, trials: &mut Vec<Trial>) -> anyhow::Result<()> {
        for trial in trials.iter().filter(|it| it.outcome == Outcome::Invalid) {
            let at = self
                .plan
                .servers
                .iter()
                .position(|it| it.name == trial.server)
                .expect("it is of this plan");
            let problem = format!("in the pilot, {}", trial.problems.join("; "));
            self.fail(at, Some(cell), (trial.outcome, vec![problem.into()]))?;
        }
        trials.retain(|trial| trial.outcome == Outcome::Valid);
        Ok(())
    }
}
