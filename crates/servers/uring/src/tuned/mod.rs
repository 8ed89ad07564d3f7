//! The tuned loop: multishot receives into a small pool, sent straight back out of it.
//!
//! This file turns completions into calls on [`Echo`], which decides and does no I/O. `requests`
//! turns its decisions into ring entries. Each mechanism has a file, which says what it buys:
//! `echo::receives`, `echo::busy`, `echo::sends`, `backlog`, `limit`, and `wait_queue`.

mod backlog;
mod echo;
mod kernel;
mod limit;

mod requests;

#[cfg(test)]
mod simulation;
mod token;
mod wait_queue;

use std::os::fd::AsFd;
use std::time::Duration;

use io_uring::cqueue;
use onecore_linux::ring::{Completion, TaskRun, Wait};
use onecore_model::status::Counters;
use onecore_server_common::{Control, EventLoop, UnsentBytes, Work, Worker};

use self::echo::{Echo, Policy};
use self::kernel::{Next, Received};
use self::requests::Requests;
use self::token::Token;
use crate::options::{Idle, Options};

/// The completions that `--batch-wait` holds out for.
const BATCH: u32 = 32;

pub struct Server {
    requests: Requests,
    echo: Echo,
    control: Control,
    work: Work,
    idle: Idle,
    polled: bool,
}

impl EventLoop for Server {
    fn run(mut self) -> anyhow::Result<Counters> {
        self.requests.ring.watch(self.control.as_fd(), Token::Signal.pack());
        loop {
            let next = self.echo.flush(&mut self.requests);
            let timeout = self.requests.sockets.arm(&mut self.requests.ring);
            self.requests.ring.enter(self.wait(next, timeout))?;
            while let Some(completion) = self.requests.ring.pop() {
                let (result, flags) = (completion.result(), completion.flags());
                match Token::unpack(completion.user_data()) {
                    Token::Accept => {
                        if let Some(slot) = self.requests.sockets.accepted(&completion) {
                            self.echo.opened(slot);
                        }
                    }
                    Token::Receive(slot) => self.received(slot, &completion),
                    Token::Try(slot, buffer) => {
                        self.work.charge(result.max(0) as usize);
                        self.echo.tried(slot, buffer, result);
                    }
                    Token::Readable(slot) => self.echo.readable(slot),
                    Token::Forward(slot, loan) => {
                        if !cqueue::notif(flags) {
                            self.echo.forwarded(slot, result, &self.requests);
                        }
                        if !cqueue::more(flags) {
                            self.echo.loan_ended(loan);
                        }
                    }
                    Token::Send(slot) if result == -libc::EAGAIN => self.requests.await_room(slot),
                    Token::Room(slot) => self.requests.send_again(slot),
                    Token::Send(slot) => {
                        self.echo.sent(slot, self.requests.finish_send(&completion), result)
                    }
                    Token::Signal => {
                        self.control.drain();
                        self.requests.restart_stalled(self.echo.receiving());
                    }
                    Token::Control => {
                        if self.control.respond(|| self.counters()).is_break() {
                            return Ok(self.counters());
                        }
                        self.requests.ring.watch(self.control.as_fd(), Token::Signal.pack());
                    }
                    Token::Ignored => {}
                }
            }
            if self.requests.ring.settled() {
                self.echo.settle();
            }
        }
    }
}

impl Server {
    pub fn new(worker: Worker, work: Work, options: &Options) -> anyhow::Result<Self> {
        let policy = Policy {
            multishot: options.receive.multishot,
            tries_busy: options.receive.tries_busy,
            forward: options.forward,
            unsent_bytes_max: UnsentBytes::TOTAL_BYTES,
        };
        worker.control.watch_freezes()?;
        Ok(Self {
            requests: Requests::new(worker.listener, worker.backlog, options)?,
            echo: Echo::new(options.shape, policy),
            control: worker.control,
            work,
            idle: options.idle,
            polled: matches!(options.setup.task_run, TaskRun::Poller(_)),
        })
    }

    fn received(&mut self, slot: u32, completion: &Completion) {
        let (result, flags) = (completion.result(), completion.flags());
        self.work.charge(result.max(0) as usize);
        let received = Received {
            result,
            buffer: cqueue::buffer_select(flags),
            kernel_keeps_buffer: cqueue::buffer_more(flags),
            still_armed: cqueue::more(flags),
        };
        if received.buffer.is_none()
            && let Some(bytes) = self.requests.finish_small_receive(completion)
        {
            self.echo.received_small(slot, &bytes, &self.requests);
        }
        self.echo.received(slot, received, &self.requests);
    }

    fn wait(&self, next: Next, timeout: Option<Duration>) -> Wait {
        match (next, self.idle) {
            // The poller sends in its own time, so there is a completion to wait for.
            (Next::SendFirst, _) if self.polled => Wait::Any(timeout),
            (Next::SendFirst | Next::WaitersFirst, _) => Wait::No,
            (Next::ComeBack, _) | (_, Idle::Spin) => Wait::Ready,
            (Next::Sleep, Idle::Sleep) => Wait::Any(timeout),
            // Without a longer timeout an idle ring would wake after every window.
            (Next::Sleep, Idle::Batch(window)) => {
                let timeout = timeout.unwrap_or(Duration::from_secs(3600));
                Wait::Batch { completions: BATCH, window, timeout }
            }
        }
    }

    fn counters(&self) -> Counters {
        let mut counters = self.echo.counters().and([self.requests.sockets.counter()]);
        counters.merge(&self.requests.ring.counters());
        counters
    }
}
