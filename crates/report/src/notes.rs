//! What limits the claim: failures, noise, disturbances, and what each server had switched on.

use onecore_contract::plan::CONTROL;
use onecore_contract::workload::{ClientEngine, Placement};
use onecore_stats::SAMPLES_MIN;

use crate::analysis::{Report, group_by};
use crate::show::{self, list};

/// What even the summary must say.
pub fn warnings(report: &Report) -> Vec<String> {
    let run = &report.run;
    let unfinished = "This run is unfinished; `onecore sweep --resume --out DIR` completes it.";

    let interrupts = "This kernel bills interrupts to no task (CONFIG_IRQ_TIME_ACCOUNTING), so the CPU figures leave out much of the network stack.";
    let mut notes = Vec::from_iter(report.unfinished.then(|| unfinished.to_owned()));
    notes.extend(problems(report));
    notes.extend(
        report
            .is_attached()
            .then(|| format!("{}.", show::capitalised(crate::Doubt::Attached.explanation()))),
    );

    notes.extend(lives(report));
    notes.extend(run.host.irq_time_accounting.then(|| interrupts.into()));
    let serves_files =
        run.plan.cells.iter().any(|it| onecore_workload::recipe(it).needs_document_root());
    let has_ring =
        run.servers.iter().any(|it| it.settings.get("backend").is_some_and(|it| it == "uring"));
    let unprobed = |it: &&String| {
        serves_files && has_ring && ["overlay", "tmpfs"].iter().any(|name| it.starts_with(name))
    };
    notes.extend(run.scratch_filesystem.as_ref().filter(unprobed).map(|it| {
        format!("The files were on {it}, where the io_uring server reads them with ordinary calls; use --scratch on ext4 or XFS to measure the ring.")
    }));
    notes
}

/// What weakens a claim.
pub fn limits(report: &Report) -> Vec<String> {
    let mut notes = warnings(report);
    notes.extend(noise(report).into_iter().chain(stalls(report)).chain(caches(report)));
    notes.push(setting(report));
    notes
}

/// How the servers were run and treated.
pub fn treatment(report: &Report) -> Vec<String> {
    let servers = habits(report).chain(features(report));
    set_aside(report).into_iter().chain(servers).chain(engines(report)).collect()
}

pub fn notes(report: &Report) -> Vec<String> {
    [limits(report), treatment(report)].concat()
}

/// How long a life of a server the verdicts cover.
fn lives(report: &Report) -> Option<String> {
    let rows = report.rows.iter().filter(|it| it.server != CONTROL && !it.is_void());
    let oldest =
        |rows: Vec<&crate::Row>| rows.iter().filter_map(|it| it.life_seconds).reduce(f64::max);
    let seconds =
        group_by(rows, |it| it.server.clone()).into_iter().filter_map(oldest).reduce(f64::min)?;
    Some(format!(
        "This covers the first {} s of a server's life; a cost that changes later is not seen.",
        show::number(seconds)
    ))
}

fn stalls(report: &Report) -> Option<String> {
    let shares: Vec<_> = report.rows.iter().filter_map(|row| row.stalled_share).collect();
    let share = onecore_stats::mean(&shares).filter(|&it| it > 0.0)?;
    Some(format!(
        "Latencies leave out {:.1}% of the long runs, in which the host itself stood still.",
        share * 100.0
    ))
}

/// How each server that is not built in was treated, and why.
fn habits(report: &Report) -> impl Iterator<Item = String> {
    report.run.servers.iter().filter(|it| it.name != CONTROL).filter_map(|server| {
        let habits = server.habits?;
        let found = [
            (habits.polls && !report.is_attached(), "It polls, so it was frozen outside its own slices."),
            (habits.works_in_background && !report.is_attached(), "It works after its last reply, so it was frozen outside its own slices and charged until it went quiet."),
            (habits.defers_until_idle, "It puts work off until it is idle, so speed was measured in separate runs."),
            (habits.follows_clock, "It works or pauses by the clock, or pauses for longer than a slice, so all servers were measured in separate runs."),
        ];
        let found: String = found.iter().filter(|it| it.0).map(|it| format!(" {}", it.1)).collect();
        let rows = report.rows.iter().filter(|row| row.server == server.name);
        let warmed = rows.filter_map(|row| row.warmup_seconds).reduce(f64::min)?;
        let settled = habits.settles_ns as f64 / 1e9;
        Some(format!("{} settled after {settled:.1} s of traffic, and was warmed for {warmed:.1} s or more.{found}", server.name))
    })
}

