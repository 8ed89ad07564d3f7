//! The textbook loop: multishot accept, a buffer per connection, one system call per turn.
//!
//! Invariant: each connection has exactly one request outstanding, a receive or a send, and
//! that request holds its buffer. We receive again only once all was sent, so sends cannot
//! overtake each other and a slow peer stalls itself and nobody else.

use std::os::fd::AsFd;

use io_uring::opcode;
use io_uring::types::Fd;
use onecore_contract::status::{Counters, Settings};
use onecore_ring::{Ring, Setup, Sockets, Wait};
use onecore_serve::{Control, EventLoop, Work, Worker};

use onecore_sys::buffer::Buffer;

use crate::token::Token;

/// Only the part that messages fill becomes resident.
const BUFFER_BYTES: usize = 64 << 10;

pub fn settings() -> Settings {
    Settings::from_iter([
        ("mode".into(), "plain".into()),
        ("buffer_bytes".into(), BUFFER_BYTES.into()),
    ])
}

pub struct Server {
    ring: Ring,
    sockets: Sockets,
    control: Control,
    /// By descriptor.
    connections: Vec<Connection>,
    work: Work,
    receives: u64,
    sends: u64,
}

#[derive(Default)]
struct Connection {
    buffer: Buffer,
    filled_bytes: u32,
    sent_bytes: u32,
}

impl EventLoop for Server {
    fn run(mut self) -> anyhow::Result<Counters> {
        self.ring.watch(self.control.as_fd(), Token::Control.pack());
        loop {
            let timeout = self.sockets.arm(&mut self.ring);
            self.ring.enter(Wait::Any(timeout))?;
            while let Some(completion) = self.ring.pop() {
                match Token::unpack(completion.user_data()) {
                    Token::Accept => {
                        if let Some(slot) = self.sockets.accepted(&completion) {
                            self.open(slot);
                        }
                    }
                    Token::Receive(slot) => self.received(slot, completion.result()),
                    Token::Send(slot) => self.sent(slot, completion.result()),
                    Token::Control => {
                        if self.control.answer(|| self.counters()).is_break() {
                            return Ok(self.counters());
                        }
                        self.ring.watch(self.control.as_fd(), Token::Control.pack());
                    }
                    Token::Ignored | Token::Forward(..) => {}
                }
            }
        }
    }
}

impl Server {
    pub fn new(worker: Worker, work: Work) -> anyhow::Result<Self> {
        // A turn of up to 4,096 connections fits in one call; a larger one takes several.
        let setup =
            Setup { submission_entries: 4096, completion_entries: 8192, ..Setup::default() };
        Ok(Self {
            ring: Ring::new(setup)?,
            sockets: Sockets::new(worker.listener, Token::Accept.pack(), Token::Ignored.pack()),
            control: worker.control,
            connections: Vec::new(),
            work,
            receives: 0,
            sends: 0,
        })
    }

    fn open(&mut self, slot: u32) {
        let index = slot as usize;
        if index >= self.connections.len() {
            self.connections.resize_with(index + 1, Connection::default);
        }
        let Ok(buffer) = Buffer::new(BUFFER_BYTES) else { return self.close(slot) };
        self.connections[index].buffer = buffer;
        self.next_request(slot);
    }

    fn received(&mut self, slot: u32, result: i32) {
        if result <= 0 {
            return self.close(slot);
        }
        self.work.charge(result as usize);
        let connection = &mut self.connections[slot as usize];
        (connection.filled_bytes, connection.sent_bytes) = (result as u32, 0);
        self.next_request(slot);
    }

    fn sent(&mut self, slot: u32, result: i32) {
        if result <= 0 {
            return self.close(slot);
        }
        self.connections[slot as usize].sent_bytes += result as u32;
        self.next_request(slot);
    }

    /// Sends what is still owed, or else receives.
    #[allow(unsafe_code)]
    fn next_request(&mut self, slot: u32) {
        let Connection { buffer, filled_bytes, sent_bytes } = &mut self.connections[slot as usize];
        let (socket, start) = (Fd(slot as i32), buffer.as_mut_ptr());
        let entry = if sent_bytes < filled_bytes {
            self.sends += 1;
            let rest = start.wrapping_add(*sent_bytes as usize);
            let send = opcode::Send::new(socket, rest, *filled_bytes - *sent_bytes);
            send.build().user_data(Token::Send(slot).pack())
        } else {
            self.receives += 1;
            let receive = opcode::Recv::new(socket, start, BUFFER_BYTES as u32);
            receive.build().user_data(Token::Receive(slot).pack())
        };
        // SAFETY: the buffer is on the heap, so it stays put when `connections` grows. It is freed
        // only by `close`, after this request has completed, or after the ring is dropped.
        unsafe { self.ring.push(entry) };
    }

    fn close(&mut self, slot: u32) {
        self.connections[slot as usize] = Connection::default();
        self.sockets.close(&mut self.ring, slot);
    }

    fn counters(&self) -> Counters {
        let own = [("receives", self.receives), ("sends", self.sends), self.sockets.counter()];
        self.ring.counters().with(own)
    }
}
