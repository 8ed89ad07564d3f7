//! Slices: all the servers are up at once, and take turns. It is the default.
//!
//! A slice goes on for at least one burst, or two round trips per connection, or six where it has
//! no lead-in. It ends when every reply is in. The client then acknowledges the last replies,
//! because TCP's timer would do that 40 ms later, at the expense of whichever server was running. A
//! server that polls is stopped with SIGSTOP outside its own slices.
//!
//! Separate runs replace slices on request, where they are not fair, and where the client cannot
//! hold every server's connections at once.

use onecore_model::cell::{Cell, Placement};
use onecore_model::plan::{Metric, Plan};
use onecore_model::record::{Behaviour, Sampling, Scheduled};
use onecore_model::workload::{Driver, recipe};

use super::{MS, whole_gaps};

/// Short enough that the host rarely changes speed within a round.
const SHORT_SLICE_NS: u64 = 8 * MS;

/// Server and client on different CPUs take longer to fall into step.
const SPLIT_SLICE_NS: u64 = 15 * MS;

/// With a lead-in of 1 ms, a server with many threads reads about 5% more expensive than in a long run.
const LEAD_IN_NS: u64 = 4 * MS;

/// For a slice that starts with cold caches, or with a process of its own.
const LONG_SLICE_NS: u64 = 40 * MS;

/// The fewest messages in a slice at a fixed rate.
const PACED_MESSAGES_MIN: u64 = 10;

/// Work that follows the clock is overcharged when servers take turns. Work that waits for
/// idleness would be done at every turn, which is fair to the CPU but not to speed.
pub fn are_fair(plan: &Plan, cell: &Cell, behaviours: &[Behaviour]) -> bool {
    let metric = plan.metric_of(cell);
    let forbids = |it: &Behaviour| {
        let cannot_be_frozen = plan.attaches() && (it.polls || it.works_in_background);
        let defers = it.defers_until_idle && metric != Metric::ServerCpu;
        it.runs_alone || it.follows_clock || defers || cannot_be_frozen
    };
    cell.idle == 0 && metric != Metric::LatencyP99 && !behaviours.iter().any(forbids)
}

/// `share_ns` is the time for one server in this cell. A server that is not ours `may_pause`.
pub fn draft(plan: &Plan, it: &mut Scheduled, may_pause: bool, share_ns: u64) {
    let (cell, recipe) = (&it.cell, recipe(&it.cell));
    // A lead-in could hide a server's own pause, and would blur who pays for closing.
    let is_padded = cell.placement == Placement::Padded;
    let leads_in = (is_padded || !may_pause) && !cell.churn && recipe.driver != Driver::SelfDriven;
    let is_for_rate = plan.metric_of(cell) == Metric::Throughput && !cell.is_paced();
    it.steady = leads_in
        && !recipe.evicts()
        && (is_padded || cell.placement.is_end_to_end() && is_for_rate);
    let slice_ns = match cell.placement {
        _ if !leads_in || recipe.evicts() => LONG_SLICE_NS,
        Placement::Padded | Placement::Burst | Placement::Shared if !cell.is_paced() => {
            SHORT_SLICE_NS
        }
        _ => SPLIT_SLICE_NS,
    };
    it.sampling = Sampling::Slices;
    it.slice_ns = whole_gaps(cell, slice_ns, PACED_MESSAGES_MIN);
    it.warmup_ns = if leads_in { MS } else { slice_ns / 4 };
    it.lead_in_ns = if leads_in { LEAD_IN_NS } else { 0 };
    if cell.is_paced() {
        it.long_run_ns =
            whole_gaps(cell, (share_ns / 20).clamp(50 * MS, 3000 * MS), PACED_MESSAGES_MIN);
    }
}
