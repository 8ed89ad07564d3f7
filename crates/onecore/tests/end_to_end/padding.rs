//! The padded placement, on real servers and on made-up records.

use serde_json::{Value, json};

use crate::reports::rewrite;
use crate::support::*;
use crate::sweep::Sweep;
use crate::synthetic::*;

const BRIEF: &str = "--budget 2s --warmup 10ms --timeout 30s --no-check";

fn has_two_cpus() -> bool {
    host_has("two CPUs", cpus().len() > 1)
}

#[test]
fn the_padding_is_burnt_and_taken_off_and_the_user_s_work_stays() {
    if !has_two_cpus() {
        return;
    }
    for traffic in ["echo --sizes 64", "plaintext"] {
        let sweep = Sweep::new();
        let flags = format!("--traffic {traffic} --connections 32 --work 300us --servers epoll");
        sweep.run(&format!("{BRIEF} --placements padded {flags}")).exits(0).says("padding");
        let row = sweep.row("epoll");
        assert!(number(&row["cpu_us_per_round_trip"]) > 150.0 && row["p50_us"].is_null(), "{row}");
        assert!(number(&row["padding_us"]) < 100.0 && row["work_us"] == 300.0, "{row}");
    }
}

#[test]
fn both_http_backends_burn_their_work_once_for_each_pipelined_request() {
    for backend in ["epoll", "uring"].into_iter().filter(|it| can_run(it)) {
        let server = Running::start(&format!("http-serve --backend {backend} --work 2ms"));
        let load =
            format!("http-load http://{}/plaintext --connections 2 --pipeline 4", server.address);
        let ran = run(&format!("{load} --duration 200ms --warmup 0 --timeout 30s --json")).exits(0);
        let cpu_ms = onecore_linux::clock::process_cpu_ns(server.pid()).unwrap() as f64 / 1e6;
        assert!(cpu_ms > 1.9 * number(&ran.json()["round_trips"]), "{cpu_ms} {ran:?}");
        server.stop();
    }
}

#[test]
fn an_outside_server_must_show_that_it_burns_its_padding() {
    if !has_two_cpus() {
        return;
    }
    let sweep = Sweep::new();
    // Our own loop is as fast as the client, so the cell needs padding.
    let deaf = entry("deaf", "WORK={work} echo-epoll --listen 127.0.0.1:{port}");
    let honest = entry("honest", "echo-epoll --listen 127.0.0.1:{port} --work {work}");
    let flags = "--placements padded --connections 32 --sizes 64 --servers epoll";
    sweep
        .run(&format!("{BRIEF} {flags} {deaf} {honest}"))
        .exits(0)
        .says("does not follow its padding");
    assert_eq!(sweep.row("deaf")["verdict"], "unsupported");
    assert!(number(&sweep.row("honest")["ratio"]) > 0.0);
}

const SERVERS: [&str; 5] = ["epoll", "threads", "uring", "uring-tuned", "control"];

