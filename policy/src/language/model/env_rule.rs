//! A rule for the environment of a sandbox.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::language::syntax::values::{ValueError, parse_name};

/// One entry of `env`, or one `--env` flag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnvRule {
    /// Passes the launcher's variable with this name, or all that match `PREFIX*`.
    Pass(String),
    /// Sets the variable with this name to a value.
    Set(String, OsString),
}

impl EnvRule {
    /// Parses an entry of `env`: `NAME`, `PREFIX*` or `*`.
    pub(crate) fn parse_pattern(text: &str) -> Result<Self, ValueError> {
        if text.contains('=') {
            return Err(ValueError::EnvAssignment);
        }
        if text != "*" {
            parse_name(text.strip_suffix('*').unwrap_or(text))?;
        }
        Ok(Self::Pass(text.to_owned()))
    }

    /// Parses the argument of `--env`: a pattern, or `NAME=VALUE`.
    pub(crate) fn parse_flag(text: &OsStr) -> Result<Self, ValueError> {
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        match parts.next() {
            Some(value) => Ok(Self::Set(parse_name(&name)?, OsStr::from_bytes(value).to_owned())),
            None => Self::parse_pattern(&name),
        }
    }

    /// The name or the pattern, without any value.
    pub fn name(&self) -> &str {
        let (Self::Pass(name) | Self::Set(name, _)) = self;
        name
    }

    /// Whether this rule passes the launcher's variable `name` into the sandbox.
    pub fn passes(&self, name: &OsStr) -> bool {
        let Self::Pass(pattern) = self else { return false };
        match pattern.strip_suffix('*') {
            Some(prefix) => name.as_bytes().starts_with(prefix.as_bytes()),
            None => name == pattern.as_str(),
        }
    }
}