fn engines(report: &Report) -> Option<String> {
    let ran_on = |engine: ClientEngine| {
        let cells = report
            .cells()
            .filter(|rows| rows.iter().any(|it| it.client_engine == Some(engine)))
            .count();
        (cells > 0).then(|| {
            format!("{} in {}", engine.name().replace("uring", "io_uring"), show::cells(cells))
        })
    };
    let engines: Vec<_> = ClientEngine::ALL.into_iter().filter_map(ran_on).collect();
    (!engines.is_empty()).then(|| format!("The client ran on {}.", list(engines)))
}

/// One note for each server and verdict, since a problem's wording varies from cell to cell.
fn problems(report: &Report) -> Vec<String> {
    let void = report.rows.iter().chain(&report.references).filter(|row| row.is_void());
    let mut notes: Vec<(Vec<&str>, String)> = Vec::new();
    for rows in group_by(void, |row| (row.server.clone(), row.verdict)) {
        let (first, cells) = (rows[0], report.cells().count());
        let place = match rows.len() {
            count if count == cells => String::new(),
            1 => format!(" at {}", first.cell),
            count => format!(" in {}, first at {}", show::cells(count), first.cell),
        };
        let text = format!(
            "{}{place}: {}",
            first.verdict.name(),
            first.problem.as_deref().unwrap_or_default()
        );
        match notes.iter_mut().find(|(_, known)| *known == text) {
            Some((servers, _)) => servers.push(&first.server),
            None => notes.push((vec![&first.server], text)),
        }
    }
    let note = |(servers, text): (Vec<&str>, String)| {
        format!("{} {} {text}", list(&servers), if servers.len() == 1 { "is" } else { "are" })
    };
    notes.into_iter().map(note).collect()
}

fn noise(report: &Report) -> Vec<String> {
    if !report.servers().any(|server| server == CONTROL) {
        return vec!["There was no control, so verdicts rest on their intervals alone.".into()];
    }
    let controls = report.rows.iter().filter(|row| row.server == CONTROL && row.ratio.is_some());
    let spread = |rows: Vec<&crate::Row>| {
        let ends = rows.iter().flat_map(|row| [row.change, row.change_low, row.change_high]);
        let worst = ends.flatten().map(f64::abs).fold(0.0, f64::max);
        format!("{:.1}% {}", worst * 100.0, show::placement(rows[0].placement))
    };
    let spreads: Vec<_> = group_by(controls, |row| row.placement).into_iter().map(spread).collect();
    let baseline = &report.run.plan.baseline;
    let note = format!(
        "Noise: the interval of the control, a second copy of {baseline}, reaches up to {}.",
        list(&spreads)
    );
    let few = report
        .run
        .schedule
        .iter()
        .any(|it| it.skipped.is_none() && (it.restarts as usize) < SAMPLES_MIN);
    let few = few.then(|| {
        format!("A verdict needs at least {SAMPLES_MIN} runs of each server; raise --runs.")
    });
    (!spreads.is_empty()).then_some(note).into_iter().chain(few).collect()
}

