//! An agent's settings files, in JSON or TOML, and changes to their keys.

mod changes;
mod document;

pub use self::changes::{Change, KeyPath, diff, key_matches, value_at};
pub use self::document::{Format, SettingsError};
