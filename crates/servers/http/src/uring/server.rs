//! The loop. Requests are parsed straight from the pool, so its buffers are free again at once.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use io_uring::cqueue;
use onecore_http_proto::{Config, Date, Service, Session};
use onecore_linux::files::{Root, Storage};
use onecore_linux::ring::{
    Completion, Feature, Ledger, Pool, Ring, Setup, Shape, Sockets, Support, TaskRun, Wait,
};
use onecore_model::status::{Counter, Counters};
use onecore_server_common::{Control, EventLoop, IdleClock, Work, Worker};

use crate::uring::connection::{Connection, Receiving, Shared};
use crate::uring::files::BufferPool;
use crate::uring::requests::{PASSING_SLOT, Requests};
use crate::uring::sendfile::Pipes;
use crate::uring::token::Kind;
use crate::uring::upstream::Upstreams;

/// Chains in flight at once. Further files are looked up with ordinary calls.
const FILE_SLOTS: u32 = 1024;

/// With deferred task running, one call hands over about this many however many wait.
const RECEIVES_IN_A_CALL: u64 = 20;

/// Takes more than that, without sleeping, so that more requests share one reading of a file.
const GATHER: Wait =
    Wait::Batch { completions: 256, window: Duration::ZERO, timeout: Duration::ZERO };

/// Fails, as unsupported, where this backend cannot run. Otherwise says whether the kernel has
/// incremental buffers, the one feature that it can do without.
pub fn check_support() -> anyhow::Result<bool> {
    let support = Support::probe()?;
    for feature in [Feature::MultishotAccept, Feature::MultishotReceive, Feature::DeferTaskRun] {
        support.require(feature, "use --backend epoll")?;
    }
    Ok(support.has(Feature::IncrementalBuffers))
}

pub struct Server {
    /// Holds the ring, so it is dropped before the memory that requests point into.
    shared: Shared,
    pool: Pool,
    ledger: Ledger,
    control: Control,
    service: Arc<Service>,
    /// By slot.
    connections: Vec<Option<Connection>>,
    open: usize,
    /// Connections that had a completion in this turn; some more than once.
    touched: Vec<u32>,
    /// Those that found the pool empty and had got nothing. They are armed first.
    starved: Vec<u32>,
    /// Upstreams that had a completion in this turn while they had no owner.
    untended: Vec<u32>,
    idle: IdleClock,
    /// This turn goes on with the receives that its first call left waiting.
    gathers: bool,
    receives: u64,
    empty_pools: u64,
}

impl EventLoop for Server {
    fn run(mut self) -> anyhow::Result<Counters> {
        self.shared.requests.ring.watch(self.control.as_fd(), Kind::Signal.token(0));
        loop {
            while let Some(buffer) = self.ledger.offer() {
                self.pool.offer(buffer);
            }
            let Requests { ring, sockets } = &mut self.shared.requests;
            let timeout = sockets.arm(ring).or((self.open > 0).then(|| self.idle.period()));
            ring.enter(if self.gathers { GATHER } else { Wait::Any(timeout) })?;
            self.shared.woken = self.shared.copies.arrival();
            let received_before = self.receives;
            self.shared.now = Instant::now();
            self.shared.date.set(SystemTime::now());
            while let Some(completion) = self.shared.requests.ring.pop() {
                match Kind::of(completion.user_data()) {
                    (Kind::Accept, _) => self.accepted(&completion),
                    (Kind::Receive, slot) => self.received(slot, &completion),
                    (Kind::Signal, _) => self.restart_stalled(),
                    (Kind::Control, _) if self.control.respond(|| self.counters()).is_break() => {
                        return Ok(self.counters());
                    }
                    (Kind::Control, _) => {
                        self.shared.requests.ring.watch(self.control.as_fd(), Kind::Signal.token(0))
                    }
                    (Kind::UpstreamReceive, index) => self.upstream_received(index, &completion),
                    (Kind::UpstreamSend, index) => {
                        self.shared.upstreams.get(index).send_completed(completion.result());
                        self.touch_upstream(index, completion.result());
                    }
                    (Kind::Ignored, _) => {}
                    (kind, slot) => {
                        occupant(&mut self.connections, slot).completed(
                            kind,
                            completion.result(),
                            self.shared.now,
                        );
                        self.touched.push(slot);
                    }
                }
            }
            let is_behind = self.receives - received_before >= RECEIVES_IN_A_CALL;
            self.gathers = !self.gathers && is_behind && self.shared.root.is_some();
            if !self.gathers {
                self.time_out();
                self.advance();
            }
        }
    }
}

