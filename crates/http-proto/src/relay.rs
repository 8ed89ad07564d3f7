//! One request on its way to the upstream, and its response on the way back.
//!
//! Each message is framed anew for the next hop, so that hop cannot disagree with us on where it
//! ends. Trailers are dropped.

use httparse::Header;

use crate::forward::{end_to_end, write, write_data, write_field, write_framing};
use crate::head::Head;
use crate::response::Afterwards;
use crate::{Date, Status, reply};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// What the loop should do with its connection to the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relayed {
    Unfinished,
    /// It is no longer needed, and may carry another request if all that was taken has been sent.
    Reusable,
    Close,
    /// Close it, and send the same bytes on a new one.
    Retry,
}

#[derive(Debug)]
pub(crate) struct Relay {
    /// The client's request. Its body is what has not been relayed yet.
    pub request: Head,
    chunked_request: bool,
    /// The upstream may get it twice: it is idempotent, and went out in one piece.
    pub replayable: bool,
    /// Whether the loop has taken any of the request.
    pub taken: bool,
    /// The start of a head that came in pieces.
    partial: Vec<u8>,
    /// Once its head has gone to the client, with whether its body goes in chunks.
    response: Option<(reply::Head, bool)>,
}

impl Relay {
    pub fn new(request: Head, idempotent: bool, chunked_request: bool) -> Self {
        Self {
            request,
            chunked_request,
            replayable: idempotent,
            taken: false,
            partial: Vec::new(),
            response: None,
        }
    }

    pub fn has_answered(&self) -> bool {
        self.response.is_some()
    }

    /// Whether the response has begun, with neither a length nor chunks.
    pub fn ends_by_closing(&self) -> bool {
        self.response.is_some_and(|(head, chunked)| !chunked && head.length.is_none())
    }

    /// Moves as much of the request's body as `input` has.
    pub fn relay_body(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Status> {
        while !self.request.body.is_done() && !input.is_empty() {
            write_data(out, self.chunked_request, self.request.body.next(input)?);
            if self.chunked_request && self.request.body.is_done() {
                out.extend_from_slice(LAST_CHUNK);
            }
        }
        Ok(())
    }

    /// Moves bytes of the response. An error is the upstream's.
    #[inline]
    pub fn relay_response(
        &mut self,
        mut bytes: &[u8],
        out: &mut Vec<u8>,
        date: &Date,
    ) -> Result<Relayed, ()> {
        self.replayable = false;
        while self.response.is_none() {
            if !self.relay_head(&mut bytes, out, date)? {
                return Ok(Relayed::Unfinished);
            }
        }
        let Some((head, chunked)) = &mut self.response else { return Err(()) };
        let Some(body) = &mut head.body else {
            write_data(out, *chunked, bytes);
            return Ok(Relayed::Unfinished);
        };
        while !body.is_done() && !bytes.is_empty() {
            write_data(out, *chunked, body.next(&mut bytes).map_err(drop)?);
        }
        if !body.is_done() {
            return Ok(Relayed::Unfinished);
        }
        if *chunked {
            out.extend_from_slice(LAST_CHUNK);
        }
        // Bytes that nobody asked for could be taken for the next client's response.
        let is_clean = !head.closes && bytes.is_empty() && self.request.body.is_done();
        Ok(if is_clean { Relayed::Reusable } else { Relayed::Close })
    }

    /// The upstream has closed. Returns whether that is how its response ends.
    pub fn relay_end(&mut self, out: &mut Vec<u8>) -> bool {
        let Some((reply::Head { body: None, .. }, chunked)) = self.response else { return false };
        if chunked {
            out.extend_from_slice(LAST_CHUNK);
        }
        true
    }

    /// Takes one head from the front of `bytes`, and returns whether it was whole.
    #[inline]
    fn relay_head(
        &mut self,
        bytes: &mut &[u8],
        out: &mut Vec<u8>,
        date: &Date,
    ) -> Result<bool, ()> {
        let earlier = self.partial.len();
        if earlier > 0 {
            self.partial.extend_from_slice(bytes);
        }
        let (request, mut framing) = (&mut self.request, Err(()));
        let head_only = request.head_only;
        let parsed = reply::Head::parse_with(
            if earlier > 0 { &self.partial } else { bytes },
            head_only,
            &mut |head, response| {
                framing = write_response(head, response, request, out, date);
            },
        );
        let Some((head, length)) = parsed.map_err(drop)? else {
            self.partial.extend_from_slice(if earlier > 0 { &[] } else { bytes });
            return Ok(false);
        };
        self.partial.clear();
        *bytes = &bytes[length - earlier..];
        self.response = Some((head, framing?)).filter(|_| head.status >= 200);
        Ok(true)
    }
}

/// Returns whether the body is to go in chunks, and settles what becomes of the client's connection.
#[inline]
fn write_response(
    head: &reply::Head,
    response: &httparse::Response<'_, '_>,
    request: &mut Head,
    out: &mut Vec<u8>,
    date: &Date,
) -> Result<bool, ()> {
    let (mut has_date, mut declared) = (false, None);
    for Header { name, value } in &*response.headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        has_date |= is("date");
        // We asked for no other coding, and may not pass a folded line on.
        if value.contains(&b'\n')
            || is("transfer-encoding") && !value.eq_ignore_ascii_case(b"chunked")
        {
            return Err(());
        } else if is("content-length") {
            declared = Some(*value);
        }
    }
    match head.status {
        ..100 | 101 => return Err(()),
        ..200 if head.status == 100 || !request.modern => return Ok(false),
        _ => {}
    }
    let reason = response.reason.unwrap_or_default();
    write(
        out,
        &["HTTP/1.1 ", itoa::Buffer::new().format(head.status), " ", reason].map(str::as_bytes),
    );
    end_to_end(response.headers).for_each(|it| write_field(out, it.name, it.value));
    if head.status < 200 {
        out.extend_from_slice(b"\r\n\r\n");
        return Ok(false);
    }
    if !has_date {
        write_field(out, "Date", date.text.as_bytes());
    }
    let chunked = head.length.is_none() && request.modern;
    match head.status {
        204 => {}
        // It is the length of a body that is not sent.
        status if status == 304 || request.head_only => {
            declared.into_iter().for_each(|it| write_field(out, "Content-Length", it))
        }
        _ => write_framing(out, chunked, head.length),
    }
    if head.length.is_none() && !chunked {
        request.afterwards = Afterwards::Close;
    }
    out.extend_from_slice(request.afterwards.ending().as_bytes());
    Ok(chunked)
}
