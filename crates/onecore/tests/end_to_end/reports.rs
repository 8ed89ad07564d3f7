//! Reports from stored records: one run of each format, and changes made to copies of format 1.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;
use crate::sweep::Sweep;

/// A copy of the stored run, with `change` applied to each trial.
pub fn stored(change: impl Fn(&mut Value)) -> Sweep {
    let sweep = Sweep::new();
    fs::create_dir(&sweep.out).unwrap();
    fs::write(sweep.out.join("run.json"), include_str!("../runs/format-1/run.json")).unwrap();
    let line = |line: &str| {
        let mut trial = serde_json::from_str(line).unwrap();
        change(&mut trial);
        format!("{trial}\n")
    };
    let trials: String = include_str!("../runs/format-1/trials.jsonl").lines().map(line).collect();
    fs::write(sweep.out.join("trials.jsonl"), trials).unwrap();
    sweep
}

/// The stored run with made-up slices: `threads` costs `factor` times as much as the others.
fn staged(factor: f64, client_busy: f64, more: impl Fn(&mut Value)) -> Sweep {
    stored(|trial| {
        let jitter = 1.0
            + 0.002
                * (number(&trial["restart"]) * trial["server"].as_str().unwrap().len() as f64)
                    .sin();
        let ns = 1e7 * jitter * if trial["server"] == "threads" { factor } else { 1.0 };
        let (busy, ns) = ((ns * client_busy) as u64, ns as u64);
        let slice = json!({"round_trips": 1000, "wall_ns": ns, "server_cpu_ns": ns, "client_cpu_ns": busy, "client_busy_ns": busy});
        (trial["slices"], trial["slowed"], trial["set_aside"]) =
            (json!([slice]), Value::Null, Value::Null);
        more(trial);
    })
}

fn verdicts(sweep: &Sweep, server: &str) -> Vec<Value> {
    let mut found: Vec<_> = sweep
        .cells()
        .iter()
        .filter(|row| row["server"] == server)
        .map(|row| row["verdict"].clone())
        .collect();
    found.dedup();
    found
}

pub fn rewrite(sweep: &Sweep, from: &str, to: &str) {
    for name in ["run.json", "trials.jsonl"] {
        fs::write(sweep.out.join(name), sweep.file(name).replace(from, to)).unwrap();
    }
}

#[test]
fn a_run_of_each_format_opens_whole() {
    macro_rules! files {
        ($format:literal, $($name:literal),*) => { [$(include_str!(concat!("../runs/", $format, "/", $name))),*] };
    }
    for [run, trials, expected] in [
        files!("format-1", "run.json", "trials.jsonl", "cells.json"),
        files!("format-2", "run.json", "trials.jsonl", "cells.json"),
        files!("format-3", "run.json", "trials.jsonl", "cells.json"),
        files!("format-4", "run.json", "trials.jsonl", "cells.json"),
    ] {
        let sweep = Sweep::new();
        fs::create_dir(&sweep.out).unwrap();
        fs::write(sweep.out.join("run.json"), run).unwrap();
        fs::write(sweep.out.join("trials.jsonl"), trials).unwrap();
        let (cells, expected) =
            (sweep.cells(), serde_json::from_str::<Vec<Value>>(expected).unwrap());
        assert_eq!(cells.len(), expected.len());
        assert_eq!(
            cells.iter().map(|row| number(&row["trials"])).sum::<f64>(),
            trials.lines().count() as f64
        );
        for (row, expected) in cells.iter().zip(expected) {
            for (key, value) in expected.as_object().unwrap() {
                let close = value
                    .as_f64()
                    .zip(row[key].as_f64())
                    .is_some_and(|(a, b)| (a - b).abs() <= 1e-6 * a.abs());
                assert!(
                    close || row.get(key) == Some(value),
                    "{key} was {value} and is {}",
                    row[key]
                );
            }
        }
    }
}

