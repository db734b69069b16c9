//! Checks a `git push` before the server sees it. The checks are the same over HTTP and over SSH.
//!
//! A push starts with one command for each ref, which names the ref's old and new object. The server applies a command
//! only if the ref still has the old object, so the commands alone show what the push can do.

mod commands;
mod report;
mod rules;

pub(crate) use self::commands::PushParser;
pub use self::commands::{FLUSH_PACKET, InvalidPush, Push};
pub use self::rules::{GitAccess, PushRefusal};
