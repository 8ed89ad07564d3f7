//! The load client: pinned threads, each an epoll or io_uring loop, that check every reply.
//!
//! `traffic` holds the rules and does no I/O; `epoll` and `uring` only move its bytes.
//!
//! A [`Client`] holds connections open and runs one [`Phase`] of traffic at a time. Each phase
//! ends only when every reply is in, so none of its work leaks into the next.

mod backlog;
pub mod cli;
mod client;
mod coding;
mod connection;
mod curl;
mod diagnose;
mod dial;
mod echo;
mod epoll;
mod exchange;
pub mod grpc_args;
mod hold;
pub mod http;
mod http2;
pub mod http_cli;
mod intervals;
mod mix;
mod options;
mod outbox;
mod outcome;
mod pace;
mod protocol;
pub mod request_args;
mod response;
mod sample;
mod steady;
mod summary;
mod tls;
mod traffic;
mod uring;
mod url;
mod worker;

pub use client::Client;
pub use diagnose::other_protocol;
pub use echo::Echo;
pub use exchange::{connect, proxied_contents, served_contents};
pub use mix::next_seq_block;
pub use options::{Options, Phase};
pub use outcome::{Outcome, Totals};
pub use pace::Rate;
pub use protocol::{Checked, Closed, MessageId, Protocol};
pub use sample::Sample;
pub use uring::check_support as check_uring_support;
