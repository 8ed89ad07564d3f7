//! The report's tables. To add one, list its columns in a module here and name it in [`all`].

mod causes;
mod columns;
mod gate;
mod verdicts;
mod workloads;

pub use self::gate::checks;
pub use self::verdicts::{group_id, group_title};
use crate::analysis::Report;
use crate::render::table::Table;

pub struct Section {
    /// For `--section`.
    pub id: String,
    pub title: String,
    pub caption: String,
    pub table: Table,
    /// It is left out of the terminal's summary.
    pub detail: bool,
}

impl Section {
    pub fn new(id: &str, title: &str, caption: &str, table: Table) -> Self {
        Self { id: id.into(), title: title.into(), caption: caption.into(), table, detail: false }
    }

    fn detail(self) -> Self {
        Self { detail: true, ..self }
    }
}

pub fn all(report: &Report) -> Vec<Section> {
    let groups = report.groups();
    let mut sections = vec![checks(report)];
    sections.extend(groups.iter().map(|rows| verdicts::results(report, rows)));
    sections.extend([
        workloads::load(report),
        workloads::capacity(report),
        workloads::churn(report),
        workloads::crowd(report),
        workloads::workers(report),
        workloads::proxy(report),
        workloads::headroom(report),
        causes::why_in_brief(report),
    ]);
    sections.extend(
        groups
            .iter()
            .flat_map(|rows| [verdicts::glance(report, rows), verdicts::tally(report, rows)]),
    );
    sections.extend([workloads::latency(report), causes::why(report), causes::rings(report)]);
    sections.retain(|section| !section.table.rows.is_empty());
    sections
}
