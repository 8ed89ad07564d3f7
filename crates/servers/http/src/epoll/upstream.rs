//! Connections to a proxy's upstream. Each carries one request at a time, and is kept for the next.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use onecore_http_proto::{Relayed, Session};
use onecore_linux::net;
use onecore_server_common::UPSTREAM_IDLE_MAX;
use slab::Slab;

/// Set in the token of each of these sockets.
pub const UPSTREAM: usize = 1 << (usize::BITS - 2);

pub struct Upstream {
    pub stream: TcpStream,
    /// The key of the client that it works for.
    owner: Option<usize>,
    pub reused: bool,
    request: Vec<u8>,
    sent: usize,
    writable: bool,
    pub readable: bool,
    pub reads_until_eagain: bool,
}

impl Upstream {
    /// Sends what the session has for it, and returns whether that made a system call. After an
    /// error it sends no more, and the receiving side learns the rest.
    #[inline]
    pub fn send(&mut self, session: &mut Session) -> bool {
        if self.sent == self.request.len() && session.take_for_upstream(&mut self.request) {
            self.sent = 0;
        }
        if !self.writable || self.is_drained() {
            return false;
        }
        match net::send(&self.stream, &self.request[self.sent..], false) {
            Ok(bytes) => self.sent += bytes,
            Err(error) => self.readable |= error.kind() != ErrorKind::WouldBlock,
        }
        self.writable = self.is_drained();
        true
    }

    #[inline]
    pub fn is_drained(&self) -> bool {
        self.sent == self.request.len()
    }
}

pub struct Upstreams {
    address: SocketAddr,
    registry: Registry,
    pub all: Slab<Upstream>,
    /// The last to be used is the first to be used again.
    idle: Vec<usize>,
    pub calls: u64,
}

impl Upstreams {
    pub fn new(address: SocketAddr, registry: Registry) -> Self {
        Self { address, registry, all: Slab::new(), idle: Vec::new(), calls: 0 }
    }

    #[inline]
    pub fn take(&mut self, owner: usize) -> io::Result<usize> {
        let Some(index) = self.idle.pop() else { return self.open(owner, Vec::new()) };
        self.all[index].owner = Some(owner);
        Ok(index)
    }

    fn open(&mut self, owner: usize, request: Vec<u8>) -> io::Result<usize> {
        self.calls += 4;
        let mut stream = TcpStream::from_std(net::start_connecting(self.address)?);
        let entry = self.all.vacant_entry();
        let index = entry.key();
        self.registry.register(
            &mut stream,
            Token(UPSTREAM | index),
            Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY,
        )?;
        entry.insert(Upstream {
            stream,
            owner: Some(owner),
            reused: false,
            request,
            sent: 0,
            writable: true,
            readable: false,
            reads_until_eagain: false,
        });
        Ok(index)
    }

    /// Does as the session has said. Returns the connection that its owner goes on with, if any.
    #[inline]
    pub fn settle(&mut self, index: usize, relayed: Relayed) -> io::Result<Option<usize>> {
        let upstream = &mut self.all[index];
        // One that is still readable has closed, or has said too much.
        let is_clean = upstream.is_drained() && !upstream.readable;
        match (relayed, upstream.owner) {
            (Relayed::Unfinished, _) => return Ok(Some(index)),
            (Relayed::Reusable, _) if is_clean && self.idle.len() < UPSTREAM_IDLE_MAX => {
                (upstream.owner, upstream.reused) = (None, true);
                self.idle.push(index);
            }
            (Relayed::Retry, Some(owner)) => {
                let request = self.close(index).request;
                return self.open(owner, request).map(Some);
            }
            _ => drop(self.close(index)),
        }
        Ok(None)
    }

    pub fn close(&mut self, index: usize) -> Upstream {
        self.calls += 1;
        self.all.remove(index)
    }

    /// Returns the key of the client that now has something to do. The event may be for an earlier
    /// socket with the same token, so only a read is believed.
    #[inline]
    pub fn notice(&mut self, event: &Event) -> Option<usize> {
        let index = event.token().0 & !UPSTREAM;
        let upstream = self.all.get_mut(index)?;
        let closed = event.is_read_closed() || event.is_error();
        if upstream.owner.is_some() {
            upstream.writable |= event.is_writable();
            upstream.reads_until_eagain |= closed || event.is_priority();
            upstream.readable |= event.is_readable() || closed;
            return upstream.owner;
        }
        self.calls += 1;
        if !upstream.stream.peek(&mut [0]).is_err_and(|it| it.kind() == ErrorKind::WouldBlock) {
            self.idle.retain(|&idle| idle != index);
            self.close(index);
        }
        None
    }
}
