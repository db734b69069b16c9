//! What the daemon is told about a secret.

use std::ffi::OsString;
use std::time::Duration;

use airlock_base::{AbsPath, Secret};
use serde::{Deserialize, Serialize};

/// One entry of a policy's `secrets`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecretSpec {
    /// Where the policy declares it, for messages.
    pub place: String,
    /// Where its text comes from.
    pub source: SourceSpec,
    /// If the text is JSON: the name of each value in it, and a pointer to that.
    pub fields: Vec<(String, String)>,
    /// How long reading it may take.
    pub timeout: Duration,
    /// When it is read again.
    pub refresh: Option<Refresh>,
}

/// Where a secret's text comes from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SourceSpec {
    /// The launcher has read it from a variable.
    Value(Secret),
    /// A file.
    File(AbsPath),
    /// What a command prints. It runs in no sandbox.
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
    /// The longest pause after a success.
    pub every: Option<Duration>,
    /// A JSON pointer to the time at which the secret expires, in its own text.
    pub expires: Option<String>,
    /// The longest pause after a failure.
    pub max_backoff: Duration,
}

/// A shorter value would match ordinary output too often to be redacted sensibly.
pub const SHORTEST_SECRET: usize = 8;
