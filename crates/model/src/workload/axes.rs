//! The numbers that a sweep can vary, in one table.

use std::time::Duration;

use crate::cell::Cell;
use crate::units::{compact, grouped, show_duration, show_size};

pub struct Axis {
    /// Names its charts.
    pub key: &'static str,
    /// The load client's flag, where the client is the one to be told.
    pub client_flag: Option<&'static str>,
    pub title: &'static str,
    pub value: fn(&Cell) -> u64,
    pub label: fn(u64) -> String,
    /// The cell with this axis at its neutral value.
    pub without: fn(Cell) -> Cell,
    /// It gets charts once it has this many values.
    pub values_min: usize,
}

pub const ALL: [Axis; 7] = [CONNECTIONS, SIZE, PIPELINE, WORK, IDLE, WORKERS, LOAD];

pub const CONNECTIONS: Axis = Axis {
    key: "connections",
    client_flag: Some("--connections"),
    title: "connections",
    value: |it| it.connections,
    label: grouped,
    without: |it| Cell { connections: 0, ..it },
    values_min: 2,
};

pub const SIZE: Axis = Axis {
    key: "size",
    client_flag: None,
    title: "message size",
    value: |it| it.size_bytes,
    label: show_size,
    without: |it| Cell { size_bytes: 0, ..it },
    values_min: 3,
};

pub const PIPELINE: Axis = Axis {
    key: "pipeline",
    client_flag: Some("--pipeline"),
    title: "messages in flight per connection",
    value: |it| it.pipeline,
    label: grouped,
    without: |it| Cell { pipeline: 1, ..it },
    values_min: 2,
};

pub const WORK: Axis = Axis {
    key: "work",
    client_flag: None,
    title: "work per message",
    value: |it| it.work_ns,
    label: |ns| show_duration(Duration::from_nanos(ns)).replace('u', "µ"),
    without: |it| Cell { work_ns: 0, ..it },
    values_min: 2,
};

pub const IDLE: Axis = Axis {
    key: "idle",
    client_flag: Some("--idle"),
    title: "idle connections",
    value: |it| it.idle,
    label: grouped,
    without: |it| Cell { idle: 0, ..it },
    values_min: 2,
};

pub const WORKERS: Axis = Axis {
    key: "workers",
    client_flag: None,
    title: "workers",
    value: |it| it.workers,
    label: grouped,
    without: |it| Cell { workers: 1, ..it },
    values_min: 2,
};

pub const LOAD: Axis = Axis {
    key: "load",
    client_flag: Some("--rate"),
    title: "offered load, messages a second",
    value: |it| it.rate.unwrap_or(0),
    label: |it| compact(it as f64),
    without: |it| Cell { rate: it.rate.map(|_| 0), load_percent: None, ..it },
    values_min: 2,
};

/// The load client's flags for a cell, each with a space before it.
pub fn client_flags(cell: &Cell) -> String {
    let flag = |axis: &Axis| {
        let (flag, value) = (axis.client_flag?, (axis.value)(cell));
        ((axis.without)(*cell) != *cell).then(|| format!(" {flag} {value}"))
    };
    ALL.iter().filter_map(flag).chain(cell.churn.then(|| " --churn".into())).collect()
}
