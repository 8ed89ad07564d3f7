//! HTTP and static files on one io_uring: sockets and files share the ring.
//!
//! `server` is the loop, `connection` decides what a socket does next, `files` holds what files
//! need, `upstream` holds a proxy's connections, and `requests` turns all of that into ring entries.

mod connection;
mod files;
mod job;
mod requests;
mod sendfile;
mod server;
mod token;
mod upstream;

pub use server::{Server, check_support};

/// Input is held, and not answered, from this much output on. From this much held input on, the
/// receive is cancelled.
const HELD_BYTES_MAX: usize = 32 << 10;
