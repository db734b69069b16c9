//! How the daemon obtains a secret.

use std::ffi::OsString;
use std::time::Duration;

use airlock_base::{AbsPath, Secret};
use serde::{Deserialize, Serialize};

/// The length of the shortest secret, in bytes. Redacting a shorter value would damage ordinary output too often.
pub const MIN_SECRET_LEN: usize = 8;

/// The start of every placeholder that a session gets instead of a secret. The variable's name follows it.
pub const PLACEHOLDER_PREFIX: &str = "airlock-stand-in-for-";

/// One entry of a policy's `secrets`, or one of the agent's API keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecretSpec {
    /// Where the secret is declared, for messages.
    pub location: String,
    /// Where the secret's text comes from.
    pub source: SourceSpec,
    /// If the text is JSON: the name and the JSON pointer of each value in it.
    pub fields: Vec<(String, String)>,
    /// How long reading the secret may take.
    pub timeout: Duration,
    /// When the secret is read again.
    pub refresh: Option<Refresh>,
}

impl SecretSpec {
    /// A secret that the launcher has read already, and that is never read again.
    pub(crate) fn from_value(value: Secret, location: String) -> Self {
        let timeout = Duration::from_secs(1);
        Self { location, source: SourceSpec::Value(value), fields: Vec::new(), timeout, refresh: None }
    }
}

/// Where a secret's text comes from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SourceSpec {
    /// The text itself, which the launcher has read from a variable.
    Value(Secret),
    /// The content of a file.
    File(AbsPath),
    /// The output of a command, which runs outside any sandbox.
    Command {
        /// The program and its arguments.
        argv: Vec<OsString>,
        /// The launcher's variables, any of which may be a credential.
        env: Vec<(OsString, Secret)>,
    },
}

/// When a secret is read again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refresh {
    /// The longest interval after a successful read.
    pub every: Option<Duration>,
    /// A JSON pointer to the expiry time in the secret's text.
    pub expires: Option<String>,
    /// The longest interval after a failed read.
    pub max_backoff: Duration,
}
