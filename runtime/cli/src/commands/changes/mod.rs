//! Commands that show, undo and review what sessions have changed: `diff`, `undo`, `redo`, `checkpoint`, `review` and
//! `clean`.

mod checkpoint;
mod clean;
mod diff;
mod held_diff;
mod paths;
mod review;
mod selection;
mod summary;
mod undo;

pub use self::checkpoint::CheckpointArgs;
pub use self::clean::CleanArgs;
pub use self::diff::DiffArgs;
pub use self::review::ReviewArgs;
pub use self::summary::print_exit_report;
pub use self::undo::{RedoArgs, UndoArgs};
