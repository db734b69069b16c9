//! What a journal needs to know about git's own files.

pub mod index;
mod layout;
pub mod refs;

pub use self::layout::{GitDirs, GitFile, GitPart, MARKER_NAMES, is_in_dot_git};
