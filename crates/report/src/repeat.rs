//! The commands that repeat a run, and that repeat any one cell of it by hand.

use onecore_contract::plan::{CONTROL, Entry, placeholders};
use onecore_contract::record::{Run, Scheduled};

use onecore_contract::workload::{Arrivals, Placement, Traffic};

const PORT: &str = "7777";

pub fn whole_run(run: &Run) -> String {
    let words = run.command.iter().filter(|word| *word != "--resume").map(String::as_str);
    format!(
        "{}\n\n# Or by the stored plan and seed, in the run's folder:\nonecore sweep --plan run.json",
        shell_words::join(["onecore"].into_iter().chain(words))
    )
}

pub fn by_hand(run: &Run, scheduled: &Scheduled) -> String {
    let Scheduled { cell, cpus, .. } = scheduled;
    let target = match cell.traffic {
        Traffic::Echo => format!("echo-load 127.0.0.1:{PORT} --size {}", cell.size_bytes),
        Traffic::Plaintext => format!("http-load http://127.0.0.1:{PORT}/plaintext"),
        Traffic::Post => {
            format!("http-load http://127.0.0.1:{PORT}/echo --size {}", cell.size_bytes)
        }
        Traffic::File | Traffic::ColdFile => {
            format!("http-load http://127.0.0.1:{PORT}/NAME_OF_A_{}_BYTE_FILE", cell.size_bytes)
        }
        Traffic::Disk | Traffic::BufferedDisk => {
            let engines = run.plan.servers.iter().filter(|entry| entry.name != CONTROL);
            return engines.map(|entry| server(entry, scheduled)).collect::<Vec<_>>().join("\n");
        }
    };
    let batch = if cell.placement == Placement::Shared { "chrt --batch 0 " } else { "" };
    let mut lines = vec!["# In one terminal, one of these:".to_owned()];
    for entry in run.plan.servers.iter().filter(|entry| entry.name != CONTROL) {
        lines.push(format!("{batch}{}", server(entry, scheduled)));
    }
    let flags = [
        (cell.pipeline > 1).then(|| format!(" --pipeline {}", cell.pipeline)),
        cell.churn.then(|| " --churn".into()),
        (cell.idle > 0).then(|| format!(" --idle {}", cell.idle)),
        cell.rate.map(|rate| format!(" --rate {rate}")),
        cell.rate
            .filter(|_| run.plan.arrivals == Arrivals::Poisson)
            .map(|_| " --arrivals poisson".into()),
    ];
    lines.push(format!(
        "# In another:\n{batch}{target} --connections {} --cpus {} --threads {}{}",
        cell.connections,
        cpus.client,
        cpus.client_threads,
        flags.into_iter().flatten().collect::<String>()
    ));
    lines.join("\n")
}

fn server(entry: &Entry, Scheduled { cell, cpus, .. }: &Scheduled) -> String {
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
        let (listen, files) = match cell.placement {
            Placement::Alone => (String::new(), "FILE"),
            _ => (format!(" --listen 127.0.0.1:{PORT}"), "DIR"),
        };
        let flags: String =
            cell.server_flags(files).iter().map(|word| format!(" {word}")).collect();
        return format!("{command}{listen} --cpus {}{flags}", cpus.server);
    }
    let dir = entry.dir.iter().map(|dir| format!("-C {}", quoted(dir)));
    let env: Vec<_> =
        dir.chain(entry.env.keys().map(|name| quoted(&format!("{name}=VALUE")))).collect();
    let env = if env.is_empty() { String::new() } else { format!("env {} ", env.join(" ")) };
    format!("{env}taskset -c {} {command}", cpus.server)
}
