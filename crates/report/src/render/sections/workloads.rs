//! The tables that only some workloads fill.

use std::time::Duration;

use onecore_model::record::CLIENT_BUSY_MAX;
use onecore_model::units::{grouped, show_duration};

use super::Section;
use super::columns::{CORES, CPU, Column, MEMORY, P50, P99, P99_9, RATE, measured, tabulate};
use crate::analysis::Report;
use crate::analysis::capacity::capacities;
use crate::render::table::{Heading, Table};
use crate::show::{self, number};

pub fn latency(report: &Report) -> Section {
    let p90: Column<'_> = ("p90\nµs", |row| row.speed.p90_us.map(number));
    let rows = measured(report, |row| row.latency.is_some() && !row.cell.is_paced());
    let caption = "From merged histograms. In a closed loop latency mostly reflects the number in flight; for tails, use fixed rates.";
    Section::new("latency", "Latency", caption, tabulate(rows, &[P50, p90, P99, P99_9])).detail()
}

pub fn load(report: &Report) -> Section {
    let saturated: Column<'_> = ("kept\nup", |row| match row.speed.saturated? {
        _ if row.client_bound || row.speed.client_busy > Some(CLIENT_BUSY_MAX) => {
            Some("client".into())
        }
        saturated => Some(if saturated { "no" } else { "yes" }.into()),
    });
    let p99_ratio: Column<'_> =
        ("p99\nchange", |row| row.p99_ratio.map(|it| show::change(1.0 / it - 1.0)));
    let p99_verdict: Column<'_> = ("p99\nverdict", |row| row.p99_verdict.map(|it| it.to_string()));
    let rows = measured(report, |row| row.cell.is_paced() && row.latency.is_some());
    let caption = "Timed from when each message was due. Where a server did not keep up, its latencies are lower bounds; where the client did not, they are not the server's.";
    let table = tabulate(rows, &[CPU, P50, P99, P99_9, saturated, p99_ratio, p99_verdict]);
    Section::new("load", "Latency at fixed rates", caption, table)
}

pub fn capacity(report: &Report) -> Section {
    let line = |it: crate::analysis::capacity::Capacity| {
        let rate = it
            .highest_rate_within_slo
            .map_or(if it.control_disagrees { "unknown" } else { "none" }.into(), |rate| {
                grouped(rate) + if it.lower_bound { "+" } else { "" }
            });
        let figures =
            [it.p99_us, it.cores_per_million_per_second].map(|it| it.map_or("-".into(), number));
        [it.workload, it.server, rate].into_iter().chain(figures).collect()
    };
    let numbers = ["highest\nrate/s", "p99\nµs", "cores per\nmillion/s"].map(Heading::number);
    let headings = ["workload", "server"].map(Heading::text).into_iter().chain(numbers).collect();
    let title = format!(
        "Highest rate with p99 under {}",
        show_duration(Duration::from_nanos(report.run.plan.slo_ns))
    );
    let caption = "Among the rates offered. + means that no higher one was offered in time, or that the control disagrees at one. Cores are reckoned at that rate.";
    Section::new(
        "capacity",
        &title,
        caption,
        Table { headings, rows: capacities(report).into_iter().map(line).collect() },
    )
}

pub fn churn(report: &Report) -> Section {
    let columns: [Column<'_>; 5] = [
        ("connections\n/s", RATE.1),
        ("CPU µs\n/connection", CPU.1),
        ("connect\np50 µs", |row| row.speed.connect_p50_us.map(number)),
        ("connect\np99 µs", |row| row.speed.connect_p99_us.map(number)),
        ("accept-queue\ndrops", |row| row.causes.accept_queue_drops.map(grouped)),
    ];
    let caption =
        "Each connection makes one round trip. Drops are counted over the whole network namespace.";
    Section::new(
        "churn",
        "Connection churn",
        caption,
        tabulate(measured(report, |row| row.churn), &columns),
    )
}

