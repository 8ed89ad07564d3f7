//! The report in each of its formats.

use onecore_model::exit::usage;
use serde_json::json;

use crate::analysis::{Report, capacity};
use crate::findings::{ANSWER, Findings, NOTES, Role};
use crate::render::sections::{self, Section, group_id};
use crate::render::table::{self, Table, escape_markdown, markdown_list, terminal_list, wrap};
use crate::render::{html, summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Markdown,
    Csv,
    Json,
    Html,
}

impl Report {
    pub fn render(&self, format: Format) -> anyhow::Result<String> {
        Ok(match format {
            Format::Table => self.terminal(),
            Format::Markdown => self.markdown(),
            Format::Csv => table::csv(&json!(self.rows))?,
            Format::Json => serde_json::to_string_pretty(&self.json())?,
            Format::Html => html::page(self)?,
        })
    }

    /// One table alone, or `summary`, `answer`, `notes` or `host`, for pasting into a document.
    pub fn render_section(&self, id: &str, format: Format) -> anyhow::Result<String> {
        let markdown = match format {
            Format::Markdown => true,
            Format::Table => false,
            _ => return Err(usage("--section needs --format table or markdown")),
        };
        let sections = sections::all(self);
        let bullets = if markdown { markdown_list } else { terminal_list };
        let groups = self.groups();
        let changes = groups.iter().find(|rows| id == format!("summary-{}", group_id(rows[0])));
        let show = if markdown { Table::markdown } else { Table::terminal };
        if let Some(rows) = changes {
            return Ok(show(&summary::grid(self, rows, false)));
        }
        match (id, sections.iter().find(|section| section.id == id)) {
            ("summary", _) => {
                Ok(if markdown { summary::markdown(self) } else { summary::terminal(self) })
            }
            ("answer", _) => Ok(bullets(&self.sentences(ANSWER))),
            ("notes", _) => Ok(bullets(&self.sentences(NOTES))),
            ("host", _) => Ok(escape_markdown(&self.run.host.headline())),
            (_, Some(section)) => Ok(show(&section.table)),
            (_, None) => {
                let changes = groups.iter().map(|rows| format!("summary-{}", group_id(rows[0])));
                let ids: Vec<_> = sections.into_iter().map(|it| it.id).chain(changes).collect();
                Err(usage(format!(
                    "this run has no section `{id}`; choose from summary, answer, notes, host, {}",
                    ids.join(", ")
                )))
            }
        }
    }

    fn sentences(&self, roles: &[Role]) -> Vec<String> {
        Findings::of(self).sentences(roles)
    }

    fn terminal(&self) -> String {
        let sections = sections::all(self);
        let mut blocks = vec![wrap(&self.run.host.headline(), "", "")];
        blocks.extend(sections.iter().filter(|section| !section.detail).map(Section::terminal));
        blocks.push(format!("Notes\n{}", terminal_list(&self.sentences(NOTES))));
        blocks.push(format!(
            "The answer for this machine\n{}",
            terminal_list(&self.sentences(ANSWER))
        ));
        blocks.join("\n\n")
    }

    fn markdown(&self) -> String {
        let mut blocks = vec![
            format!("# onecore: {}", escape_markdown(&self.run.plan.preset)),
            escape_markdown(&self.run.host.headline()),
            format!("## The answer for this machine\n\n{}", markdown_list(&self.sentences(ANSWER))),
            format!("## Notes\n\n{}", markdown_list(&self.sentences(NOTES))),
        ];
        blocks.extend(sections::all(self).iter().map(Section::markdown));
        blocks.join("\n\n")
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "headline": Findings::of(self).headline(),
            "gate": self.gate(),
            "checks": self.gate.as_ref().map(|it| it.checks()),
            "profile": self.rows.iter().find_map(|row| row.profile.as_ref()),
            "answer": self.sentences(ANSWER),
            "notes": self.sentences(NOTES),
            "finished": !self.unfinished,
            "baseline": self.baseline,
            "confidence": onecore_model::stats::CONFIDENCE,
            "host": self.run.host,
            "servers": self.run.servers,
            "cells": self.rows,
            "references": self.references,
            "slo_us": self.run.plan.slo_ns as f64 / 1e3,
            "capacities": capacity::capacities(self),
        })
    }
}

impl Section {
    pub fn terminal(&self) -> String {
        format!("{}\n{}\n\n{}", self.title, wrap(&self.caption, "", ""), self.table.terminal())
    }

    pub fn markdown(&self) -> String {
        format!(
            "## {}\n\n{}\n\n{}",
            escape_markdown(&self.title),
            escape_markdown(&self.caption),
            self.table.markdown()
        )
    }
}
