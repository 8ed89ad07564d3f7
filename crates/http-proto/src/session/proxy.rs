//! A session while it relays a request. The loop holds a connection to the upstream for as long
//! as [`Session::is_relaying`], and calls on these.

use std::mem;

use super::{Session, State};
use crate::response::{Afterwards, refuse};
use crate::{Date, Relayed, Status};

impl Session {
    #[inline]
    pub fn is_relaying(&self) -> bool {
        matches!(self.state, State::Relay(_))
    }

    /// Whether the client has part of a body that only the close would end. It would take an
    /// orderly close for the end, so the loop must reset the connection.
    #[inline]
    pub fn is_cut_short(&self) -> bool {
        self.was_cut || matches!(&self.state, State::Relay(it) if it.ends_by_closing())
    }

    /// Whether more of the request's body is wanted now. It is not while the last part waits to be
    /// taken, so a slow upstream stalls its client.
    #[inline]
    pub fn wants_body(&self) -> bool {
        self.for_upstream.is_empty()
            && matches!(&self.state, State::Relay(it) if !it.request.body.is_done())
    }

    /// Whether there is more to send to the upstream. If so it replaces `bytes`, which must have
    /// been sent.
    #[inline]
    pub fn take_for_upstream(&mut self, bytes: &mut Vec<u8>) -> bool {
        let State::Relay(relay) = &mut self.state else { return false };
        if self.for_upstream.is_empty() {
            return false;
        }
        relay.replayable &= !mem::replace(&mut relay.taken, true);
        mem::swap(bytes, &mut self.for_upstream);
        self.for_upstream.clear();
        true
    }

    /// Appends what these bytes from the upstream become for the client.
    #[inline]
    pub fn upstream_said(&mut self, bytes: &[u8], out: &mut Vec<u8>, date: &Date) -> Relayed {
        let State::Relay(relay) = &mut self.state else { return Relayed::Close };
        match relay.relay_response(bytes, out, date) {
            Ok(Relayed::Unfinished) => Relayed::Unfinished,
            Ok(relayed) => {
                let is_all_taken = self.for_upstream.is_empty();
                self.end_relay(None, out, date);
                if is_all_taken { relayed } else { Relayed::Close }
            }
            Err(()) => {
                self.end_relay(Some(Status::BAD_GATEWAY), out, date);
                Relayed::Close
            }
        }
    }

    /// The connection to the upstream has ended, `cleanly` or with an error, or could not be made.
    /// One that was `reused` may have been closed for idleness as our request was on its way.
    pub fn upstream_ended(
        &mut self,
        cleanly: bool,
        reused: bool,
        out: &mut Vec<u8>,
        date: &Date,
    ) -> Relayed {
        let State::Relay(relay) = &mut self.state else { return Relayed::Close };
        if reused && mem::take(&mut relay.replayable) {
            return Relayed::Retry;
        }
        let is_whole = cleanly && relay.relay_end(out);
        self.end_relay((!is_whole).then_some(Status::BAD_GATEWAY), out, date);
        Relayed::Close
    }

    pub(super) fn time_out_relay(&mut self, out: &mut Vec<u8>, date: &Date) {
        let status = if self.wants_body() { Status::TIMEOUT } else { Status::GATEWAY_TIMEOUT };
        self.end_relay(Some(status), out, date);
    }

    #[inline]
    pub(super) fn relay_body(&mut self, input: &mut &[u8]) -> Result<(), Status> {
        let State::Relay(relay) = &mut self.state else { return Ok(()) };
        if relay.taken && !self.for_upstream.is_empty() {
            return Ok(());
        }
        match relay.relay_body(input, &mut self.for_upstream) {
            // A second response cannot begin within the first.
            Err(_) if relay.has_answered() => {
                self.was_cut = relay.ends_by_closing();
                self.state = State::Closing { refused: true };
                *input = &[];
                Ok(())
            }
            other => other,
        }
    }

    /// Within a response, only closing can tell the client of a `failure`.
    #[inline]
    fn end_relay(&mut self, failure: Option<Status>, out: &mut Vec<u8>, date: &Date) {
        let State::Relay(relay) = mem::take(&mut self.state) else { return };
        self.for_upstream.clear();
        self.for_upstream.shrink_to(4 << 10);
        let is_unread = !relay.request.body.is_done();
        let is_cut = failure.is_some() && relay.has_answered();
        self.was_cut = is_cut && relay.ends_by_closing();
        let afterwards =
            if is_unread || is_cut { Afterwards::Close } else { relay.request.afterwards };
        if let Some(status) = failure.filter(|_| !is_cut) {
            refuse(status, None, relay.request.head_only, afterwards, out, date);
        }
        if afterwards == Afterwards::Close {
            self.state = State::Closing { refused: is_unread };
        }
    }
}
