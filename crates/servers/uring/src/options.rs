//! The tuned loop's switches, and how they resolve at start into a few types.
//!
//! A switch left alone takes the best value that the kernel and the other switches allow.
//! One given by name is obeyed or refused, never bent.

use std::time::Duration;

use clap::ValueEnum;
use onecore_linux::ring::{Feature, Setup, Shape, Support, TaskRun};
use onecore_model::exit::usage;
use onecore_model::status::Settings;
use onecore_model::units::{self, CpuList};
use serde_json::json;

const POOL_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum TaskRunSwitch {
    /// The kernel's default: completions interrupt the loop
    Interrupt,
    /// COOP_TASKRUN
    Coop,
    /// SINGLE_ISSUER and DEFER_TASKRUN
    Defer,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Switches for --mode tuned")]
pub struct Switches {
    /// When the kernel finishes requests that had to wait [default: defer]
    #[arg(long, value_name = "MODE")]
    task_run: Option<TaskRunSwitch>,
    /// Keep sockets in the ring's own table [default: on]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    direct_descriptors: Option<Switch>,
    /// Register the ring's own descriptor [default: on]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    registered_ring: Option<Switch>,
    /// Send from the pool as a registered buffer [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    registered_buffers: Option<Switch>,
    /// Arm each connection's receive once [default: on]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    multishot: Option<Switch>,
    /// Give connections that always have a request waiting single receives, in turn [default: on, with --multishot and --skip-send-completions]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    busy_receives: Option<Switch>,
    /// Pack successive receives into one buffer [default: on, unless --multishot off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    incremental_buffers: Option<Switch>,
    /// Let one receive fill several buffers [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    bundles: Option<Switch>,
    /// Wait for readiness before a receive's first attempt [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    poll_first: Option<Switch>,
    /// Ask for no completion when a send succeeds [default: on]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    skip_send_completions: Option<Switch>,
    /// Send without copying; on loopback the kernel copies anyway [default: off]
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    zero_copy: Option<Switch>,
    /// Wait this long, 1us to 100ms, for a batch of completions before settling for one
    #[arg(long, value_name = "DURATION", value_parser = units::work)]
    batch_wait: Option<Duration>,
    /// Submit from a kernel thread that polls on this CPU
    #[arg(long, value_name = "CPU")]
    sqpoll: Option<usize>,
    /// Poll without ever sleeping, which burns the whole CPU
    #[arg(long)]
    spin: bool,
    /// Buffers in the pool, a power of two from 2 to 16,384
    #[arg(long, value_name = "N", value_parser = units::count_in(2..=16_384))]
    buffers: Option<u64>,
    /// The size of each, a power of two; the pool may be 64 KiB to 64 MiB in all
    #[arg(long, value_name = "SIZE", value_parser = units::message_size)]
    buffer_size: Option<u64>,
}

/// How bytes are received.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub multishot: bool,
    pub tries_busy: bool,
    pub bundles: bool,
    pub poll_first: bool,
}

/// How bytes are sent from the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forward {
    /// Only a short or failed send completes.
    SkipSuccess,
    /// Every send completes.
    Confirmed,
    /// Every send completes, and later says when the kernel is done with the bytes.
    ZeroCopy,
}

/// What the loop does when it has nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    Sleep,
    Batch(Duration),
    Spin,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub setup: Setup,
    pub shape: Shape,
    pub receive: Receive,
    pub forward: Forward,
    pub idle: Idle,
    pub direct_descriptors: bool,
    pub registered_buffers: bool,
    /// Features that would be on if the kernel had them.
    lacking: Vec<Feature>,
}

