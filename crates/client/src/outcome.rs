//! What a phase came to: each thread's part, and their sum.

use std::collections::BTreeMap;

use onecore_model::latency::{self, Histogram};
use onecore_model::private::Message;
use onecore_model::record::Pacing;
use onecore_model::soak::Replies;

use crate::protocol::{NotReady, message_of};
use crate::sample::Sample;

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// Sockets that were opened because the server had closed one.
    pub reconnections: u64,
    /// Idempotent requests that were sent again for that reason.
    pub retries: u64,
    pub lookups: u64,
    pub misses: u64,
    /// The longest time with no reply on any connection of a thread.
    pub longest_gap_ns: u64,
}

/// One thread's result.
pub(crate) struct Part {
    pub round_trips: u64,
    pub steady_per_second: f64,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub cpu_ns: u64,
    pub spin_ns: u64,
    /// How long it was busy, where its CPU time does not tell: it polls, or task clocks leave out
    /// interrupts.
    pub busy_ns: Option<u64>,
    pub pacing: Option<Pacing>,
    /// Of round trips, and of connecting.
    pub latency: Option<[Histogram; 2]>,
    pub problem: Option<anyhow::Error>,
    pub was_greeted: bool,
    pub first_reply: Option<Sample>,
    pub never_served: u64,
    pub totals: Totals,
    pub replies: Replies,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    /// Empty unless the server misbehaved, after which the client is of no further use.
    pub problems: Vec<Message>,
    /// They are of the kind that a server has while it is starting.
    pub is_starting: bool,
    /// In a phase of greeting: the start of the first reply.
    pub first_reply: Option<Sample>,
    /// And whether the first step of its opening was answered.
    pub was_greeted: bool,
    pub round_trips: u64,
    /// See [`crate::Phase::steady_after`]; otherwise 0.
    pub steady_per_second: f64,
    /// The time of the first send, on the client's monotonic clock.
    pub start_ns: u64,
    /// From the first send until the last reply; in bursts, from each release of the server.
    pub wall_ns: u64,
    /// The client's work, and apart from that the CPU time spent on polling in vain and on holding.
    pub cpu_ns: u64,
    pub spin_ns: u64,
    /// How long the client kept its busiest CPU busy.
    pub busy_ns: u64,
    pub pacing: Option<Pacing>,
    /// Present if the phase was recorded.
    #[serde(with = "latency::encoded")]
    pub latency: Option<Histogram>,
    #[serde(with = "latency::encoded")]
    pub connect_latency: Option<Histogram>,
    #[serde(default)]
    pub totals: Totals,
    pub replies: Replies,
}

impl Outcome {
    pub fn failed(problems: Vec<Message>) -> Self {
        Self { problems, ..Self::default() }
    }

    /// `parts` come with the CPU that their thread is on.
    pub(crate) fn of(parts: Vec<(usize, Part)>, connections: u64) -> Self {
        let start_ns = parts.iter().map(|(_, part)| part.start_ns).min().unwrap_or(0);
        let never_served: u64 = parts.iter().map(|(_, part)| part.never_served).sum();
        let mut busy_ns = BTreeMap::new();
        let mut total = Self { start_ns, ..Self::default() };
        for (cpu, part) in parts {
            let on_cpu_ns = busy_ns.entry(cpu).or_insert(0);
            *on_cpu_ns += part.cpu_ns;
            let (latency, connect_latency) = part.latency.map(Into::into).unzip();
            total.merge(Self {
                is_starting: part
                    .problem
                    .as_ref()
                    .is_some_and(|it| it.is::<NotReady>() || part.never_served > 0),
                problems: Vec::from_iter(part.problem.as_ref().map(message_of)),
                first_reply: part.first_reply,
                was_greeted: part.was_greeted,
                round_trips: part.round_trips,
                steady_per_second: part.steady_per_second,
                start_ns,
                wall_ns: part.start_ns - start_ns + part.wall_ns,
                spin_ns: part.spin_ns,
                cpu_ns: part.cpu_ns,
                busy_ns: part.busy_ns.unwrap_or(*on_cpu_ns),
                pacing: part.pacing,
                latency,
                connect_latency,
                totals: part.totals,
                replies: part.replies,
            });
        }
        if never_served > 0 && !total.problems.is_empty() {
            total.problems.push(
                format!("{never_served} of {connections} connections were never served").into(),
            );
        }
        total
    }

    /// Adds what another thread or machine did over the same time.
    pub fn merge(&mut self, other: Self) {
        self.problems.extend(other.problems);
        self.is_starting |= other.is_starting;
        self.was_greeted |= other.was_greeted;
        self.first_reply = self.first_reply.take().or(other.first_reply);
        self.round_trips += other.round_trips;
        self.steady_per_second += other.steady_per_second;
        self.wall_ns = self.wall_ns.max(other.wall_ns);
        self.cpu_ns += other.cpu_ns;
        self.spin_ns += other.spin_ns;
        self.totals.sent_bytes += other.totals.sent_bytes;
        self.totals.received_bytes += other.totals.received_bytes;
        self.totals.reconnections += other.totals.reconnections;
        self.totals.retries += other.totals.retries;
        self.totals.lookups += other.totals.lookups;
        self.totals.misses += other.totals.misses;

        self.totals.longest_gap_ns = self.totals.longest_gap_ns.max(other.totals.longest_gap_ns);
        self.replies.merge(&other.replies);
        self.busy_ns = self.busy_ns.max(other.busy_ns);
        if let Some(part) = other.pacing {
            self.pacing.get_or_insert_default().merge(part);
        }
        latency::accumulate(&mut self.latency, other.latency);
        latency::accumulate(&mut self.connect_latency, other.connect_latency);
    }
}
