//! Calls that trace a server.

use std::path::PathBuf;

use anyhow::Context;
use onecore_model::trace::Trace;

use crate::process::tracer::Tracer;

call! {
    /// The reply is the file for strace to write to, if strace is installed.
    BeginTrace {} -> Option<PathBuf>, |agent| {
        agent.tracer = Tracer::new()?;
        Ok(agent.tracer.as_ref().map(|it| it.path().into()))
    }
}

call! {
    AttachTracer { id: usize } -> (), |agent| {
        let pids = agent.server(id)?.processes.members.clone();
        Ok(agent.tracer.as_mut().context("no trace has begun")?.attach(&pids)?)
    }
}

call! {
    ReadTrace {} -> Trace, |agent| { Ok(agent.tracer.as_mut().context("no trace has begun")?.read()?) }
}

call! {
    EndTrace {} -> (), |agent| {
        agent.tracer = None;
        Ok(())
    }
}
