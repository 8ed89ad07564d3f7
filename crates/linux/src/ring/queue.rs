//! A ring's two queues, with one system call per turn and a count of what passed through.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{
    CompletionQueue, EnterFlags, IoUring, SubmissionQueue, Submitter, cqueue, opcode, squeue,
};
use onecore_model::status::Counters;

use crate::memory::Mapping;
use crate::ring::RingCounts;
use crate::ring::refusal::refusal;

pub type Completion = cqueue::Entry;

/// How long the SQPOLL thread spins without work before it sleeps.
const SQPOLL_IDLE_MS: u32 = 100;

/// When the kernel finishes the requests that had to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskRun {
    /// At once, interrupting the loop.
    #[default]
    Interrupt,
    /// At the next system call of any kind (`COOP_TASKRUN`).
    Coop,
    /// Only when the loop asks for completions (`SINGLE_ISSUER` and `DEFER_TASKRUN`).
    Defer,
    /// On a kernel thread that polls the submission queue from this CPU (`SQPOLL`).
    Poller(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub submission_entries: u32,
    pub completion_entries: u32,
    pub task_run: TaskRun,
    pub registered_ring: bool,
    /// Poll devices for completions (`IOPOLL`).
    pub polls_devices: bool,
}

/// What to do after submitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Return, leaving deferred work for later.
    No,
    /// Collect what is ready, without sleeping.
    Ready,
    /// Sleep until something completes, or for at most this long.
    Any(Option<Duration>),
    /// Sleep for up to `window` to gather `completions`, then settle for one.
    Batch { completions: u32, window: Duration, timeout: Duration },
}

/// Dropping a ring cancels its requests, so declare it before the memory that they point to.
pub struct Ring {
    pub(crate) submitter: Submitter<'static>,
    submissions: SubmissionQueue<'static>,
    completions: CompletionQueue<'static>,
    /// Entries that found the submission queue full, in order.
    waiting: VecDeque<squeue::Entry>,
    polled: bool,
    /// Without `NO_IOWAIT`, sleep counts as waiting for a disk, which also steers CPU frequency.
    enter_flags: EnterFlags,
    settled: bool,
    counts: RingCounts,
    /// Memory that the kernel may use for as long as any request is left.
    kept: RefCell<Vec<Rc<Mapping>>>,
    /// What the three handles above borrow from; last, so that it is dropped last.
    _ring: Rc<IoUring>,
}

