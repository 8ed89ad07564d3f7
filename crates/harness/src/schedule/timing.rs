//! How long an outside server is studied and warmed.

use std::time::Duration;

use onecore_model::plan::{Check, Method, Plan};
use onecore_model::record::{Behaviour, Run, Server};
use onecore_model::soak;

/// The warm-up for a further cell of one process.
pub const REWARM: Duration = Duration::from_millis(200);

const WARM_MIN: Duration = Duration::from_millis(500);

/// What a study takes besides its traffic: once, and for each server.
const IDLE: Duration = Duration::from_millis(2400);
const EACH: Duration = Duration::from_millis(900);

/// `None` for a server that needs no warm-up. All are warmed as long as the slowest to settle: one
/// that got less would be behind in every restart, and no interval would show it.
pub fn behaviour_of(server: &Server, all: &[Server]) -> Option<Behaviour> {
    let most = |field: fn(Behaviour) -> u64| {
        all.iter().filter_map(|it| it.behaviour).map(field).max().unwrap_or(0)
    };
    Some(Behaviour {
        settles_ns: most(|it| it.settles_ns),
        settles_round_trips: most(|it| it.settles_round_trips),
        ..server.behaviour?
    })
}

/// The least warm-up of each process.
pub fn warm_time(plan: &Plan, behaviour: &Behaviour) -> Duration {
    plan.warmup_ns
        .map_or(WARM_MIN.max(Duration::from_nanos(behaviour.settles_ns)), Duration::from_nanos)
}

/// Whether a gate needs a long soak.
pub fn soaks(run: &Run) -> bool {
    run.fail_if_worse.is_some()
        && ![Check::Pauses, Check::Memory].iter().all(|it| run.skipped_checks.contains(it))
}

/// The least traffic in a study. What changes later is not seen.
pub fn study_time(run: &Run) -> Duration {
    let [least, most] = [2, 20].map(Duration::from_secs);
    let own = match (run.plan.warmup_ns.map(Duration::from_nanos), run.plan.method) {
        (Some(by_hand), _) => by_hand.clamp(Duration::from_millis(300), Duration::from_secs(3)),
        (None, _) if run.plan.until_decided => 2 * least,
        (None, Method::Slices { budget_ns }) => {
            Duration::from_nanos(budget_ns / 8).clamp(least, most)
        }
        (None, Method::Runs { duration_ns, .. }) => {
            Duration::from_nanos(duration_ns).clamp(least, most / 2)
        }
    };
    own.max(Duration::from_millis(if soaks(run) { soak::GATE_MS } else { 0 }))
}

/// How long the studies should take, with their two starts.
pub fn all_studies(run: &Run) -> Duration {
    let studied =
        run.servers.iter().filter(|it| it.behaviour.is_some() || run.fail_if_worse.is_some());
    let Some(start_ns) = studied.clone().map(|it| it.start_ns).max() else { return Duration::ZERO };
    let count = studied.clone().filter(|it| it.name != onecore_model::plan::CONTROL).count() as u32;
    let take_turns = matches!(run.plan.method, Method::Runs { .. })
        || studied.flat_map(|it| it.behaviour).any(|it| it.runs_alone);
    (study_time(run) + IDLE + 2 * Duration::from_nanos(start_ns))
        * if take_turns { count } else { 1 }
        + EACH * count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outside_server_is_warmed_as_long_as_the_slowest_to_settle() {
        let settling = |settles_ns| Server {
            behaviour: Some(Behaviour { settles_ns, ..Behaviour::default() }),
            ..Server::default()
        };
        let all = [settling(1), settling(5)];
        assert_eq!(all.each_ref().map(|it| behaviour_of(it, &all).unwrap().settles_ns), [5, 5]);
    }
}