fn occupant(connections: &mut [Option<Connection>], slot: u32) -> &mut Connection {
    connections[slot as usize].as_mut().expect("a connection outlives its requests")
}

/// Shows `take` the bytes that a receive has brought, if any, and counts 1 if there were.
#[inline]
fn lend(
    pool: &Pool,
    ledger: &mut Ledger,
    completion: &Completion,
    take: impl FnOnce(&[u8]),
) -> u64 {
    let (bytes, flags) = (completion.result().max(0) as u32, completion.flags());
    let Some(mut buffer) = cqueue::buffer_select(flags) else { return 0 };
    let span = ledger.take(&mut buffer, bytes, cqueue::buffer_more(flags));
    if bytes > 0 {
        // SAFETY: the span is held until it is released below.
        #[allow(unsafe_code)]
        take(unsafe { pool.bytes(span) });
    }
    ledger.release(span);
    1
}

/// Whether a stream has more to come after a receive that ended so.
fn goes_on(result: i32) -> bool {
    result > 0 || matches!(-result, libc::ENOBUFS | libc::ECANCELED)
}

impl Server {
    pub fn new(
        worker: Worker,
        config: Config,
        root: Option<Arc<Root>>,
        service: Arc<Service>,
        incremental: bool,
        idle: Duration,
        work: Work,
    ) -> anyhow::Result<Self> {
        let setup = Setup {
            submission_entries: 512,
            completion_entries: 2048,
            task_run: TaskRun::Defer,
            registered_ring: true,
            ..Setup::default()
        };
        worker.control.watch_freezes()?;
        let ring = Ring::new(setup)?;
        let mut sockets =
            Sockets::new(worker.listener, Kind::Accept.token(0), Kind::Ignored.token(0));
        // `sendfile` needs an ordinary descriptor.
        let file_slots = if root.is_some() {
            sockets.make_nonblocking();
            Sockets::table_for_files(&ring, FILE_SLOTS)?
        } else {
            sockets.make_direct(&ring, worker.backlog, 0)?
        };
        let (buffers, buffer_bytes) = if incremental { (4, 64 << 10) } else { (64, 8 << 10) };
        let mut upstreams = Upstreams::default();
        upstreams.address = service.proxy.as_ref().map(|it| it.upstream);
        let shape = Shape { buffers, buffer_bytes, incremental };
        Ok(Self {
            pool: Pool::new(&ring, shape)?,
            ledger: Ledger::new(shape),
            shared: Shared {
                buffers: if root.is_some() {
                    BufferPool::new(&ring, worker.count)?
                } else {
                    BufferPool::default()
                },
                requests: Requests { ring, sockets },
                storage: root.as_deref().map_or(Ok(Storage::Device), Root::storage)?,
                hints: Default::default(),
                copies: Default::default(),
                woken: Default::default(),

                pipes: Pipes::new(worker.count),
                upstreams,
                config,
                root,
                file_slots: file_slots.rev().filter(|&slot| slot != PASSING_SLOT).collect(),
                date: Date::at(0),
                work,
                now: Instant::now(),
                chains: 0,
                lookups: 0,
                other_calls: 0,
            },
            control: worker.control,
            connections: Vec::new(),
            open: 0,
            touched: Vec::new(),
            starved: Vec::new(),
            untended: Vec::new(),
            service,
            idle: IdleClock::new(idle),
            gathers: false,
            receives: 0,
            empty_pools: 0,
        })
    }