impl Ring {
    /// Must be called on the thread that will use the ring.
    pub fn new(setup: Setup) -> anyhow::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(setup.completion_entries).setup_submit_all();
        match setup.task_run {
            TaskRun::Interrupt => &mut builder,
            TaskRun::Coop => builder.setup_coop_taskrun(),
            TaskRun::Defer => builder.setup_single_issuer().setup_defer_taskrun(),
            TaskRun::Poller(cpu) => {
                builder.setup_sqpoll(SQPOLL_IDLE_MS).setup_sqpoll_cpu(cpu as u32)
            }
        };
        if setup.polls_devices {
            builder.setup_iopoll();
        }
        let ring = builder.build(setup.submission_entries);
        let ring: Rc<IoUring> = Rc::new(ring.map_err(|error| refusal("io_uring_setup", &error))?);
        // SAFETY: the `Rc` keeps the ring at this address until after the handles are dropped,
        // they never leave `Self`, and no other queue handle is ever made.
        let (mut submitter, submissions, completions) = unsafe {
            let ring: &'static IoUring = &*Rc::as_ptr(&ring);
            (ring.submitter(), ring.submission_shared(), ring.completion_shared())
        };
        if setup.registered_ring {
            submitter
                .register_ring_fd()
                .map_err(|error| refusal("registering the ring", &error))?;
        }
        if !matches!(setup.task_run, TaskRun::Poller(_)) {
            // On Linux 6.1 the ring's worker threads would otherwise ignore the pin.
            submitter
                .register_iowq_aff(&crate::cpu::allowed_set()?)
                .map_err(|error| refusal("pinning the ring's workers", &error))?;
        }
        let mut enter_flags = EnterFlags::empty();
        enter_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        Ok(Self {
            enter_flags,
            submitter,
            submissions,
            completions,
            waiting: VecDeque::new(),
            polled: matches!(setup.task_run, TaskRun::Poller(_)),
            settled: true,
            counts: RingCounts::default(),
            kept: RefCell::default(),
            _ring: ring,
        })
    }

    pub(crate) fn keep(&self, memory: impl IntoIterator<Item = Rc<Mapping>>) {
        self.kept.borrow_mut().extend(memory);
    }

    /// Queues an entry for the next [`Ring::enter`]. Entries reach the kernel in this order.
    ///
    /// # Safety
    ///
    /// Memory that the entry points to must stay valid, and be left to the kernel, until the
    /// request has finished or the ring is dropped.
    #[inline]
    pub unsafe fn push(&mut self, entry: squeue::Entry) {
        self.counts.submissions += 1;
        // SAFETY: the caller vouches for the entry.
        if !self.waiting.is_empty() || unsafe { self.submissions.push(&entry) }.is_err() {
            self.waiting.push_back(entry);
        }
    }

    /// Makes room for a chain of `entries`: a link does not reach across two submissions.
    pub fn keep_together(&mut self, entries: usize) {
        let room = |ring: &Self| ring.submissions.capacity() - ring.submissions.len();
        // A failure shows again at the next `enter`, where it can be reported.
        while (!self.waiting.is_empty() || room(self) < entries) && self.call(Wait::No).is_ok() {
            self.refill();
        }
    }

    /// Moves waiting entries into the submission queue.
    fn refill(&mut self) {
        while let Some(entry) = self.waiting.front() {
            // SAFETY: whoever pushed the entry vouched for it.
            if unsafe { self.submissions.push(entry) }.is_err() {
                return;
            }
            self.waiting.pop_front();
        }
    }

    /// Registers each mapping as a buffer, numbered from 0.
    pub fn register_buffers<'a>(
        &self,
        mappings: impl IntoIterator<Item = &'a Mapping>,
    ) -> anyhow::Result<()> {
        let whole = |it: &Mapping| libc::iovec { iov_base: it.start().cast(), iov_len: it.bytes() };
        // SAFETY: the ranges are mapped, and the kernel pins their pages.
        unsafe {
            self.submitter.register_buffers(&mappings.into_iter().map(whole).collect::<Vec<_>>())
        }
        .map_err(|error| refusal("registering buffers", &error))
    }

    /// Makes a table of direct descriptors, numbered from 0, with a gap for each `None`.
    pub fn register_files(&self, files: &[Option<impl AsFd>]) -> anyhow::Result<()> {
        let number = |file: &Option<_>| file.as_ref().map_or(-1, |it| AsFd::as_fd(it).as_raw_fd());
        let result = self.submitter.register_files(&files.iter().map(number).collect::<Vec<_>>());
        result.map_err(|error| refusal("registering files", &error))
    }

    /// Leaves a gap in that table. The file closes once no request and no descriptor holds it.
    pub fn unregister_file(&self, slot: u32) -> io::Result<()> {
        self.submitter.register_files_update(slot, &[-1]).map(drop)
    }

    /// Asks for one completion with `token` when `fd` is readable.
    pub fn watch(&mut self, fd: BorrowedFd<'_>, token: u64) {
        let poll = opcode::PollAdd::new(Fd(fd.as_raw_fd()), libc::POLLIN as u32);
        // SAFETY: a poll points to no memory.
        unsafe { self.push(poll.build().user_data(token)) };
    }

    /// Asks for a completion with `token` after those of the earlier entries that do not wait.
    pub fn mark(&mut self, token: u64) {
        // SAFETY: it points to no memory.
        unsafe { self.push(opcode::Nop::new().build().user_data(token)) };
    }

    /// Cancels the receive with token `target` if `socket` has bytes waiting. What completes has `token`.
    ///
    /// While a signal is pending, a receive at a TCP urgent mark fails with `EAGAIN`. A multishot one
    /// then waits for a wake-up that has already come, so after a signal it must be made anew.
    pub fn cancel_if_readable(
        &mut self,
        socket: Fd,
        file_flags: squeue::Flags,
        target: u64,
        token: u64,
    ) {
        let peek = opcode::Recv::new(socket, std::ptr::null_mut(), 0)
            .flags(libc::MSG_PEEK | libc::MSG_DONTWAIT);
        let flags = file_flags | squeue::Flags::IO_LINK | squeue::Flags::SKIP_SUCCESS;
        self.keep_together(2);
        // SAFETY: a receive of no bytes points to no memory, nor does a cancellation.
        unsafe {
            self.push(peek.build().flags(flags).user_data(token));
            self.push(opcode::AsyncCancel::new(target).build().user_data(token));
        }
    }

    /// Cancels the request with token `target`. Only a failed attempt completes, with `token`.
    pub fn cancel(&mut self, target: u64, token: u64) {
        let cancel = opcode::AsyncCancel::new(target).build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: a cancellation points to no memory.
        unsafe { self.push(cancel.user_data(token)) };
    }

    /// Submits everything queued and then waits. It may return early, with nothing completed.
    pub fn enter(&mut self, wait: Wait) -> io::Result<()> {
        self.completions.sync();
        let mut room = true;
        while room && !self.waiting.is_empty() {
            self.call(Wait::No)?;
            room = !self.submissions.is_full();
            self.refill();
        }
        self.call(if self.waiting.is_empty() { wait } else { Wait::Ready })?;
        self.completions.sync();

        let overflowed = self.submissions.cq_overflow();
        self.settled = !overflowed && self.submissions.is_empty() && self.waiting.is_empty();
        self.counts.reaped(self.completions.len(), overflowed);
        Ok(())
    }

    fn call(&mut self, wait: Wait) -> io::Result<()> {
        self.submissions.sync();
        let queued = self.submissions.len();
        self.counts.submission_peak = self.counts.submission_peak.max(queued);

        let overflowed = self.submissions.cq_overflow();
        let mut flags = self.enter_flags;
        flags.set(EnterFlags::GETEVENTS, wait != Wait::No || overflowed);
        if self.polled {
            flags.set(EnterFlags::SQ_WAKEUP, self.submissions.need_wakeup());
            flags.set(EnterFlags::SQ_WAIT, self.submissions.is_full());
            let idle = matches!(wait, Wait::No | Wait::Ready) && !overflowed;
            if idle && !flags.intersects(EnterFlags::SQ_WAKEUP | EnterFlags::SQ_WAIT) {
                return Ok(());
            }
        }
        let (wanted, window, timeout) = match wait {
            Wait::No | Wait::Ready => (0, Duration::ZERO, None),
            Wait::Any(timeout) => (1, Duration::ZERO, timeout),
            Wait::Batch { completions, window, timeout } => (completions, window, Some(timeout)),
        };
        let timeout = timeout.map(Timespec::from);
        let args = timeout.as_ref().map(|timeout| {
            SubmitArgs::new().timespec(timeout).min_wait_usec(window.as_micros() as u32)
        });
        flags.set(EnterFlags::EXT_ARG, args.is_some());

        self.counts.enters += 1;
        self.counts.wakeups += u64::from(wait != Wait::No);
        // SAFETY: `EXT_ARG` is set exactly when `args` is given, and each entry was vouched for.
        let result =
            unsafe { self.submitter.enter(queued as u32, wanted, flags.bits(), args.as_ref()) };
        self.submissions.sync();
        match result.as_ref().map_err(io::Error::raw_os_error) {
            // A signal, a timeout, or no room until completions are reaped: the next turn retries.
            Ok(_) | Err(Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            Err(_) => result.map(drop),
        }
    }

    /// The next completion that the last [`Ring::enter`] found.
    #[inline]
    pub fn pop(&mut self) -> Option<Completion> {
        self.completions.next()
    }

    /// Whether the kernel took every entry in the last [`Ring::enter`] and held back no
    /// completion. Without SQPOLL, a request that may not wait and has not completed by then
    /// has succeeded.
    #[inline]
    pub fn settled(&self) -> bool {
        self.settled
    }

    pub fn syscalls(&self) -> u64 {
        self.counts.enters
    }

    pub fn counters(&self) -> Counters {
        self.counts.counters()
    }
}

