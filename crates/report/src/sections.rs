//! The report's tables. To add one, list its columns here and name it in [`all`].

use std::time::Duration;

use onecore_contract::plan::Metric;
use onecore_contract::units::{grouped, show_duration};
use onecore_contract::workload::Placement;
use onecore_stats::{CONFIDENCE, Verdict, geometric_mean};

use crate::analysis::{CLIENT_BUSY_MAX, Report};
use crate::capacity::capacities;
use crate::row::Row;
use crate::show::{self, number};
use crate::table::{Heading, Table};

pub struct Section {
    /// For `--section`.
    pub id: String,
    pub title: String,
    pub caption: String,
    pub table: Table,
    /// It is left out of the terminal's summary.
    pub detail: bool,
}

impl Section {
    pub fn new(id: &str, title: &str, caption: &str, table: Table) -> Self {
        Self { id: id.into(), title: title.into(), caption: caption.into(), table, detail: false }
    }

    fn detail(self) -> Self {
        Self { detail: true, ..self }
    }
}

pub fn all(report: &Report) -> Vec<Section> {
    let groups = report.groups();
    let mut sections: Vec<_> = groups.iter().map(|rows| results(report, rows)).collect();
    sections.extend([
        load(report),
        capacity(report),
        churn(report),
        crowd(report),
        workers(report),
        why_in_brief(report),
    ]);
    sections.extend(groups.iter().flat_map(|rows| [glance(report, rows), tally(report, rows)]));
    sections.extend([latency(report), why(report), rings(report)]);
    sections.retain(|section| !section.table.rows.is_empty());
    sections
}

type Column<'a> = (&'a str, fn(&Row) -> Option<String>);

/// A row of the table for each of `rows`. A column that has no figure at all is left out.
fn tabulate<'a>(rows: impl IntoIterator<Item = &'a Row>, columns: &[Column<'_>]) -> Table {
    let rows: Vec<_> = rows.into_iter().collect();
    let mixed = rows.iter().any(|row| row.placement != rows[0].placement);
    let columns: Vec<_> =
        columns.iter().filter(|(_, value)| rows.iter().any(|row| value(row).is_some())).collect();
    let heading = |(text, _): &&Column<'_>| {
        if text.ends_with("verdict") { Heading::text(text) } else { Heading::number(text) }
    };
    let line = |row: &&Row| {
        let cell = if mixed {
            format!("{}, {}", row.cell, row.placement.name())
        } else {
            row.cell.to_string()
        };
        let values = columns.iter().map(|(_, value)| value(row).unwrap_or("-".into()));
        [cell, row.server.clone()].into_iter().chain(values).collect()
    };
    Table {
        headings: ["workload", "server"]
            .map(Heading::text)
            .into_iter()
            .chain(columns.iter().map(heading))
            .collect(),
        rows: rows.iter().map(line).collect(),
    }
}

fn measured(report: &Report, wanted: impl Fn(&Row) -> bool) -> impl Iterator<Item = &Row> {
    report.rows.iter().filter(move |row| row.speed.round_trips_per_second.is_some() && wanted(row))
}

/// `split` or `shared`, with the metric added where it is not that placement's usual one.
fn group_id(row: &Row) -> String {
    match (row.placement, row.ratio_metric) {
        (Placement::Shared, _) | (_, Metric::Throughput) => row.placement.name().into(),
        (placement, metric) => format!("{}-{}", placement.name(), metric.name()),
    }
}

pub fn group_title(row: &Row) -> String {
    let title = format!(
        "{} {} ({})",
        show::metric(row.ratio_metric),
        show::placement(row.placement),
        row.placement.name()
    );
    show::capitalised(&title)
}

const RATE: Column<'_> =
    ("round\ntrips/s", |row| row.speed.round_trips_per_second.map(|it| grouped(it.round() as u64)));
const CPU: Column<'_> = ("CPU µs\n/trip", |row| row.speed.cpu_us_per_round_trip.map(number));
const P50: Column<'_> = ("p50\nµs", |row| row.speed.p50_us.map(number));
const P99: Column<'_> = ("p99\nµs", |row| row.speed.p99_us.map(number));
const P99_9: Column<'_> = ("p99.9\nµs", |row| row.speed.p99_9_us.map(number));
const CORES: Column<'_> = ("server\ncores", |row| row.speed.server_cores.map(show::ratio));
const FROM_DEVICE: Column<'_> = ("from\ndevice", |row| row.causes.from_device.map(show::percent));
const MEMORY: Column<'_> =
    ("peak\nMiB", |row| row.causes.peak_memory_bytes.map(|it| show::mebibytes(it as f64)));