/// A run with 5 µs of padding, in which epoll takes 5 µs more and each other server `cost` times that.
fn padded(cost: impl Fn(&Made) -> f64) -> Sweep {
    let sweep = synthetic_of(&SERVERS, cell("padded"), |it| {
        it.scale_cost(0.5 + 0.5 * cost(it));
        let (calls, switches) = match it.server {
            "threads" => (2, 1),
            "epoll" | "control" => (2, 0),
            _ => (0, 0),
        };
        it.trial["usage"]["own"]["syscalls"] = (8000 * calls).into();
        it.trial["usage"]["kernel"] = json!({"context_switches": 8000 * switches, "user_ns": 42_000_000, "system_ns": 38_000_000});
    });
    rewrite(&sweep, r#""restarts":8"#, r#""restarts":8,"client_wait":"poll","padding_ns":5000"#);
    edit(&sweep, |run| {
        let host = &mut run["host"];
        (host["empty_syscall_ns"], host["context_switch_ns"]) = (100.into(), 1000.into());
    });
    sweep
}

fn costing(plain: f64, tuned: f64) -> Sweep {
    padded(|it| match it.server {
        "threads" => 1.6,
        "uring" => plain,
        "uring-tuned" => tuned,
        _ => 1.0,
    })
}

#[test]
fn the_summary_takes_the_padding_off_and_says_what_to_choose_and_why() {
    let level = costing(1.0, 1.0 / 1.04);
    let summary = level
        .report("--section summary --format table")
        .says("Stay with epoll: tuned io_uring and plain io_uring are level with epoll")
        .says("thread per connection serves 38% fewer round trips")
        .says("with 5 µs of padding taken off")
        .says("epoll spends 4% of its 4.99 µs entering the kernel")
        .says("tuned io_uring would lead by 10% from 250 ns, plain io_uring from 350 ns")
        .says("needs 3.00 µs more, of which 1.00 go to switching threads");
    assert_eq!(summary.stdout.matches("-----\n").count(), 1);
    assert!(!summary.stdout.contains("keeps up"));
    let row = level.row("threads");
    let parts = ["calls", "switches", "own", "kernel"].map(|it| number(&row["time_us"][it]));
    assert_eq!(parts.map(|us| (us * 20.0).round() / 20.0), [0.2, 1.0, 0.25, 6.55]);
    assert!(row["call_ns_to_lead"].is_null() && row["padding_us"] == 5.0);

    costing(0.9, 0.8)
        .report("--section summary")
        .says("Choose tuned io_uring: it serves 25% more")
        .says("making fewer gives tuned io_uring 20% of its lead and plain io_uring 40%.");
    costing(0.95, 0.8)
        .report("--section summary")
        .says("Choose tuned io_uring: it serves 25% more")
        .says("making fewer gives tuned io_uring 20% of its lead; plain io_uring would lead by 10% from");
    costing(0.8, 0.9)
        .report("--section summary")
        .says("Choose plain io_uring if your server is saturated")
        .says("costs more when it keeps up with its client");
}

#[test]
fn a_cell_has_one_figure_and_any_two_of_a_row_give_their_percentage() {
    // The host changes speed, so that the medians of the two servers come from different restarts.
    let sweep = synthetic(cell("shared"), |it| {
        let own = if it.is_new() { [1.3, 1.3, 1.3, 1.0, 1.0, 1.3, 1.3, 1.3] } else { [1.0; 8] };
        it.scale_cost(own[it.restart] * [1.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 4.0][it.restart]);
    });
    let (base, new) = (sweep.row("epoll"), sweep.row("new"));
    let figure = number(&new["paired_value"]);
    assert!((figure / number(&base["paired_value"]) - 1.0 - number(&new["change"])).abs() < 1e-9);
    assert!(figure > 1.2 * number(&new["cpu_us_per_round_trip"]));
    for flags in
        ["--section summary", "--section shared", "--section glance-shared", "--format html"]
    {
        sweep.report(flags).says(&format!("{figure:.1}"));
    }
    let page = sweep.report("--format html").stdout;
    assert!(page.split("</header>").next().unwrap().contains(&format!("{figure:.1} +22%")));
}

/// Two runs of one workload as one.
fn joined(sweeps: &[Sweep]) -> Sweep {
    let runs = Vec::from_iter(
        sweeps.iter().map(|it| serde_json::from_str::<Value>(&it.file("run.json")).unwrap()),
    );
    let (joined, mut run) = (Sweep::new(), runs[0].clone());
    run["plan"]["cells"] = runs.iter().map(|it| it["plan"]["cells"][0].clone()).collect();
    run["schedule"] = runs.iter().map(|it| it["schedule"][0].clone()).collect();
    std::fs::create_dir(&joined.out).unwrap();
    std::fs::write(joined.out.join("run.json"), run.to_string()).unwrap();
    let trials: String = sweeps.iter().map(|it| it.file("trials.jsonl")).collect();
    std::fs::write(joined.out.join("trials.jsonl"), trials).unwrap();
    joined
}

#[test]
fn bursts_give_no_verdict_that_their_error_could_reverse_and_end_to_end_outranks_them() {
    let bursts = |factor| with_new(cell("burst"), move |it| it.scale_cost(factor));
    let row = bursts(1.02).row("new");
    assert_eq!((&row["verdict"], &row["doubts"]), (&json!("unclear"), &json!(["burst-error"])));
    assert_eq!(
        [bursts(1.25).row("new"), bursts(1.02).row("control")].map(|it| it["verdict"].clone()),
        ["worse", "same"]
    );
    let both = joined(&[bursts(1.02), with_new(cell("split"), |it| it.scale_cost(1.0 / 1.05))]);
    let summary = both.report("--section summary").says("End to end").says("+5% |");
    assert!(!summary.stdout.contains("-2%") && !summary.stdout.contains("bursts"));
}

#[test]
fn no_capacity_is_clearly_below_a_rate_that_was_served() {
    let served = synthetic(cell("split"), |it| {
        it.scale_cost(0.8);
        it.slowed(1.0);
    });
    let rows = joined(&[with_new(cell("burst"), |it| it.scale_cost(0.5)), served]).cells();
    let [capacity, new, served] = [0, 1, 3].map(|at| number(&rows[at]["paired_value"]));
    assert!(capacity >= served && (new / capacity - 2.0).abs() < 0.01, "{rows:?}");
}

#[test]
fn the_title_counts_only_the_workloads_that_show_a_change() {
    let at = |connections: usize| {
        let mut cell = cell("shared");
        cell["connections"] = connections.into();
        with_new(cell, move |it| {
            it.scale_cost([1.2, 1.2, 1.0, 1.0, 1.0, [0.7, 1.4][it.restart % 2]][connections - 1])
        })
    };
    joined(&Vec::from_iter((1..=6).map(at)))
        .report("--section summary")
        .says("new uses 20% more CPU than epoll (in 2 of 6 workloads)");
}

#[test]
fn a_server_that_sleeps_beside_many_messages_is_worse_and_not_client_bound() {
    let sweep = synthetic(cell("split"), |it| {
        it.scale(&["client_busy_ns"], 0..8, 1.7);
        it.scale(&["wall_ns"], 0..8, if it.is_new() { 1.0 / 0.44 } else { 1.0 });
    });
    rewrite(&sweep, r#""restarts":8"#, r#""restarts":8,"client_wait":"poll""#);
    let row = sweep.row("new");
    assert!(row["verdict"] == "worse" && row["bound"].is_null(), "{row}");
}