pub fn crowd(report: &Report) -> Section {
    let columns: [Column<'_>; 4] = [
        ("set-up µs\n/connection", |row| row.causes.setup_us_per_connection.map(number)),
        ("user bytes\n/connection", |row| {
            row.causes.user_bytes_per_connection.map(|it| grouped(it as u64))
        }),
        ("kernel bytes\n/connection", |row| {
            row.causes.kernel_bytes_per_connection.map(|it| grouped(it as u64))
        }),
        MEMORY,
    ];
    let rows = measured(report, |row| {
        row.cell.open_connections() >= 1000 && row.causes.user_bytes_per_connection.is_some()
    });
    let caption = "Growth from no connections until each has made a round trip. Kernel memory is the whole host's, so on loopback it covers both ends. It reads low for small crowds, which reuse freed memory.";
    Section::new("crowd", "Memory per connection", caption, tabulate(rows, &columns))
}

pub fn workers(report: &Report) -> Section {
    let share: Column<'_> = ("each worker's\nshare", |row| {
        let (least, most) = row.causes.worker_share_min.zip(row.causes.worker_share_max)?;
        Some(format!("{}-{}", show::percent(least), show::percent(most)))
    });
    let rows: Vec<_> = measured(report, |row| row.workers > 1).collect();
    let mut table = tabulate(rows.iter().copied(), &[RATE, CORES, share]);
    table.headings.push(Heading::number("times one\nworker"));
    for (line, row) in table.rows.iter_mut().zip(rows) {
        let alone = onecore_model::cell::Cell { workers: 1, ..row.cell };
        let alone = report.rows.iter().find(|it| it.cell == alone && it.server == row.server);
        let scaling =
            || Some(row.speed.round_trips_per_second? / alone?.speed.round_trips_per_second?);
        let bound = row.client_bound || alone.is_some_and(|it| it.client_bound);
        line.push(if bound {
            "client-bound".into()
        } else {
            scaling().map_or("-".into(), show::ratio)
        });
    }
    Section::new(
        "workers",
        "Scaling over CPUs",
        "Scaling is given only where the client was not the limit.",
        table,
    )
}

pub fn proxy(report: &Report) -> Section {
    let added: Column<'_> = ("added\nµs", |row| row.service.added_latency_us.map(number));
    let interval: Column<'_> = ("99%\ninterval", |row| {
        Some(format!(
            "{:.1} to {:.1}",
            row.service.added_latency_us_low?, row.service.added_latency_us_high?
        ))
    });
    let rows = measured(report, |_| report.run.plan.upstream().is_some());
    let caption = "The upstream's CPU is not counted. The added latency is the median less that of the upstream alone, with one message in flight or at a fixed rate.";
    Section::new(
        "proxy",
        "What the proxy adds",
        caption,
        tabulate(rows, &[CPU, P50, added, interval]),
    )
}

pub fn headroom(report: &Report) -> Section {
    let kernel: Column<'_> =
        ("in the\nkernel", |row| row.causes.system_us_per_round_trip.map(number));
    let interval: Column<'_> = ("99%\ninterval", |row| {
        Some(show::span(
            [row.causes.system_us_per_round_trip_low?, row.causes.system_us_per_round_trip_high?]
                .map(number),
        ))
    });
    let floor: Column<'_> =
        ("io_uring\nwould pay", |row| row.service.io_uring_kernel_us.map(number));
    let likely: Column<'_> = ("likely\nsaving", show::likely_saving);
    let without: Column<'_> =
        ("without\nio_uring", |row| row.service.saving_without_io_uring.map(show::percent));
    let saving: Column<'_> =
        ("saving\nat most", |row| row.service.io_uring_saving_max.map(show::percent_at_most));
    let rows = measured(report, |row| row.service.io_uring_saving_max.is_some());
    let caption = "The likely saving is that of our own loops under a like load. Without io_uring the kernel time could fall to that of our epoll loop. The bound is the server's kernel time less that of our best io_uring loop for like messages, as a share of all its CPU, at the top of the 99% interval.";
    Section::new(
        "headroom",
        "What io_uring could save",
        caption,
        tabulate(rows, &[CPU, kernel, interval, floor, likely, without, saving]),
    )
}
