//! The fixed keys of a YAML map as an enum, for files that have no JSON Schema. A reader matches the enum without
//! a wildcard, so a new key does not compile until the reader handles it.

use strum::VariantArray;

use super::error::UnknownName;

/// Implemented for an enum that derives `VariantArray` and `IntoStaticStr`, with
/// `#[strum(serialize_all = "snake_case")]`.
pub trait MapKey: Copy + VariantArray + Into<&'static str> {
    /// The key as it is written in a file.
    fn name(self) -> &'static str {
        self.into()
    }

    /// All the keys, in the order of the enum.
    fn names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().map(|key| key.name())
    }

    /// Parses a key, ignoring case and accepting `-` for `_`.
    fn parse(text: &str) -> Result<Self, UnknownName> {
        let name = normalize_key(text);
        let key = Self::VARIANTS.iter().find(|key| key.name() == name);
        key.copied().ok_or_else(|| UnknownName::new("key", text, Self::names()))
    }
}

impl<K: Copy + VariantArray + Into<&'static str>> MapKey for K {}

/// Converts a key to lower case, with `_` for `-`.
pub fn normalize_key(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}
