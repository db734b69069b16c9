//! From policy files and flags to the specification of a session. Nothing here is asynchronous.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

pub mod blueprint;
mod error;
pub mod git_config;
pub mod host_executed;
pub mod language;
pub mod profile;
pub mod reload;
pub mod setting;
pub mod settings_file;
pub mod spec;
pub mod state_file;
pub mod summary;
pub mod trust;
pub use self::error::Error;
