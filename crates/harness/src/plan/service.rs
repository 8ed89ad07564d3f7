//! The jobs for a user's own service: a running server, a proxy, and headroom.

use anyhow::{Context, bail, ensure};
use onecore_model::cell::{Cell, Placement, Traffic};
use onecore_model::plan::{Attached, CONTROL, Entry, Role};
use onecore_model::workload::{floor, own, recipe};

use super::entries::{check_entry, check_name, set_command, split_name};
use super::overlay;

const UPSTREAM_PORT: &str = "{upstream_port}";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Your own service")]
pub struct Service {
    /// A command to run after each start of a server, to load its data
    #[arg(long, value_name = "COMMAND {port}", value_parser = command)]
    pub prepare: Option<Words>,
    /// Start this backend for each proxy, which is told of it by {upstream_port}. It is not charged
    #[arg(long, value_name = "echo|http|COMMAND {port}", value_parser = upstream)]
    pub upstream: Option<Upstream>,
    /// Measure a server that is running; repeatable. It is never signalled, pinned or restarted
    #[arg(long, value_name = "NAME=HOST:PORT,pid=N", value_parser = attached)]
    pub attach: Vec<Entry>,
    /// Say what a move to io_uring would save each server, and what can be saved without it
    #[arg(long)]
    pub headroom: bool,
}

/// An alias, so that clap takes it for one value.
type Words = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    entry: Entry,
    /// What it is sent unless the user says otherwise.
    pub traffic: Option<Traffic>,
}

fn command(text: &str) -> anyhow::Result<Words> {
    let mut entry = Entry::default();
    set_command(&mut entry, text)?;
    ensure!(!entry.command.is_empty(), "the command is empty");
    ensure!(
        entry.env.is_empty(),
        "set variables for the whole sweep, or write `env NAME=VALUE COMMAND`"
    );
    Ok(entry.command)
}

fn upstream(text: &str) -> anyhow::Result<Upstream> {
    let known = own::UPSTREAMS.iter().find(|(it, _)| it.name == text.trim());
    let mut entry = Entry { name: "direct".into(), role: Role::Direct, ..Entry::default() };
    set_command(&mut entry, known.map_or(text, |(it, _)| it.command))?;
    check_entry(&mut entry)?;
    ensure!(
        !entry.chooses_its_port(),
        "each proxy gets a copy, so put {{port}} in its command, or write echo or http"
    );
    Ok(Upstream { entry, traffic: known.map(|(_, traffic)| *traffic) })
}

fn attached(text: &str) -> anyhow::Result<Entry> {
    onecore_linux::address::refuse_unix(split_name(text).map_or(text, |it| it.1))?;
    let parts = split_name(text).and_then(|(name, rest)| {
        let (address, pid) = rest.split_once(',')?;
        let pid =
            pid.trim().strip_prefix("pid=")?.trim().parse::<i32>().ok().filter(|&it| it > 0)?;
        Some((name, address.trim(), pid as u32))
    });
    let (name, address, pid) =
        parts.context("write it like mine=127.0.0.1:8080,pid=1234, with one pid")?;
    check_name(name)?;
    let address = onecore_linux::address::resolve(address)?.to_string();
    Ok(Entry { name: name.into(), attached: Some(Attached { address, pid }), ..Entry::default() })
}

impl Service {
    pub fn overlay(&mut self, over: &Self) {
        overlay!(Self, self, over, { prepare, upstream; attach, headroom });
        self.attach.extend(attach.iter().cloned());
        self.headroom |= headroom;
    }

    /// The preset for this job, where the user names none.
    pub fn preset(&self, has_mix: bool, is_gate: bool) -> Option<&'static str> {
        match (self.attach.is_empty(), self.headroom) {
            (false, true) => Some("attached-headroom"),
            (false, false) => Some("attached"),
            (true, true) => Some("headroom"),
            (true, false) if self.upstream.is_some() => Some("upstream"),
            (true, false) => has_mix.then_some(if is_gate { "gate" } else { "service" }),
        }
    }

    /// The servers that are measured only to explain the others.
    pub fn references(&self) -> impl Iterator<Item = Entry> {
        let floors = self.headroom.then(floor::entries).into_iter().flatten();
        self.upstream.iter().map(|it| it.entry.clone()).chain(floors)
    }

    /// `servers` are the ranked ones.
    pub fn check(&self, servers: &[Entry], cells: &[Cell]) -> anyhow::Result<()> {
        let pid = |entry: &Entry| entry.attached.as_ref().map(|it| it.pid);
        let pids = std::collections::HashSet::<_>::from_iter(self.attach.iter().map(pid));
        let relays = |cell: &Cell| recipe(cell).upstream.is_some();
        let (has_own, all_relay) = (cells.iter().any(relays), cells.iter().all(relays));
        let misfit = servers.iter().find(|it| match it.mentions(UPSTREAM_PORT) {
            true => self.upstream.is_none() && !all_relay,
            false => {
                self.upstream.is_some()
                    || (has_own && (it.mentions("{port}") || it.chooses_its_port()))
            }
        });
        let has = |placement| cells.iter().any(|cell| cell.placement == placement);
        let attaches = !self.attach.is_empty();

        if attaches {
            ensure!(
                self.upstream.is_none() && self.prepare.is_none(),
                "--upstream and --prepare are for servers that the sweep starts; leave them out"
            );
            ensure!(
                servers.iter().all(|it| it.name != CONTROL),
                "an attached server has no second copy; leave `control` out of --servers"
            );
            ensure!(
                servers.len() == self.attach.len(),
                "an attached server is not pinned, so it cannot be ranked against one that is; attach both, or start both"
            );
            ensure!(
                pids.len() == self.attach.len(),
                "two attached servers have one pid, so their CPU cannot be told apart; run two processes"
            );
            ensure!(
                !has(Placement::Shared),
                "an attached server is not pinned, so it cannot share a core; use --placements split"
            );
        }
        ensure!(
            !has_own || self.upstream.is_none(),
            "this traffic brings its own upstream; leave out --upstream"
        );
        if let Some(entry @ Entry { name, .. }) = misfit {
            ensure!(
                !entry.mentions(UPSTREAM_PORT),
                "server `{name}` asks for {UPSTREAM_PORT}; add --upstream"
            );
            bail!(
                "server `{name}` is never told of the upstream; put {UPSTREAM_PORT} in its command or its {{config:FILE}}"
            );
        }

        let has_floor = !has(Placement::Alone) && cells.iter().any(floor::applies);
        ensure!(
            has_floor || !self.headroom,
            "--headroom needs network traffic, on --placements shared or at fixed --rates"
        );
        Ok(())
    }
}
