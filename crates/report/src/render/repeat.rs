//! The commands that repeat a run, and that repeat any one cell of it by hand.

use std::time::Duration;

use onecore_model::cell::{Arrivals, Cell, ClientEngine, Placement};
use onecore_model::plan::{CONTROL, Entry, placeholders};
use onecore_model::record::{Run, Scheduled};
use onecore_model::stored::HIDDEN;
use onecore_model::units::show_duration;
use onecore_model::workload::{axes, recipe};

const PORT: &str = "7777";

pub fn whole_run(run: &Run) -> String {
    let words = run.command.iter().filter(|word| *word != "--resume").map(String::as_str);
    let typed = shell_words::join(["onecore"].into_iter().chain(words));
    let has_values = run.plan.servers.iter().any(|it| !it.env.is_empty())
        || run.plan.mix.iter().any(|it| it.headers().next().is_some());
    let stored = match !run.plan.is_partial {
        true => {
            "# By the stored plan and seed, in the run's folder:\nonecore sweep --plan run.json"
        }
        false if has_values || run.salt.is_empty() => {
            "# The records leave out the commands and requests, so give their flags again."
        }
        false => {
            "# In the run's folder, on the machine that made it:\nonecore sweep --plan run.json"
        }
    };
    if run.command.is_empty() || typed.contains(HIDDEN) {
        stored.into()
    } else {
        format!("{typed}\n\n{stored}")
    }
}

pub fn by_hand(run: &Run, scheduled: &Scheduled) -> String {
    let Scheduled { cell, cpus, .. } = scheduled;
    let Some(exchange) = recipe(cell).exchange(&run.plan) else {
        let engines = run.plan.servers.iter().filter(|entry| entry.name != CONTROL);
        return engines.map(|entry| server(entry, scheduled)).collect::<Vec<_>>().join("\n");
    };
    if run.plan.is_partial {
        let flags = format!("--placements {}{}", cell.placement, axes::client_flags(cell));
        return format!(
            "# The records leave out the commands and requests; --record-commands keeps them.\nonecore sweep {flags}  # and the flags of your servers and requests"
        );
    }
    let attached = run.plan.servers.iter().find_map(|entry| entry.attached.as_ref());
    let address = attached.map_or(format!("127.0.0.1:{PORT}"), |it| it.address.clone());
    let needs_sweep = run.plan.upstream().is_some()
        || run.plan.servers.iter().any(|it| !it.configs.is_empty() || it.mentions("{tmp}"));
    let Some(target) =
        exchange.client_command(&address).filter(|_| !needs_sweep && run.plan.prepare.is_empty())
    else {
        return "# Only the sweep can set this up.".into();
    };
    if cell.placement == Placement::Burst {
        return format!("# Only the sweep can hold a server for bursts:\n{}", one_cell(run, cell));
    }
    let batch = if cell.placement == Placement::Shared { "chrt --batch 0 " } else { "" };
    let mut lines = Vec::from_iter((scheduled.padding_ns > 0).then(|| {
        let padding = show_duration(Duration::from_nanos(scheduled.padding_ns));
        format!(
            "{}\n\n# Or by hand, and then take {padding} off the time for each round trip.",
            one_cell(run, cell)
        )
    }));
    lines.push("# In one terminal, one of these:".to_owned());
    for entry in run.plan.ranked().filter(|entry| entry.name != CONTROL && entry.attached.is_none())
    {
        lines.push(format!("{batch}{}", server(entry, scheduled)));
    }
    let poisson = cell.rate.is_some() && run.plan.arrivals == Arrivals::Poisson;
    lines.push(format!(
        "# In another:\n{batch}{target}{} --cpus {} --threads {} --wait {}{}{}",
        axes::client_flags(cell),
        cpus.client,
        cpus.client_threads,
        scheduled.client_wait,
        if poisson { " --arrivals poisson" } else { "" },
        if scheduled.client_engine == ClientEngine::Uring { " --engine uring" } else { "" },
    ));
    lines.join("\n")
}

/// A sweep of this cell alone.
fn one_cell(run: &Run, cell: &Cell) -> String {
    let mut words =
        vec!["onecore".into(), "sweep".into(), format!("--placements={}", cell.placement)];
    if run.plan.mix.is_none() {
        words.extend([
            format!("--traffic={}", cell.traffic),
            format!("--sizes={}", cell.size_bytes),
        ]);
    }
    words.extend(axes::client_flags(cell).split_whitespace().map(String::from));
    words.extend((cell.work_ns > 0).then(|| format!("--work={}ns", cell.work_ns)));
    let is_listed = |entry: &&Entry| {
        entry.name == CONTROL
            || recipe(cell).servers.built_in.iter().any(|it| it.entry() == **entry)
    };
    let (listed, added): (Vec<_>, Vec<_>) = run.plan.ranked().partition(is_listed);
    let names = Vec::from_iter(listed.iter().map(|it| it.name.as_str())).join(",");
    words.push(format!("--servers={}", if names.is_empty() { "none" } else { &names }));
    words.extend(
        added.iter().map(|it| format!("--server={}={}", it.name, shell_words::join(&it.command))),
    );
    words.push(format!("--baseline={}", run.plan.baseline));
    let words = words.iter().flat_map(|word| word.splitn(2, '='));
    let requests = if run.plan.mix.is_some() { "  # and the flags of your requests" } else { "" };
    shell_words::join(words) + requests
}

fn server(entry: &Entry, scheduled: &Scheduled) -> String {
    let (cell, cpus) = (&scheduled.padded_cell(), &scheduled.cpus);
    let values = placeholders(PORT, "127.0.0.1", &cpus.server, cpus.spare, cell, "DIR");
    let quoted = |word: &String| {
        let word =
            values.iter().fold(word.clone(), |word, (name, value)| word.replace(name, value));
        // The shell must still see a leading `~/`, which stands for the home folder.
        match word.strip_prefix("~/") {
            Some(rest) => format!("~/{}", shell_words::quote(rest)),
            None => shell_words::quote(&word).into_owned(),
        }
    };
    let command = entry.command.iter().map(quoted).collect::<Vec<_>>().join(" ");
    if entry.is_built_in() {
        let recipe = recipe(cell);
        let fixture = if recipe.needs_document_root() { "DIR" } else { "FILE" };
        let arguments =
            recipe.built_in_args(&format!("127.0.0.1:{PORT}"), &cpus.server.to_string(), fixture);
        return format!("{command} {}", arguments.join(" "));
    }
    let env = entry.dir.as_ref().map_or(String::new(), |dir| format!("env -C {} ", quoted(dir)));
    format!("{env}taskset -c {} {command}", cpus.server)
}
