//! The tables that say why it came out so.

use onecore_model::units::grouped;

use super::Section;
use super::columns::{Column, MEMORY, measured, tabulate};
use crate::analysis::Report;
use crate::show::{self, number};

const WHY: [Column<'_>; 6] = [
    ("user\nµs", |row| row.causes.user_us_per_round_trip.map(number)),
    ("system\nµs", |row| row.causes.system_us_per_round_trip.map(number)),
    ("system\ncalls", |row| row.causes.syscalls_per_round_trip.map(number)),
    ("context\nswitches", |row| row.causes.context_switches_per_round_trip.map(number)),
    ("messages\n/wake-up", |row| row.causes.messages_per_wakeup.map(number)),
    MEMORY,
];

pub fn why_in_brief(report: &Report) -> Section {
    let rows = report.typical_cell();
    let placement = rows.first().map_or("", |row| show::placement(row.placement));
    let caption = format!(
        "Per round trip, in one cell {placement}. The split into user and system time is sampled, so a small part may read 0."
    );
    Section::new(
        "why",
        "Why it came out so",
        &caption,
        tabulate(rows.iter().filter(|row| !row.dots.is_empty()), &WHY),
    )
}

pub fn why(report: &Report) -> Section {
    let hardware: [Column<'_>; 3] = [
        ("cycles", |row| row.causes.cycles_per_round_trip.map(number)),
        ("instructions", |row| row.causes.instructions_per_round_trip.map(number)),
        ("cache\nmisses", |row| row.causes.cache_misses_per_round_trip.map(number)),
    ];
    let caption = "Per round trip. Built-in servers count their own system calls. Hardware counters appear where the host has them.";
    Section::new(
        "costs",
        "Costs in every cell",
        caption,
        tabulate(measured(report, |_| true), &[&WHY[..], &hardware].concat()),
    )
    .detail()
}

pub fn rings(report: &Report) -> Section {
    let columns: [Column<'_>; 6] = [
        ("file buffer\npool hits", |row| row.causes.buffer_pool_hits.map(show::percent)),
        ("submissions\n/call", |row| row.causes.submissions_per_call.map(number)),
        ("submission\nqueue peak", |row| row.causes.submission_queue_peak.map(grouped)),
        ("completion\nqueue peak", |row| row.causes.completion_queue_peak.map(grouped)),
        ("empty pools\n/trip", |row| row.causes.empty_pools_per_round_trip.map(number)),
        ("re-arms\n/trip", |row| row.causes.rearms_per_round_trip.map(number)),
    ];
    let rows = measured(report, |row| row.causes.submission_queue_peak.is_some());
    Section::new(
        "rings",
        "Inside io_uring",
        "Peaks include opening the connections.",
        tabulate(rows, &columns),
    )
    .detail()
}
