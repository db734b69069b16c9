//! Decides, by its name, what happens to a change in a writable folder: it is allowed, held or refused.
//!
//! The write broker asks [`WriteRules`] before each change, and `airlock explain --path` asks the same rules.

mod built_in;
mod git_folders;
mod rules;
mod verdict;

pub use self::git_folders::is_git_folder_name;
#[cfg(target_os = "linux")]
pub(crate) use self::git_folders::is_marker_name;
pub use self::rules::WriteRules;
pub use self::verdict::{EntryKind, Hold, Verdict};
