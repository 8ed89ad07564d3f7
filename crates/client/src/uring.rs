//! The client's io_uring loop: one system call submits a turn's sends and collects its replies.
//!
//! Each socket has a multishot receive into provided buffers. A send may not wait, and completes
//! only if it falls short. So it is counted as sent at once and taken back if need be, which is
//! safe since a socket gets one send a turn, and none until the ring has settled.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::anyhow;
use io_uring::squeue::Flags;
use io_uring::types::Fd;
use io_uring::{cqueue, opcode};
use onecore_linux::buffer::ALIGNMENT;
use onecore_linux::clock::now_ns;
use onecore_linux::memory::Mapping;
use onecore_linux::ring::{
    Completion, Feature, Ledger, Pool, Ring, Setup, Shape, Support, TaskRun, Wait,
};

use crate::dial;
use crate::protocol::{Protocol, Received};
use crate::traffic::Traffic;
use crate::worker::{IoLoop, Sleep, Turn};

/// Copies of a turn's requests, which the kernel reads when they are submitted.
const OUTGOING_BYTES: usize = 128 << 10;

/// From this size on a plain `send` costs less than the copy that a ring entry needs.
const PLAIN_SEND_BYTES: usize = 16 << 10;

/// Sends in one turn. More would keep the replies waiting, and the server idle afterwards.
const SENDS_MAX: usize = 64;

/// With deferred task running, one call hands over about 20 completions however many wait.
const FULL_BATCH: usize = 16;

/// Fails, as unsupported, where this loop cannot run.
pub fn check_support() -> anyhow::Result<()> {
    Support::probe()?.require(Feature::DeferTaskRun, "use the epoll client")
}

pub struct Uring {
    /// First, so that its requests are cancelled before the memory and the sockets go.
    ring: Ring,
    pool: Pool,
    ledger: Ledger,
    outgoing: Mapping,
    connections: Vec<Connection>,
    /// Connections that may have something to submit.
    queue: VecDeque<u32>,
}

#[derive(Default)]
struct Connection {
    stream: Option<TcpStream>,
    /// Exposes a completion that was meant for an earlier socket.
    generation: u16,
    /// It is in the ring's file table, at its own index. Sockets opened later are not.
    registered: bool,
    receiving: bool,
    connecting: bool,
    /// It is full or still connecting, and a poll waits for it to become writable.
    blocked: bool,
    queued: bool,
}

#[derive(Clone, Copy)]
enum Request {
    Receive,
    Send,
    PollWritable,
    Cancel,
}

impl Connection {
    fn token(&self, index: usize, request: Request) -> u64 {
        (request as u64) << 48 | u64::from(self.generation) << 32 | index as u64
    }

    /// How an entry names its socket.
    fn file(&self, index: usize) -> (Fd, Flags) {
        match &self.stream {
            Some(stream) if !self.registered => (Fd(stream.as_raw_fd()), Flags::empty()),
            _ => (Fd(index as i32), Flags::FIXED_FILE),
        }
    }
}

fn unpack(token: u64) -> (Request, u16, usize) {
    let requests = [Request::Receive, Request::Send, Request::PollWritable, Request::Cancel];
    (requests[(token >> 48) as usize], (token >> 32) as u16, token as u32 as usize)
}

impl IoLoop for Uring {
    fn new(streams: Vec<Option<TcpStream>>) -> anyhow::Result<Self> {
        let shape = match Support::probe()?.has(Feature::IncrementalBuffers) {
            true => Shape { buffers: 4, buffer_bytes: 64 << 10, incremental: true },
            false => Shape { buffers: 64, buffer_bytes: 16 << 10, incremental: false },
        };
        let ring = Ring::new(Setup {
            submission_entries: 256,
            completion_entries: 2048,
            task_run: TaskRun::Defer,
            registered_ring: true,
            ..Setup::default()
        })?;
        ring.register_files(&Vec::from_iter(streams.iter().map(Option::as_ref)))?;
        let connection = |stream: Option<TcpStream>| Connection {
            registered: stream.is_some(),
            stream,
            queued: true,
            ..Connection::default()
        };
        Ok(Self {
            pool: Pool::new(&ring, shape)?,
            ledger: Ledger::new(shape),
            outgoing: Mapping::new(OUTGOING_BYTES + PLAIN_SEND_BYTES)?,
            // A receive is armed at once, so that the close of an idle connection is seen.
            queue: (0..streams.len() as u32).collect(),
            connections: streams.into_iter().map(connection).collect(),
            ring,
        })
    }

    fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.connections
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it.stream.as_ref()?.as_fd())))
    }

    #[inline]
    fn send<P: Protocol>(&mut self, _: &mut Traffic<P>, index: usize) -> anyhow::Result<()> {
        self.enqueue(index);
        Ok(())
    }

    #[inline]
    fn turn<P: Protocol>(
        &mut self,
        traffic: &mut Traffic<P>,
        sleep: Sleep,
    ) -> anyhow::Result<Turn> {
        while let Some(id) = self.ledger.offer() {
            self.pool.offer(id);
        }
        let (had_sends, mut copied_bytes) = (!self.queue.is_empty(), 0);
        for _ in 0..if self.ring.settled() { self.queue.len().min(SENDS_MAX) } else { 0 } {
            let Some(index) = self.queue.pop_front().map(|index| index as usize) else { break };
            self.submit(traffic, index, &mut copied_bytes)
                .map_err(|it| traffic.blame(index, it))?;
            if copied_bytes >= OUTGOING_BYTES {
                break;
            }
        }

        let until_due =
            sleep.due_ns.map(|ns| Duration::from_nanos(ns.saturating_sub(sleep.now_ns)));
        let wait = match self.queue.is_empty() && !sleep.most.is_zero() {
            true => Wait::Any(Some(until_due.map_or(sleep.most, |it| it.min(sleep.most)))),
            false => Wait::Ready,
        };
        self.ring.enter(wait).map_err(|error| anyhow!("cannot enter the ring: {error}"))?;

        let (now_ns, mut completions) = (now_ns(), 0);
        while let Some(completion) = self.ring.pop() {
            let index = unpack(completion.user_data()).2;
            self.completed(traffic, &completion, now_ns).map_err(|it| traffic.blame(index, it))?;
            completions += 1;
        }
        Ok(match completions {
            0 if !had_sends => Turn::Empty,
            ..FULL_BATCH => Turn::Drained,
            _ => Turn::Full,
        })
    }

    /// The last cancellations are still queued, and with them the last closes.
    fn finish<P: Protocol>(&mut self, traffic: &mut Traffic<P>) -> anyhow::Result<()> {
        while traffic.options.cell.churn && self.turn(traffic, Sleep::NONE)? == Turn::Full {}
        Ok(())
    }
}

impl Uring {
    #[inline]
    fn enqueue(&mut self, index: usize) {
        if !std::mem::replace(&mut self.connections[index].queued, true) {
            self.queue.push_back(index as u32);
        }
    }

    /// Connects, arms the receive and sends one message, as far as each is needed.
    #[inline]
    fn submit<P: Protocol>(
        &mut self,
        traffic: &mut Traffic<P>,
        index: usize,
        copied_bytes: &mut usize,
    ) -> anyhow::Result<()> {
        let connection = &mut self.connections[index];
        connection.queued = false;
        let (fd, flags) = connection.file(index);
        let Some(mut stream) = connection.stream.as_ref() else {
            let is_due = traffic.has_unsent(index) && traffic.may_connect(index);
            return if is_due { self.connect(traffic, index) } else { Ok(()) };
        };
        if !connection.connecting && !std::mem::replace(&mut connection.receiving, true) {
            let receive = opcode::RecvMulti::new(fd, Pool::GROUP).build().flags(flags);
            // SAFETY: it receives into the pool, which lasts as long as the ring.
            unsafe { self.ring.push(receive.user_data(connection.token(index, Request::Receive))) };
        }
        if connection.blocked || !traffic.has_unsent(index) {
            return Ok(());
        }

        let whole = traffic.send_with(index, |bytes| {
            if bytes.len() >= PLAIN_SEND_BYTES {
                return stream.write(bytes);
            }
            let copy = self.outgoing.slice_mut(*copied_bytes..*copied_bytes + bytes.len());
            copy.copy_from_slice(bytes);
            *copied_bytes += bytes.len().next_multiple_of(ALIGNMENT);
            let send = opcode::Send::new(fd, copy.as_ptr(), copy.len() as u32)
                .flags(libc::MSG_DONTWAIT | libc::MSG_WAITALL)
                .build()
                .flags(flags | Flags::SKIP_SUCCESS);
            // SAFETY: a send that may not wait is done with the copy once the ring has settled,
            // and only then is `outgoing` written again.
            unsafe { self.ring.push(send.user_data(connection.token(index, Request::Send))) };
            Ok(bytes.len())
        })?;
        if !whole {
            self.await_writable(index);
        } else if traffic.has_unsent(index) {
            self.enqueue(index);
        }
        Ok(())
    }

