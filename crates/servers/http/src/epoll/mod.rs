//! HTTP and static files on one edge-triggered epoll loop.
//!
//! `server` is the loop, `connection` is one socket's turn, `pool` reads files on threads, and
//! `upstream` holds a proxy's connections.

mod connection;
mod pool;
mod server;
mod upstream;

pub use server::Server;

/// How files are read, since epoll cannot wait for a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Files {
    /// On the loop where they are cached, and otherwise on a pool of threads.
    Pool,
    /// On the loop itself, with `sendfile`: cheapest while the files are cached.
    Sendfile,
}
