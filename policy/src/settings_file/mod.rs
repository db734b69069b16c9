//! An agent's settings files, in JSON or TOML, and changes to their keys.

pub mod changes;
pub mod document;
pub use self::changes::{Change, KeyPath, is_among};
pub use self::document::Format;
