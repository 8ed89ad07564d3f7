//! The words for a user's own service.

use onecore_model::record::Server;
use onecore_model::trace::{NoTrace, Trace};
use onecore_model::workload::floor;

use crate::analysis::Report;
use crate::analysis::row::Row;
use crate::analysis::service::NoBound;
use crate::findings::service::Remedy;
use crate::show::{self, figure, likely_saving as likely, list, number, percent};

/// A smaller saving is not worth a port.
const WORTH_A_PORT: f64 = 0.05;

/// How many kinds of system call are named.
const CALLS_SHOWN: usize = 5;

/// In microseconds, which carry over to a service that does more than this request.
pub fn cpu_difference(row: &Row) -> Option<String> {
    let us = row.service.cpu_us_over_baseline?;
    Some(format!(
        "{} µs {} at {}",
        number(us.abs()),
        if us > 0.0 { "more" } else { "less" },
        row.cell
    ))
}
pub fn proxy_cost(row: &Row) -> String {
    let latency = match (row.service.added_latency_us, row.service.added_latency_us_low) {
        (Some(us), Some(low)) if low > 0.0 => format!(" and {} µs of latency", number(us)),
        (Some(_), _) => " and no latency that could be told from noise".into(),
        (None, _) => String::new(),
    };
    let (cpu, placement) = (figure(row.cpu_us()), show::placement(row.placement));
    format!("{cpu} µs of CPU{latency} at {} {placement}", row.cell)
}

fn is_worth_a_port(row: &Row) -> bool {
    row.service.io_uring_saving_high.is_some_and(|it| it >= WORTH_A_PORT)
}

fn load(row: &Row) -> String {
    format!("at {}{}", row.cell, if row.cell.is_paced() { "" } else { ", saturated" })
}

pub fn overall(report: &Report, row: &Row) -> String {
    let (server, most) = (
        report.phrase(&row.server),
        show::percent_at_most(row.service.io_uring_saving_max.unwrap_or(1.0)),
    );
    let Some((likely, without)) = likely(row).zip(row.service.saving_without_io_uring.map(percent))
    else {
        return format!("io_uring could save {server} at most {most} of its CPU");
    };
    if is_worth_a_port(row) {
        return format!(
            "io_uring would likely save {server} {likely} of its CPU {}, and up to {without} can be \
             saved without it",
            load(row)
        );
    }
    let own = row.causes.user_us_per_round_trip.zip(row.speed.cpu_us_per_round_trip);
    let cause = match own.map(|(user, all)| user / all) {
        Some(share @ 0.5..) => format!("{} of it is its own code", percent(share)),
        _ => "most of it is kernel work that any interface pays".into(),
    };
    format!(
        "Don't port {server}: io_uring would likely save {likely} of its CPU, since {cause}; up to \
         {without} can be saved without it"
    )
}

pub fn headroom(row: &Row) -> String {
    let [cpu, kernel] = [row.cpu_us(), row.causes.system_us_per_round_trip].map(figure);
    let ends =
        row.causes.system_us_per_round_trip_low.zip(row.causes.system_us_per_round_trip_high);
    let interval =
        ends.map_or(String::new(), |(low, high)| format!(" ({} to {})", number(low), number(high)));
    let most = show::percent_at_most(row.service.io_uring_saving_max.unwrap_or(1.0));
    let saving = match likely(row).zip(row.service.saving_without_io_uring.map(percent)) {
        Some((likely, without)) => format!(
            "io_uring would likely save {likely}, fewer system calls on epoll up to {without}, \
             and both together at most {most}"
        ),
        None => format!("io_uring could save at most {most}"),
    };
    format!(
        "{} {}: {cpu} µs a request, {kernel}{interval} of them in the kernel; {saving}",
        row.server,
        load(row)
    )
}

pub fn no_bound(row: &Row, reason: NoBound) -> String {
    let reason = match reason {
        NoBound::Doubted(doubt) => doubt.explanation().into(),
        NoBound::NoFloor => "our io_uring loops did not run".into(),
        NoBound::ClientLate => "the client could not keep the rate; lower --rates".into(),
        NoBound::TooBusy(busy) => {
            format!(
                "it was {} busy, and over {} it gets batches that our loops do not; lower --rates",
                percent(busy),
                percent(floor::UNBATCHED_CORES_MAX)
            )
        }
        NoBound::TooFewRestarts => {
            "fewer than three restarts sampled its kernel time undisturbed; raise --budget".into()
        }
    };
    format!("No bound on what io_uring could save {} {}: {reason}", row.server, load(row))
}

pub fn calls(server: &Server, trace: &Trace) -> String {
    let all = trace.per_request();
    let top = all
        .iter()
        .take(CALLS_SHOWN)
        .filter(|it| it.1 >= 0.05)
        .map(|(name, each)| format!("{each:.1} {name}"));
    let (name, total) = (&server.name, all.iter().map(|it| it.1).sum::<f64>());
    let top =
        Some(list(top)).filter(|it| !it.is_empty()).map_or(String::new(), |it| format!(": {it}"));
    let interface =
        server.interface.as_ref().map_or(String::new(), |it| format!(" uses {it}, and"));
    format!(
        "{name}{interface} makes {total:.1} system calls a request{top}. An ideal epoll loop \
         makes one read, one write, and one epoll_wait for each batch"
    )
}

pub fn no_calls(server: &str, reason: NoTrace) -> String {
    let reason = match reason {
        NoTrace::Attached => {
            "tracing could harm a running server; give its command to --server, to trace a copy"
        }
        NoTrace::NotInstalled => "strace is not installed; install it",
        NoTrace::Failed => {
            "strace may not trace it, or it did not work under strace; see \
             kernel.yama.ptrace_scope, or give a container SYS_PTRACE"
        }
    };
    format!("The system calls of {server} were not counted: {reason}")
}

pub fn remedy(server: &str, remedy: Remedy, each: f64) -> String {
    match remedy {
        Remedy::SeveralWrites => format!(
            "{server} sends a reply in several writes, {each:.1} more than it needs; buffer it, \
             or use writev"
        ),
        Remedy::SwitchedDescriptors => format!(
            "{server} switches or registers descriptors {each:.1} times a request; keep a socket \
             non-blocking, and register it once"
        ),
        Remedy::Wakeups => format!(
            "{server} wakes another thread {each:.1} times a request; answer on the thread that \
             reads"
        ),
        Remedy::EmptyReads => format!(
            "{server} reads an empty socket {each:.1} times a request; after a short read, wait \
             for epoll"
        ),
        Remedy::NoNodelay => {
            format!("{server} never sets TCP_NODELAY, so a reply in two writes waits 40 ms; set it")
        }
    }
}
