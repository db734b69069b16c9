//! Why a secret cannot be read, stored or used. No error contains a secret's value.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use airlock_base::AbsPath;
use airlock_policy::spec::MIN_SECRET_LEN;

use super::command::MAX_OUTPUT;
use super::trusted_program::ProgramError;

/// The program of a secret's command cannot be used. `location` is where the policy declares the secret.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{location}: the secret {name} {source}")]
    Program { location: String, name: String, source: ProgramError },
    #[error(
        "{location}: the secret {name} needs the program {}, which is not on PATH; install it",
        program.display()
    )]
    NotInstalled { location: String, name: String, program: OsString },
}

/// Why a value cannot be used as a secret. Each message follows the name of the secret or of its field.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("is empty; check its source")]
    Empty,
    #[error(
        "is shorter than {MIN_SECRET_LEN} bytes, too short to redact; use a longer value, or pass it as plain text"
    )]
    TooShort,
    #[error("is over {} KiB, too long for a variable; check its source", max_length >> 10)]
    TooLong { max_length: usize },
    #[error("holds a NUL byte, which a variable cannot hold; make its source encode the value")]
    ContainsNul,
    #[error("is not text; point to a string")]
    NotText,
    #[error("is not in the JSON; check the pointer")]
    Missing,
}

/// Why a source produced no value. Each message follows the secret's name.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "was not read within {}; check its source, or raise its `timeout`",
        humantime::format_duration(*.0)
    )]
    TimedOut(Duration),
    #[error("cannot be read from {path}: {}; check that file", describe(source))]
    File { path: AbsPath, source: io::Error },
    #[error(
        "cannot be read from {path}: it leads through {link}, a symlink that a sandbox can replace; \
         check that file"
    )]
    ReplaceableLink { path: AbsPath, link: AbsPath },
    #[error(
        "cannot be read from {path}: it now leads to {target}, which the agent can read; deny that \
         folder, and restart the session; check that file"
    )]
    NoLongerHidden { path: AbsPath, target: AbsPath },
    #[error("cannot be read, as {} failed ({status}); try that command yourself", program.display())]
    CommandStatus { program: OsString, status: ExitStatus },
    #[error(
        "cannot be read, as {} failed: {}; try that command yourself",
        program.display(),
        describe(source)
    )]
    Command { program: OsString, source: io::Error },
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("has a field {name} ({pointer}) that {source}")]
    Field { name: String, pointer: String, source: ValueError },
    /// `key` is the key of the policy that requires JSON.
    #[error("has `{key}`, but its text is not JSON (line {line}, column {column})")]
    NotJson { key: &'static str, line: usize, column: usize },
    #[error("has no expiry at {pointer}; check the pointer, or remove `expires` if the secret never expires")]
    MissingExpiry { pointer: String },
    #[error(
        "has an expiry ({pointer}) that is not a time; point to one like 2030-01-31T12:00:00Z, or to seconds \
         since 1970"
    )]
    InvalidExpiry { pointer: String },
    #[error(
        "expired at {}; log in to its source again, or check this machine's clock",
        humantime::format_rfc3339_seconds(*.0)
    )]
    Expired(SystemTime),
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::FileTooLarge => format!("its output is over {} KiB", MAX_OUTPUT >> 10),
        _ => error.to_string(),
    }
}

/// One secret could not be read.
#[derive(Debug, thiserror::Error)]
pub struct FetchError {
    /// Where the policy declares the secret.
    pub location: String,
    pub name: String,
    pub source: ReadError,
    /// The redacted error output of the secret's command.
    pub stderr: Option<String>,
}

impl fmt::Display for FetchError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: the secret {} {}", self.location, self.name, self.source)?;
        match &self.stderr {
            Some(stderr) => write!(out, ". Its error output: {stderr}"),
            None => Ok(()),
        }
    }
}

/// Every secret that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("; and "))]
pub struct FetchErrors(pub(super) Vec<FetchError>);

/// The patterns that redact the secrets could not be compiled.
#[derive(Debug, thiserror::Error)]
#[error("cannot prepare the secrets for redaction: {0}")]
pub struct RedactionError(#[from] io::Error);

#[derive(Debug, thiserror::Error)]
pub enum RefreshError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Redaction(#[from] RedactionError),
}

/// Why a secret is not available. The agent reads these messages, so they leave out the output of the source.
#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error(
        "the secret {0} is stale, as its refresh failed; the refresh is retried automatically, and `airlock \
         daemon logs` outside shows why"
    )]
    Stale(String),
    #[error("the secret {0} has expired, and is being read again; try again in a moment")]
    Expired(String),
    #[error("the session has no secret {0}; declare it under `secrets`")]
    Unknown(String),
}
