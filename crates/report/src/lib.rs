//! Records to tables, sentences and charts. Nothing here touches a socket or a clock.
//!
//! `analysis` makes one [`Row`] for each cell and server. Every format is a view of those rows.

mod analysis;
mod answer;
mod capacity;
mod charts;
mod compare;
mod formats;
mod html;
mod notes;
mod repeat;
mod row;
mod sections;
mod show;
mod table;

pub use analysis::Report;
pub use charts::svg_files;
pub use compare::compare;
pub use formats::Format;
pub use row::Row;
