//! What a session is called.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) fn random<const SIZE: usize>() -> std::io::Result<[u8; SIZE]> {
    let mut bytes = [0; SIZE];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| std::io::Error::other(error.to_string()))
}

/// Twelve random hex digits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(String);

impl SessionId {
    pub(crate) fn random() -> std::io::Result<Self> {
        Ok(Self(hex::encode(random::<6>()?)))
    }

    /// The digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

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
