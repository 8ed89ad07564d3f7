//! Connections to a proxy's upstream. Each carries one request at a time, and is kept for the next.
//!
//! Invariant: one is dropped only with no request on it left, or after the ring.
#![allow(unsafe_code)]

use std::io;
use std::net::{SocketAddr, TcpStream};

use onecore_http_proto::{Relayed, Session};
use onecore_linux::net;
use onecore_server_common::UPSTREAM_IDLE_MAX;
use slab::Slab;

use crate::uring::HELD_BYTES_MAX;
use crate::uring::job::{Job, Lent};
use crate::uring::requests::Requests;
use crate::uring::token::Kind;

pub struct Upstream {
    stream: TcpStream,
    /// The slot of the client that it works for.
    pub owner: Option<u32>,
    pub reused: bool,
    /// What the owner's session last said of it.
    pub relayed: Relayed,
    request: Vec<u8>,
    sent: usize,
    /// It owns `request` while that is being sent.
    pub job: Job,
    /// After a failed send it sends no more, and the receiving side learns the rest.
    is_broken: bool,
    pub is_receiving: bool,
    /// Bytes that the owner could not take yet.
    pub held: Vec<u8>,
    /// Whether the stream ended cleanly, once it has ended.
    pub ended: Option<bool>,
    is_closing: bool,
}

impl Upstream {
    /// Sends what the session has for it, and receives unless too much is held.
    #[inline]
    pub fn keep_going(&mut self, index: u32, session: &mut Session, requests: &mut Requests) {
        if self.is_drained() && session.take_for_upstream(&mut self.request) {
            self.sent = 0;
        }
        if self.job.is_running() && self.ended.is_some() {
            // It would block a worker thread; see `RoomWait`.
            requests.cancel(Kind::UpstreamSend, index);
        } else if !self.job.is_running() && !self.is_broken && !self.is_drained() {
            let request = std::mem::take(&mut self.request);
            requests.send_upstream(&mut self.job, index, &self.stream, request, self.sent);
        }
        match (self.is_receiving, self.ended.is_none() && self.held.len() < HELD_BYTES_MAX) {
            (true, false) => requests.cancel(Kind::UpstreamReceive, index),
            (false, true) => self.receive(index, requests),
            _ => {}
        }
    }

    fn receive(&mut self, index: u32, requests: &mut Requests) {
        requests.receive_upstream(index, &self.stream);
        self.is_receiving = true;
    }

    #[inline]
    pub fn send_completed(&mut self, result: i32) {
        // SAFETY: the loop passes each completion to its own upstream, once.
        if let Lent::Bytes(request) = unsafe { self.job.completed() } {
            self.request = request;
        }
        self.is_broken = result <= 0;
        self.sent += result.max(0) as usize;
    }

    #[inline]
    fn is_drained(&self) -> bool {
        !self.job.is_running() && self.sent == self.request.len()
    }

    /// Whether it has neither closed nor said too much.
    #[inline]
    fn is_clean(&self) -> bool {
        self.held.is_empty() && self.ended.is_none()
    }
}

#[derive(Default)]
pub struct Upstreams {
    pub address: Option<SocketAddr>,
    all: Slab<Upstream>,
    /// The last to be used is the first to be used again.
    idle: Vec<u32>,
    pub calls: u64,
}

impl Upstreams {
    #[inline]
    pub fn get(&mut self, index: u32) -> &mut Upstream {
        &mut self.all[index as usize]
    }

    #[inline]
    pub fn take(&mut self, owner: u32) -> io::Result<u32> {
        let Some(index) = self.idle.pop() else { return self.open(owner, Vec::new()) };
        let upstream = self.get(index);
        (upstream.owner, upstream.relayed) = (Some(owner), Relayed::Unfinished);
        Ok(index)
    }

    fn open(&mut self, owner: u32, request: Vec<u8>) -> io::Result<u32> {
        self.calls += 3;
        let upstream = Upstream {
            stream: net::start_connecting(self.address.ok_or(io::ErrorKind::NotConnected)?)?,
            owner: Some(owner),
            reused: false,
            relayed: Relayed::Unfinished,
            request,
            sent: 0,
            job: Job::default(),
            is_broken: false,
            is_receiving: false,
            held: Vec::new(),
            ended: None,
            is_closing: false,
        };
        Ok(self.all.insert(upstream) as u32)
    }

    /// Does as the session has said. Returns the connection that its owner goes on with, if any.
    #[inline]
    pub fn settle(&mut self, index: u32, requests: &mut Requests) -> io::Result<Option<u32>> {
        let upstream = &mut self.all[index as usize];
        let is_reusable =
            upstream.is_drained() && upstream.is_clean() && self.idle.len() < UPSTREAM_IDLE_MAX;
        let retry = match (upstream.relayed, upstream.owner) {
            (Relayed::Unfinished, _) => return Ok(Some(index)),
            (Relayed::Reusable, _) if is_reusable => {
                (upstream.owner, upstream.reused) = (None, true);
                upstream.held.shrink_to(0);
                if !upstream.is_receiving {
                    upstream.receive(index, requests);
                }
                self.idle.push(index);
                return Ok(None);
            }
            (Relayed::Retry, Some(owner)) => Some((owner, upstream.request.clone())),
            _ => None,
        };
        self.close(index, requests);
        retry.map(|(owner, request)| self.open(owner, request)).transpose()
    }

    pub fn restart_stalled(&self, requests: &mut Requests) {
        for (index, upstream) in self.all.iter().filter(|(_, it)| it.is_receiving) {
            requests.restart_stalled_upstream(index as u32, &upstream.stream);
        }
    }

    /// After a completion for one that has no owner.
    pub fn tend(&mut self, index: u32, requests: &mut Requests) {
        let Some(upstream) = self.all.get_mut(index as usize).filter(|it| it.owner.is_none())
        else {
            return;
        };
        if upstream.is_closing || !upstream.is_clean() {
            self.idle.retain(|&idle| idle != index);
            self.close(index, requests);
        } else if !upstream.is_receiving {
            upstream.receive(index, requests);
        }
    }

    fn close(&mut self, index: u32, requests: &mut Requests) {
        let upstream = self.get(index);
        (upstream.owner, upstream.is_closing) = (None, true);
        if upstream.job.is_running() {
            requests.cancel(Kind::UpstreamSend, index);
        }
        if upstream.is_receiving {
            requests.cancel(Kind::UpstreamReceive, index);
        }
        if !upstream.job.is_running() && !upstream.is_receiving {
            self.calls += 1;
            self.all.remove(index as usize);
        }
    }
}