#[test]
fn a_kernel_or_a_filesystem_that_slants_the_figures_is_named() {
    let sweep = stored(|_| {});
    rewrite(&sweep, "\"kernel\": \"", "\"irq_time_accounting\": true, \"kernel\": \"");
    rewrite(&sweep, "\"seed\":", "\"scratch_filesystem\": \"overlay\", \"seed\":");
    rewrite(&sweep, "\"model\": \"io_uring\"", "\"backend\": \"uring\"");
    assert!(
        !sweep
            .report("--section summary")
            .says("CONFIG_IRQ_TIME_ACCOUNTING")
            .stdout
            .contains("overlay")
    );
    rewrite(&sweep, "\"placement\"", "\"traffic\": \"file\", \"placement\"");
    sweep.report("--section summary").says("The files were on overlay");
}

#[test]
fn records_that_would_take_long_to_read_are_refused() {
    let sweep = stored(|_| {});
    fs::write(sweep.out.join("trials.jsonl"), "\n".repeat(11_000_000)).unwrap();
    sweep.report("").exits(1).says("limit of 10 million lines");

    use hdrhistogram::serialization::Serializer;
    let (mut fine, mut bytes) = (hdrhistogram::Histogram::<u64>::new(5).unwrap(), Vec::new());
    fine.record(1).unwrap();
    hdrhistogram::serialization::V2DeflateSerializer::new().serialize(&fine, &mut bytes).unwrap();
    let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes);
    stored(|trial| trial["latency"] = text.as_str().into())
        .report("")
        .exits(1)
        .says("5 significant digits");
}

#[test]
fn verdicts_follow_the_evidence() {
    let clear = staged(1.25, 0.5, |_| {});
    assert_eq!(
        (verdicts(&clear, "threads"), verdicts(&clear, "uring")),
        (vec![json!("worse")], vec![json!("same")])
    );
    assert!((number(&clear.row("threads")["ratio"]) - 0.8).abs() < 0.005);
    clear
        .report("")
        .says("thread per connection 20% fewer.")
        .says("thread per connection 25% more.");

    assert_eq!(verdicts(&staged(1.25, 0.95, |_| {}), "threads"), ["client-bound", "worse"]);
    let slowed = |factor: f64| {
        move |trial: &mut Value| {
            let wall_ns = (number(&trial["slices"][0]["wall_ns"]) * factor) as u64;
            trial["slowed"] = json!({"share": 0.2, "round_trips": 1000, "wall_ns": wall_ns});
        }
    };
    assert_eq!(verdicts(&staged(1.25, 0.5, slowed(1.19)), "threads"), ["client-bound", "worse"]);
    assert_eq!(verdicts(&staged(1.25, 0.5, slowed(1.02)), "threads"), ["worse"]);
}

#[test]
fn trials_set_aside_are_counted_and_earn_no_verdict() {
    let disturb = |below: f64| {
        move |trial: &mut Value| {
            if trial["server"] == "threads" && number(&trial["restart"]) < below {
                (trial["set_aside"], trial["slices"][0]["round_trips"]) =
                    ("steal time".into(), 10.into());
            }
        }
    };
    let some = staged(1.25, 0.5, disturb(2.0));
    assert!((number(&some.row("threads")["ratio"]) - 0.8).abs() < 0.005);
    some.report("").says("Trials set aside for steal time: threads 8 of");
    let all = staged(1.25, 0.5, disturb(99.0));
    assert_eq!(verdicts(&all, "threads"), ["unclear"]);
    all.report("").says("too few trials were undisturbed");
}

#[test]
fn only_a_confident_regression_past_the_margin_fails() {
    let judged = |factor, limit| {
        let flags = format!("--fail-if-worse {limit} --skip-checks pauses,memory,idle");
        staged(factor, 0.95, |_| {}).report(&flags).code.unwrap()
    };
    assert_eq!(
        [judged(1.25, "5%"), judged(1.25, "30%"), judged(1.04, "5%"), judged(0.5, "1%")],
        [1, 0, 0, 0]
    );
}

