//! The id that identifies a session in commands and in audit records.

use std::fmt;

use airlock_base::random;
use serde::{Deserialize, Serialize};

/// A session's id: twelve random hex digits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(String);

impl SessionId {
    pub(crate) fn random() -> std::io::Result<Self> {
        Ok(Self(hex::encode(random::<6>()?)))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