impl Switches {
    /// Refuses what can work on no kernel.
    pub fn refuse_conflicts(&self, tuned: bool) -> anyhow::Result<()> {
        let on = |switch| switch == Some(Switch::On);
        let (polled, skips) = (self.sqpoll.is_some(), on(self.skip_send_completions));
        let conflicts = [
            (
                !tuned && *self != Self::default(),
                "--mode plain is the textbook loop and takes no feature switch; add --mode tuned",
            ),
            (
                polled && self.task_run.is_some(),
                "--sqpoll and --task-run exclude each other: the polling thread runs the tasks",
            ),
            (
                polled && skips,
                "--sqpoll and --skip-send-completions exclude each other: with another thread \
                 submitting, silence does not prove that a send has finished",
            ),
            (
                on(self.zero_copy) && skips,
                "--zero-copy and --skip-send-completions exclude each other: only a completion \
                 frees a zero-copy send's buffer",
            ),
            (
                self.multishot == Some(Switch::Off) && on(self.incremental_buffers),
                "--multishot off and --incremental-buffers exclude each other: a single-shot receive can \
     use more of a buffer than it reports, and later replies would have wrong bytes",
            ),
            (
                self.spin && self.batch_wait.is_some(),
                "--spin and --batch-wait exclude each other: a spinning loop never waits",
            ),
            (
                self.batch_wait.is_some_and(|window| window.as_micros() == 0),
                "--batch-wait must be at least 1us; leave it out for no batching",
            ),
        ];
        conflicts
            .into_iter()
            .find(|(found, _)| *found)
            .map_or(Ok(()), |(_, problem)| Err(usage(problem)))
    }

    pub fn resolve(&self, support: &Support) -> anyhow::Result<Options> {
        let mut kernel = Chooser { support, lacking: Vec::new() };
        let task_run = self.task_run(&mut kernel)?;
        let zero_copy = kernel.choose(self.zero_copy, false, Feature::ZeroCopySend)?;
        let can_skip = !zero_copy && self.sqpoll.is_none();
        let forward =
            match kernel.choose(self.skip_send_completions, can_skip, Feature::SkipCompletions)? {
                true => Forward::SkipSuccess,
                false if zero_copy => Forward::ZeroCopy,
                false => Forward::Confirmed,
            };
        let registered = if zero_copy { Feature::ZeroCopySend } else { Feature::RegisteredSend };
        let idle = match self.batch_wait {
            Some(window) => kernel.require(Feature::BatchedWait).map(|()| Idle::Batch(window))?,
            None if self.spin => Idle::Spin,
            None => Idle::Sleep,
        };
        let multishot = kernel.choose(self.multishot, true, Feature::MultishotReceive)?;
        let incremental =
            kernel.choose(self.incremental_buffers, multishot, Feature::IncrementalBuffers)?;
        let can_try = multishot && forward == Forward::SkipSuccess;
        if self.busy_receives == Some(Switch::On) && !can_try {
            kernel.require(Feature::SkipCompletions)?;
            return Err(usage(
                "--busy-receives needs --multishot and --skip-send-completions; leave out the switch that turns one of them off",
            ));
        }
        Ok(Options {
            setup: Setup {
                // Small queues stay in the cache, and a turn rarely needs more.
                submission_entries: 256,
                completion_entries: 1024,
                task_run,
                polls_devices: false,
                registered_ring: kernel.choose(
                    self.registered_ring,
                    true,
                    Feature::RegisteredRing,
                )?,
            },
            shape: self.shape(incremental, zero_copy)?,
            receive: Receive {
                multishot,
                tries_busy: can_try && self.busy_receives != Some(Switch::Off),
                bundles: kernel.choose(self.bundles, false, Feature::Bundles)?,
                poll_first: kernel.choose(self.poll_first, false, Feature::PollFirst)?,
            },
            forward,
            idle,
            direct_descriptors: kernel.choose(
                self.direct_descriptors,
                true,
                Feature::DirectDescriptors,
            )?,
            registered_buffers: kernel.choose(self.registered_buffers, false, registered)?,
            lacking: kernel.lacking,
        })
    }

    fn task_run(&self, kernel: &mut Chooser<'_>) -> anyhow::Result<TaskRun> {
        if let Some(cpu) = self.sqpoll {
            CpuList(vec![cpu]).check("--sqpoll", &onecore_linux::cpu::allowed()?)?;
            return kernel.require(Feature::SqPoll).map(|()| TaskRun::Poller(cpu));
        }
        Ok(match self.task_run {
            Some(TaskRunSwitch::Interrupt) => TaskRun::Interrupt,
            Some(TaskRunSwitch::Coop) => {
                kernel.require(Feature::CoopTaskRun).map(|()| TaskRun::Coop)?
            }
            Some(TaskRunSwitch::Defer) => {
                kernel.require(Feature::DeferTaskRun).map(|()| TaskRun::Defer)?
            }
            None if kernel.has(Feature::DeferTaskRun) => TaskRun::Defer,
            None if kernel.has(Feature::CoopTaskRun) => TaskRun::Coop,
            None => TaskRun::Interrupt,
        })
    }

