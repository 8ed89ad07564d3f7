//! Rows and findings in each format: a terminal, Markdown, CSV, JSON and the page.

pub mod compare;
mod flame;
pub mod formats;
mod html;
mod repeat;
pub mod sections;
pub mod summary;
pub mod table;
