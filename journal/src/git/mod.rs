//! What a journal needs to know about git's own files.

pub mod index;
mod layout;
pub mod refs;

pub use self::layout::{GitFile, GitPart, is_in_dot_git};