    /// Smaller buffers cut large messages into more receives, and a larger pool falls out of the
    /// L2 cache, since every byte of it is used in turn. Zero-copy keeps a buffer until the peer
    /// acknowledges it, so it needs more of them.
    fn shape(&self, incremental: bool, zero_copy: bool) -> anyhow::Result<Shape> {
        let (buffers, bytes) = match (incremental, zero_copy) {
            (true, false) => (4, 64 << 10),
            (true, true) => (32, 64 << 10),
            (false, false) => (64, 16 << 10),
            (false, true) => (512, 4 << 10),
        };
        let buffers = self.buffers.unwrap_or(buffers);
        let bytes = self.buffer_size.unwrap_or(bytes);
        if !buffers.is_power_of_two()
            || !bytes.is_power_of_two()
            || !POOL_BYTES.contains(&(buffers * bytes))
        {
            return Err(usage(format!(
                "a pool of {buffers} x {} will not do: --buffers and --buffer-size must be powers \
                 of two that come to between 64 KiB and 64 MiB",
                units::show_size(bytes)
            )));
        }
        Ok(Shape { buffers: buffers as u16, buffer_bytes: bytes as u32, incremental })
    }
}

/// Asks the kernel for features, and remembers those that it was asked for in vain.
struct Chooser<'a> {
    support: &'a Support,
    lacking: Vec<Feature>,
}

impl Chooser<'_> {
    fn choose(
        &mut self,
        switch: Option<Switch>,
        default: bool,
        feature: Feature,
    ) -> anyhow::Result<bool> {
        match switch {
            Some(Switch::On) => self.require(feature).map(|()| true),
            Some(Switch::Off) => Ok(false),
            None => Ok(default && self.has(feature)),
        }
    }

    fn require(&self, feature: Feature) -> anyhow::Result<()> {
        self.support.require(feature, "leave that switch out")
    }

    fn has(&mut self, feature: Feature) -> bool {
        let present = self.support.has(feature);
        self.lacking.extend((!present).then_some(feature));
        present
    }
}

impl Options {
    pub fn settings(&self) -> Settings {
        let (task_run, sqpoll_cpu) = match self.setup.task_run {
            TaskRun::Interrupt => ("interrupt", None),
            TaskRun::Coop => ("coop", None),
            TaskRun::Defer => ("defer", None),
            TaskRun::Poller(cpu) => ("sqpoll", Some(cpu)),
        };
        let features = [
            (self.setup.task_run == TaskRun::Coop, Feature::CoopTaskRun),
            (self.setup.task_run == TaskRun::Defer, Feature::DeferTaskRun),
            (sqpoll_cpu.is_some(), Feature::SqPoll),
            (self.direct_descriptors, Feature::DirectDescriptors),
            (self.setup.registered_ring, Feature::RegisteredRing),
            (self.registered_buffers, Feature::RegisteredSend),
            (self.receive.multishot, Feature::MultishotReceive),
            (self.shape.incremental, Feature::IncrementalBuffers),
            (self.receive.bundles, Feature::Bundles),
            (self.receive.poll_first, Feature::PollFirst),
            (self.forward == Forward::SkipSuccess, Feature::SkipCompletions),
            (self.forward == Forward::ZeroCopy, Feature::ZeroCopySend),
            (matches!(self.idle, Idle::Batch(_)), Feature::BatchedWait),
        ];
        let on = features.iter().filter(|(on, _)| *on).map(|(_, it)| it.name());
        let on = Vec::from_iter(on.chain(self.receive.tries_busy.then_some("busy receives")));
        let lacking =
            self.lacking.iter().map(|it| format!("{} (Linux {})", it.name(), it.kernel()));
        let settings = [
            ("mode", json!("tuned")),
            ("features", json!(on)),
            ("kernel_lacks", lacking.collect()),
            ("task_run", json!(task_run)),
            ("sqpoll_cpu", json!(sqpoll_cpu)),
            ("spin", json!(self.idle == Idle::Spin)),
            ("buffers", json!(self.shape.buffers)),
            ("buffer_bytes", json!(self.shape.buffer_bytes)),
        ];
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