fn results(report: &Report, rows: &[&Row]) -> Section {
    let first = rows[0];
    let range: Column<'_> = ("range", |row| {
        let (low, high) =
            row.speed.round_trips_per_second_min.zip(row.speed.round_trips_per_second_max)?;
        Some(format!("{}-{}", show::compact(low), show::compact(high)))
    });
    let busy: Column<'_> = ("client\nbusy", |row| {
        row.speed
            .client_busy
            .map(|busy| show::percent(busy) + if busy > CLIENT_BUSY_MAX { "!" } else { " " })
    });
    let client_cpu: Column<'_> =
        ("client\nµs/trip", |row| row.speed.client_cpu_us_per_round_trip.map(number));
    let bytes: Column<'_> = ("MiB/s", |row| row.speed.bytes_per_second.map(show::mebibytes));
    let bulky = rows.iter().any(|row| row.size_bytes >= 64 << 10);
    let (mut columns, caption) = match (first.placement, first.ratio_metric) {
        (Placement::Shared, _) => (
            vec![CPU, client_cpu, FROM_DEVICE],
            "Server and client take turns on one CPU. This is the server's cost at best-case batching, not a capacity, and says nothing on latency.",
        ),
        (Placement::Alone, _) => (
            vec![("reads/s", RATE.1), CPU, P99, FROM_DEVICE],
            "A workload is reads in flight x their size.",
        ),
        (_, Metric::LatencyP50 | Metric::LatencyP99) => {
            (vec![P50, P99, CORES], "Latency beside the cores that the server burns.")
        }
        _ => (
            vec![RATE, if bulky { bytes } else { range }, CPU, busy],
            "Medians over the restarts. `!` marks a client that was over 90% busy.",
        ),
    };
    let ratio_heading = format!("{}\nratio", first.ratio_metric.name());
    let interval_heading = format!("{}\ninterval", show::percent(CONFIDENCE));
    columns.extend::<[Column<'_>; 3]>([
        (&ratio_heading, |row| row.ratio.map(show::ratio)),
        (&interval_heading, |row| row.ratio_low.zip(row.ratio_high).map(show::interval)),
        ("verdict", |row| Some(row.verdict.name().into())),
    ]);
    let caption = format!("{caption} Ratios are to {}, and above 1 is better.", report.baseline);
    Section::new(
        &group_id(first),
        &group_title(first),
        &caption.replace('`', ""),
        tabulate(rows.iter().copied(), &columns),
    )
}

/// A ratio with a mark for its verdict.
pub fn marked(row: &Row) -> String {
    let Some(ratio) = row.ratio.map(show::ratio).filter(|_| !row.is_void()) else {
        return row.verdict.name().into();
    };
    match row.verdict {
        Verdict::Same => ratio + " =",
        Verdict::Unclear => ratio + " ?",
        Verdict::ClientBound => format!("({ratio})"),
        _ => ratio,
    }
}

pub const MARKS: &str = "A bare ratio is a confident difference, = is the same within 3%, ? is unclear, and brackets mean client-bound.";

/// Cells down and servers across, or the other way round if the servers are more.
fn glance(report: &Report, rows: &[&Row]) -> Section {
    let (first, cells) = (rows[0], rows.chunk_by(|a, b| a.cell == b.cell));
    let (unit, absolute): (_, fn(&Row) -> Option<String>) = match first.ratio_metric {
        Metric::Throughput => ("trips/s", RATE.1),
        Metric::ServerCpu => ("µs", CPU.1),
        Metric::LatencyP50 => ("µs", P50.1),
        Metric::LatencyP99 => ("µs", P99.1),
    };
    let name = |server: &str| {
        if server == report.baseline { format!("{server}, {unit}") } else { server.into() }
    };
    let value = |row: &&Row| {
        if row.verdict == Verdict::Baseline {
            absolute(row).unwrap_or("-".into())
        } else {
            marked(row)
        }
    };
    let mut grid: Vec<Vec<String>> = vec![
        [first.ratio_metric.name().to_owned()]
            .into_iter()
            .chain(report.servers().map(name))
            .collect(),
    ];
    grid.extend(cells.map(|cell| {
        [cell[0].cell.to_string()].into_iter().chain(cell.iter().map(value)).collect()
    }));
    if grid[0].len() > grid.len().max(8) {
        grid = (0..grid[0].len())
            .map(|at| grid.iter().map(|line| line[at].clone()).collect())
            .collect();
    }
    let headings = grid
        .remove(0)
        .into_iter()
        .enumerate()
        .map(|(at, text)| Heading { text, numeric: at > 0 })
        .collect();
    let caption = format!("Ratios to {}; above 1 is better. {MARKS}", report.baseline);
    let title = format!("At a glance: {}", group_title(first));
    Section::new(
        &format!("glance-{}", group_id(first)),
        &title,
        &caption,
        Table { headings, rows: grid },
    )
    .detail()
}

