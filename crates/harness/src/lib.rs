//! Plans a sweep, runs its servers and clients, and writes the records. It links no server: each is
//! a command.
//!
//! Each module uses only those below it, and `tests/layers.rs` of the `onecore` package keeps it so.
//!
//! | Module | Its job |
//! |---|---|
//! | `session` | A whole sweep, from the first start to the last record |
//! | `measure` | One restart of some servers |
//! | `external` | The study and the warm-up of a server that is not ours |
//! | `hosts` | The machines, and the calls that run servers and clients on them |
//! | `check` | `onecore check` |
//! | `process` | One server's processes |
//! | `schedule` | Fits a plan to the hosts and the budget |
//! | `plan` | Merges presets, files and flags |

pub mod check;
mod external;
pub mod hosts;
mod measure;
pub mod plan;
pub mod process;
mod schedule;
pub mod session;
