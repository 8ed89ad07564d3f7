//! The things that are counted. Status lines and records hold their names.

/// One whose name ends in `_peak` is a high-water mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    Accepted,
    Receives,
    Sends,
    Wakeups,
    Syscalls,
    ThreadsNotStarted,
    Submissions,
    Completions,
    SubmissionQueuePeak,
    CompletionQueuePeak,
    CompletionOverflows,
    EmptyPools,
    Rearms,
    Spills,
    ZeroCopyRefusals,
    #[strum(serialize = "owed_bytes_peak")]
    UnsentBytesPeak,
    FileChains,
    FileLookups,
    BufferPoolHits,
    BufferPoolFallbacks,
    WallNs,
    CpuNs,
    UserNs,
    SystemNs,
    ContextSwitches,
    ResidentBytesPeak,
    DeviceReadBytes,
    AcceptQueueDrops,
    Cycles,
    Instructions,
    CacheMisses,
}
