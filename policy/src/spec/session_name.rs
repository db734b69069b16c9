//! The name that a user gives a session.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_CHARS: usize = 64;

/// A session's name: up to 64 letters, digits, `.`, `_` and `-`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionName(String);

/// The text is not a valid [`SessionName`].
#[derive(Debug, thiserror::Error)]
#[error("a name is 1 to {MAX_CHARS} letters, digits, '.', '_' or '-', and does not start with '-'")]
pub struct InvalidSessionName;

impl SessionName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SessionName {
    type Error = InvalidSessionName;

    fn try_from(text: String) -> Result<Self, InvalidSessionName> {
        let is_valid = (1..=MAX_CHARS).contains(&text.chars().count())
            && !text.starts_with('-')
            && text.chars().all(|character| character.is_alphanumeric() || "._-".contains(character));
        if is_valid { Ok(Self(text)) } else { Err(InvalidSessionName) }
    }
}

impl FromStr for SessionName {
    type Err = InvalidSessionName;

    fn from_str(text: &str) -> Result<Self, InvalidSessionName> {
        text.to_owned().try_into()
    }
}