fn set_aside(report: &Report) -> Vec<String> {
    let count = |server: &str| {
        let rows = report.rows.iter().filter(|row| row.server == server);
        let (aside, trials) =
            rows.fold((0, 0), |sum, row| (sum.0 + row.trials_set_aside, sum.1 + row.trials));
        let ran = report.rows.iter().any(|row| row.server == server && !row.dots.is_empty());
        ran.then(|| format!("{server} {aside} of {trials}"))
    };
    let reasons: std::collections::BTreeSet<_> =
        report.set_aside.iter().map(|(_, reason, _)| reason).collect();
    let mut notes = vec![match reasons.is_empty() {
        true => "No trial was set aside as disturbed.".into(),
        false => format!(
            "Trials set aside for {}: {}.",
            list(reasons),
            list(report.servers().filter_map(count))
        ),
    }];
    let disturbed = report
        .cells()
        .filter(|rows| rows.iter().any(|row| row.disturbed && !row.client_bound))
        .count();
    if disturbed > 0 {
        notes.push(format!(
            "In {} too few trials were undisturbed, so the figures there include disturbed ones and earn no verdict; run again on a quieter machine.",
            show::cells(disturbed)
        ));
    }
    notes
}

fn caches(report: &Report) -> Option<String> {
    let cached =
        |rows: &&[crate::Row]| rows.iter().any(|row| row.doubts.contains(&crate::Doubt::PageCache));
    let cells: std::collections::BTreeSet<_> =
        report.cells().filter(cached).map(|rows| rows[0].cell.to_string()).collect();
    (!cells.is_empty()).then(|| {
        format!(
            "No disk result at {}: over 10% of the bytes came from the page cache or tmpfs. Use --scratch on a real disk, or a larger --disk-file-size.",
            Vec::from_iter(cells).join("; ")
        )
    })
}

/// What was on and what the kernel lacks. Variants of one server are told by their difference.
fn features(report: &Report) -> impl Iterator<Item = String> {
    fn names<'a>(server: &'a onecore_contract::record::Server, key: &str) -> Vec<&'a str> {
        let values = server.settings.get(key).and_then(|it| it.as_array());
        values.into_iter().flatten().filter_map(|it| it.as_str()).collect()
    }
    let tuned = report
        .run
        .servers
        .iter()
        .filter(|it| it.name != CONTROL && !names(it, "features").is_empty());
    let first = tuned.clone().next();
    tuned.filter_map(move |server| {
        let (on, first) = (names(server, "features"), first?);
        if server.name == first.name {
            let lacks = Some(names(server, "kernel_lacks"))
                .filter(|it| !it.is_empty())
                .map_or("nothing that it wants".into(), list);
            return Some(format!(
                "{} ran with {}. The kernel lacks {lacks}.",
                server.name,
                list(on)
            ));
        }
        let usual = names(first, "features");
        let added = on.iter().filter(|it| !usual.contains(it)).map(|it| format!("with {it}"));
        let changes: Vec<_> = added
            .chain(usual.iter().filter(|it| !on.contains(it)).map(|it| format!("without {it}")))
            .collect();
        (!changes.is_empty())
            .then(|| format!("{} ran as {}, but {}.", server.name, first.name, list(changes)))
    })
}

fn setting(report: &Report) -> String {
    let mut placements = Vec::new();
    for scheduled in report.run.schedule.iter().filter(|it| it.skipped.is_none()) {
        let (placement, cpus) = (scheduled.cell.placement, &scheduled.cpus);
        let text = match placement {
            Placement::Alone => {
                return format!(
                    "Reads ran on CPU {}. A device, or a hypervisor, may have a cache that cannot be seen from here.",
                    cpus.server
                );
            }
            _ if report.is_attached() => {
                format!("the server was not pinned, and the client was on CPU {}", cpus.client)
            }
            Placement::Shared => format!("shared has both on CPU {}", cpus.server),
            _ => format!(
                "{} has the server on CPU {} and a {}ing client on CPU {}",
                placement.name(),
                cpus.server,
                scheduled.client_wait.name(),
                cpus.client
            ),
        };
        if !placements.contains(&text) {
            placements.push(text);
        }
    }
    let path = match &report.run.client_hosts[..] {
        [] => "Traffic went over loopback, with no network card".into(),
        hosts => format!(
            "Load came over the network from {}",
            list(hosts.iter().map(|it| it.headline()))
        ),
    };
    [vec![path], placements].concat().join("; ") + "."
}
