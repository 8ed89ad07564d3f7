//! An HTTP/1.1 server's protocol, with no I/O in it: bytes go in, bytes and wishes come out.
//!
//! What comes out never depends on how the bytes were split.

mod body;
mod forward;
mod head;
mod relay;
pub mod reply;
mod response;
mod service;
mod session;
mod target;

pub use body::Body;
pub use relay::Relayed;
pub use response::{Date, Status};
pub use service::{Proxy, Service};
pub use session::{FileRequest, Session, Wants};

/// The body of `GET /plaintext`.
pub const PLAINTEXT: &[u8] = b"Hello, World!";

/// The file that a folder stands for.
pub const INDEX: &str = "index.html";

/// The most that a request's line and header fields may take, and its trailer fields too.
pub const HEAD_BYTES_MAX: usize = 16 << 10;
pub const HEADERS_MAX: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether there is a root folder to serve files from.
    pub serves_files: bool,
    pub body_bytes_max: u64,
}

/// Whether a request may be sent again when its connection closes (RFC 9110, 9.2.2).
#[inline]
pub fn is_idempotent(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "PUT" | "DELETE" | "OPTIONS" | "TRACE")
}

/// Serves `input` cut at `cuts`, answering each file request as a file of no bytes. Returns all
/// that was sent and whether the connection closed. For property tests and the fuzzer.
#[doc(hidden)]
pub fn transcript(input: &[u8], mut cuts: impl FnMut() -> usize) -> (Vec<u8>, bool) {
    let (config, date) = (Config { serves_files: true, body_bytes_max: 1000 }, Date::at(0));
    let (mut session, mut out, mut rest) = (Session::default(), Vec::new(), input);
    while !rest.is_empty() {
        let piece = rest.split_off(..cuts().clamp(1, rest.len())).unwrap_or_default();
        session.receive(piece, &mut out, &config, &date);
        loop {
            match session.wants() {
                Wants::File(request) => {
                    out.extend(request.path.as_bytes());
                    session.answer_file(Ok(0), &mut out, &date);
                }
                Wants::Input if session.unexamined_bytes() > 0 => {}
                _ => break,
            }
            session.receive(&[], &mut out, &config, &date);
        }
    }
    (out, matches!(session.wants(), Wants::Close { .. }))
}
