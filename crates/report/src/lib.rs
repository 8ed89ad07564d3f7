//! Records to tables, sentences and charts. Nothing here touches a socket or a clock.
//!
//! `evidence` reads the trials, `judge` gives the verdict, and `analysis` puts both into one [`Row`]
//! for each cell and server. Every format is a view of those rows.

mod analysis;
mod answer;
mod capacity;
mod charts;
mod compare;
mod comparisons;
mod doubt;
mod evidence;
mod formats;
mod gate;
mod html;
mod judge;
mod metrics;
mod notes;
mod repeat;
mod row;
mod sections;
mod service;
mod show;
mod summary;
mod table;

pub use analysis::Report;
pub use charts::svg_files;
pub use compare::compare;
pub use doubt::Doubt;
pub use formats::Format;
pub use gate::Gate;
pub use judge::Bound;
pub use row::Row;
pub use service::Service;
