//! The sweep's line to an agent: a call in this process, or the user's own ssh.

use onecore_linux::interrupt;
use onecore_model::exit;

use crate::hosts::agent::Agent;
use crate::hosts::calls::Call;
use crate::hosts::link::Link;

pub enum Machine {
    Local(Box<Agent>),
    Remote(Link),
}

impl Machine {
    pub(crate) fn local() -> Self {
        Self::Local(Agent::new().into())
    }

    pub fn call<C: Call>(&mut self, call: C) -> anyhow::Result<C::Reply> {
        let early = self.send(call)?;
        self.receive::<C>(early)
    }

    /// Makes one call on each machine, so that they all work at once.
    pub(crate) fn call_each<C: Call>(
        machines: &mut [Self],
        call: impl Fn(usize) -> C,
    ) -> anyhow::Result<Vec<C::Reply>> {
        let sent = machines.iter_mut().enumerate().map(|(index, it)| it.send(call(index)));
        let early = sent.collect::<anyhow::Result<Vec<_>>>()?;
        machines.iter_mut().zip(early).map(|(it, early)| it.receive::<C>(early)).collect()
    }

    /// The local agent replies at once.
    fn send<C: Call>(&mut self, call: C) -> anyhow::Result<Option<C::Reply>> {
        match self {
            Self::Local(agent) => call.execute(agent).map(Some),
            Self::Remote(link) => link.send(&call.into()).map(|()| None),
        }
    }

    fn receive<C: Call>(&mut self, early: Option<C::Reply>) -> anyhow::Result<C::Reply> {
        let reply = match self {
            Self::Local(_) => Ok(early.expect("a local call has its reply")),
            Self::Remote(link) => link.receive(),
        };
        // Whatever was cut short by an interrupt must not be taken for a result.
        if interrupt::requested() {
            return Err(exit::interrupted("the sweep did not finish"));
        }
        reply
    }
}