    fn connect<P: Protocol>(&mut self, traffic: &Traffic<P>, index: usize) -> anyhow::Result<()> {
        let target = traffic.options.target;
        let stream = dial::start_connecting(target, traffic.number(index));
        let connection = &mut self.connections[index];
        connection.stream = Some(stream.map_err(|error| dial::explain(target, &error))?);
        connection.connecting = true;
        self.await_writable(index);
        Ok(())
    }

    fn await_writable(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        connection.blocked = true;
        let (fd, flags) = connection.file(index);
        let poll = opcode::PollAdd::new(fd, libc::POLLOUT as u32).build().flags(flags);
        // SAFETY: a poll points to no memory.
        unsafe { self.ring.push(poll.user_data(connection.token(index, Request::PollWritable))) };
    }

    #[inline]
    fn completed<P: Protocol>(
        &mut self,
        traffic: &mut Traffic<P>,
        completion: &Completion,
        now_ns: u64,
    ) -> anyhow::Result<()> {
        let (request, generation, index) = unpack(completion.user_data());
        let (result, flags) = (completion.result(), completion.flags());
        // Even a stale completion has used a buffer.
        let span = cqueue::buffer_select(flags).map(|mut id| {
            let span = self.ledger.take(&mut id, result.max(0) as u32, cqueue::buffer_more(flags));
            self.ledger.release(span);
            span
        });
        let connection = &mut self.connections[index];
        if generation != connection.generation {
            return Ok(());
        }
        let error = || io::Error::from_raw_os_error(-result);
        match request {
            Request::Receive => {
                connection.receiving = cqueue::more(flags);
                let mut received = Received::default();
                match (result, span) {
                    (1.., Some(span)) => {
                        // SAFETY: the kernel has finished with these bytes, and their buffer is
                        // offered again only in the next turn.
                        let bytes = unsafe { self.pool.bytes(span) };
                        traffic.check(index, bytes, &mut received)?;
                    }
                    _ if result == -libc::ENOBUFS => {
                        self.enqueue(index);
                        return Ok(());
                    }
                    _ => traffic.ended(index, (result < 0).then(error), &mut received)?,
                }
                if let Some(last_bytes) = traffic.replied(index, received, now_ns) {
                    connection.stream.iter().for_each(|it| dial::send_last(it, &last_bytes));
                    self.close(index).map_err(|error| anyhow!("cannot close: {error}"))?;
                }
            }
            Request::Send => {
                traffic.fell_short(index, usize::try_from(result).map_err(|_| error()))?;
                self.await_writable(index);
            }
            Request::PollWritable => {
                connection.blocked = false;
                if let (true, Some(stream)) = (connection.connecting, &connection.stream) {
                    connection.connecting = false;
                    traffic.connected(index, now_ns);
                    if result != i32::from(libc::POLLOUT) {
                        dial::finish_connecting(traffic.options.target, stream)?;
                    }
                }
            }
            Request::Cancel => {}
        }
        self.enqueue(index);
        Ok(())
    }

    /// A pending request would keep the socket open, so each is cancelled.
    fn close(&mut self, index: usize) -> io::Result<()> {
        let Connection { generation, queued, .. } = self.connections[index];
        let fresh =
            Connection { generation: generation.wrapping_add(1), queued, ..Connection::default() };
        let old = std::mem::replace(&mut self.connections[index], fresh);
        for (pending, request) in
            [(old.receiving, Request::Receive), (old.blocked, Request::PollWritable)]
        {
            if pending {
                self.ring.cancel(old.token(index, request), old.token(index, Request::Cancel));
            }
        }
        if old.registered { self.ring.unregister_file(index as u32) } else { Ok(()) }
    }
}
