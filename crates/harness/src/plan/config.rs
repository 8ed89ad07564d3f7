//! `{config:FILE}` stands for the path of a copy of FILE, with its placeholders filled in.

use onecore_model::input::{from_home, read_text};
use onecore_model::plan::Entry;

/// Reads each file that the entry names into [`Entry::configs`].
pub fn read(entry: &mut Entry) -> anyhow::Result<()> {
    let words = entry.command.iter().chain(entry.env.values());
    let names =
        words.flat_map(|word| word.split("{config:").skip(1)).filter_map(|it| it.split_once('}'));
    let read = |(name, _): (&str, _)| {
        let path = entry.working_folder().join(from_home(name));
        let text = read_text(&path, "{config:FILE} must name a text file")?;
        let whole = std::path::absolute(&path).unwrap_or(path);
        let folder = whole.parent().unwrap_or(&whole).to_string_lossy();
        Ok((name.to_owned(), text.replace("{config_dir}", &folder)))
    };
    entry.configs = names.map(read).collect::<anyhow::Result<_>>()?;
    Ok(())
}
