//! What a server that is not ours needs. Ours start at once, start no processes and do nothing but
//! answer; another is first studied, and is warmed after each start. A gate studies ours too.

pub mod ageing;
mod behaviour;
pub mod ready;
pub mod stacks;
pub mod study;
pub mod trace;
pub mod warmup;
