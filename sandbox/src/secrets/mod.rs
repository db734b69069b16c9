//! Finds the files that are secrets by their kind, wherever they are, and makes the copies that a sandbox sees instead.

#![allow(dead_code)]
mod file_names;
mod names;
mod redact;

pub use self::redact::redact_settings;
