//! The things that are counted. Status lines and records hold their names.

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        /// One whose name ends in `_peak` is a high-water mark.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Counter { $($variant,)* }

        impl Counter {
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

counters! {
    Accepted = "accepted",
    Receives = "receives",
    Sends = "sends",
    Wakeups = "wakeups",
    Syscalls = "syscalls",
    ThreadsNotStarted = "threads_not_started",
    Submissions = "submissions",
    Completions = "completions",
    SubmissionQueuePeak = "submission_queue_peak",
    CompletionQueuePeak = "completion_queue_peak",
    CompletionOverflows = "completion_overflows",
    EmptyPools = "empty_pools",
    Rearms = "rearms",
    Spills = "spills",
    ZeroCopyRefusals = "zero_copy_refusals",
    UnsentBytesPeak = "owed_bytes_peak",
    FileChains = "file_chains",
    FileLookups = "file_lookups",
    BufferPoolHits = "buffer_pool_hits",
    BufferPoolFallbacks = "buffer_pool_fallbacks",
    WallNs = "wall_ns",
    CpuNs = "cpu_ns",
    UserNs = "user_ns",
    SystemNs = "system_ns",
    ContextSwitches = "context_switches",
    ResidentBytesPeak = "resident_bytes_peak",
    DeviceReadBytes = "device_read_bytes",
    AcceptQueueDrops = "accept_queue_drops",
    Cycles = "cycles",
    Instructions = "instructions",
    CacheMisses = "cache_misses",
}
