//! What every engine of `disk-load` must do under `--verify`.

use std::os::unix::fs::FileExt;

use tempfile::NamedTempFile;

use crate::support::*;

pub fn patterned() -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    onecore_model::workload::sectors::write(&mut file, 1).unwrap();
    file
}

pub fn reads_the_right_blocks_and_changes_nothing(engine: &str) {
    let file = patterned();
    let before = std::fs::read(&file).unwrap();
    for flags in ["--depth 1", "--depth 100 --buffered", "--depth 7 --size 64KiB"] {
        let ran = run(&format!(
            "disk-load {} --engine {engine} {flags} --verify --duration 500ms --warmup 0 --json",
            quoted(file.path())
        ));
        if host_has("O_DIRECT in the temporary folder", !ran.stderr.contains("refuses O_DIRECT")) {
            let result = ran.exits(0).json();
            assert!(
                number(&result["iops"]) > 0.0 && number(&result["cpu_us_per_read"]) > 0.0,
                "{result}"
            );
        }
    }
    assert!(std::fs::read(&file).unwrap() == before);
}

pub fn names_a_wrong_block(engine: &str) {
    let file = patterned();
    file.as_file().write_all_at(b"x", 512 * 700).unwrap();
    let line = format!(
        "disk-load {} --engine {engine} --buffered --size 1MiB --depth 2 --verify --json",
        quoted(file.path())
    );
    assert!(run(&line).exits(1).says("wrong bytes at offset 358400").json()["iops"].is_null());
}
