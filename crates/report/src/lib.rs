//! Records to tables, sentences and charts. Nothing here touches a socket or a clock.
//!
//! `analysis` makes one [`Row`] for each cell and server, `findings` says what the rows show, and
//! `render` and `charts` lay both out.

mod analysis;
mod charts;
mod findings;
mod render;
mod show;

pub use analysis::Report;
pub use analysis::gate::wants_longer_soak;
pub use analysis::row::Row;
pub use charts::svg_files;
pub use render::compare::compare;
pub use render::formats::Format;
