//! What a server that is not ours needs. Ours start at once, start no processes and do nothing but
//! answer; another is first profiled, is warmed after each start, and runs under a supervisor.

pub(crate) mod ageing;
pub(crate) mod attach;
pub mod config;
pub(crate) mod profile;
pub(crate) mod ready;
pub mod supervisor;
pub(crate) mod timing;
pub(crate) mod trace;
pub(crate) mod warmup;

use onecore_model::plan::Entry;
use onecore_model::record::{Profile, Server};

/// `None` for a built-in server. All are warmed as long as the slowest to settle: a server that got
/// less would be behind in every restart, and no interval would show it.
pub(crate) fn profile_of(entry: &Entry, server: &Server, all: &[Server]) -> Option<Profile> {
    let most = |field: fn(Profile) -> u64| {
        all.iter().filter_map(|it| it.profile).map(field).max().unwrap_or(0)
    };
    (!entry.is_built_in()).then(|| Profile {
        settles_ns: most(|it| it.settles_ns),
        settles_round_trips: most(|it| it.settles_round_trips),
        ..server.profile.unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outside_server_is_warmed_as_long_as_the_slowest_to_settle() {
        let settling = |settles_ns| Server {
            profile: Some(Profile { settles_ns, ..Profile::default() }),
            ..Server::default()
        };
        let (all, entry) =
            ([settling(1), settling(5)], Entry { command: vec!["a".into()], ..Entry::default() });
        assert_eq!(
            all.each_ref().map(|it| profile_of(&entry, it, &all).unwrap().settles_ns),
            [5, 5]
        );
    }
}