impl Ring {
    /// Returns once no request is left.
    fn cancel_all(&mut self) -> io::Result<()> {
        self.enter(Wait::No)?;
        while let Err(error) = self.submitter.register_sync_cancel(None, CancelBuilder::any()) {
            match error.raw_os_error() {
                Some(libc::EINTR) => continue,
                Some(libc::ENOENT) => {}
                // Linux 5.19 can cancel only through the ring.
                // SAFETY: a cancellation points to no memory.
                Some(libc::EINVAL) => unsafe {
                    self.push(opcode::AsyncCancel2::new(CancelBuilder::any()).build())
                },
                _ => return Err(error),
            }
            break;
        }
        // The kernel runs only about 20 deferred requests in a call, unless more completions are
        // asked for, and some of those end with no completion.
        let all = Wait::Batch {
            completions: self.completions.capacity() as u32,
            window: Duration::ZERO,
            timeout: Duration::ZERO,
        };
        loop {
            self.enter(all)?;
            if self.completions.by_ref().count() == 0 {
                return Ok(());
            }
        }
    }
}

/// The kernel may still write to memory that its owner is about to free, so nothing may go on.
pub fn cannot_cancel(error: &io::Error) -> ! {
    onecore_model::exit::note(format_args!("error: cannot cancel the ring's requests: {error}"));
    std::process::abort()
}

impl Drop for Ring {
    /// The kernel tears a ring down in the background, which would keep the port bound and the
    /// clients connected for some milliseconds after the process has gone.
    fn drop(&mut self) {
        if let Err(error) = self.cancel_all() {
            cannot_cancel(&error);
        }
        let _ = self.submitter.unregister_files();
        let _ = self.submitter.unregister_ring_fd();
    }
}
