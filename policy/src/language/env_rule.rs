//! One entry of `env`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::values::parse_name;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EnvRule {
    /// A name, or the start of names followed by `*`.
    Pass(String),
    Set(String, OsString),
}

impl EnvRule {
    pub fn pass(text: &str) -> Result<Self, String> {
        if text.contains('=') {
            return Err("`env` lists names only; set a value with --env NAME=VALUE".to_owned());
        }
        if text != "*" {
            parse_name(text.strip_suffix('*').unwrap_or(text))?;
        }
        Ok(Self::Pass(text.to_owned()))
    }

    pub fn pass_or_set(text: &OsStr) -> Result<Self, String> {
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        match parts.next() {
            Some(value) => Ok(Self::Set(parse_name(&name)?, OsStr::from_bytes(value).to_owned())),
            None => Self::pass(&name),
        }
    }

    /// The name or the pattern, without any value.
    pub fn name(&self) -> &str {
        let (Self::Pass(name) | Self::Set(name, _)) = self;
        name
    }

    /// Whether this passes on the launcher's variable of that name.
    pub fn passes(&self, name: &OsStr) -> bool {
        let Self::Pass(pattern) = self else { return false };
        pattern
            .strip_suffix('*')
            .map_or(name == pattern.as_str(), |start| name.as_bytes().starts_with(start.as_bytes()))
    }
}
