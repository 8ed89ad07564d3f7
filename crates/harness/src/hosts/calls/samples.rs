//! Calls that sample a server's stacks.

use onecore_model::stacks::NoStacks;

use crate::check::at_once;
use crate::process::sampler::{self, Sampler, Samples};

call! {
    CanSample {} -> Result<(), NoStacks>, |_| { Ok(sampler::can_sample().map(drop)) }
}

call! {
    /// `cpu_ns` is about how much CPU the server will use meanwhile.
    BeginSampling { id: usize, cpu_ns: u64 } -> (), |agent| {
        let sampler = Sampler::start(agent.server(id)?, cpu_ns);
        agent.samplers.extend(sampler.map(|sampler| (id, sampler)));
        Ok(())
    }
}

call! {
    /// It ends the servers too.
    EndSampling { ids: Vec<usize> } -> Vec<Result<Samples, NoStacks>>, |agent| {
        let mut samplers = Vec::from_iter(ids.iter().map(|id| agent.samplers.remove(id)));
        for (&id, sampler) in ids.iter().zip(&mut samplers) {
            if let Some(sampler) = sampler {
                sampler.stop(agent.server(id)?);
            }
        }
        Ok(at_once(&samplers, |sampler| sampler.as_ref().ok_or(NoStacks::PerfFailed)?.samples()))
    }
}
