//! HTTP and static files on one edge-triggered epoll loop.
//!
//! `server` is the loop, `connection` is one socket's turn, and `pool` reads files on threads.

mod connection;
mod pool;
mod server;

pub use server::Server;

/// How files are read, since epoll cannot wait for a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    /// On a pool of threads, so that a slow disk never stops the loop.
    Pool,
    /// On the loop itself, with `sendfile`: cheapest while the files are cached.
    Sendfile,
}
