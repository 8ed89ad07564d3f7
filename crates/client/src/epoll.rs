//! The client's epoll loop: a `send` and a `recv` for each message.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::anyhow;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use onecore_linux::buffer::Buffer;
use onecore_linux::clock::{Alarm, now_ns};

use crate::dial;
use crate::protocol::{Protocol, Received};
use crate::traffic::Traffic;
use crate::worker::{IoLoop, Sleep, Turn};

const ALARM: Token = Token(usize::MAX);
const READ_BYTES: usize = 256 << 10;

pub struct Epoll {
    sockets: Sockets,
    events: Events,
    alarm: Alarm,
    alarm_at_ns: u64,
}

struct Sockets {
    poll: Poll,
    all: Vec<Option<Socket>>,
    buffer: Buffer,
}

struct Socket {
    stream: TcpStream,
    connecting: bool,
    /// It is full or still connecting, and will give an edge when it has room.
    blocked: bool,
}

impl IoLoop for Epoll {
    fn new(streams: Vec<Option<TcpStream>>) -> anyhow::Result<Self> {
        let (poll, alarm) = (Poll::new()?, Alarm::new()?);
        poll.registry().register(&mut SourceFd(&alarm.as_raw_fd()), ALARM, Interest::READABLE)?;
        let mut sockets = Sockets { poll, all: Vec::new(), buffer: Buffer::new(READ_BYTES)? };
        for (index, stream) in streams.into_iter().enumerate() {
            let socket = stream.map(|stream| sockets.register(index, stream, false)).transpose()?;
            sockets.all.push(socket);
        }
        Ok(Self { sockets, events: Events::with_capacity(1024), alarm, alarm_at_ns: 0 })
    }

    fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.sockets
            .all
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it.as_ref()?.stream.as_fd())))
    }

    #[inline]
    fn send<P: Protocol>(&mut self, traffic: &mut Traffic<P>, index: usize) -> anyhow::Result<()> {
        self.sockets.send(traffic, index)
    }

    #[inline]
    fn turn<P: Protocol>(
        &mut self,
        traffic: &mut Traffic<P>,
        sleep: Sleep,
    ) -> anyhow::Result<Turn> {
        if let Some(due_ns) = sleep.due_ns.filter(|&due_ns| due_ns != self.alarm_at_ns) {
            self.alarm_at_ns = due_ns;
            self.alarm.set(due_ns).map_err(|error| anyhow!("cannot set a timer: {error}"))?;
        }
        match self.sockets.poll.poll(&mut self.events, Some(sleep.most)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Turn::Full),
            other => other.map_err(|error| anyhow!("cannot poll: {error}"))?,
        }
        for event in self.events.iter().filter(|event| event.token() != ALARM) {
            let index = event.token().0;
            self.sockets.serve(traffic, index, event).map_err(|it| traffic.blame(index, it))?;
        }
        Ok(match self.events.iter().count() {
            0 => Turn::Empty,
            count if count < self.events.capacity() => Turn::Drained,
            _ => Turn::Full,
        })
    }
}

impl Sockets {
    fn register(
        &self,
        index: usize,
        stream: TcpStream,
        connecting: bool,
    ) -> std::io::Result<Socket> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(
            &mut SourceFd(&stream.as_raw_fd()),
            Token(index),
            interest,
        )?;
        Ok(Socket { stream, connecting, blocked: connecting })
    }

    /// Writes the messages issued so far.
    #[inline]
    fn send<P: Protocol>(&mut self, traffic: &mut Traffic<P>, index: usize) -> anyhow::Result<()> {
        while traffic.has_unsent(index) {
            match &mut self.all[index] {
                Some(socket) if socket.blocked => break,
                Some(socket) => {
                    socket.blocked = !traffic.send_with(index, |it| socket.stream.write(it))?;
                }
                None if !traffic.may_connect(index) => break,
                None => {
                    let target = traffic.options.target;
                    let socket = dial::start_connecting(target, traffic.number(index))
                        .and_then(|stream| self.register(index, stream, true));
                    self.all[index] = Some(socket.map_err(|it| dial::explain(target, &it))?);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn serve<P: Protocol>(
        &mut self,
        traffic: &mut Traffic<P>,
        index: usize,
        event: &Event,
    ) -> anyhow::Result<()> {
        let Some(socket) = &mut self.all[index] else { return Ok(()) };
        if std::mem::take(&mut socket.connecting) {
            traffic.connected(index, now_ns());
            dial::finish_connecting(traffic.options.target, &socket.stream)?;
        }
        socket.blocked &= !event.is_writable();
        let closed = event.is_read_closed() || event.is_error();
        if event.is_readable() || closed {
            let received = read(traffic, index, &socket.stream, &mut self.buffer, closed)?;
            if let Some(last_bytes) = traffic.replied(index, received, now_ns()) {
                dial::send_last(&socket.stream, &last_bytes);
                self.all[index] = None;
            }
        }
        self.send(traffic, index)
    }
}

/// Reads and checks what has arrived. A short read proves the socket drained, unless the server
/// has `closed` it: then no further edge would come to tell of that.
#[inline]
fn read<P: Protocol>(
    traffic: &mut Traffic<P>,
    index: usize,
    stream: &TcpStream,
    buffer: &mut Buffer,
    closed: bool,
) -> anyhow::Result<Received> {
    let mut received = Received::default();
    loop {
        let bytes = match buffer.receive(stream, READ_BYTES) {
            Ok([]) => return traffic.ended(index, None, &mut received).map(|()| received),
            Ok(received) => received,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(received),
            Err(error) => {
                return traffic.ended(index, Some(error), &mut received).map(|()| received);
            }
        };
        traffic.check(index, bytes, &mut received)?;
        if received.last || (bytes.len() < READ_BYTES && !closed) {
            return Ok(received);
        }
    }
}
