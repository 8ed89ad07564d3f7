//! Made-up records of `epoll`, a contender named `new` and the control, in one cell.

use std::fs;

use serde_json::{Value, json};

use crate::support::Ran;
use crate::sweep::Sweep;

pub fn cell(placement: &str) -> Value {
    json!({"placement": placement, "connections": 32, "size_bytes": 64})
}

pub fn paced() -> Value {
    json!({"placement": "split", "connections": 32, "size_bytes": 64, "rate": 5000})
}

/// One trial, in which a round trip takes 10 µs of time and of CPU until it is changed.
pub struct Made {
    pub server: &'static str,
    pub restart: usize,
    pub trial: Value,
}

impl Made {
    pub fn is_new(&self) -> bool {
        self.server == "new"
    }

    /// Multiplies these keys in those rounds.
    pub fn scale(&mut self, keys: &[&str], rounds: std::ops::Range<usize>, factor: f64) {
        for (round, key) in rounds.flat_map(|round| keys.iter().map(move |key| (round, key))) {
            let value = &mut self.trial["slices"][round][key];
            *value = ((value.as_f64().unwrap() * factor) as u64).into();
        }
    }

    pub fn scale_cost(&mut self, factor: f64) {
        self.scale(&["wall_ns", "server_cpu_ns"], 0..8, factor);
    }

    /// Adds slowed slices that show this sensitivity to the client.
    pub fn slowed(&mut self, sensitivity: f64) {
        let slowed = |round: usize| {
            let mut slice = self.trial["slices"][round].clone();
            slice["wall_ns"] =
                ((slice["wall_ns"].as_f64().unwrap() * (1.0 + 0.2 * sensitivity)) as u64).into();
            (slice["round"], slice["share"]) = (round.into(), 0.2.into());
            slice
        };
        self.trial["slowed_slices"] = [1, 3, 5, 7].map(slowed).into_iter().collect();
    }

    pub fn latency_us(&mut self, us: u64) {
        let mut histogram = onecore_model::latency::histogram();
        histogram.record_n(us * 1000, 1000).unwrap();
        self.trial["latency"] = onecore_model::latency::encode(&histogram).into();
    }
}

/// A soak in which nothing happens.
pub fn soak(seconds: u64) -> Value {
    let steps = Vec::from_iter((1..=4 * seconds).map(|at| [250 * at, 1000 * at, 900, 2048, 40]));
    json!({"connections": 32, "steps": steps, "replies": {}, "idle_cores": 0.0})
}

pub fn synthetic(cell: Value, change: impl Fn(&mut Made)) -> Sweep {
    synthetic_of(&["epoll", "new", "control"], cell, change)
}

/// All but `new` are built in.
pub fn synthetic_of(servers: &[&'static str], cell: Value, change: impl Fn(&mut Made)) -> Sweep {
    let mut run: Value = serde_json::from_str(include_str!("../runs/format-2/run.json")).unwrap();
    let command = |name| match name {
        "new" => json!(["./new", "{port}"]),
        "threads" => json!(["echo-threads"]),
        "uring" => json!(["echo-uring"]),
        "uring-tuned" => json!(["echo-uring", "--mode", "tuned"]),
        _ => json!(["echo-epoll"]),
    };
    run["plan"]["servers"] =
        servers.iter().map(|&name| json!({"name": name, "command": command(name)})).collect();
    let soaked = |&name| json!({"name": name, "version": null, "digest": null, "soak": soak(12)});
    (run["plan"]["cells"], run["servers"]) = (json!([cell]), servers.iter().map(soaked).collect());
    run["plan"]["method"]["budget_ns"] = 3_000_000_000u64.into();
    let mut scheduled = run["schedule"][0].take();
    (scheduled["cell"], scheduled["restarts"], scheduled["restart_ns"]) =
        (cell.clone(), 8.into(), 1000.into());
    run["schedule"] = json!([scheduled]);

    let mut lines = String::new();
    for (restart, &server) in (0..8).flat_map(|restart| servers.iter().map(move |it| (restart, it)))
    {
        let ns = (1e7 + 2e4 * ((restart * server.len()) as f64).sin()) as u64;
        let slice = json!({"round_trips": 1000, "wall_ns": ns, "server_cpu_ns": ns, "client_cpu_ns": ns / 2, "client_busy_ns": ns / 2, "p50_ns": ns / 100});
        let usage = json!({"round_trips": 8000, "kernel": {"resident_bytes_peak": 2 << 20}});
        let trial = json!({"cell": cell, "restart": restart, "server": server, "outcome": "valid", "slices": vec![slice; 8], "usage": usage});
        let mut made = Made { server, restart, trial };
        if cell["rate"].is_number() {
            made.latency_us(100);
        }
        change(&mut made);
        lines += &format!("{}\n", made.trial);
    }
    let sweep = Sweep::new();
    fs::create_dir(&sweep.out).unwrap();
    fs::write(sweep.out.join("run.json"), run.to_string()).unwrap();
    fs::write(sweep.out.join("trials.jsonl"), lines).unwrap();
    sweep
}

/// The same, changing only the contender's trials.
pub fn with_new(cell: Value, change: impl Fn(&mut Made)) -> Sweep {
    synthetic(cell, |made| {
        if made.is_new() {
            change(made)
        }
    })
}

/// Adds the cell of another made-up run to the first's.
pub fn join(sweep: &Sweep, other: &Sweep) {
    let trials = sweep.file("trials.jsonl") + &other.file("trials.jsonl");
    fs::write(sweep.out.join("trials.jsonl"), trials).unwrap();
    let theirs: Value = serde_json::from_str(&other.file("run.json")).unwrap();
    edit(sweep, |run| {
        run["schedule"].as_array_mut().unwrap().push(theirs["schedule"][0].clone());
        run["plan"]["cells"].as_array_mut().unwrap().push(theirs["plan"]["cells"][0].clone());
    });
}

pub fn edit(sweep: &Sweep, change: impl FnOnce(&mut Value)) {
    let mut run = serde_json::from_str(&sweep.file("run.json")).unwrap();
    change(&mut run);
    fs::write(sweep.out.join("run.json"), run.to_string()).unwrap();
}

/// What `--fail-if-worse 5%` makes of a run.
pub fn gate(sweep: &Sweep) -> Ran {
    sweep.report("--fail-if-worse 5%")
}
