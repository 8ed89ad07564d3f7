//! A failure in any phase is shown on the terminal, and stored without what it quotes.

use onecore_model::cell::Cell;
use onecore_model::exit::note;
use onecore_model::mix::Mix;
use onecore_model::private::{mask, without_quotes};
use onecore_model::record::{Failure, Outcome, Trial};

use super::Session;
use crate::hosts::calls::Redact;
use crate::measure::server::ServerProcess;

impl Session {
    /// Shows a server's first problems in full, and returns them as they may be stored.
    pub fn publish(&mut self, server: &str, problems: &[String]) -> anyhow::Result<Vec<String>> {
        if problems.iter().any(|it| it.contains('`')) && self.shown.insert(server.into()) {
            let secrets = crate::measure::privacy::secrets(&self.plan);
            note(format_args!("warning: {server}: {}", mask(&problems.join("; "), &secrets)));
        }
        let texts = problems.iter().map(|it| without_quotes(it)).collect();
        let texts = self.testbed.server.call(Redact { texts })?;
        Ok(texts.iter().map(|text| self.privacy.text(text)).collect())
    }

    /// Nothing says what a reply in free form means, so the user gets to see one.
    pub fn show_first_reply(&self, server: &str, process: &ServerProcess) {
        if self.plan.mix.iter().flat_map(Mix::raw).any(|it| it.reply.is_free_form())
            && let Some(reply) = &process.first_reply
        {
            let greeting = if process.profile.greets { ", after a greeting," } else { "" };
            note(format_args!(
                "The first reply of {server}{greeting} is {}",
                mask(reply, &crate::measure::privacy::secrets(&self.plan))
            ));
        }
    }

    /// Stores what befell server `at` outside its trials, in `cell` or for all cells.
    pub fn fail(
        &mut self,
        at: usize,
        cell: Option<Cell>,
        (outcome, problems): (Outcome, Vec<String>),
    ) -> anyhow::Result<()> {
        let problems = self.publish(&self.plan.servers[at].name.clone(), &problems)?;
        self.run.servers[at].failures.push(Failure {
            cell: cell.map(Cell::as_planned),
            outcome,
            problems,
        });
        self.writer.save(&self.run)
    }

    /// Does that for those of `trials` that failed, which are not stored themselves.
    pub fn fail_in(&mut self, phase: &str, cell: Cell, trials: &[Trial]) -> anyhow::Result<()> {
        for trial in trials.iter().filter(|it| it.outcome == Outcome::Invalid) {
            let at = self
                .plan
                .servers
                .iter()
                .position(|it| it.name == trial.server)
                .expect("it is of this plan");
            let problem = format!("{phase}, {}", trial.problems.join("; "));
            self.fail(at, Some(cell), (trial.outcome, vec![problem]))?;
        }
        Ok(())
    }
}
