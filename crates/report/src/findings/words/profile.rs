//! The words for what a profile shows.

use onecore_model::stacks::NoStacks;

use crate::analysis::Report;
use crate::analysis::parts::Part;
use crate::analysis::row::Row;
use crate::show::{list, number, shortened};

const NAME_LETTERS_MAX: usize = 60;

fn change(part: &Part) -> String {
    let us = part.us - part.baseline_us;
    format!("{} µs {}", number(us.abs()), if us > 0.0 { "more" } else { "less" })
}

pub fn function(row: &Row, part: &Part) -> String {
    let named = |words, name: &Option<String>| {
        name.as_ref()
            .map(|name| format!("{words} {}", shortened(name, NAME_LETTERS_MAX)))
            .unwrap_or_default()
    };
    format!(
        "{} takes {} of each request in {}{}{}",
        shortened(&part.name, NAME_LETTERS_MAX),
        change(part),
        row.server,
        named(", mostly within", &part.callee),
        named("; it is called by", &part.caller),
    )
}

pub fn kernel_parts(report: &Report, row: &Row, parts: &[Part]) -> String {
    let parts = list(parts.iter().map(|part| format!("{} on {}", change(part), part.name)));
    format!("By its profile, {} spends {parts}", report.phrase(&row.server))
}

pub fn nothing_named(report: &Report, row: &Row) -> String {
    let (server, baseline) = (report.phrase(&row.server), report.phrase(&report.baseline));
    match (&row.profile, row.cpu_differs) {
        (None, _) => format!(
            "The profile of {server} lacks the kernel, where most of its time goes; run sudo sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0"
        ),
        (_, true) => {
            format!("In the profile of {server} nothing stands out from the sampling noise")
        }
        (_, false) => format!(
            "The profile names nothing: {server} and {baseline} do not clearly differ in CPU"
        ),
    }
}

pub fn none(reason: NoStacks) -> String {
    let (cause, remedy) = reason.cause_and_remedy();
    format!("No profile says where the CPU went, since {cause}; {remedy}")
}
