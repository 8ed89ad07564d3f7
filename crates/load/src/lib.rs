//! The load client: pinned threads, each an epoll loop, that check every reply.
//!
//! A [`Client`] holds connections open and runs one [`Phase`] of traffic at a time. Each phase
//! ends only when every reply is in, so none of its work leaks into the next.

pub mod cli;
mod client;
mod connection;
mod dial;
mod echo;
pub mod http;
pub mod http_cli;
mod intervals;
mod outcome;
mod pace;
mod protocol;
mod summary;
mod worker;

pub use client::{Client, Options, Phase};
pub use echo::Echo;
pub use outcome::Outcome;
pub use pace::Rate;
pub use protocol::{Checked, MessageId, Protocol};
