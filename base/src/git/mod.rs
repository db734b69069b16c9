//! Asks the system's git about a repository that a session can write.

mod command;
pub mod exclude;
mod objects;
mod work_tree;

pub use self::command::{GitProcess, git};
pub use self::objects::VerifiedObjects;
pub use self::work_tree::WorkTree;
