//! A session's journal: the old state of everything that the session has changed.
//!
//! The write broker appends to the journal's [`log`] before and after each change. Everything else reads that log:
//! [`changes`] works out the net effect since some checkpoint, and [`restore`] reverses that effect. A restore appends
//! to the same log, which is how it can be reversed too.
//!
//! This crate has only plain files and functions, so it works without a daemon.

#![forbid(unsafe_code)]

pub mod changes;
mod error;
pub mod file;
mod git;
pub mod log;
pub mod restore;
pub mod store;
pub mod timeline;

pub use self::error::JournalError;
pub use self::git::is_in_dot_git;

/// A folder with this name is rebuildable.
pub const DEPENDENCY_FOLDER: &str = "node_modules";
/// A folder with a valid file of this name is rebuildable.
pub const CACHE_TAG: &str = "CACHEDIR.TAG";