#[test]
fn a_server_s_name_stays_text_in_every_format() {
    let sweep = stored(|_| {});
    rewrite(&sweep, "\"threads\",", "\"<b>x|y\",");
    rewrite(&sweep, "\"uring\",", "\"=1+1\",");
    rewrite(&sweep, "\"uring-tuned\",", "\"a\u{ffff}\",");
    let html = sweep.report("--format html").exits(0).stdout;
    assert!(html.contains("&lt;b&gt;x|y") && !html.contains("<b>"));
    let markdown = sweep.report("--format markdown").stdout;
    assert!(markdown.contains("| &lt;b&gt;x\\|y |") && !markdown.contains("<b>"));
    let text = sweep.report("--format csv").stdout;
    let names: Vec<_> = csv::Reader::from_reader(text.as_bytes())
        .records()
        .map(|row| row.unwrap()[0].to_owned())
        .collect();
    assert_eq!(names[..3], ["<b>x|y", "epoll", "'=1+1"]);
    let charts =
        sweep.report(&format!("--svg {}", quoted(&sweep.out.join("charts")))).exits(0).stdout;
    assert!(
        charts.lines().count() >= 5
            && charts.lines().all(|path| !fs::read_to_string(path).unwrap().contains("<b>"))
    );
    assert!(charts.lines().all(|path| !fs::read_to_string(path).unwrap().contains('\u{ffff}')));
}

#[test]
fn long_names_still_fit_the_terminal() {
    let sweep = stored(|_| {});
    rewrite(&sweep, "\"threads\",", &format!("\"{}\",", "é".repeat(64)));
    assert!(sweep.report("").exits(0).stdout.lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn damage_is_named_a_torn_end_is_skipped_and_a_newer_format_is_refused() {
    let sweep = stored(|_| {});
    let (path, whole) = (sweep.out.join("trials.jsonl"), sweep.file("trials.jsonl"));
    fs::write(&path, &whole[..whole.len() - 20]).unwrap();
    sweep.report("").exits(0).says(&format!("line {} is torn", whole.lines().count()));
    let mut lines: Vec<_> = whole.lines().map(String::from).collect();
    for damaged in ["{", &lines[2].replace("\"latency\":\"HIST", "\"latency\":\"AAAA")] {
        lines[2] = damaged.into();
        fs::write(&path, lines.join("\n")).unwrap();
        sweep.report("").exits(1).says("trials.jsonl, line 3 is damaged");
    }
    rewrite(&sweep, "\"format_version\": 1", "\"format_version\": 99");
    sweep.report("").exits(1).says("format version 99").says("upgrade onecore");
}

#[test]
fn compare_lines_up_cells_and_lists_what_differs() {
    let (before, after) = (staged(1.25, 0.5, |_| {}), staged(2.0, 0.5, |_| {}));
    rewrite(&after, "\"kernel\": \"", "\"kernel\": \"other-");
    let line = format!("onecore compare {} {}", quoted(&before.out), quoted(&after.out));
    let table = run(&line)
        .exits(0)
        .says("host.kernel")
        .says("weaker evidence")
        .says("threads -20% -50% fell");
    assert!(table.stdout.lines().all(|line| line.chars().count() <= 100));
    let found = run(&format!("{line} --format json")).json();
    assert_eq!(found["differences"].as_array().unwrap().len(), 1);
    let fell =
        found["cells"].as_array().unwrap().iter().filter(|row| row["ratio_change"] == "fell");
    assert_eq!(fell.map(|row| row["server"].as_str().unwrap()).collect::<Vec<_>>(), ["threads"; 4]);

    rewrite(&after, "\"size_bytes\":64", "\"size_bytes\":65");
    rewrite(&after, "\"size_bytes\": 64", "\"size_bytes\": 65");
    run(&line).exits(1).says("no cell in common");
}
