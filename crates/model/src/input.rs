//! Files that a user names. An error starts with the path.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{anyhow, bail};

use crate::units::show_size;

/// `remedy` is for a file that cannot be read, as in `--plan must name a TOML file`.
pub fn read_bytes(path: &Path, bytes_max: u64, remedy: &str) -> anyhow::Result<Vec<u8>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("{name}: {error}; {remedy}"))?;
    if bytes.len() as u64 > bytes_max {
        bail!("{name}: it is over the limit of {}", show_size(bytes_max));
    }
    Ok(bytes)
}

/// Up to 1 MiB. A byte-order mark may say UTF-16, as Windows tools write it.
pub fn read_text(path: &Path, remedy: &str) -> anyhow::Result<String> {
    decode_text(&read_bytes(path, 1 << 20, remedy)?)
        .ok_or_else(|| anyhow!("{}: it is not Unicode text; save it as UTF-8", path.display()))
}

pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into())
}

/// Expands `~/` at the start of a word or value, which is how records spell the home folder.
pub fn from_home(word: &str) -> String {
    match (word.strip_prefix('~'), std::env::var("HOME")) {
        (Some(rest), Ok(home)) if rest.is_empty() || rest.starts_with('/') => home + rest,
        (_, Ok(home)) => word.replace("=~/", &format!("={home}/")),
        _ => word.to_owned(),
    }
}

/// The length and CRC-32, which tell one version of something from another.
pub fn digest(bytes: impl Read) -> std::io::Result<String> {
    let mut reader = flate2::CrcReader::new(bytes);
    let length = std::io::copy(&mut reader, &mut std::io::sink())?;
    Ok(format!("{length}-{:08x}", reader.crc().sum()))
}
