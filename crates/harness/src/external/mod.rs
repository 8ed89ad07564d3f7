//! What a server that is not ours needs. Ours start at once, start no processes and do nothing but
//! answer; another is first profiled, is warmed after each start, and runs under a supervisor.

pub(crate) mod ageing;
pub(crate) mod attach;
pub mod config;
pub(crate) mod profile;
pub mod supervisor;
pub(crate) mod timing;
pub(crate) mod warmup;

use onecore_model::plan::Entry;
use onecore_model::record::{Profile, Server};

/// `None` for a built-in server.
pub(crate) fn profile_of(entry: &Entry, server: &Server) -> Option<Profile> {
    (!entry.is_built_in()).then(|| server.profile.unwrap_or_default())
}
