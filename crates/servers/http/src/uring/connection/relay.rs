//! The steps by which a connection relays a request. They run beside its own job in flight.

use onecore_http_proto::{Date, Relayed};

use super::{Connection, Shared};
use crate::uring::HELD_BYTES_MAX;
use crate::uring::upstream::Upstream;

impl Connection {
    /// Bytes from its upstream, which are held unless they can go straight to the output.
    #[inline]
    pub fn upstream_said(&mut self, upstream: &mut Upstream, bytes: &[u8], date: &Date) {
        if self.takes_output()
            && upstream.held.is_empty()
            && upstream.relayed == Relayed::Unfinished
        {
            upstream.relayed = self.session.upstream_said(bytes, &mut self.out, date);
        } else {
            upstream.held.extend_from_slice(bytes);
        }
    }

    /// Does one thing with the upstream, and returns whether there may be another.
    #[inline]
    pub(super) fn relay(&mut self, shared: &mut Shared) -> bool {
        let (takes_output, Shared { upstreams, requests, date, .. }) =
            (self.takes_output(), shared);
        let next = match self.upstream {
            None if self.closing || !takes_output => return false,
            None => upstreams.take(self.slot).map(Some),
            Some(index) => {
                let upstream = upstreams.get(index);
                if upstream.relayed == Relayed::Unfinished {
                    upstream.relayed = match upstream.ended {
                        _ if self.closing || !self.session.is_relaying() => Relayed::Close,
                        _ if takes_output && !upstream.held.is_empty() => {
                            // In parts, or a peer that does not read would hold all of it twice.
                            let part = upstream.held.len().min(HELD_BYTES_MAX);
                            let relayed = self.session.upstream_said(
                                &upstream.held[..part],
                                &mut self.out,
                                date,
                            );
                            upstream.held.drain(..part);
                            relayed
                        }
                        Some(cleanly) if takes_output && !upstream.job.is_running() => self
                            .session
                            .upstream_ended(cleanly, upstream.reused, &mut self.out, date),
                        _ => {
                            upstream.keep_going(index, &mut self.session, requests);
                            return false;
                        }
                    };
                }
                upstreams.settle(index, requests)
            }
        };
        self.upstream = next.unwrap_or_else(|_| {
            self.session.upstream_ended(false, false, &mut self.out, date);
            None
        });
        true
    }
}
