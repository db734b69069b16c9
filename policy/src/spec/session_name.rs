//! The name that a user gives a session.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A name that the user gave a session: up to 64 letters, digits, `.`, `_` and `-`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionName(String);

impl TryFrom<String> for SessionName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl SessionName {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SessionName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = text.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
        if plain && (1..=64).contains(&text.chars().count()) && !text.starts_with('-') {
            return Ok(Self(text.to_owned()));
        }
        Err("a name is 1 to 64 letters, digits, '.', '_' or '-', and does not start with '-'")
    }
}
