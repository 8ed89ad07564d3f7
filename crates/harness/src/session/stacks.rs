//! The profile that ends a sweep. Nothing that goes wrong in it changes a verdict.

use std::path::Path;

use onecore_model::exit::note;
use onecore_model::record::Scheduled;
use onecore_model::stacks::NoStacks;
use onecore_model::store::Records;

use super::Sweep;
use crate::external::stacks::{self, Subject};
use crate::hosts::calls::CanSample;
use crate::hosts::{Context, Halt};
use crate::schedule::timing::behaviour_of;

impl Sweep {
    /// `is_asked` is the user's own choice, if there is one.
    pub fn sample_stacks(&mut self, folder: &Path, is_asked: Option<bool>) -> anyhow::Result<()> {
        let has_some = self.run.servers.iter().any(|server| matches!(server.stacks, Some(Ok(_))));
        if is_asked == Some(false) || (has_some && is_asked.is_none()) {
            return Ok(());
        }
        let chosen = (self.analysis.to_profile)(&Records::read(folder)?, is_asked.is_some());
        let Some((scheduled, names)) = chosen else {
            is_asked.inspect(|_| note("warning: --profile has no effect here; no server has figures for network traffic"));
            return Ok(());
        };
        let places = Vec::from_iter(
            (0..self.run.servers.len()).filter(|&at| names.contains(&self.run.servers[at].name)),
        );
        self.run.servers.iter_mut().for_each(|server| server.stacks = None);
        if let Err(reason) = self.testbed.server.call(CanSample {})? {
            places.iter().for_each(|&at| self.run.servers[at].stacks = Some(Err(reason)));
            return self.writer.save(&self.run);
        }
        note(format_args!("Profiling {} at {}", names.join(", "), scheduled.cell));
        let groups = places.chunks(if self.takes_turns() { 1 } else { places.len() });
        for group in groups.clone() {
            self.sample(&scheduled, group, groups.len() as u32)?;
        }
        self.writer.save_stacks(&self.run)
    }

    fn sample(
        &mut self,
        scheduled: &Scheduled,
        places: &[usize],
        groups: u32,
    ) -> anyhow::Result<()> {
        let Self { testbed, plan, run, .. } = self;
        let subject = |&at: &usize| -> Subject<'_> {
            (at, &plan.servers[at], behaviour_of(&run.servers[at], &run.servers))
        };
        let subjects = Vec::from_iter(places.iter().map(subject));
        let sampled =
            match stacks::sample(&mut Context { testbed, plan, scheduled }, &subjects, groups) {
                Ok(sampled) => sampled,
                Err(Halt::Server(..)) => vec![Err(NoStacks::ServerFailed); places.len()],
                Err(Halt::Sweep(error)) => return Err(error),
            };
        for (&at, stacks) in places.iter().zip(sampled) {
            run.servers[at].stacks = Some(stacks);
            testbed.stop(at)?;
        }
        Ok(())
    }
}
