//! HTTP and static files on one io_uring: sockets and files share the ring.
//!
//! `server` is the loop, `connection` decides what a socket does next, `files` fetches and
//! streams files, and `requests` turns all of that into ring entries.

mod connection;
mod files;
mod requests;
mod server;
mod token;

pub use server::{Server, check_support};
