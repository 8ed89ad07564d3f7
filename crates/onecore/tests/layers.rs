//! Modules depend one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The code of a file or of a folder's files, without comments and unit tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|it| sources(&it.unwrap().path())).collect();
    }
    let Ok(text) = fs::read_to_string(path) else { return Vec::new() };
    let lines = text.lines().take_while(|it| *it != "mod tests {");
    vec![(path.into(), lines.filter(|it| !it.trim_start().starts_with("//")).collect())]
}

/// For each module in `folder`, the others there that it names. `root` is their path in the crate.
fn uses(folder: &str, root: &str) -> BTreeMap<String, BTreeSet<String>> {
    let paths = fs::read_dir(crates().join(folder)).unwrap().map(|it| it.unwrap().path());
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        modules
            .entry(path.file_stem().unwrap().to_str().unwrap().to_owned())
            .or_default()
            .push(path);
    }
    modules.retain(|name, _| !["lib", "mod"].contains(&name.as_str()));
    let names = |own: &String, paths: &[PathBuf]| {
        let files = Vec::from_iter(paths.iter().flat_map(|it| sources(it)));
        let is_named = |other: &&String| {
            let as_word = |code: &str, path: String| {
                code.split(&path).skip(1).any(|rest| rest.starts_with([':', ';']))
            };
            files.iter().any(|(file, code)| {
                let is_top = paths.contains(file) || file.ends_with(format!("{own}/mod.rs"));
                as_word(code, format!("{root}::{other}"))
                    || (is_top && as_word(code, format!("super::{other}")))
            })
        };
        modules.keys().filter(|it| *it != own).filter(is_named).cloned().collect()
    };
    modules.iter().map(|(name, paths)| (name.clone(), names(name, paths))).collect()
}

#[test]
fn each_module_of_the_harness_uses_only_those_after_it() {
    let order = ["session", "measure", "external", "hosts", "check", "process", "schedule", "plan"];
    let uses = uses("harness/src", "crate");
    assert_eq!(BTreeSet::from_iter(uses.keys().map(String::as_str)), order.into());
    assert!(uses["session"].contains("measure"));
    for (at, module) in order.into_iter().enumerate() {
        let backwards = Vec::from_iter(order[..at].iter().filter(|it| uses[module].contains(**it)));
        assert!(backwards.is_empty(), "{module} uses {backwards:?}");
    }
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    let folders = [
        ("model/src", "crate"),
        ("report/src/analysis", "crate::analysis"),
        ("report/src/analysis/gate", "crate::analysis::gate"),
        ("servers/epoll/src", "crate"),
    ];
    for (folder, root) in folders {
        let mut uses = uses(folder, root);
        while let Some(leaf) = uses.iter().find(|(_, used)| used.is_empty()).map(|it| it.0.clone())
        {
            uses.remove(&leaf);
            uses.values_mut().for_each(|used| used.retain(|it| *it != leaf));
        }
        assert!(uses.is_empty(), "in {folder}: {uses:?}");
    }
}

#[test]
fn few_files_ask_whether_a_server_is_built_in() {
    let files = ["model", "harness", "report", "onecore"]
        .map(|it| sources(&crates().join(it).join("src")))
        .concat();
    let asking =
        Vec::from_iter(files.iter().filter(|it| it.1.contains("is_built_in")).map(|it| &it.0));
    assert!((1..=6).contains(&asking.len()), "{asking:?}");
}
