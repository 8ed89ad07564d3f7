//! One connection's conversation. It holds memory only for what it cannot answer yet.

mod proxy;

use std::ffi::CString;
use std::mem;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::head::{self, Head, Route};
use crate::relay::Relay;
use crate::response::{Afterwards, BYTES, Response, TEXT, refuse};
use crate::service::Reservation;
use crate::{Config, Date, HEAD_BYTES_MAX, PLAINTEXT, Service, Status};

/// One call answers no further request once it has written this much, since a short request can
/// have a long answer.
const OUTPUT_BYTES_MAX: usize = 64 << 10;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

#[derive(Debug, PartialEq, Eq)]
pub struct FileRequest {
    /// Relative to the root, and not yet known to stay beneath it.
    pub path: CString,
    pub head_only: bool,
    content_type: &'static str,
    query: Box<str>,
    afterwards: Afterwards,
}

/// What the loop should do once it has sent all the output.
#[derive(Debug, PartialEq, Eq)]
pub enum Wants<'a> {
    Input,
    /// Look the file up, call [`Session::answer_file`], and send its bytes after the head.
    File(&'a FileRequest),
    /// With `linger`, the peer may still be sending. Closing then would reset the connection and
    /// could destroy the response, so shut down the writing side and read to the end first.
    Close {
        linger: bool,
    },
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Head,
    /// With the bytes to echo so far, and how many the body has had.
    Body(Box<(Head, Vec<u8>, u64)>),
    File(FileRequest),
    Relay(Box<Relay>),
    Closing {
        refused: bool,
    },
}

#[derive(Debug, Default)]
pub struct Session {
    state: State,
    /// Input that is not yet used: part of a head, or requests behind a file's.
    held: Vec<u8>,
    /// How much of that was seen to be less than a head.
    examined: usize,
    /// Empty lines have come since the last request.
    has_blank_lines: bool,
    /// For the bodies that it holds, and then for their echoes until those have been sent.
    reservation: Reservation,
    /// What the loop has yet to take for the upstream.
    for_upstream: Vec<u8>,
    /// See [`Session::is_cut_short`].
    was_cut: bool,
    /// See [`Session::take_requests`].
    requests: usize,
}

impl Session {
    /// Unlike the default, it keeps to the service's limit and relays for its proxy.
    pub fn new(service: Arc<Service>) -> Self {
        Self { reservation: Reservation::new(service), ..Self::default() }
    }

