//! The fixed keys of a YAML map, as an enum. A reader matches the enum without a wildcard, so a key
//! that is added does not compile until it has its own arm.

use strum::VariantArray;

/// Derive `VariantArray` and `IntoStaticStr`, with `#[strum(serialize_all = "snake_case")]`.
pub trait MapKey: Copy + VariantArray + Into<&'static str> {
    /// As a file writes it.
    fn name(self) -> &'static str {
        self.into()
    }

    /// In the order of the enum.
    fn names() -> impl Iterator<Item = &'static str> {
        Self::VARIANTS.iter().map(|key| key.name())
    }

    /// The key that `text` spells, in any case and with `-` for `_`.
    fn parse(text: &str) -> Result<Self, String> {
        let name = super::yaml::normal_key(text);
        let found = Self::VARIANTS.iter().find(|key| key.name() == name);
        found.copied().ok_or_else(|| super::unknown("key", text, Self::names()))
    }
}

impl<K: Copy + VariantArray + Into<&'static str>> MapKey for K {}
