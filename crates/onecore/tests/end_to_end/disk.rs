//! `disk-load`, by hand and in a sweep.

use crate::support::*;
use crate::sweep::Sweep;
use crate::verified_reads::*;

const QUICK: &str = "--duration 200ms --warmup 0 --json";

fn engines() -> impl Iterator<Item = String> {
    let sqpoll = format!("uring --sqpoll {}", cpus().last().unwrap());
    let engines =
        ["threads", "aio", "uring", "uring --registered-files", &sqpoll].map(String::from);
    engines.into_iter().filter(|engine| can_run(engine))
}

#[test]
fn every_engine_reads_the_right_blocks_and_changes_nothing() {
    engines().for_each(|engine| reads_the_right_blocks_and_changes_nothing(&engine));
}

#[test]
fn a_wrong_block_is_invalid_and_named() {
    engines().for_each(|engine| names_a_wrong_block(&engine));
}

#[test]
fn reads_from_the_page_cache_are_called_no_disk_result() {
    let file = patterned();
    if host_has("I/O accounting", std::fs::exists("/proc/self/io").unwrap()) {
        run(&format!("disk-load {} --engine threads --buffered {QUICK}", quoted(file.path())))
            .exits(0)
            .says("no disk result");
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_remedy() {
    let file = patterned();
    let name = quoted(file.path());
    run("disk-load /dev/null").exits(2).says("neither a file nor a block device");
    run(&format!("disk-load {name} --size 100")).exits(2).says("multiple of 512");
    run(&format!("disk-load {name} --size 2MiB --buffered")).exits(2).says("smaller than one read");
    run(&format!("disk-load {name} --depth 1001")).exits(2).says("1 to 1,000");
    run(&format!("disk-load {name} --engine aio --iopoll")).exits(2).says("need --engine uring");
    with_io_uring_denied(|| run(&format!("disk-load {name} --buffered"))).exits(3).says("EPERM");
    if !onecore_linux::files::can_be_polled(file.as_file()) {
        run(&format!("disk-load {name} --iopoll")).exits(3);
    }
}

#[test]
fn a_sweep_makes_its_own_file_after_checking_for_room_and_leaves_none() {
    let flags =
        "--preset disk --traffic buffered-disk --connections 4 --servers threads,aio --budget 3s";
    let sweep = Sweep::new();
    sweep.run(&format!("{flags} --disk-file-size 16MiB")).exits(0);
    let row = sweep.row("threads");
    assert!(
        number(&row["ratio"]) > 0.0
            && row["client_busy"].is_null()
            && row["syscalls_per_round_trip"] == 1.0,
        "{row}"
    );
    assert_eq!(std::fs::read_dir(&sweep.out).unwrap().count(), 3);
    Sweep::new()
        .run(&format!("{flags} --disk-file-size 99999999GiB"))
        .exits(3)
        .says("MiB are free");
}

#[test]
fn ctrl_c_within_the_warm_up_still_gives_the_figures_so_far() {
    let file = patterned();
    let line =
        format!("disk-load {} --engine threads --buffered --warmup 1m --json", quoted(file.path()));
    let result = interrupted(&line).json();
    assert!(number(&result["iops"]) > 0.0 && number(&result["latency_us"]["p50"]) > 0.0);
}

#[test]
fn a_run_that_is_shorter_than_one_read_goes_on_until_a_read_has_finished() {
    let file = patterned();
    let flags =
        "--engine threads --depth 1 --buffered --size 1MiB --warmup 0 --duration 1ns --json";
    assert!(
        number(
            &run(&format!("disk-load {} {flags}", quoted(file.path()))).exits(0).json()["reads"]
        ) >= 1.0
    );
}
