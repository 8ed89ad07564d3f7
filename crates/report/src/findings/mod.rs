//! What a run shows, as one list of typed findings.
//!
//! The other modules here only select. [`words`] alone turns a finding into a sentence, and every
//! format lays out those sentences, so no two can disagree.

mod causes;
mod comparison;
mod gate;
mod headline;
mod limits;
mod profile;
mod service;
mod trends;
mod words;

use onecore_model::cell::{ClientEngine, Placement};
use onecore_model::record::{Behaviour, Server};
use onecore_model::stacks::NoStacks;
use onecore_model::stats::{Decision, Verdict};
use onecore_model::trace::{NoTrace, Trace};

use self::comparison::{Choice, Comparison};
use self::service::Remedy;
use crate::analysis::Report;
use crate::analysis::capacity::Capacity;
use crate::analysis::doubt::Doubt;
use crate::analysis::figures::Time;
use crate::analysis::gate::outcome::Outcome;
use crate::analysis::parts::Part;
use crate::analysis::row::Row;
use crate::analysis::service::NoBound;

/// Only verdicts feed a finding, never bare ratios.
pub enum Finding<'a> {
    /// With the outcome that it rests on, if there is any.
    Gate(Decision, Option<&'a Outcome>),
    AlsoInGate(&'a Outcome),
    GateCovers,
    NextStep(&'a Outcome),
    Request,
    /// These servers failed in every cell.
    Failed(Vec<&'a str>),
    Stalled(&'a Row),
    Choice(Choice<'a>),
    Slower(Comparison<'a>),
    /// No verdict, but no interval reaches beyond this change.
    Close(Comparison<'a>, f64),
    /// The least and the most CPU per round trip of a server that has no contender.
    Cost([f64; 2]),
    /// No contender could be told from the baseline; with its name if there is only one.
    Undecided(Option<&'a str>),
    AllClientBound,
    NothingCompared,
    OnlyBaseline,
    /// The row with the most to gain from io_uring, unless some server has none.
    HeadroomOverall(Option<&'a Row>),
    /// Some comparisons of one table.
    Changes(Vec<Comparison<'a>>),
    Meaning(Placement),
    CpuDifference(Vec<&'a Row>),
    ProxyCost(Vec<&'a Row>),
    /// The least and the most, over the servers and cells, of the share of lookups that found nothing.
    Misses([f64; 2]),
    Headroom(&'a Row),
    NoHeadroom(&'a Row, NoBound),
    Calls(&'a Server, &'a Trace),
    NoCalls(&'a str, NoTrace),
    /// With how often it happens in a request.
    Remedy(&'a str, Remedy, f64),
    HeadroomAssumptions,
    ClientSleep {
        asleep: &'a Row,
        polling: &'a Row,
    },
    /// The most work at which a contender still leads, and the next amount.
    LeadWithWork {
        last: &'a Row,
        next: Option<&'a Row>,
    },
    /// One contender's rows in stretches of sizes that have one verdict.
    SizeMatters(Vec<Vec<&'a Row>>),
    HighestRates(Vec<Capacity>),
    /// The baseline's.
    TimeOf(&'a Row, Time),
    /// The servers that batch their calls. One that leads comes with the share of that which they give.
    CallCost {
        ahead: Vec<(&'a Row, f64)>,
        behind: Vec<&'a Row>,
    },
    Switches {
        row: &'a Row,
        own: Time,
        theirs: Time,
    },
    /// One that a profile has found to differ from the baseline's.
    Function(&'a Row, &'a Part),
    KernelParts(&'a Row, &'a [Part]),
    NothingNamed(&'a Row),
    NoProfile(NoStacks),
    PlainRingKeepingUp,
    ClientBound {
        count: usize,
        of: usize,
    },
    Noisy {
        rows: Vec<&'a Row>,
        of: usize,
    },
    Doubted(Doubt, Vec<&'a Row>),
    Unfinished,
    /// Servers that have the same problem, with the rows of the first.
    Problem {
        servers: Vec<&'a str>,
        rows: Vec<&'a Row>,
    },
    Attached,
    AgeCovered {
        seconds: f64,
    },
    InterruptsUnbilled,
    FilesBypassRing(&'a str),
    NoControl,
    /// How far the control's intervals reach.
    Noise(Vec<(Placement, f64)>),
    TooFewRuns,
    HostStalled {
        share: f64,
    },
    Setting,
    SetAside,
    Behaviour {
        server: &'a str,
        behaviour: Behaviour,
        warmup_seconds: f64,
    },
    Features {
        server: &'a str,
        on: Vec<&'a str>,
        lacking: Vec<&'a str>,
    },
    Variant {
        server: &'a str,
        of: &'a str,
        added: Vec<&'a str>,
        removed: Vec<&'a str>,
    },
    /// In how many cells each ran.
    Engines(Vec<(ClientEngine, usize)>),
}

/// What a finding is for, which decides where each format puts it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Headline,
    Gate,
    /// It stands under the page's title.
    Lead,
    Verdict,
    /// Those verdicts that the summary's table has no place for.
    Aside,
    Conclusion,
    /// Why some comparisons have no verdict.
    Withheld,
    Cause,
    /// Even the summary must say it.
    Warning,
    Limit,
    /// How the servers were run.
    Treatment,
}

pub const ANSWER: &[Role] =
    &[Role::Gate, Role::Verdict, Role::Conclusion, Role::Withheld, Role::Cause];
pub const NOTES: &[Role] = &[Role::Warning, Role::Limit, Role::Treatment];

pub struct Findings<'a> {
    report: &'a Report,
    all: Vec<(Role, Finding<'a>)>,
}

impl<'a> Findings<'a> {
    pub fn of(report: &'a Report) -> Self {
        let conclusions = gate::others(report)
            .into_iter()
            .chain(gate::next_step(report).filter(|_| report.gate() != Some(Decision::Pass)))
            .chain(causes::plain_ring(report))
            .chain(service::all(report))
            .chain(trends::all(report))
            .collect();
        let parts = [
            (Role::Headline, vec![headline::headline(report)]),
            (Role::Gate, Vec::from_iter(gate::decision(report))),
            (Role::Lead, headline::lead(report)),
            (Role::Verdict, comparison::changes(report, &report.groups())),
            (
                Role::Aside,
                comparison::changes(report, report.answers().get(1..).unwrap_or_default()),
            ),
            (Role::Conclusion, conclusions),
            (Role::Withheld, limits::withheld(report)),
            (Role::Cause, causes::all(report)),
            (Role::Cause, profile::all(report)),
            (Role::Warning, limits::warnings(report)),
            (Role::Limit, limits::limits(report)),
            (Role::Treatment, limits::treatment(report)),
        ];
        let with_role = |(role, found): (Role, Vec<_>)| found.into_iter().map(move |it| (role, it));
        Self { report, all: parts.into_iter().flat_map(with_role).collect() }
    }

    /// The answer in one line, with no full stop.
    pub fn headline(&self) -> String {
        let words = words::words(self.report, &self.all[0].1);
        if self.report.unfinished { format!("Unfinished run: {words}") } else { words }
    }

    pub fn sentences(&self, roles: &[Role]) -> Vec<String> {
        let wanted = self.all.iter().filter(|(role, _)| roles.contains(role));
        wanted
            .map(|(_, it)| format!("{}.", words::words(self.report, it).trim_end_matches('.')))
            .collect()
    }
}

/// The rows that have `verdict`.
fn with_verdict<'a>(rows: &[&'a Row], verdict: Verdict) -> Vec<&'a Row> {
    rows.iter().copied().filter(|row| row.verdict == verdict).collect()
}