fn tally(report: &Report, rows: &[&Row]) -> Section {
    const VERDICTS: [Verdict; 5] =
        [Verdict::Better, Verdict::Worse, Verdict::Same, Verdict::Unclear, Verdict::ClientBound];
    let line = |name: &str, rows: Vec<&&Row>| {
        let ratios: Vec<_> =
            rows.iter().filter(|row| !row.is_void()).filter_map(|row| row.ratio).collect();
        let mean = geometric_mean(&ratios).map_or("-".into(), |mean| format!("{mean:.3}"));
        let counts = VERDICTS
            .map(|verdict| rows.iter().filter(|row| row.verdict == verdict).count().to_string());
        let (aside, trials) =
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.trials_set_aside, sum.1 + row.trials));
        [name.into(), mean]
            .into_iter()
            .chain(counts)
            .chain([format!("{aside} of {trials}")])
            .collect()
    };
    let of = |server: &str| line(server, rows.iter().filter(|row| row.server == server).collect());
    let mut lines: Vec<Vec<String>> =
        report.servers().filter(|it| *it != report.baseline).map(of).collect();
    let contenders: Vec<_> = report.contenders().collect();
    if contenders.len() > 1 {
        lines.push(line(
            "all but the control",
            rows.iter().filter(|row| contenders.contains(&row.server.as_str())).collect(),
        ));
    }
    let mean = format!("{}\ngeometric mean", rows[0].ratio_metric.name());
    let numbers =
        [mean.as_str()].into_iter().chain(VERDICTS.map(Verdict::name)).chain(["trials\nset aside"]);
    let table = Table {
        headings: [Heading::text("server")]
            .into_iter()
            .chain(numbers.map(Heading::number))
            .collect(),
        rows: lines,
    };
    let title = format!("Verdicts counted: {}", group_title(rows[0]));
    Section::new(
        &format!("tally-{}", group_id(rows[0])),
        &title,
        "How many cells got each verdict.",
        table,
    )
    .detail()
}

fn latency(report: &Report) -> Section {
    let p90: Column<'_> = ("p90\nµs", |row| row.speed.p90_us.map(number));
    let rows = measured(report, |row| row.latency.is_some() && !row.cell.is_paced());
    let caption = "From merged histograms. In a closed loop latency mostly reflects the number in flight; for tails, use fixed rates.";
    Section::new("latency", "Latency", caption, tabulate(rows, &[P50, p90, P99, P99_9])).detail()
}

fn load(report: &Report) -> Section {
    let saturated: Column<'_> = ("kept\nup", |row| match row.speed.saturated? {
        _ if row.client_bound => Some("client".into()),
        saturated => Some(if saturated { "no" } else { "yes" }.into()),
    });
    let p99_ratio: Column<'_> = ("latency_p99\nratio", |row| row.p99_ratio.map(show::ratio));
    let p99_verdict: Column<'_> =
        ("p99\nverdict", |row| row.p99_verdict.map(|it| it.name().into()));
    let rows = measured(report, |row| row.cell.is_paced() && row.latency.is_some());
    let caption = "Timed from when each message was due. Where a server did not keep up, its latencies are lower bounds; where the client did not, they are not the server's.";
    let table = tabulate(rows, &[CPU, P50, P99, P99_9, saturated, p99_ratio, p99_verdict]);
    Section::new("load", "Latency at fixed rates", caption, table)
}

fn capacity(report: &Report) -> Section {
    let line = |it: crate::capacity::Capacity| {
        let rate = it
            .highest_rate_within_slo
            .map_or("none".into(), |rate| grouped(rate) + if it.lower_bound { "+" } else { "" });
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
    let caption = "Among the rates offered. + means that no higher one was offered in time. Cores are reckoned at that rate.";
    Section::new(
        "capacity",
        &title,
        caption,
        Table { headings, rows: capacities(report).into_iter().map(line).collect() },
    )
}

fn churn(report: &Report) -> Section {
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

fn crowd(report: &Report) -> Section {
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

fn workers(report: &Report) -> Section {
    let share: Column<'_> = ("each worker's\nshare", |row| {
        let (least, most) = row.causes.worker_share_min.zip(row.causes.worker_share_max)?;
        Some(format!("{}-{}", show::percent(least), show::percent(most)))
    });
    let rows: Vec<_> = measured(report, |row| row.workers > 1).collect();
    let mut table = tabulate(rows.iter().copied(), &[RATE, CORES, share]);
    table.headings.push(Heading::number("times one\nworker"));
    for (line, row) in table.rows.iter_mut().zip(rows) {
        let alone = onecore_contract::workload::Cell { workers: 1, ..row.cell };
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

const WHY: [Column<'_>; 6] = [
    ("user\nµs", |row| row.causes.user_us_per_round_trip.map(number)),
    ("system\nµs", |row| row.causes.system_us_per_round_trip.map(number)),
    ("system\ncalls", |row| row.causes.syscalls_per_round_trip.map(number)),
    ("context\nswitches", |row| row.causes.context_switches_per_round_trip.map(number)),
    ("messages\n/wake-up", |row| row.causes.messages_per_wakeup.map(number)),
    MEMORY,
];

/// The measured cell nearest to 256 x 64 B on a shared core.
pub fn typical_cell(report: &Report) -> &[Row] {
    let distance = |row: &Row| {
        (
            row.placement != Placement::Shared,
            row.connections.abs_diff(256),
            row.size_bytes.abs_diff(64),
        )
    };
    let cells = report.cells().filter(|rows| rows.iter().any(|row| !row.dots.is_empty()));
    cells.min_by_key(|rows| distance(&rows[0])).unwrap_or_default()
}

fn why_in_brief(report: &Report) -> Section {
    let rows = typical_cell(report);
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

fn why(report: &Report) -> Section {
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

fn rings(report: &Report) -> Section {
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
