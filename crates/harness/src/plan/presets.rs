//! The named plans, compiled in so that an installed `onecore` needs no files.

use std::path::Path;

use onecore_model::exit::usage;

use super::file::{self, PlanFile, unknown};

macro_rules! presets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*] };
}

/// Each file's first line is a comment: its run time, a colon, and the question that it answers.
const PRESETS: &[(&str, &str)] = &presets![
    "quick", "full", "sleep", "load", "features", "churn", "pipeline", "sizes", "work", "crowd",
    "cores", "latency", "http", "files", "proxy", "disk"
];

/// The defaults of the jobs for a user's own service, which are no plans without a server.
const JOBS: &[(&str, &str)] =
    &presets!["service", "gate", "upstream", "attached", "headroom", "attached-headroom"];

pub fn load(name: &str) -> anyhow::Result<PlanFile> {
    let Some((_, text)) = PRESETS.iter().chain(JOBS).find(|(known, _)| *known == name) else {
        let problem = unknown("preset", name, names());
        return Err(usage(format!("{problem}; `onecore sweep --help` lists them")));
    };
    file::parse(text, Path::new("")).map_err(|problem| anyhow::anyhow!("preset {name}, {problem}"))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|(name, _)| *name)
}

/// A line for each preset, for `--help`.
pub fn listing() -> String {
    let line = |(name, text): &(&str, &str)| {
        let summary = text.lines().next().unwrap_or_default().trim_start_matches("# ");
        let (time, question) = summary.split_once(": ").unwrap_or_default();
        format!("  {name:<9} {time:>6}  {question}\n")
    };
    PRESETS.iter().map(line).collect()
}
