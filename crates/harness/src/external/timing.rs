//! How long an outside server is profiled and warmed.

use std::time::Duration;

use onecore_model::plan::{CONTROL, Method, Plan};
use onecore_model::record::Profile;

/// What profiling takes besides its traffic.
const IDLE: Duration = Duration::from_secs(4);

/// The least warm-up of each process: a second, or a quarter more than the server took to settle.
pub fn warm_time(plan: &Plan, profile: &Profile) -> Duration {
    let auto_ns = (profile.settles_ns + profile.settles_ns / 4).max(1_000_000_000);
    Duration::from_nanos(plan.warmup_ns.unwrap_or(auto_ns))
}

/// How long a server gets traffic when it is profiled. What changes later is not seen.
pub fn study_time(plan: &Plan) -> Duration {
    let studied = u64::from(studied(plan).max(1));
    let ns = match (plan.warmup_ns, plan.method) {
        (Some(by_hand_ns), _) => by_hand_ns.clamp(300_000_000, 3_000_000_000),
        (None, _) if plan.until_decided => 3_000_000_000,
        (None, Method::Slices { budget_ns }) => {
            (budget_ns / 4 / studied).clamp(3_000_000_000, 30_000_000_000)
        }
        (None, Method::Runs { duration_ns, .. }) => {
            duration_ns.clamp(3_000_000_000, 10_000_000_000)
        }
    };
    Duration::from_nanos(ns)
}

/// How long it should take to profile them all.
pub fn all_studies(plan: &Plan) -> Duration {
    (study_time(plan) + IDLE) * studied(plan)
}

fn studied(plan: &Plan) -> u32 {
    plan.servers.iter().filter(|it| !it.is_built_in() && it.name != CONTROL).count() as u32
}
