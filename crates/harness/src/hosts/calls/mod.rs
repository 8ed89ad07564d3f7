//! What the sweep can ask of a machine. A server's misbehaviour is part of a reply; an error is
//! the sweep's own failure.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::hosts::agent::Agent;

/// Declares a call: its arguments, the type of its reply, and what the agent does.
macro_rules! call {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? } -> $reply:ty, |$agent:pat_param| $body:block) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub struct $name { $(pub $field: $type,)* }

        impl crate::hosts::calls::Call for $name {
            type Reply = $reply;

            fn execute(self, $agent: &mut crate::hosts::agent::Agent) -> anyhow::Result<$reply> {
                let Self { $($field),* } = self;
                $body
            }
        }
    };
}

mod machine;
mod samples;
mod servers;
mod slices;
mod traces;

pub use self::machine::*;
pub use self::samples::*;
pub use self::servers::*;
pub use self::slices::*;
pub use self::traces::*;

pub trait Call: Into<Request> {
    type Reply: Serialize + DeserializeOwned;

    fn execute(self, agent: &mut Agent) -> anyhow::Result<Self::Reply>;
}

macro_rules! requests {
    ($($name:ident),*) => {
        /// A call on its way to another machine.
        #[derive(Debug, Serialize, serde::Deserialize)]
        pub enum Request { $($name(Box<$name>),)* }

        $(impl From<$name> for Request {
            fn from(call: $name) -> Self {
                Self::$name(Box::new(call))
            }
        })*

        impl Request {
            /// Returns the reply as a line of JSON.
            pub(crate) fn execute(self, agent: &mut Agent) -> anyhow::Result<String> {
                match self { $(Self::$name(call) => Ok(serde_json::to_string(&call.execute(agent)?)?),)* }
            }
        }
    };
}

requests! {
    Survey, BootId, UringClient, Scratch, Provide, Redact,
    Describe, Check, Spawn, AwaitListening, Prepare, HasEnded, Stop, PostMortem, Confirm, HoldsPort, Interface,
    Read, Memory, CpuOf, Holdings, Move, SetBatch, WatchStalls, TakeStall,
    Freeze, WatchIdle, AwaitQuiet, WatchChildren, LostChildren,
    BeginTrace, ReadTrace, EndTrace, CanSample, BeginSampling, EndSampling,
    OtherProtocol, Connect, Disconnect, BeginSlice, Drive, DriveTogether, EndSlice, RunSlice, RunToEnd
}