    #[cold]
    fn restart_stalled(&mut self) {
        self.control.drain();
        let Shared { requests, upstreams, .. } = &mut self.shared;
        for (slot, connection) in (0..).zip(&self.connections) {
            if connection.as_ref().is_some_and(|it| it.receiving == Receiving::Armed) {
                requests.restart_stalled(slot);
            }
        }
        upstreams.restart_stalled(requests);
        requests.ring.mark(Kind::Control.token(0));
    }

    fn accepted(&mut self, completion: &Completion) {
        let Some(slot) = self.shared.requests.sockets.accepted(completion) else { return };
        self.connections.resize_with(self.connections.len().max(slot as usize + 1), || None);
        let session = Session::new(self.service.clone());
        self.connections[slot as usize] = Some(Connection::new(slot, session, self.shared.now));
        self.open += 1;
        self.touched.push(slot);
    }

    fn received(&mut self, slot: u32, completion: &Completion) {
        let (connection, result) = (occupant(&mut self.connections, slot), completion.result());
        self.receives += lend(&self.pool, &mut self.ledger, completion, |bytes| {
            connection.received(bytes, &mut self.shared)
        });
        if !cqueue::more(completion.flags()) {
            connection.receiving =
                if goes_on(result) { Receiving::Unarmed } else { Receiving::Ended };
            // After a reset there is nobody to answer.
            connection.closing |= result < 0 && !goes_on(result);
        }
        let starved = result == -libc::ENOBUFS && self.touched.last() != Some(&slot);
        self.empty_pools += u64::from(result == -libc::ENOBUFS);
        if starved { &mut self.starved } else { &mut self.touched }.push(slot);
    }

    fn upstream_received(&mut self, index: u32, completion: &Completion) {
        let (upstream, result) = (self.shared.upstreams.get(index), completion.result());
        self.receives +=
            lend(&self.pool, &mut self.ledger, completion, |bytes| match upstream.owner {
                Some(slot) => occupant(&mut self.connections, slot).upstream_said(
                    upstream,
                    bytes,
                    &self.shared.date,
                ),
                None => upstream.held.extend_from_slice(bytes),
            });
        if !cqueue::more(completion.flags()) {
            (upstream.is_receiving, upstream.ended) =
                (false, (!goes_on(result)).then_some(result == 0));
        }
        self.empty_pools += u64::from(result == -libc::ENOBUFS);
        self.touch_upstream(index, result);
    }

    #[inline]
    fn touch_upstream(&mut self, index: u32, result: i32) {
        let Some(slot) = self.shared.upstreams.get(index).owner else {
            return self.untended.push(index);
        };
        if result > 0 {
            occupant(&mut self.connections, slot).active_at = self.shared.now;
        }
        self.touched.push(slot);
    }

    fn time_out(&mut self) {
        let Some(cutoff) = self.idle.cutoff(self.shared.now) else { return };
        for (slot, connection) in (0..).zip(&mut self.connections) {
            if let Some(connection) = connection.as_mut().filter(|it| it.active_at < cutoff) {
                connection.time_out(&mut self.shared);
                self.touched.push(slot);
            }
        }
    }

    fn advance(&mut self) {
        for index in self.untended.drain(..) {
            self.shared.upstreams.tend(index, &mut self.shared.requests);
        }
        self.touched.dedup();
        for slot in self.starved.drain(..).chain(self.touched.drain(..)) {
            let closed =
                self.connections[slot as usize].take_if(|it| !it.advance(&mut self.shared));
            self.open -= usize::from(closed.is_some());
        }
    }

    fn counters(&self) -> Counters {
        let Shared { requests, buffers, chains, lookups, other_calls, .. } = &self.shared;
        requests.ring.counters().and([requests.sockets.counter()]).and([
            (
                Counter::Syscalls,
                requests.ring.syscalls() + other_calls + self.shared.upstreams.calls,
            ),
            (Counter::Receives, self.receives),
            (Counter::EmptyPools, self.empty_pools),
            (Counter::FileChains, *chains),
            (Counter::FileLookups, *lookups),
            (Counter::BufferPoolHits, buffers.hits),
            (Counter::BufferPoolFallbacks, buffers.fallbacks),
        ])
    }
}
