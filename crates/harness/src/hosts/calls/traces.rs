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
    ReadTrace { port: u16 } -> Trace, |agent| {
        Ok(agent.tracer.as_mut().context("no trace has begun")?.read(port)?)
    }
}

call! {
    EndTrace {} -> (), |agent| {
        agent.tracer = None;
        Ok(())
    }
}
