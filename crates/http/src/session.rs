//! One connection's conversation. It holds memory only for what it cannot answer yet.

use std::ffi::CString;
use std::mem;

use crate::head::{self, Head, Route};
use crate::response::{Afterwards, BYTES, Response, TEXT};
use crate::{Config, Date, HEAD_BYTES_MAX, PLAINTEXT, Status};

#[derive(Debug, PartialEq, Eq)]
pub struct FileRequest {
    /// Relative to the root, and not yet known to stay beneath it.
    pub path: CString,
    pub head_only: bool,
    content_type: &'static str,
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
}

impl Session {
    #[inline]
    pub fn wants(&self) -> Wants<'_> {
        match &self.state {
            State::Head | State::Body(_) => Wants::Input,
            State::File(request) => Wants::File(request),
            State::Closing { refused } => {
                Wants::Close { linger: *refused || !self.held.is_empty() }
            }
        }
    }

    /// Appends the answers to what was held and to `bytes`, as far as the next file request.
    /// Not to be called while a file's bytes are still owed.
    #[inline]
    pub fn receive(&mut self, bytes: &[u8], out: &mut Vec<u8>, config: &Config, date: &Date) {
        if self.held.is_empty() {
            let rest = self.serve(bytes, out, config, date);
            self.held.extend_from_slice(rest);
        } else {
            self.hold(bytes);
            // Parsing a head again for each of its bytes would take quadratic time.
            if self.held.len() >= HEAD_BYTES_MAX
                || self.held[self.examined..].contains(&b'\n')
                || self.examined == 0
            {
                let mut held = mem::take(&mut self.held);
                let used = held.len() - self.serve(&held, out, config, date).len();
                held.drain(..used);
                self.held = if held.is_empty() { Vec::new() } else { held };
            }
        }
        self.examined = if matches!(self.state, State::Head) { self.held.len() } else { 0 };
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
        self.examined > 0
    }

    /// Appends the head for the wanted file, given its length. Returns how many bytes must follow.
    pub fn answer_file(
        &mut self,
        length: Result<u64, Status>,
        out: &mut Vec<u8>,
        date: &Date,
    ) -> u64 {
        let State::File(request) = mem::take(&mut self.state) else { panic!("no file is wanted") };
        let FileRequest { head_only, content_type, afterwards, .. } = request;
        self.after(afterwards);
        match length {
            Ok(length) => {
                Response { status: Status::OK, content_type, length, allow: None, afterwards }
                    .write_head(out, date)
            }
            Err(status) => refuse(status, None, head_only, afterwards, out, date),
        }
        length.ok().filter(|_| !head_only).unwrap_or(0)
    }

    /// The peer has been silent for too long. Only one that left a request unfinished is told.
    pub fn time_out(&mut self, out: &mut Vec<u8>, date: &Date) {
        match self.state {
            State::Head if self.held.is_empty() => self.state = State::Closing { refused: false },
            _ => self.fail(Status::TIMEOUT, out, date),
        }
    }

    fn fail(&mut self, status: Status, out: &mut Vec<u8>, date: &Date) {
        // The request may have been HEAD, whose answer may have no body, so none of these has.
        Response {
            status,
            content_type: TEXT,
            length: 0,
            allow: None,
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
        config: &Config,
        date: &Date,
    ) -> &'a [u8] {
        loop {
            match self.step(&mut input, out, config, date) {
                Ok(true) => {}
                Ok(false) => return input,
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
                *input = &input[input.iter().take_while(|byte| b"\r\n".contains(byte)).count()..];
                let Some(head) =
                    (if input.is_empty() { None } else { head::parse(input, config)? })
                else {
                    return Ok(false);
                };
                match head.route {
                    _ if !head.expects_continue => {}
                    // The peer may or may not send the body now, so the framing is lost.
                    Route::Refuse(status, allow) => {
                        refuse(status, allow, head.head_only, Afterwards::Close, out, date);
                        self.state = State::Closing { refused: true };
                        return Ok(true);
                    }
                    _ => out.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n"),
                }
                (head, Vec::new(), 0)
            }
            State::Body(progress) => *progress,
            other => {
                self.state = other;
                if let State::Closing { refused } = &mut self.state {
                    *refused |= !mem::take(input).is_empty();
                }
                return Ok(false);
            }
        };

        // The last run of data is not copied, so a body that came whole costs no allocation.
        let mut last: &[u8] = &[];
        while !head.body.is_done() && !input.is_empty() {
            kept.extend_from_slice(last);
            let data = head.body.next(input)?;
            length += data.len() as u64;
            if length > config.body_bytes_max {
                return Err(Status::BODY_TOO_LARGE);
            }
            last = if head.route == Route::Echo { data } else { &[] };
        }
        if head.body.is_done() {
            self.respond(head, [&kept, last], out, date);
            return Ok(true);
        }
        kept.extend_from_slice(last);
        self.state = State::Body(Box::new((head, kept, length)));
        Ok(false)
    }

    #[inline]
    fn respond(&mut self, head: Head, echoed: [&[u8]; 2], out: &mut Vec<u8>, date: &Date) {
        let Head { route, head_only, afterwards, .. } = head;
        let (content_type, body) = match route {
            Route::Plaintext => (TEXT, [PLAINTEXT, &[]]),
            Route::Echo => (BYTES, echoed),
            Route::File(path, content_type) => {
                self.state = State::File(FileRequest { path, head_only, content_type, afterwards });
                return;
            }
            Route::Refuse(status, allow) => {
                refuse(status, allow, head_only, afterwards, out, date);
                return self.after(afterwards);
            }
        };
        let length = (body[0].len() + body[1].len()) as u64;
        Response { status: Status::OK, content_type, length, allow: None, afterwards }
            .write_head(out, date);
        if !head_only {
            body.iter().for_each(|part| out.extend_from_slice(part));
        }
        self.after(afterwards);
    }
}

/// A response whose body is its status line.
fn refuse(
    status: Status,
    allow: Option<&str>,
    head_only: bool,
    afterwards: Afterwards,
    out: &mut Vec<u8>,
    date: &Date,
) {
    let length = status.0.len() as u64 + 1;
    Response { status, content_type: TEXT, length, allow, afterwards }.write_head(out, date);
    if !head_only {
        out.extend(status.0.bytes().chain([b'\n']));
    }
}