    #[inline]
    pub fn wants(&self) -> Wants<'_> {
        match &self.state {
            State::Head | State::Body(_) | State::Relay(_) => Wants::Input,
            State::File(request) => Wants::File(request),
            State::Closing { refused } => {
                Wants::Close { linger: (*refused || !self.held.is_empty()) && !self.was_cut }
            }
        }
    }

    /// Appends the answers to what was held and to `bytes`, as far as the next file request or a
    /// limit on the output. Not to be called while a file's bytes are still owed.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8], out: &mut Vec<u8>, config: &Config, date: &Date) {
        let out_max = out.len() + OUTPUT_BYTES_MAX;
        if self.held.is_empty() {
            let rest = self.serve(bytes, out, out_max, config, date);
            self.held.extend_from_slice(rest);
        } else {
            self.hold(bytes);
            // Parsing a head again for each of its bytes would take quadratic time.
            if self.held.len() >= HEAD_BYTES_MAX
                || self.held[self.examined..].contains(&b'\n')
                || self.examined == 0
            {
                let mut held = mem::take(&mut self.held);
                let used = held.len() - self.serve(&held, out, out_max, config, date).len();
                held.drain(..used);
                self.held = if held.is_empty() { Vec::new() } else { held };
            }
        }
        let is_short = matches!(self.state, State::Head) && out.len() < out_max;
        self.examined = if is_short { self.held.len() } else { 0 };
    }

    /// How many requests have begun since this was last asked.
    #[inline]
    pub fn take_requests(&mut self) -> usize {
        mem::take(&mut self.requests)
    }

    /// All the output so far has been sent.
    #[inline]
    pub fn flushed(&mut self) {
        if !matches!(self.state, State::Body(_)) {
            self.reservation.release();
        }
    }

    /// Keeps input that arrives while the output is busy. The loop must bound how much.
    pub fn hold(&mut self, bytes: &[u8]) {
        match self.state {
            State::Closing { ref mut refused } => *refused |= !bytes.is_empty(),
            _ => self.held.extend_from_slice(bytes),
        }
    }

    /// The held bytes that [`Session::receive`] has not looked at.
    #[inline]
    pub fn unexamined_bytes(&self) -> usize {
        self.held.len() - self.examined
    }

    /// Whether part of a head has come. More of it is no progress, or a trickle would never end.
    #[inline]
    pub fn is_within_head(&self) -> bool {
        self.examined > 0 || self.has_blank_lines
    }

    /// Appends the head for the wanted file, given its length. Returns how many bytes must follow.
    pub fn answer_file(
        &mut self,
        length: Result<u64, Status>,
        out: &mut Vec<u8>,
        date: &Date,
    ) -> u64 {
        let State::File(request) = mem::take(&mut self.state) else { panic!("no file is wanted") };
        let FileRequest { path, head_only, content_type, query, afterwards } = request;
        self.after(afterwards);
        match length {
            Ok(length) => {
                let content_type = [
                    content_type,
                    if content_type.starts_with("text/") { "; charset=utf-8" } else { "" },
                ];
                Response { status: Status::OK, content_type, length, field: None, afterwards }
                    .write_head(out, date)
            }
            Err(Status::MOVED) => {
                let location = format!("/{}/{query}", percent_encode(path.as_bytes(), ESCAPED));
                refuse(
                    Status::MOVED,
                    Some(("Location", &location)),
                    head_only,
                    afterwards,
                    out,
                    date,
                )
            }
            Err(status) => refuse(status, None, head_only, afterwards, out, date),
        }
        length.ok().filter(|_| !head_only).unwrap_or(0)
    }

    /// Nothing has come for too long. Only a peer with an unfinished request is told. The loop
    /// must close any connection to the upstream.
    pub fn time_out(&mut self, out: &mut Vec<u8>, date: &Date) {
        match self.state {
            State::Head if self.held.is_empty() => self.state = State::Closing { refused: false },
            State::Relay(_) => self.time_out_relay(out, date),
            _ => self.fail(Status::TIMEOUT, out, date),
        }
    }

    fn fail(&mut self, status: Status, out: &mut Vec<u8>, date: &Date) {
        // The request may have been HEAD, whose answer may have no body, so none of these has.
        Response {
            status,
            content_type: [TEXT, ""],
            length: 0,
            field: None,
            afterwards: Afterwards::Close,
        }
        .write_head(out, date);
        self.state = State::Closing { refused: true };
    }

    fn after(&mut self, afterwards: Afterwards) {
        if afterwards == Afterwards::Close {
            self.state = State::Closing { refused: false };
        }
    }

    /// Returns the part of `input` that must be kept.
    #[inline]
    fn serve<'a>(
        &mut self,
        mut input: &'a [u8],
        out: &mut Vec<u8>,
        out_max: usize,
        config: &Config,
        date: &Date,
    ) -> &'a [u8] {
        loop {
            match self.step(&mut input, out, config, date) {
                Ok(true) if out.len() < out_max => {}
                Ok(_) => return input,
                Err(status) => self.fail(status, out, date),
            }
        }
    }

    /// Takes in at most one request. Returns whether there may be another.
    #[inline]
    fn step(
        &mut self,
        input: &mut &[u8],
        out: &mut Vec<u8>,
        config: &Config,
        date: &Date,
    ) -> Result<bool, Status> {
        let (mut head, mut kept, mut length) = match mem::take(&mut self.state) {
            State::Head => {
                // Empty lines may come before a request.
                let blanks = input.iter().take_while(|byte| b"\r\n".contains(byte)).count();
                *input = &input[blanks..];
                self.has_blank_lines |= blanks > 0;
                let proxy = self.reservation.service.as_ref().and_then(|it| it.proxy.as_ref());
                let relaying = proxy.zip(Some(&mut self.for_upstream));
                let Some(head) =
                    (if input.is_empty() { None } else { head::parse(input, config, relaying)? })
                else {
                    return Ok(false);
                };
                self.has_blank_lines = false;
                self.requests += 1;
                match head.route {
                    _ if !head.expects_continue => {}
                    // The peer may or may not send the body now, so the framing is lost.
                    Route::Refuse(status, allow) => {
                        refuse(
                            status,
                            allow.map(|it| ("Allow", it)),
                            head.head_only,
                            Afterwards::Close,
                            out,
                            date,
                        );
                        self.state = State::Closing { refused: true };
                        return Ok(true);
                    }
                    _ => out.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n"),
                }
                if let Route::Upstream { idempotent, chunked } = head.route {
                    self.state = State::Relay(Relay::new(head, idempotent, chunked).into());
                    return self.relay_body(input).map(|()| false);
                }
                (head, Vec::new(), 0)
            }
            State::Body(progress) => *progress,
            other => {
                self.state = other;
                if let State::Closing { refused } = &mut self.state {
                    *refused |= !mem::take(input).is_empty();
                }
                return self.relay_body(input).map(|()| false);
            }
        };

        // The last run of data is not copied, so a body that came whole costs no allocation.
        let mut last: &[u8] = &[];
        while !head.body.is_done() && !input.is_empty() {
            self.keep(&mut kept, last)?;
            let data = head.body.next(input)?;
            length += data.len() as u64;
            if length > config.body_bytes_max {
                return Err(Status::BODY_TOO_LARGE);
            }
            last = if head.route == Route::Echo { data } else { &[] };
        }
        if head.body.is_done() {
            out.try_reserve(kept.len() + last.len() + 256).map_err(|_| Status::UNAVAILABLE)?;
            self.respond(head, [&kept, last], out, date);
            return Ok(true);
        }
        self.keep(&mut kept, last)?;
        self.state = State::Body(Box::new((head, kept, length)));
        Ok(false)
    }

    #[inline]
    fn keep(&mut self, kept: &mut Vec<u8>, data: &[u8]) -> Result<(), Status> {
        if !self.reservation.grow(data.len() as u64) || kept.try_reserve(data.len()).is_err() {
            return Err(Status::UNAVAILABLE);
        }
        kept.extend_from_slice(data);
        Ok(())
    }

    #[inline]
    fn respond(&mut self, head: Head, echoed: [&[u8]; 2], out: &mut Vec<u8>, date: &Date) {
        let Head { route, head_only, afterwards, .. } = head;
        let (content_type, body, field) = match route {
            Route::Plaintext => (TEXT, [PLAINTEXT, &[]], None),
            Route::Echo => (BYTES, echoed, None),
            Route::Options => {
                (TEXT, Default::default(), Some(("Allow", "GET, HEAD, POST, OPTIONS")))
            }
            Route::Upstream { .. } => unreachable!("its body is relayed"),
            Route::File(path, content_type, query) => {
                self.state =
                    State::File(FileRequest { path, head_only, content_type, query, afterwards });
                return;
            }
            Route::Refuse(status, allow) => {
                refuse(status, allow.map(|it| ("Allow", it)), head_only, afterwards, out, date);
                return self.after(afterwards);
            }
        };
        let length = (body[0].len() + body[1].len()) as u64;
        Response {
            status: Status::OK,
            content_type: [content_type, ""],
            length,
            field,
            afterwards,
        }
        .write_head(out, date);
        if !head_only {
            body.iter().for_each(|part| out.extend_from_slice(part));
        }
        self.after(afterwards);
    }
}
