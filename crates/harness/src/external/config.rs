//! `{config:FILE}`: the path of a copy of FILE, with its placeholders filled in.

use std::path::Path;
use std::{fs, io};

use onecore_model::input::read_text;
use onecore_model::plan::Entry;

use crate::process::paths::{from_home, working_folder};

const OPENING: &str = "{config:";

/// Reads each file that the entry names into [`Entry::configs`].
pub fn read(entry: &mut Entry) -> anyhow::Result<()> {
    let words = entry.command.iter().chain(entry.env.values());
    let names =
        words.flat_map(|word| word.split(OPENING).skip(1)).filter_map(|it| it.split_once('}'));
    let read = |(name, _): (&str, _)| {
        let path = working_folder(entry).join(from_home(name));
        let text = read_text(&path, "{config:FILE} must name a text file")?;
        let whole = std::path::absolute(&path).unwrap_or(path);
        let folder = whole.parent().unwrap_or(&whole).to_string_lossy();
        Ok((name.to_owned(), text.replace("{config_dir}", &folder)))
    };
    entry.configs = names.map(read).collect::<anyhow::Result<_>>()?;
    Ok(())
}

/// Writes the copies beneath `folder`, and returns each placeholder with its value.
pub fn write(
    entry: &Entry,
    folder: &Path,
    fill: impl Fn(&str) -> String,
) -> io::Result<Vec<(String, String)>> {
    let write = |(at, (name, text)): (usize, (&String, &String))| {
        // It keeps its ending, which may say what format it has.
        let file_name = Path::new(name).file_name().unwrap_or_default();
        let path = folder.join(format!("{at}-{}", file_name.display()));
        // `${host}` is the server's own syntax.
        fs::write(&path, text.split("${").map(&fill).collect::<Vec<_>>().join("${"))?;
        Ok((format!("{OPENING}{name}}}"), path.to_string_lossy().into()))
    };
    entry.configs.iter().enumerate().map(write).collect()
}
